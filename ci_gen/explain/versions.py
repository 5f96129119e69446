"""Chooses the two versions of the code that an explanation compares."""

from __future__ import annotations

from pathlib import Path

from ci_gen.base import git
from ci_gen.base.errors import bad_input
from ci_gen.explain.runs import CodeVersion
from ci_gen.golden.read import Golden
from ci_gen.plan.config import Config


def named_version(config: Config, revision: str, commit: str | None = None) -> CodeVersion:
    commit = commit or git.require_commit(config.root, revision)
    name = commit[:10] if commit.startswith(revision) else f"{revision} ({commit[:10]})"
    return CodeVersion(name, commit)


def usual_good_version(
    config: Config, golden: Golden | None, golden_path: Path | None, bad: str
) -> CodeVersion:
    """Return the commit that the golden was recorded at, or else the merge base with the default branch."""
    root = config.root
    head = git.resolve(root, bad)
    if head is None:
        git.top_level(root)
        raise bad_input("this repository has no commit to compare with", "Commit the code that was good.")
    recorded = _commit_of_golden(config, golden, golden_path) if golden and golden_path else None
    if recorded:
        return CodeVersion(f"the golden's commit ({recorded[:10]})", recorded)
    branch = (config.document.get("history") or {}).get("default_branch") or git.default_branch(root)
    for revision in (f"origin/{branch}", branch) if branch else ():
        base = git.output(root, "merge-base", revision, head, check=False)
        if base:
            return CodeVersion(f"{revision} ({base[:10]})", base)
    return named_version(config, bad)


def _commit_of_golden(config: Config, golden: Golden, path: Path) -> str | None:
    origins = [golden.origin(metric) for metric in golden.metric_names]
    origins = [origin for origin in origins if origin.get("commit")]
    if not origins:
        return None
    commits = {str(origin["commit"]) for origin in origins}
    if len(commits) == 1 and not any(origin.get("dirty") for origin in origins):
        commit = git.resolve(config.root, commits.pop())
        if commit:
            return commit
    # It was recorded with edits, or on a branch that was squashed. That code was committed with the golden.
    return git.output(config.root, "log", "-1", "--format=%H", "--", str(path), check=False) or None
