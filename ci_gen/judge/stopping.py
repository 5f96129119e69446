"""Reads a running job's metrics as they come, and says when going on would be a waste."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ci_gen.compare.reference import Reference
from ci_gen.compare.runs import check_finite, compare
from ci_gen.compare.verdict import Finding, MetricVerdict
from ci_gen.judge.against import SidesJudge
from ci_gen.judge.attempt import Judge
from ci_gen.judge.other_runs import rules_for_one_repeat
from ci_gen.judge.output import RunStatus
from ci_gen.metrics.follow import Follower
from ci_gen.metrics.series import Measurements
from ci_gen.plan.schedule import Action

_GRACE = 1.0  # seconds in which a trainer may end by itself, and so say more than we can


@dataclass
class Stopper:
    """A NaN ends any job, since it can never be accepted. With `fail_fast`, so does a wrong value."""

    judge: Judge | SidesJudge
    fail_fast: bool
    _followers: dict[Path, Follower] = field(default_factory=dict)
    _doubted: set[Path] = field(default_factory=set)
    _done: set[Path] = field(default_factory=set)
    _reference: Reference | None = None
    _reasons: dict[Path, str | None] = field(default_factory=dict)  # for each attempt
    _last_right: float = field(default_factory=time.monotonic)

    @property
    def head(self) -> Judge:
        return self.judge.head if isinstance(self.judge, SidesJudge) else self.judge

    def __call__(self, output: Path) -> str | None:
        reason = self._reasons[output] = self._reasons.get(output) or self._look(output)
        if reason is None:
            self._last_right = time.monotonic()
        return reason if time.monotonic() - self._last_right > _GRACE else None

    @functools.cached_property
    def _of_base(self) -> Stopper | None:
        return Stopper(self.judge.base, fail_fast=False) if isinstance(self.judge, SidesJudge) else None

    def _look(self, output: Path) -> str | None:
        if self._of_base and (reason := self._of_base._look(output)):
            return reason
        case = self.head.spec.case
        traces = () if case.not_compared else self.head.traces(output)
        for trace in (trace for trace in traces if trace.run.phase.judged and trace.has_begun):
            for folder, is_full in self._runs(trace):
                if folder in self._done:
                    continue
                follower = self._followers.setdefault(
                    folder, Follower(folder, case.checks.wanted, trace.logs)
                )
                if wrong := self._first_wrong(
                    folder, follower, self._reference_for(output) if is_full else None
                ):
                    where = f" at step {wrong.first_bad}" if isinstance(wrong.first_bad, int) else ""
                    return f"stopped{where}: {wrong.metric} {wrong.summary}"
                if trace.is_finished:
                    self._done.add(folder)
                    del self._followers[folder]
        return None

    def _first_wrong(
        self, folder: Path, follower: Follower, reference: Reference | None
    ) -> MetricVerdict | None:
        """Only what is new is looked at. A wrong value is then judged with all that came before it."""
        new, checks = follower.new(), self.head.spec.case.checks
        for metric in check_finite(new, checks, partial=True).failures if new else ():
            if metric.finding is Finding.NOT_FINITE:
                return metric
        if not (new and self.fail_fast):
            return None
        if folder not in self._doubted and not any(
            one.bad or one.notes for one in self._verdicts(new, reference)
        ):
            return None
        self._doubted.add(folder)
        run = follower.so_far()
        for verdict in self._verdicts(run, reference):
            if verdict.finding is Finding.IMPOSSIBLE:
                return verdict
            # A timing is judged over all repeats, so one repeat's is never certain.
            is_wrong = verdict.finding is Finding.MISMATCH and not checks.rule(verdict.metric).kind.is_speed
            if is_wrong and _has_every_rank(verdict.metric, run, reference):
                return verdict
        return None

    def _verdicts(self, run: Measurements, reference: Reference | None) -> tuple[MetricVerdict, ...]:
        checks = self.head.spec.case.checks
        if reference is None or not reference.exists:
            return check_finite(run, checks, partial=True).metrics
        checks = rules_for_one_repeat(reference, checks)
        return compare(reference, run, checks, partial=True).metrics

    def _reference_for(self, output: Path) -> Reference | None:
        if self.fail_fast and self._reference is None:
            sides = self.judge if isinstance(self.judge, SidesJudge) else None
            self._reference = sides.first_reference(output) if sides else self.head.reference
        return self._reference

    def _runs(self, trace: RunStatus) -> Iterator[tuple[Path, bool]]:
        """The folder of each, and whether it is a full run and not a resumed one."""
        folder = trace.run.folder(trace.output)
        if trace.run.phase.action is not Action.SCRIPT:
            yield folder, trace.run.phase.run_number == 1
            return
        with contextlib.suppress(OSError):
            for repeat in [path for path in folder.iterdir() if path.name.isdigit()] or [folder]:
                runs = [*repeat.glob("run_[12]"), *repeat.glob("tensorboard/run_[12]")]
                yield from ((run, run.name != "run_2") for run in runs or [repeat])


def _has_every_rank(metric: str, run: Measurements, reference: Reference | None) -> bool:
    """Say whether as many ranks have logged as in the reference. Until then, their mean is not final."""
    expected = reference.series.get(metric) if reference else None
    seen = run.series[metric].ranks
    if expected is None or expected.ranks is None:
        return seen is None  # there may be several, and nothing says how many
    return (seen or 1) >= expected.ranks
