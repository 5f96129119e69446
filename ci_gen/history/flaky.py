"""A job's outcomes over time: whether it is flaky, has been failing, or has recovered."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from ci_gen.history.read import RECENT, JobHistory
from ci_gen.history.record import Sample
from ci_gen.results.result import Cause

_HEALTHY_RUNS = 10
_LUCK = 0.05  # the chance below which a row of passes is no longer put down to luck


@dataclass(frozen=True)
class Flaky:
    id: str
    runs: int
    failed: Sequence[Sample]  # those whose inputs passed at another time, or on a retry

    @property
    def wasted_seconds(self) -> float:
        hangs = sum(fault.seconds for sample in self.failed for fault in sample.faults if fault.is_hang)
        return hangs + sum(
            sample.seconds for sample in self.failed if sample.is_red and not sample.is_deadlocked
        )

    @property
    def words(self) -> str:
        words = f"failed {len(self.failed)} of {self.runs} runs, and passed on the same inputs"
        hidden = sum(not sample.is_red for sample in self.failed)
        return f"{words}; in {hidden} a retry hid a hang" if hidden else words


def flakiness(job: JobHistory) -> Flaky | None:
    """Return the job's failures that equal inputs did not repeat, unless it has been fixed since."""
    # A fault of the cluster is not the test's, and a reused result is no further trial.
    runs = [
        sample
        for sample in job.of_todays_test(job.trials[-RECENT:])
        if sample.is_judged and not sample.is_reused
    ]
    flaky_inputs = _recovered_inputs(runs)
    passed = {sample.inputs for sample in runs if sample.inputs and not sample.is_red}
    if not flaky_inputs and not any(sample.faults and _hid_a_hang(sample) for sample in runs):
        return None
    failed = [
        sample for sample in runs if _hid_a_hang(sample) or (_is_failure(sample) and sample.inputs in passed)
    ]
    # What only one branch shows may be that branch's own bug.
    branches = {sample.pipeline.branch for sample in failed}
    if len(branches) < 2 and not any(sample.pipeline.is_default for sample in failed):
        return None
    return None if _is_fixed(runs, failed) else Flaky(job.id, len(runs), failed)


def _recovered_inputs(runs: Sequence[Sample]) -> set[str]:
    """Return the inputs that passed after they had failed.

    Inputs that passed and have failed ever since are not among them: something unseen may have changed.
    """
    have_failed, recovered = set(), set()
    for sample in runs:
        if _is_failure(sample):
            have_failed.add(sample.inputs)
        elif not sample.is_red and sample.inputs and sample.inputs in have_failed:
            recovered.add(sample.inputs)
    return recovered


def _is_fixed(runs: Sequence[Sample], failed: Sequence[Sample]) -> bool:
    """Say whether other inputs have since passed more often than luck explains."""
    until_last_failure = runs.index(failed[-1]) + 1
    flaky_inputs = {sample.inputs for sample in failed}
    passes = sum(
        not sample.is_red and sample.inputs not in flaky_inputs for sample in runs[until_last_failure:]
    )
    pass_rate = 1 - len(failed) / until_last_failure
    return passes >= _HEALTHY_RUNS and pass_rate**passes < _LUCK


def _is_failure(sample: Sample) -> bool:
    return sample.is_red and sample.cause is not Cause.MISSING_GOLDEN


def _hid_a_hang(sample: Sample) -> bool:
    return not sample.is_red and any(fault.is_hang for fault in sample.faults)


def failing_since(samples: Iterable[Sample]) -> list[Sample]:
    """The red runs at the end, the oldest first. A run that only lacked its golden shows no fault."""
    judged = [sample for sample in samples if sample.is_judged and sample.cause is not Cause.MISSING_GOLDEN]
    return list(takewhile(lambda sample: sample.is_red, reversed(judged)))[::-1]


def healthy_runs(job: JobHistory) -> int:
    """How many runs in a row passed on the default branch; 0 if luck can explain them."""
    runs = [sample for sample in job.on_default[-RECENT:] if sample.is_judged and not sample.is_reused]
    is_well = [not (sample.is_red or _hid_a_hang(sample)) for sample in runs]
    streak = len(list(takewhile(bool, reversed(is_well))))
    # How often it passed while it was ill, which is from its first failure to its last.
    ill = is_well[: len(runs) - streak]
    ill = ill[ill.index(False) :] if ill else []
    luck = sum(ill) / len(ill) if ill else 0
    return streak if streak >= _HEALTHY_RUNS and luck**streak < _LUCK else 0
