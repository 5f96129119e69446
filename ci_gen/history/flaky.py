"""A job's outcomes over time: whether it is flaky, has been failing, or has recovered."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from ci_gen.history.read import RECENT, JobHistory
from ci_gen.history.record import Sample
from ci_gen.results.result import Cause

_HEALTHY_RUNS = 10


@dataclass(frozen=True)
class Flaky:
    id: str
    runs: int
    failed: Sequence[Sample]  # those whose inputs passed at another time

    @property
    def wasted_seconds(self) -> float:
        return sum(sample.seconds for sample in self.failed)

    @property
    def words(self) -> str:
        return f"failed {len(self.failed)} of {self.runs} runs, and passed on the same inputs"


def flakiness(job: JobHistory) -> Flaky | None:
    """A fault of the cluster is not the test's, and so no outcome."""
    runs = [sample for sample in job.samples[-RECENT:] if sample.is_judged]
    passed = {sample.inputs for sample in runs if sample.inputs and not sample.is_red}
    failed = [
        sample
        for sample in runs
        if sample.is_red and sample.inputs in passed and sample.cause is not Cause.MISSING_GOLDEN
    ]
    return Flaky(job.id, len(runs), failed) if failed else None


def failing_since(samples: Iterable[Sample]) -> list[Sample]:
    """The red runs at the end, the oldest first. A run that only lacked its golden shows no fault."""
    judged = [sample for sample in samples if sample.is_judged and sample.cause is not Cause.MISSING_GOLDEN]
    return list(takewhile(lambda sample: sample.is_red, reversed(judged)))[::-1]


def healthy_runs(job: JobHistory) -> int:
    """How many runs in a row passed on the default branch; 0 if luck can explain them."""
    runs = [sample for sample in job.on_default[-RECENT:] if sample.is_judged]
    streak = len(list(takewhile(lambda sample: not sample.is_red, reversed(runs))))
    # How often it passed while it was ill, which is from its first failure to its last.
    ill = runs[: len(runs) - streak]
    ill = ill[next((place for place, sample in enumerate(ill) if sample.is_red), 0) :]
    luck = sum(not sample.is_red for sample in ill) / len(ill) if ill else 0
    return streak if streak >= _HEALTHY_RUNS and luck**streak < 0.05 else 0
