"""How a golden moved through git's history. Changes that were each accepted can add up to a large one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.errors import InputError, Position
from ci_gen.base.files import decode
from ci_gen.compare.checks import Checks
from ci_gen.compare.levels import levels, main_level
from ci_gen.compare.rules import Rule
from ci_gen.compare.window import window
from ci_gen.golden.diff import new_reasons
from ci_gen.golden.read import Golden, parse_golden
from ci_gen.metrics.series import Series

Numbers = Mapping[str, Series]  # by metric


@dataclass(frozen=True)
class GoldenVersion:
    commit: str | None  # None for the working tree's
    date: str
    subject: str
    numbers: Numbers  # empty where the file cannot be read
    reasons: tuple[str, ...] = ()  # what `golden accept --reason` said


@dataclass(frozen=True)
class Move:
    metric: str
    before: float
    after: float

    @property
    def change(self) -> float | None:
        return (self.after - self.before) / abs(self.before) if self.before else None


@dataclass(frozen=True)
class GoldenLog:
    path: Path
    rules: Mapping[str, Rule]
    versions: Sequence[GoldenVersion]  # the oldest first
    is_shallow: bool
    unfetched: int = 0  # versions that are left out, since Git LFS could not fetch them

    def total(self) -> list[Move]:
        """From each metric's first version to its last."""
        return [move for name in self.rules for move in self._move(name, self._having(name, self.versions))]

    def moves(self, number: int) -> list[Move]:
        """What one version changed."""
        present = (name for name in self.rules if name in self.versions[number].numbers)
        found = (self._move(name, self._having(name, self.versions[: number + 1])[-2:]) for name in present)
        return [move for moves in found for move in moves if move.after != move.before]

    @staticmethod
    def _having(metric: str, versions: Sequence[GoldenVersion]) -> list[Series]:
        return [version.numbers[metric] for version in versions if metric in version.numbers]

    def _move(self, metric: str, versions: Sequence[Series]) -> Iterator[Move]:
        """Over the steps that both have, so that a longer run does not read as a lower loss."""
        if not versions:
            return
        rule, first, last = self.rules[metric], versions[0], versions[-1]
        keys = [key for key in window(first, rule) if key in last.values]
        if keys:
            before, after = (main_level(levels(series, rule, keys), rule) for series in (first, last))
            yield Move(metric, before, after)


def golden_log(path: Path, platform: str, checks: Checks) -> GoldenLog:
    previous: Golden | None = None

    def version(commit: str | None, date: str, subject: str, content: bytes) -> GoldenVersion:
        nonlocal previous
        try:
            golden = parse_golden(decode(content, path), Position.of(path), platform)
            series = golden.reference(checks.metrics).series
        except InputError:
            return GoldenVersion(commit, date, subject, {})
        numbers = {name: one for name, one in series.items() if levels(one, checks.rule(name))}
        reasons, previous = new_reasons(previous, golden), golden
        return GoldenVersion(commit, date, subject, numbers, reasons)

    path, versions = path.resolve(), []
    unfetched = 0
    is_in_git = git.head_commit(path.parent) is not None
    if is_in_git:
        top = git.top_level(path.parent)
        options = ("--first-parent", "--follow", "--name-only", "--no-show-signature", "-z")
        log = git.output(
            top, "--literal-pathspecs", "log", *options, "--format=%x01%H %cs %s", "--", str(path)
        )
        for entry in reversed(log.split("\x01")[1:]):
            head, name = entry.split("\0")[:2]
            commit, date, subject = head.split(" ", 2)
            file = top / name.lstrip("\n")
            if not git.file_at(commit, file, top):
                continue  # the commit deleted it
            try:
                versions.append(version(commit, date, subject, git.real_file_at(commit, file, top)))
            except InputError:
                unfetched += 1
    now = version(None, "", "not committed", path.read_bytes())
    if not versions or now.numbers != versions[-1].numbers:
        versions.append(now)
    rules = {name: checks.rule(name) for name in checks.metrics}
    return GoldenLog(path, rules, versions, is_in_git and git.is_shallow(path.parent), unfetched)
