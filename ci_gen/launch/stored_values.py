"""The values that a job measured, in a form that can be judged again without its output files."""

from __future__ import annotations

import json
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from ci_gen.base.records import from_json, to_json
from ci_gen.compare.checks import Checks
from ci_gen.golden.sampling import CANDIDATE_VALUES
from ci_gen.golden.write import candidate_text
from ci_gen.judge.attempt import Judgement
from ci_gen.judge.output import Measured, Repeat
from ci_gen.metrics.read import read_measurements
from ci_gen.metrics.source import Source
from ci_gen.plan.spec import JobSpec


@dataclass(frozen=True)
class StoredRun:
    text: str  # as in a candidate
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class StoredValues:
    metrics: tuple[str, ...]
    source: str  # the METRIC_SOURCE that they were read with
    runs: tuple[tuple[StoredRun, ...], ...]  # for each repeat the full run, and then any resumed one

    @classmethod
    def of(cls, spec: JobSpec, judgement: Judgement) -> StoredValues | None:
        """Return None unless every run finished, and its stored form would have all of its values."""
        checks, schedule = spec.case.checks, spec.schedule
        expected = schedule.loops * (1 if judgement.is_overwritten else schedule.repeats_expected)
        if judgement.crash or judgement.is_stopped or judgement.score.is_cut:
            return None
        if not len(judgement.score.complete) == len(judgement.repeats) >= expected:
            return None
        stored = []
        for repeat in judgement.repeats:
            runs = [repeat.full, repeat.resumed] if spec.case.kind.resumes else [repeat.full]
            usable = [run for run in runs if run and _can_be_stored(run, checks, judgement.is_rejected)]
            if len(usable) < len(runs):
                return None
            stored.append(
                tuple(StoredRun(candidate_text(run.values, checks), run.values.warnings) for run in usable)
            )
        return cls(checks.metrics, repr(checks.source), tuple(stored))

    @classmethod
    def parse(cls, text: str) -> StoredValues:
        """Raises ValueError for text that does not hold such values."""
        return from_json(cls, json.loads(text))

    def text(self) -> str:
        return json.dumps(to_json(self))

    def can_be_judged_by(self, checks: Checks) -> bool:
        return self.source == repr(checks.source) and set(checks.metrics) <= set(self.metrics)

    def repeats(self, checks: Checks) -> tuple[Repeat, ...]:
        repeats = []
        for number, runs in enumerate(self.runs, 1):
            full, *resumed = (_measured(run, checks) for run in runs)
            repeats.append(Repeat(number, full, resumed[0] if resumed else None))
        return tuple(repeats)


def _can_be_stored(run: Measured, checks: Checks, is_rejected_by_script: bool) -> bool:
    series = run.values.series
    # The text of a longer curve would be downsampled, and a rule could then miss a value.
    fits = all(len(one.values) <= CANDIDATE_VALUES // len(checks.metrics) for one in series.values())
    return fits and set(checks.metrics) <= series.keys() and (run.is_finished or is_rejected_by_script)


def _measured(run: StoredRun, checks: Checks) -> Measured:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "candidate.json")
        path.write_text(run.text, encoding="utf-8")
        values = read_measurements(path, Source(metrics=checks.metrics))
    return Measured(replace(values, warnings=run.warnings), is_finished=True)
