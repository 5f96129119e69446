"""Separates the runs in which someone tried something out from those that show how a test is doing."""

from __future__ import annotations

from collections.abc import Sequence

from ci_gen.history.record import Sample
from ci_gen.results.names import LOCAL_RUN
from ci_gen.results.result import Status


def without_experiments(samples: Sequence[Sample]) -> Sequence[Sample]:
    """Return one job's runs, without those that had uncommitted edits, unusual options or variables."""
    kept = [sample for sample in samples if sample.pipeline.is_default or not sample.pipeline.dirty]
    if any(sample.options for sample in kept):
        kept = _without_unusual_options(kept)
    if any(sample.variables for sample in kept):
        kept = _without_unusual_variables(kept)
    return kept


def _without_unusual_options(samples: Sequence[Sample]) -> list[Sample]:
    """Drop the runs with another image or time limit, unless that is how the job is usually run.

    Locally, that means that the job has no other runs at all. In CI, it means most runs.
    """
    is_usual_locally = all(sample.pipeline.run == LOCAL_RUN and sample.options for sample in samples)

    # Records without a `test` are from releases that did not record the options.
    ci_runs = [sample for sample in samples if sample.pipeline.run != LOCAL_RUN and sample.test]
    ci_runs_with_options = [sample for sample in ci_runs if sample.options]
    is_usual_in_ci = 2 * len(ci_runs_with_options) > len(ci_runs)

    kept = []
    for sample in samples:
        is_usual = is_usual_in_ci
        if sample.pipeline.run == LOCAL_RUN:
            is_usual = is_usual_locally
        if is_usual or not sample.options:
            kept.append(sample)
    return kept


def _without_unusual_variables(samples: Sequence[Sample]) -> list[Sample]:
    """Drop the failures with other variables than those with which their commit first passed."""
    passing_variables: dict[tuple[str | None, str], str] = {}  # by commit and cluster
    for sample in samples:
        if sample.variables and sample.pipeline.commit and sample.status is Status.PASSED:
            passing_variables.setdefault((sample.pipeline.commit, sample.cluster), sample.variables)

    kept = []
    for sample in samples:
        usual = passing_variables.get((sample.pipeline.commit, sample.cluster))
        is_unusual = usual is not None and sample.variables not in ("", usual)
        if not (sample.is_red and is_unusual):
            kept.append(sample)
    return kept
