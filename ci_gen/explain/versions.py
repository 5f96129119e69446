"""Chooses the two versions of the code that an explanation compares."""

from __future__ import annotations

import logging
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.errors import bad_input
from ci_gen.explain.runs import CodeVersion
from ci_gen.golden.read import Golden
from ci_gen.plan.config import Config

logger = logging.getLogger(__name__)


def named_version(config: Config, revision: str, commit: str | None = None) -> CodeVersion:
    """Return the version that the user named as `revision`. Give `commit` if that is already resolved."""
    commit = commit or git.require_commit(config.root, revision)
    if commit.startswith(revision):
        return CodeVersion(commit[:10], commit)
    return CodeVersion(f"{revision} ({commit[:10]})", commit)


def default_good_version(
    config: Config, golden: Golden | None, golden_path: Path | None, bad: str
) -> CodeVersion:
    """Return the version to compare the revision `bad` with, if the user names none.

    That is the commit that the golden was recorded at, or else the merge base with the default branch,
    or else `bad` itself.
    """
    bad_commit = git.resolve(config.root, bad)
    if bad_commit is None:
        git.top_level(config.root)  # This raises a better error if there is no repository at all.
        raise bad_input("this repository has no commit to compare with", "Commit the code that was good.")

    if golden and golden_path:
        version = _version_of_golden(config, golden, golden_path)
        if version:
            return version

    logger.debug("no golden gives a good commit, so looking for the merge base with the default branch")
    return _merge_base_version(config, bad_commit) or named_version(config, bad)


def _version_of_golden(config: Config, golden: Golden, path: Path) -> CodeVersion | None:
    """Return the commit whose code gave the golden's values, or None if another tool recorded them."""
    commits = set()
    had_edits = False
    for metric in golden.metric_names:
        origin = golden.origin(metric)
        if not origin.get("commit"):
            continue
        commits.add(str(origin["commit"]))
        if origin.get("dirty"):
            had_edits = True
    if not any(golden.is_recorded_by_ci_gen(metric) for metric in golden.metric_names):
        return None

    commit = None
    if len(commits) == 1:
        commit = git.resolve(config.root, commits.pop())
    is_committed = not git.output(config.root, "status", "--porcelain", "--", str(path), check=False)
    if commit and had_edits and not is_committed:
        # No commit has that code yet. The one that last changed the file belongs to an earlier golden.
        return CodeVersion(f"{commit[:10]} (without the edits that the golden was recorded with)", commit)
    if commit is None or had_edits:
        # It was recorded with edits, before the first commit, or on a branch that was squashed.
        # That code was committed together with the golden.
        logger.debug("the golden names no clean commit of this clone, so taking the one that changed it")
        commit = git.output(config.root, "log", "-1", "--format=%H", "--", str(path), check=False)
    if not commit:
        return None
    return CodeVersion(f"the golden's commit ({commit[:10]})", commit)


def _merge_base_version(config: Config, commit: str) -> CodeVersion | None:
    """Return the commit's merge base with the default branch, preferring the remote's copy of that."""
    history = config.document.get("history") or {}
    branch = history.get("default_branch") or git.default_branch(config.root)
    if not branch:
        return None
    for revision in (f"origin/{branch}", branch):
        base = git.output(config.root, "merge-base", revision, commit, check=False)
        if base:
            return CodeVersion(f"{revision} ({base[:10]})", base)
    return None
