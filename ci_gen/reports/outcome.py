"""The outcomes that every report sorts jobs into, and their totals."""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Iterable, Sequence

from ci_gen.base.scalars import counted
from ci_gen.base.text import list_some
from ci_gen.reports.escaping import format_gpu_hours, one_line
from ci_gen.results.result import Cause, Result, Status


class Outcome(enum.Enum):
    """How a job ended, worst first. It is the job's status, with two special cases told apart."""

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
        self.label = label  # stands before one job's id
        self.words = words  # follow a count, as in "3 without a golden"
        self.key = self.name.lower()  # for JSON and CSS

    @classmethod
    def of(cls, result: Result) -> Outcome:
        """Return the outcome of a result."""
        if result.status is Status.PASSED and not result.compared:
            return cls.NOT_COMPARED
        if result.status is Status.FAILED and result.cause is Cause.MISSING_GOLDEN:
            return cls.NO_GOLDEN
        return cls[result.status.name]


_RANK = {outcome: rank for rank, outcome in enumerate(Outcome)}


def is_red(result: Result) -> bool:
    """Say whether a job neither passed nor was skipped."""
    return result.status.exit_code != 0


def fails_pipeline(result: Result) -> bool:
    """Say whether a job fails the pipeline: it is red, and not allowed to fail."""
    return is_red(result) and result.blocking


def worst_first(results: Iterable[Result]) -> list[Result]:
    """Sort results: those that fail the pipeline first, then by outcome, and then by id."""

    def sort_key(result: Result) -> tuple[bool, int, str]:
        return not fails_pipeline(result), _RANK[Outcome.of(result)], result.id

    return sorted(results, key=sort_key)


def totals(results: Iterable[Result]) -> dict[Outcome, int]:
    """Return the number of jobs with each outcome that occurs, worst first."""
    counts = Counter(Outcome.of(result) for result in results)
    return {outcome: counts[outcome] for outcome in Outcome if counts[outcome]}


def totals_text(results: Sequence[Result]) -> str:
    """Return the totals in one line, such as "12 jobs: 1 failed, 2 crashed (1 not blocking), 9 passed"."""
    if not results:
        return "No jobs were planned, so nothing was checked."
    allowed_failures = totals(result for result in results if is_red(result) and not result.blocking)
    parts = []
    for outcome, count in totals(results).items():
        part = f"{count} {outcome.words}"
        if outcome in allowed_failures:
            part += f" ({allowed_failures[outcome]} not blocking)"
        parts.append(part)

    text = f"{counted(len(results), 'job')}: {', '.join(parts)}"
    reuse = reuse_text(results)
    if reuse:
        text += f"; {reuse}"
    return text


def reuse_text(results: Sequence[Result]) -> str:
    """Say how many jobs were reused and what that saved, or return an empty string if none was."""
    reused = [result for result in results if result.reused_from is not None]
    if not reused:
        return ""
    runs = [one_line(result.reused_from or "") for result in reused]
    distinct_runs = list(dict.fromkeys(runs))
    noun = "runs" if len(distinct_runs) > 1 else "run"
    text = f"{len(reused):,} reused from {noun} {list_some(distinct_runs, 3)}"

    saved_hours = sum(result.saved_gpu_hours for result in reused)
    if saved_hours:
        text += f", saving {format_gpu_hours(saved_hours)}"
    return text
