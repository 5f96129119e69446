"""Reads a job's outcomes over time: whether it is flaky, has been failing, or has recovered."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ci_gen.base.scalars import counted
from ci_gen.history.read import RECENT_RUNS, JobHistory
from ci_gen.history.record import Sample
from ci_gen.results.result import Cause

_MIN_HEALTHY_RUNS = 10
_MAX_CHANCE_OF_LUCK = 0.05  # a streak of passes that is less likely than this shows a recovery


@dataclass(frozen=True)
class Flaky:
    """A job that both failed and passed with the same inputs."""

    id: str
    runs: Sequence[Sample]  # all that were examined, as they finished
    failed: Sequence[Sample]  # those whose inputs passed at another time, or on a retry

    @property
    def wasted_seconds(self) -> float:
        """Return how long the failed runs and the hung attempts took."""
        in_hangs = 0.0
        in_failed_runs = 0.0
        for sample in self.failed:
            for fault in sample.faults:
                if fault.is_hang:
                    in_hangs += fault.seconds
            if sample.is_red and not sample.is_deadlocked:
                in_failed_runs += sample.seconds
        return in_hangs + in_failed_runs

    @property
    def description(self) -> str:
        """Return a phrase that says how often the job failed."""
        runs = counted(len(self.runs), "run")
        text = f"failed {len(self.failed)} of its last {runs}, and passed on the same inputs"
        hidden_hangs = sum(not sample.is_red for sample in self.failed)
        if hidden_hangs:
            text += f"; in {hidden_hangs} a retry hid a hang"
        return text

    def disagreeing_runs(self) -> list[list[Sample]]:
        """Return each failure together with the other runs of its inputs, the newest group first."""
        groups: dict[str, list[Sample]] = {}
        for sample in reversed(self.failed):
            groups[sample.inputs or sample.key] = []  # A run whose inputs are unknown stands alone.
        for sample in self.runs:
            group = groups.get(sample.inputs or sample.key)
            if group is not None:
                group.append(sample)
        return list(groups.values())


def find_flakiness(job: JobHistory) -> Flaky | None:
    """Return the job's recent failures that equal inputs did not repeat, unless it has been fixed since."""
    recent = job.only_current_definition(job.trials[-RECENT_RUNS:])
    # A fault of the cluster is not the test's, and a reused result is not another trial.
    runs = [sample for sample in recent if sample.is_judged and not sample.is_reused]
    has_hidden_hang = any(sample.faults and sample.hid_a_hang for sample in runs)
    if not has_hidden_hang and not _passed_after_failing(runs):
        return None

    passing_inputs = {sample.inputs for sample in runs if sample.inputs and not sample.is_red}
    failed = []
    for sample in runs:
        if sample.hid_a_hang or (_is_failure(sample) and sample.inputs in passing_inputs):
            failed.append(sample)

    # What only one other branch shows may be that branch's own bug.
    branches = {sample.pipeline.branch for sample in failed}
    failed_on_default = any(sample.pipeline.is_default for sample in failed)
    if len(branches) < 2 and not failed_on_default:
        return None
    if _is_fixed(runs, failed):
        return None
    return Flaky(job.id, runs, failed)


def failing_streak(samples: Sequence[Sample]) -> list[Sample]:
    """Return the red runs since the last pass, oldest first.

    Cluster faults and runs that only lacked a golden neither count nor end the streak.
    """
    streak = []
    for sample in reversed(samples):
        if not sample.is_judged or sample.cause is Cause.MISSING_GOLDEN:
            continue
        if not sample.is_red:
            break
        streak.append(sample)
    streak.reverse()
    return streak


def healthy_streak(job: JobHistory) -> int:
    """Return how many runs in a row have passed on the default branch, or 0 if luck can explain them."""
    recent = job.on_default[-RECENT_RUNS:]
    runs = [sample for sample in recent if sample.is_judged and not sample.is_reused]
    failures = [index for index, sample in enumerate(runs) if sample.is_red or sample.hid_a_hang]

    streak = len(runs)
    pass_rate = 0.0  # from the first failure to the last
    if failures:
        streak = len(runs) - 1 - failures[-1]
        runs_while_failing = failures[-1] - failures[0] + 1
        pass_rate = (runs_while_failing - len(failures)) / runs_while_failing
    if _is_beyond_luck(streak, pass_rate):
        return streak
    return 0


def _passed_after_failing(runs: Sequence[Sample]) -> bool:
    """Return whether some inputs passed after they had failed.

    The other order is not enough: if they have failed ever since, something unseen may have changed.
    """
    failed_inputs = set()
    for sample in runs:
        if _is_failure(sample):
            failed_inputs.add(sample.inputs)
        elif not sample.is_red and sample.inputs and sample.inputs in failed_inputs:
            return True
    return False


def _is_fixed(runs: Sequence[Sample], failed: Sequence[Sample]) -> bool:
    """Return whether other inputs have passed, since the last failure, more often than luck explains."""
    runs_until_last_failure = runs.index(failed[-1]) + 1
    flaky_inputs = {sample.inputs for sample in failed}
    later_runs = runs[runs_until_last_failure:]
    passes = sum(not sample.is_red and sample.inputs not in flaky_inputs for sample in later_runs)
    pass_rate = 1 - len(failed) / runs_until_last_failure
    return _is_beyond_luck(passes, pass_rate)


def _is_beyond_luck(passes: int, pass_rate: float) -> bool:
    """Return whether a job that still passed at that rate would be unlikely to pass that often in a row."""
    return passes >= _MIN_HEALTHY_RUNS and pass_rate**passes < _MAX_CHANCE_OF_LUCK


def _is_failure(sample: Sample) -> bool:
    """Return whether the run is red for another reason than a missing golden."""
    return sample.is_red and sample.cause is not Cause.MISSING_GOLDEN
