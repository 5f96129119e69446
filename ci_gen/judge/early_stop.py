"""Reads a running job's metrics as they come, and says when going on would be a waste."""

from __future__ import annotations

import contextlib
import functools
import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ci_gen.compare.reference import Reference
from ci_gen.compare.runs import compare, judge_alone
from ci_gen.compare.verdict import Finding, MetricVerdict
from ci_gen.judge.against import SidesJudge
from ci_gen.judge.attempt import Judge
from ci_gen.judge.other_runs import rules_for_one_repeat
from ci_gen.judge.run_status import RunStatus
from ci_gen.metrics.follow import Follower
from ci_gen.metrics.series import Measurements
from ci_gen.plan.schedule import Action

logger = logging.getLogger(__name__)

_GRACE_SECONDS = 1.0  # in which a trainer may end by itself, and so say more than we can


@dataclass(frozen=True)
class _RunFolder:
    """The folder to which one run writes its metrics."""

    path: Path
    is_uninterrupted: bool  # False for a resumed run


@dataclass
class Stopper:
    """Decides whether to end a running job early.

    A NaN ends any job, since it can never be accepted. With `fail_fast`, so does a wrong value.
    """

    judge: Judge | SidesJudge
    fail_fast: bool
    # The next three hold the folders of runs.
    _followers: dict[Path, Follower] = field(default_factory=dict)
    _suspect_folders: set[Path] = field(default_factory=set)  # a value there has looked wrong
    _finished_folders: set[Path] = field(default_factory=set)
    _reference: Reference | None = None
    _reasons: dict[Path, str] = field(default_factory=dict)  # to stop, by the attempt's output folder
    _last_healthy_time: float = field(default_factory=time.monotonic)

    def __call__(self, output: Path) -> str | None:
        """Return why the attempt with this output folder should be ended now, or None."""
        if output not in self._reasons:
            reason = self._find_reason(output)
            if reason is None:
                self._last_healthy_time = time.monotonic()
                return None
            logger.debug("%s is certain to fail: %s", self._head_judge.spec.job.id, reason)
            self._reasons[output] = reason
        if time.monotonic() - self._last_healthy_time > _GRACE_SECONDS:
            return self._reasons[output]
        return None

    @property
    def _head_judge(self) -> Judge:
        """The judge of the job's own runs, as opposed to the base's under --against."""
        if isinstance(self.judge, SidesJudge):
            return self.judge.head
        return self.judge

    @functools.cached_property
    def _base_stopper(self) -> Stopper | None:
        """Under --against, the stopper that watches the base's runs for a NaN."""
        if isinstance(self.judge, SidesJudge):
            return Stopper(self.judge.base, fail_fast=False)
        return None

    def _find_reason(self, output: Path) -> str | None:
        """Read what the runs logged since the last call, and describe a value that is certain to fail."""
        if self._base_stopper:
            reason = self._base_stopper._find_reason(output)
            if reason:
                return reason
        if self._head_judge.spec.case.not_compared:
            return None

        for status in self._head_judge.run_statuses(output):
            if not status.run.phase.judged or not status.has_begun:
                continue
            for folder in _run_folders(status):
                failure = self._check_run(folder, status, output)
                if failure:
                    return _describe_stop(failure)
        return None

    def _check_run(self, folder: _RunFolder, status: RunStatus, output: Path) -> MetricVerdict | None:
        """Return a certain failure in one run's new values. A finished run is read only once more."""
        path = folder.path
        if path in self._finished_folders:
            return None
        if path not in self._followers:
            self._followers[path] = Follower(path, self._head_judge.spec.case.checks.wanted, status.logs)

        reference = None
        if folder.is_uninterrupted:
            reference = self._reference_for(output)
        failure = self._find_certain_failure(path, reference)
        if failure is None and status.is_finished:
            self._finished_folders.add(path)
            del self._followers[path]
        return failure

    def _find_certain_failure(self, folder: Path, reference: Reference | None) -> MetricVerdict | None:
        """Return a failure that no later value of the run can undo.

        Only the new values are judged at first. Once one looks wrong, all of the run's are judged together.
        """
        checks = self._head_judge.spec.case.checks
        follower = self._followers[folder]
        new_values = follower.new()
        if not new_values:
            return None
        for verdict in judge_alone(new_values, checks, partial=True).failures:
            if verdict.finding is Finding.NOT_FINITE:
                return verdict
        if not self.fail_fast:
            return None

        if folder not in self._suspect_folders:
            new_verdicts = self._judge_partial_run(new_values, reference)
            # A forgiven outlier shows only as a note, and counts together with later ones.
            if not any(verdict.bad or verdict.notes for verdict in new_verdicts):
                return None
            self._suspect_folders.add(folder)

        run = follower.so_far()
        for verdict in self._judge_partial_run(run, reference):
            if verdict.finding is Finding.IMPOSSIBLE:
                return verdict
            # A timing is judged over all repeats, so one repeat's is never certain.
            is_wrong = verdict.finding is Finding.MISMATCH and not checks.rule(verdict.metric).kind.is_speed
            if is_wrong and _has_every_rank(verdict.metric, run, reference):
                return verdict
        return None

    def _judge_partial_run(self, run: Measurements, reference: Reference | None) -> tuple[MetricVerdict, ...]:
        checks = self._head_judge.spec.case.checks
        if reference is None or not reference.exists:
            return judge_alone(run, checks, partial=True).metrics
        checks = rules_for_one_repeat(reference, checks)
        return compare(reference, run, checks, partial=True).metrics

    def _reference_for(self, output: Path) -> Reference | None:
        """Return the reference, or None without `fail_fast` or while the base has not yet measured it."""
        if self.fail_fast and self._reference is None:
            if isinstance(self.judge, SidesJudge):
                self._reference = self.judge.early_reference(output)
            else:
                self._reference = self.judge.reference
        return self._reference


def _run_folders(status: RunStatus) -> Iterator[_RunFolder]:
    """Yield the folder of a command's run, or of each run that a script has begun."""
    folder = status.run.folder(status.output)
    if status.run.phase.action is not Action.SCRIPT:
        yield _RunFolder(folder, is_uninterrupted=status.run.phase.run_number == 1)
        return
    with contextlib.suppress(OSError):  # The script may not have made the folder yet.
        repeat_folders = [path for path in folder.iterdir() if path.name.isdigit()]
        for repeat in repeat_folders or [folder]:
            runs = [*repeat.glob("run_[12]"), *repeat.glob("tensorboard/run_[12]")]
            for run in runs or [repeat]:
                yield _RunFolder(run, is_uninterrupted=run.name != "run_2")


def _describe_stop(failure: MetricVerdict) -> str:
    if isinstance(failure.first_bad, int):
        return f"stopped at step {failure.first_bad}: {failure.metric} {failure.summary}"
    return f"stopped: {failure.metric} {failure.summary}"


def _has_every_rank(metric: str, run: Measurements, reference: Reference | None) -> bool:
    """Return whether as many ranks have logged as in the reference. Until then, their mean is not final."""
    expected = reference.series.get(metric) if reference else None
    logged_ranks = run.series[metric].ranks  # None if only one writer was seen
    if expected is None or expected.ranks is None:
        return logged_ranks is None  # If there are several, nothing says how many to wait for.
    return (logged_ranks or 1) >= expected.ranks
