"""What a merge request does to its own tests: `diff`, `golden diff` and `lint` against its base."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.errors import CiGenError, Problem, shown
from ci_gen.changes.findings import Effect, ReviewFinding, concerns, remarks
from ci_gen.changes.goldens import changed_goldens
from ci_gen.changes.jobs import Revision
from ci_gen.changes.pipeline_files import pipeline_findings
from ci_gen.changes.project_edits import project_findings
from ci_gen.golden.diff import ChangeKind, GoldenChange
from ci_gen.plan.at_commit import project_at
from ci_gen.plan.config import Config
from ci_gen.plan.project import load_project
from ci_gen.plan.selection import Selection, select
from ci_gen.reports.remarks import grouped
from ci_gen.reports.review import Review

Lint = Callable[[Config], Iterable[Problem]]

_HISTORY = "Give the report job the history: 'GIT_DEPTH: 0' on GitLab, 'fetch-depth: 0' on GitHub."


def base_in_ci(start: Path, env: Mapping[str, str]) -> str | None:
    """What the merge request is to be merged into: empty if the CI does not say, None for no request."""
    # The first is set where the pipeline runs on the result of the merge.
    if base := env.get("CI_MERGE_REQUEST_TARGET_BRANCH_SHA") or env.get("CI_MERGE_REQUEST_DIFF_BASE_SHA"):
        return base
    try:
        event = json.loads(Path(env["GITHUB_EVENT_PATH"]).read_bytes())
        if "merge_group" in event:
            return str(event["merge_group"]["base_sha"])
        base, head = (event["pull_request"].get(side, {}).get("sha") for side in ("base", "head"))
        # GitHub checks out a merge into the target as it is now, which may be newer than the event's base.
        return "HEAD^" if head and git.resolve(start, "HEAD^2") == head else str(base or "")
    except (KeyError, TypeError, AttributeError, ValueError, OSError, CiGenError):
        return "" if env.get("CI_MERGE_REQUEST_IID") or env.get("GITHUB_BASE_REF") else None


def tested_base(start: Path, revision: str, env: Mapping[str, str]) -> str:
    """Return the revision, unless it is a pull request's stated base. Then return the one that is tested."""
    with contextlib.suppress(KeyError, TypeError, ValueError, OSError):
        event = json.loads(Path(env["GITHUB_EVENT_PATH"]).read_bytes())
        if event["pull_request"]["base"]["sha"] == revision:
            return base_in_ci(start, env) or revision
    return revision


def review(start: Path, revision: str, lint: Lint) -> Review:
    """Never raises, since it must not cost the report: it says what it could not look at."""
    if not revision:
        return Review("", gaps=("The CI names no base commit. Give it with --base.",))
    try:
        commit = git.resolve(git.top_level(start), revision)
        base = commit and git.merge_base(start, commit)
        if not base:
            return Review(
                revision, gaps=(f"The base commit {revision[:40]} is not in this clone. {_HISTORY}",)
            )
        return _review(start, base, lint)
    except CiGenError as error:
        return Review(revision, gaps=(f"It cannot be held against its base: {error.problems[0].message}",))


def _review(start: Path, base: str, lint: Lint) -> Review:
    project = load_project(start)
    config = project.config
    faults: list[Problem] = []
    with project_at(config, base, faults) as old:
        now = Revision(project, select(project, Selection()))
        then = Revision(old, select(old, Selection())) if old else None
        findings = list(project_findings(then, now, Selection()))
        goldens = changed_goldens(config, base)
        new_problems = []
        if findings or goldens:
            new_problems = list(_new_lint_problems(old.config if old else None, config, lint))
    findings += _golden_findings(goldens)
    findings += pipeline_findings(config, base)
    return Review(
        base,
        checks_less=concerns(findings),
        goldens=tuple(goldens),
        lint=grouped(new_problems),
        others=remarks(findings, Effect.NOT_WEAKER),
        gaps=tuple(
            f"Left out, as it cannot be read: {fault.position}: {fault.message}" for fault in faults[:3]
        ),
    )


def _golden_findings(changes: Iterable[GoldenChange]) -> Iterator[ReviewFinding]:
    for change in changes:
        if change.status is ChangeKind.UNREADABLE:
            yield ReviewFinding(change.file, f"its values were not compared: {change.note}", Effect.UNKNOWN)
        for metric in change.metrics:
            for way in metric.looser:
                yield ReviewFinding(change.file, f"{metric.metric}: {way}", Effect.WEAKER)


def _new_lint_problems(old: Config | None, new: Config, lint: Lint) -> Iterator[tuple[str, str]]:
    def found(config: Config) -> dict[tuple[str, str], str]:
        """Told apart by file and not by line, since lines move."""
        messages = {}
        for problem in lint(config):
            file = os.path.relpath(problem.position.file, config.root) if problem.position else "ci-gen.yaml"
            message = problem.message.replace(f"{shown(config.root)}/", "")
            messages[file, re.sub(r"(\bline |:)\d+", "", message)] = message
        return messages

    now = found(new)
    known = found(old) if old and now else {}
    return ((key[0], message) for key, message in now.items() if key not in known)
