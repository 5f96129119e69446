"""Tells the runs in which someone tried something out from those that show how a test is doing."""

from __future__ import annotations

from collections.abc import Sequence

from ci_gen.history.record import Sample
from ci_gen.results.names import LOCAL_RUN
from ci_gen.results.result import Status


def without_experiments(samples: Sequence[Sample]) -> Sequence[Sample]:
    """Leave out one job's runs with uncommitted edits, unusual options or unusual variables."""
    kept = [sample for sample in samples if sample.pipeline.is_default or not sample.pipeline.dirty]
    if any(sample.options for sample in kept):
        kept = _with_usual_options(kept)
    if any(sample.variables for sample in kept):
        kept = _with_usual_variables(kept)
    return kept


def _with_usual_options(samples: Sequence[Sample]) -> list[Sample]:
    """Another image or time limit is an experiment, unless that is how the job is run as a rule."""
    local = [sample for sample in samples if sample.pipeline.run == LOCAL_RUN]
    in_ci = [sample for sample in samples if sample.pipeline.run != LOCAL_RUN and sample.test]
    is_usual_locally = len(local) == len(samples) and all(sample.options for sample in local)
    is_usual_in_ci = 2 * sum(bool(sample.options) for sample in in_ci) > len(in_ci)
    return [
        sample
        for sample in samples
        if not sample.options or (is_usual_locally if sample.pipeline.run == LOCAL_RUN else is_usual_in_ci)
    ]


def _with_usual_variables(samples: Sequence[Sample]) -> list[Sample]:
    """Leave out failures with other variables than those with which their commit first passed."""
    usual: dict[tuple[str | None, str], str] = {}
    for sample in samples:
        if sample.variables and sample.pipeline.commit and sample.status is Status.PASSED:
            usual.setdefault((sample.pipeline.commit, sample.cluster), sample.variables)
    return [
        sample
        for sample in samples
        if not sample.is_red
        or sample.variables in ("", usual.get((sample.pipeline.commit, sample.cluster), sample.variables))
    ]
