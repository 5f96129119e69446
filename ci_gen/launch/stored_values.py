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
    """The values of one run of the trainer. It is stored as JSON."""

    text: str  # as in a candidate file
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class StoredValues:
    """The values of all runs of a job. It is stored as JSON."""

    metrics: tuple[str, ...]
    source: str  # the METRIC_SOURCE that they were read with
    runs: tuple[tuple[StoredRun, ...], ...]  # for each repeat the full run, and then any resumed one

    @classmethod
    def of(cls, spec: JobSpec, judgement: Judgement) -> StoredValues | None:
        """Return an attempt's values, or None unless every run finished and can be stored without loss."""
        if not _has_all_repeats(spec, judgement):
            return None
        checks = spec.case.checks
        stored_repeats = []
        for repeat in judgement.repeats:
            runs: list[Measured | None] = [repeat.full]
            if spec.case.kind.resumes:
                runs.append(repeat.resumed)

            stored_runs = []
            for run in runs:
                if run is None or not _can_be_stored(run, checks, judgement.is_rejected):
                    return None
                stored_runs.append(StoredRun(candidate_text(run.values, checks), run.values.warnings))
            stored_repeats.append(tuple(stored_runs))
        return cls(checks.metrics, repr(checks.source), tuple(stored_repeats))

    @classmethod
    def parse(cls, text: str) -> StoredValues:
        """Read what `text()` wrote. Raise ValueError for any other text."""
        return from_json(cls, json.loads(text))

    def text(self) -> str:
        """Return the values as JSON."""
        return json.dumps(to_json(self))

    def can_be_judged_by(self, checks: Checks) -> bool:
        """Return whether these values have each metric that the checks judge, from the same source."""
        return self.source == repr(checks.source) and set(checks.metrics) <= set(self.metrics)

    def repeats(self, checks: Checks) -> tuple[Repeat, ...]:
        """Return the values as if they had been read from the output of a job that ended well."""
        repeats = []
        for number, runs in enumerate(self.runs, 1):
            full = _read_run(runs[0], checks)
            resumed = None
            if len(runs) > 1:
                resumed = _read_run(runs[1], checks)
            repeats.append(Repeat(number, full, resumed))
        return tuple(repeats)


def _has_all_repeats(spec: JobSpec, judgement: Judgement) -> bool:
    """Return whether each repeat that was planned began, and each one that began is complete."""
    if judgement.crash or judgement.is_stopped or judgement.score.is_cut:
        return False
    expected = spec.schedule.loops
    if not judgement.is_overwritten:
        expected *= spec.schedule.repeats_expected
    begun = len(judgement.repeats)
    return begun >= expected and len(judgement.score.complete) == begun


def _can_be_stored(run: Measured, checks: Checks, is_rejected_by_script: bool) -> bool:
    """Return whether the run got to its end, has each judged metric, and fits into a candidate file."""
    if not run.is_finished and not is_rejected_by_script:
        return False
    all_series = run.values.series
    if not set(checks.metrics) <= all_series.keys():
        return False
    for series in all_series.values():
        # The text of a longer curve would be downsampled, and a rule could then miss a value.
        if len(series.values) > CANDIDATE_VALUES // len(checks.metrics):
            return False
    return True


def _read_run(run: StoredRun, checks: Checks) -> Measured:
    """Read a stored run back. It goes through a file, since the readers of metrics take only those."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "candidate.json")
        path.write_text(run.text, encoding="utf-8")
        values = read_measurements(path, Source(metrics=checks.metrics))
    return Measured(replace(values, warnings=run.warnings), is_finished=True)
