"""The groups that every report keeps apart, and their totals."""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Iterable, Sequence

from ci_gen.base.scalars import counted
from ci_gen.base.text import some
from ci_gen.reports.escaping import gpu_hours, one_line
from ci_gen.results.result import Cause, Result, Status


class Outcome(enum.Enum):
    """Worst first. Each has a label for one job, and words for a total."""

    FAILED = ("FAILED", "failed")
    NO_GOLDEN = ("NO GOLDEN", "without a golden")
    MISSING = ("MISSING", "missing")
    OUT_OF_DATE = ("OUT OF DATE", "out of date")
    CRASHED = ("CRASHED", "crashed")
    CLUSTER_FAULT = ("CLUSTER FAULT", "lost to the cluster")
    CANCELLED = ("CANCELLED", "cancelled")
    NOT_COMPARED = ("NOT COMPARED", "not compared")
    SKIPPED = ("SKIPPED", "skipped")
    PASSED = ("PASSED", "passed")

    def __init__(self, label: str, words: str) -> None:
        self.label = label
        self.words = words
        self.key = self.name.lower()

    @classmethod
    def of(cls, result: Result) -> Outcome:
        if result.status is Status.PASSED and not result.compared:
            return cls.NOT_COMPARED
        if result.status is Status.FAILED and result.cause is Cause.MISSING_GOLDEN:
            return cls.NO_GOLDEN
        return cls[result.status.name]


_RANK = {outcome: rank for rank, outcome in enumerate(Outcome)}


def is_red(result: Result) -> bool:
    return result.status.exit_code != 0


def blocks(result: Result) -> bool:
    return is_red(result) and result.blocking


def worst_first(results: Iterable[Result]) -> list[Result]:
    return sorted(results, key=lambda result: (not blocks(result), _RANK[Outcome.of(result)], result.id))


def totals(results: Iterable[Result]) -> dict[Outcome, int]:
    counts = Counter(map(Outcome.of, results))
    return {outcome: counts[outcome] for outcome in Outcome if counts[outcome]}


def totals_text(results: Sequence[Result]) -> str:
    """Such as "12 jobs: 1 failed, 2 crashed (1 not blocking), 9 passed"."""
    if not results:
        return "No jobs were planned, so nothing was checked."
    excused = totals(result for result in results if is_red(result) and not result.blocking)
    parts = [
        f"{count} {outcome.words}" + (f" ({excused[outcome]} not blocking)" if outcome in excused else "")
        for outcome, count in totals(results).items()
    ]
    return "; ".join(
        filter(None, [f"{counted(len(results), 'job')}: {', '.join(parts)}", reuse_text(results)])
    )


def reuse_text(results: Sequence[Result]) -> str:
    """Say how many jobs were reused and what that saved, or return an empty string if none was."""
    reused = [result for result in results if result.reused_from is not None]
    if not reused:
        return ""
    runs = list(dict.fromkeys(one_line(result.reused_from or "") for result in reused))
    noun = "runs" if len(runs) > 1 else "run"
    text = f"{len(reused):,} reused from {noun} {some(runs, 3)}"
    saved_hours = sum(result.saved_gpu_hours for result in reused)
    if saved_hours:
        text += f", saving {gpu_hours(saved_hours)}"
    return text
