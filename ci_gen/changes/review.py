"""Reviews what a merge request does to its own tests: `diff`, `golden diff` and `lint` against its base."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ci_gen.base import git
from ci_gen.base.errors import CiGenError, Problem
from ci_gen.changes.findings import Effect, ReviewFinding, group_concerns, group_findings
from ci_gen.changes.goldens import changed_goldens
from ci_gen.changes.lint_problems import Lint, new_lint_problems
from ci_gen.changes.pipeline_edits import pipeline_findings
from ci_gen.changes.project_edits import project_findings
from ci_gen.changes.revisions import Revision
from ci_gen.golden.diff import ChangeKind, GoldenChange
from ci_gen.plan.extends import YAML_SUFFIXES
from ci_gen.plan.project import load_project
from ci_gen.plan.project_at_commit import project_at
from ci_gen.plan.selection import Selection, select
from ci_gen.reports.remarks import Remark
from ci_gen.reports.review import Review

logger = logging.getLogger(__name__)

_HISTORY_HINT = "Give the report job the history: 'GIT_DEPTH: 0' on GitLab, 'fetch-depth: 0' on GitHub."
_MAX_UNREADABLE_PARTS = 3  # how many problems of the base commit are named


def base_in_ci(start: Path, env: Mapping[str, str]) -> str | None:
    """Return the revision that the CI job's merge or pull request is to be merged into.

    Return "" if the CI does not say which it is, and None if the job is not for such a request.
    `start` is a folder in the checkout.
    """
    # GitLab sets the first of these if the pipeline runs on the result of the merge.
    gitlab_base = env.get("CI_MERGE_REQUEST_TARGET_BRANCH_SHA") or env.get("CI_MERGE_REQUEST_DIFF_BASE_SHA")
    if gitlab_base:
        return gitlab_base

    github_base = _github_base(start, env)
    if github_base is not None:
        return github_base

    is_for_request = env.get("CI_MERGE_REQUEST_IID") or env.get("GITHUB_BASE_REF")
    if is_for_request:
        return ""
    return None


def tested_base(start: Path, revision: str, env: Mapping[str, str]) -> str:
    """Return the revision, unless it is the base that a GitHub pull request's event states.

    For that one, return the base that the checkout was really merged into, which may be newer.
    """
    try:
        stated_base = _read_github_event(env)["pull_request"]["base"]["sha"]
    except (KeyError, TypeError, ValueError, OSError):
        return revision
    if stated_base != revision:
        return revision
    return base_in_ci(start, env) or revision


def _github_base(start: Path, env: Mapping[str, str]) -> str | None:
    """Return the base of a GitHub pull request or merge group, or None if there is no such event."""
    try:
        event = _read_github_event(env)
        if "merge_group" in event:
            return str(event["merge_group"]["base_sha"])
        pull_request = event["pull_request"]
        stated_base = pull_request.get("base", {}).get("sha")
        head = pull_request.get("head", {}).get("sha")
        # GitHub checks out a merge into the target as it is now, which may be newer than the event's base.
        if head and git.resolve(start, "HEAD^2") == head:
            logger.debug("HEAD is the merge of the pull request, so its first parent is the base")
            return "HEAD^"
        return str(stated_base or "")
    except (KeyError, TypeError, AttributeError, ValueError, OSError, CiGenError):
        return None


def _read_github_event(env: Mapping[str, str]) -> Any:
    return json.loads(Path(env["GITHUB_EVENT_PATH"]).read_bytes())


def review_changes(start: Path, revision: str, lint: Lint) -> Review:
    """Review the working tree of the project at `start` against its merge base with `revision`.

    A failed review must not prevent the report. So this does not raise, and instead says in the review's
    `gaps` what it could not look at.
    """
    if not revision:
        return Review("", gaps=("The CI names no base commit. Give it with --base.",))
    try:
        base = _merge_base(start, revision)
        if not base:
            gap = f"The base commit {revision[:40]} is not in this clone. {_HISTORY_HINT}"
            return Review(revision, gaps=(gap,))
        logger.debug("reviewing the changes since %s", base)
        return _review_against(start, base, lint)
    except CiGenError as error:
        gap = f"It cannot be compared with its base: {error.problems[0].message}"
        return Review(revision, gaps=(gap,))


def _merge_base(start: Path, revision: str) -> str | None:
    """Return the merge base of HEAD and a revision, or None if the clone lacks it or the revision."""
    commit = git.resolve(git.top_level(start), revision)
    if not commit:
        return None
    return git.merge_base(start, commit)


def _review_against(start: Path, base: str, lint: Lint) -> Review:
    """Review the working tree against the commit `base`. Raise if today's project cannot be read."""
    project = load_project(start)
    config = project.config
    everything = Selection()
    base_problems: list[Problem] = []
    lint_remarks: tuple[Remark, ...] = ()

    with project_at(config, base, base_problems) as old_project:
        new = Revision(project, select(project, everything))
        old = None
        old_config = None
        if old_project:
            old = Revision(old_project, select(old_project, everything))
            old_config = old_project.config

        findings = list(project_findings(old, new, everything))
        goldens = changed_goldens(config, base)
        if findings or goldens or _has_edited_yaml(config.root, base):
            lint_remarks = new_lint_problems(old_config, config, lint)

    findings += _golden_findings(goldens)
    findings += pipeline_findings(config, base)
    gaps = [
        f"Left out, as it cannot be read: {problem.position}: {problem.message}"
        for problem in base_problems[:_MAX_UNREADABLE_PARTS]
    ]
    return Review(
        base,
        checks_less=group_concerns(findings),
        goldens=tuple(goldens),
        lint=lint_remarks,
        others=group_findings(findings, Effect.NOT_WEAKER),
        gaps=tuple(gaps),
    )


def _has_edited_yaml(root: Path, base: str) -> bool:
    """Return whether a YAML file changed. An edit that leaves every job as it is can still upset lint."""
    return any(path.suffix.lower() in YAML_SUFFIXES for path in git.changed_files(root, base))


def _golden_findings(changes: Iterable[GoldenChange]) -> Iterator[ReviewFinding]:
    """Yield a finding for each golden that is unreadable, and for each way in which one got looser."""
    for change in changes:
        if change.status is ChangeKind.UNREADABLE:
            yield ReviewFinding(change.file, f"its values were not compared: {change.note}", Effect.UNKNOWN)
        for metric in change.metrics:
            for description in metric.looser:
                yield ReviewFinding(change.file, f"{metric.metric}: {description}", Effect.WEAKER)
