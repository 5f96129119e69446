"""Finds the commits that updated goldens while the history was recorded, to mark them on plots.

golden_log.py follows one golden in depth. This reads all goldens at once, with few git processes.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ci_gen.base import git, lfs
from ci_gen.base.errors import InputError
from ci_gen.golden.diff import new_reasons
from ci_gen.golden.read import Golden
from ci_gen.history.git_blobs import BLOBS_PER_CALL, READ_BLOBS, split_blobs
from ci_gen.history.golden_log import parse_version
from ci_gen.history.read import History, JobHistory


class GoldenOfJob(NamedTuple):
    """Where a job's golden is. One file may hold values for several platforms."""

    path: Path
    platform: str


@dataclass(frozen=True)
class GoldenCommit:
    """A commit that updated a job's golden."""

    commit: str
    date: str
    subject: str
    reasons: tuple[str, ...]  # given with `golden accept --reason`
    runs_before: int  # how many of the job's runs on the default branch came before it


class _Edit(NamedTuple):
    """One commit's change to one file."""

    commit: str
    date: str
    subject: str
    path: Path


def find_golden_updates(
    root: Path, history: History, goldens: Mapping[str, GoldenOfJob]
) -> dict[str, list[GoldenCommit]]:
    """Return, by job id, the updates of its golden since its first run on the default branch, oldest first.

    Only commits on the first-parent line of HEAD are found, and only as far back as the clone reaches.
    """
    if not goldens or not git.head_commit(root):
        return {}
    top = git.top_level(root)
    commits = git.output(top, "rev-list", "--first-parent", "--reverse", "HEAD", "--").split()
    positions = {commit: position for position, commit in enumerate(commits)}
    recorded = [positions[run.commit] for run in history.pipelines if run.commit in positions]
    if not recorded:
        return {}

    jobs_by_path: dict[Path, list[JobHistory]] = {}
    for job in history.jobs:
        if job.id in goldens:
            jobs_by_path.setdefault(goldens[job.id].path.resolve(), []).append(job)
    paths = [path for path in jobs_by_path if path.is_relative_to(top)]
    edits = _edits_since(commits[min(recorded)], paths, top)

    updates: dict[str, list[GoldenCommit]] = {}
    for edit, old, new in _with_contents(edits, top):
        for job in jobs_by_path.get(edit.path, ()):
            runs_before = _count_runs_before(job, positions[edit.commit], positions)
            if runs_before:
                reasons = _reasons(old, new, goldens[job.id])
                update = GoldenCommit(edit.commit, edit.date, edit.subject, reasons, runs_before)
                updates.setdefault(job.id, []).append(update)
    return updates


def _edits_since(commit: str, paths: Sequence[Path], top: Path) -> list[_Edit]:
    """Return the changes to these files after a commit, oldest first. A mere rename is none."""
    if not paths:
        return []
    options = ("--first-parent", "-m", "--reverse", "--name-only", "--diff-filter=AM", "--no-show-signature")
    # The paths go through stdin, since there may be more than a command line holds.
    lines = [f"{commit}..HEAD", "--", *(path.relative_to(top).as_posix() for path in paths)]
    arguments = ("--literal-pathspecs", "log", *options, "-z", "--format=%x01%H %cs %s", "--stdin")
    log = git.output(top, *arguments, stdin="\n".join(lines) + "\n")

    edits = []
    for entry in log.split("\x01")[1:]:
        header, *names = entry.split("\0")
        commit_id, date, subject = header.split(" ", 2)
        for name in names:
            if name.strip():
                edits.append(_Edit(commit_id, date, subject, top / name.lstrip("\n")))
    return edits


def _with_contents(edits: Sequence[_Edit], top: Path) -> Iterator[tuple[_Edit, bytes | None, bytes | None]]:
    """Yield each edit with the file's content before and after it, which is None where it is not at hand."""
    for start in range(0, len(edits), BLOBS_PER_CALL):
        batch = edits[start : start + BLOBS_PER_CALL]
        names = []
        for edit in batch:
            name = edit.path.relative_to(top).as_posix()
            names += [f"{edit.commit}^:{name}", f"{edit.commit}:{name}"]
        # `git.output` strips the newlines at the end.
        output = os.fsencode(git.output(top, *READ_BLOBS, stdin="\n".join(names))) + b"\n"
        contents = split_blobs(output, len(names))
        for edit in batch:
            old = _through_lfs(next(contents), f"{edit.commit}^", edit.path, top)
            new = _through_lfs(next(contents), edit.commit, edit.path, top)
            yield edit, old, new


def _through_lfs(stored: bytes | None, commit: str, path: Path, top: Path) -> bytes | None:
    """Return a file's content, given what git stores for it, which may be a pointer into Git LFS."""
    if stored and lfs.is_pointer(stored):
        return lfs.file_at(commit, path, top)
    return stored


def _count_runs_before(job: JobHistory, position: int, positions: Mapping[str, int]) -> int:
    """Return how many of the job's runs lead up to the last one at a commit before that position."""
    for count in range(len(job.on_default), 0, -1):
        commit = job.on_default[count - 1].pipeline.commit
        if commit and commit in positions and positions[commit] < position:
            return count
    return 0


def _reasons(old: bytes | None, new: bytes | None, golden: GoldenOfJob) -> tuple[str, ...]:
    """Return the reasons that were recorded for the new version of a golden."""
    if new is None or b"reason" not in new:
        return ()  # This saves parsing both versions.
    return new_reasons(_parse_if_valid(old, golden), _parse_if_valid(new, golden))


def _parse_if_valid(content: bytes | None, golden: GoldenOfJob) -> Golden | None:
    if content is None:
        return None
    try:
        return parse_version(content, golden.path, golden.platform)
    except InputError:
        return None
