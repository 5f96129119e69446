"""Follows one golden through git's history. Changes that were each accepted can add up to a large one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ci_gen.base import git
from ci_gen.base.errors import InputError, Position
from ci_gen.base.files import decode
from ci_gen.compare.checks import Checks
from ci_gen.compare.levels import levels, main_level
from ci_gen.compare.rules import Rule
from ci_gen.compare.window import judged_keys_of
from ci_gen.golden.diff import new_reasons
from ci_gen.golden.read import Golden, parse_golden
from ci_gen.metrics.series import Series


@dataclass(frozen=True)
class GoldenVersion:
    """A golden as one commit left it."""

    commit: str | None  # None for the working tree's
    date: str
    subject: str
    series: Mapping[str, Series]  # by metric; empty where the file cannot be read
    reasons: tuple[str, ...] = ()  # given with `golden accept --reason`


@dataclass(frozen=True)
class LevelChange:
    """A metric's level at two times. The field names are keys of `ci-gen history --format json`."""

    metric: str
    before: float
    after: float

    @property
    def change(self) -> float | None:
        """Return the change as a fraction of the old level, or None if that is zero."""
        if not self.before:
            return None
        return (self.after - self.before) / abs(self.before)


@dataclass(frozen=True)
class GoldenLog:
    """All versions of one golden."""

    path: Path
    rules: Mapping[str, Rule]  # by metric
    versions: Sequence[GoldenVersion]  # oldest first
    is_shallow: bool  # whether the clone is, so that older versions may be missing
    unfetched: int = 0  # how many versions are left out because Git LFS could not fetch them

    def total_changes(self) -> list[LevelChange]:
        """Return how each metric changed from its first version to its last."""
        changes = []
        for metric in self.rules:
            change = self._first_to_last(metric, _series_of(metric, self.versions))
            if change:
                changes.append(change)
        return changes

    def changes_in(self, index: int) -> list[LevelChange]:
        """Return the changes that the version at this index made, leaving out metrics that stayed level."""
        changes = []
        for metric in self.rules:
            if metric not in self.versions[index].series:
                continue
            up_to_version = _series_of(metric, self.versions[: index + 1])
            change = self._first_to_last(metric, up_to_version[-2:])
            if change and change.after != change.before:
                changes.append(change)
        return changes

    def _first_to_last(self, metric: str, versions: Sequence[Series]) -> LevelChange | None:
        """Compare the first series with the last, or return None if they have no step in common.

        Only the common steps count, so that a longer run does not read as a lower loss.
        """
        if not versions:
            return None
        rule = self.rules[metric]
        first = versions[0]
        last = versions[-1]
        common_keys = [key for key in judged_keys_of(first, rule) if key in last.values]
        if not common_keys:
            return None
        before = main_level(levels(first, rule, common_keys), rule)
        after = main_level(levels(last, rule, common_keys), rule)
        return LevelChange(metric, before, after)


class _FileVersion(NamedTuple):
    """A version of the file that has not been parsed yet."""

    commit: str | None
    date: str
    subject: str
    content: bytes


def read_golden_log(path: Path, platform: str, checks: Checks) -> GoldenLog:
    """Read every committed version of a golden, and the working tree's if its values differ."""
    path = path.resolve()
    files: list[_FileVersion] = []
    unfetched = 0
    is_shallow = False
    if git.head_commit(path.parent) is not None:
        files, unfetched = _committed_files(path)
        is_shallow = git.is_shallow(path.parent)
    files.append(_FileVersion(None, "", "not committed", path.read_bytes()))

    versions = _parse_versions(files, path, platform, checks)
    if len(versions) > 1 and versions[-1].series == versions[-2].series:
        versions.pop()  # The working tree has the last commit's values.
    rules = {metric: checks.rule(metric) for metric in checks.metrics}
    return GoldenLog(path, rules, versions, is_shallow, unfetched)


def parse_version(content: bytes, path: Path, platform: str) -> Golden:
    """Parse some version of the golden at `path`. Raise InputError if it is not valid."""
    return parse_golden(decode(content, path), Position.of(path), platform)


def _committed_files(path: Path) -> tuple[list[_FileVersion], int]:
    """Return the file's versions across renames, oldest first, and how many Git LFS could not fetch."""
    top = git.top_level(path.parent)
    options = ("--first-parent", "--follow", "--name-only", "--no-show-signature", "-z")
    log = git.output(top, "--literal-pathspecs", "log", *options, "--format=%x01%H %cs %s", "--", str(path))

    files = []
    unfetched = 0
    for entry in reversed(log.split("\x01")[1:]):
        header, name = entry.split("\0")[:2]
        commit, date, subject = header.split(" ", 2)
        path_then = top / name.lstrip("\n")
        if not git.file_at(commit, path_then, top):
            continue  # The commit deleted it.
        try:
            content = git.real_file_at(commit, path_then, top)
        except InputError:
            unfetched += 1
        else:
            files.append(_FileVersion(commit, date, subject, content))
    return files, unfetched


def _parse_versions(
    files: Sequence[_FileVersion], path: Path, platform: str, checks: Checks
) -> list[GoldenVersion]:
    """Parse each version. One that cannot be parsed stays in the list, without series."""
    versions = []
    previous: Golden | None = None
    for file in files:
        try:
            golden = parse_version(file.content, path, platform)
            all_series = golden.reference(checks.metrics).series
        except InputError:
            versions.append(GoldenVersion(file.commit, file.date, file.subject, {}))
            continue
        numeric = {name: series for name, series in all_series.items() if levels(series, checks.rule(name))}
        reasons = new_reasons(previous, golden)
        versions.append(GoldenVersion(file.commit, file.date, file.subject, numeric, reasons))
        previous = golden
    return versions


def _series_of(metric: str, versions: Sequence[GoldenVersion]) -> list[Series]:
    """Return the metric's series in each version that has it."""
    return [version.series[metric] for version in versions if metric in version.series]
