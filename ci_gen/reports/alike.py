"""Failures that look alike, as one group with one example and one accept command."""

from __future__ import annotations

import re
import shlex
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from ci_gen.base.scalars import percent
from ci_gen.compare.verdict import MetricVerdict
from ci_gen.reports import job_summary
from ci_gen.reports.escaping import one_line
from ci_gen.reports.outcome import Outcome, is_red, worst_first
from ci_gen.reports.remarks import Remark, grouped
from ci_gen.reports.shared_setting import shared_setting
from ci_gen.results.result import Result

_OWN_FAULTS = (Outcome.FAILED, Outcome.CRASHED)  # a setting of the test may explain these


@dataclass(frozen=True)
class Alike:
    results: tuple[Result, ...]  # the example first: the one that changed most
    accept: str | None = None  # for all of them
    shared: str = ""

    @property
    def example(self) -> Result:
        """With the commands that stand for the whole group."""
        return replace(self.results[0], accept=self.accept)

    @property
    def is_many(self) -> bool:
        return len(self.results) > 1

    @property
    def title(self) -> str:
        sizes = sorted(filter(None, map(_size, self.results)))
        span = dict.fromkeys(map(percent, sizes[:1] + sizes[-1:]))
        return f"{len(self.results):,} jobs alike" + f", off by {' to '.join(span)}" * bool(sizes)

    @property
    def notes(self) -> tuple[Remark, ...]:
        """The most common first."""
        found = grouped((one.id, note) for one in self.results for note in job_summary.notes(one))
        return tuple(sorted(found, key=lambda remark: -len(remark.subjects)))

    @property
    def other_notes(self) -> tuple[Remark, ...]:
        """Without those that all have or only the example has, since it shows them."""
        others = (note for note in self.notes if note.subjects != (self.results[0].id,))
        return tuple(note for note in others if len(note.subjects) < len(self.results))


@dataclass(frozen=True)
class Explanation:
    groups: tuple[Alike, ...]  # every red job is in one; worst first
    shared: str = ""  # what all the failures have in common, where they are in several groups


def explain(results: Sequence[Result], accept_all: str | None = None) -> Explanation:
    by_looks: dict[Hashable, list[Result]] = {}
    for result in filter(is_red, worst_first(results)):
        by_looks.setdefault(_looks(result), []).append(result)
    acceptable = sum(bool(job_summary.accept(result)) for result in results if is_red(result))
    passing = [result for result in results if Outcome.of(result) is Outcome.PASSED]
    own = [members for members in by_looks.values() if Outcome.of(members[0]) in _OWN_FAULTS]
    overall = shared_setting([one for members in own for one in members], passing) if len(own) > 1 else ""
    groups = []
    for members in by_looks.values():
        members.sort(key=lambda result: -_size(result))
        accept = _accept(members, " ".join(sorted(shlex.quote(result.id) for result in members)))
        is_own = not overall and Outcome.of(members[0]) in _OWN_FAULTS
        groups.append(
            Alike(
                tuple(members),
                accept_all if accept and accept_all and len(members) == acceptable else accept,
                shared_setting(members, passing) if is_own else "",
            )
        )
    return Explanation(tuple(groups), overall and f"Of the jobs that failed or crashed, {overall}.")


def _looks(result: Result) -> Hashable:
    """All failed metrics count, so that accepting a group accepts nothing that its example does not show."""
    outcome = Outcome.of(result)
    failed = frozenset(
        (one.metric, one.against, _shape(one.telling))
        for one in job_summary.comparisons(result)
        if one.failed_repeats
    )
    # Ranks, sizes and addresses differ from one crash to the next.
    words = (
        "" if failed and outcome is not Outcome.CRASHED else re.sub(r"0x\w+|\d+(\.\d+)?", "0", result.reason)
    )
    return outcome, result.cause, job_summary.excuse(result), failed, words, _accept([result], "")


def _shape(verdict: MetricVerdict) -> Hashable:
    if verdict.difference:
        return verdict.finding, verdict.difference.shape, verdict.difference.from_start
    return verdict.finding, _change(verdict) > 0, re.sub(r"[\d.,]+", "0", verdict.summary)


def _change(verdict: MetricVerdict) -> float:
    points = [verdict.overall] if verdict.overall and verdict.overall.bad else verdict.points
    changes = (
        (point.actual - point.expected) / abs(point.expected)
        for point in points
        if point.bad
        and isinstance(point.expected, float)
        and isinstance(point.actual, float)
        and point.expected
    )
    return max((change for change in changes if abs(change) < 1e100), key=abs, default=0.0)


def _size(result: Result) -> float:
    return max((abs(_change(one)) for verdict in result.verdicts for one in verdict.failures), default=0.0)


def _accept(members: Sequence[Result], ids: str) -> str | None:
    command = job_summary.accept(members[0])
    head, found, tail = (command or "").rpartition(shlex.quote(members[0].id))
    return one_line(head + ids + tail) if found else command
