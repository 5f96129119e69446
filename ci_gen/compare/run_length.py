"""Checks that a metric with 'golden: false' was logged to the end of the test.

A run of any length can stay within its bounds, so the test or else the reference must say how long it is.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ci_gen.compare.reference import Reference
from ci_gen.compare.rules import Rule
from ci_gen.compare.verdict import Finding, MetricVerdict
from ci_gen.compare.window import Extent, find_missing_values
from ci_gen.metrics.series import WHOLE_RUN, Key, Measurements, Series


def check_run_length(
    verdict: MetricVerdict, run: Measurements, rule: Rule, length: int | None, reference: Reference | None
) -> MetricVerdict:
    """Turn a pass into a failure if the metric stops early, or add a note if that cannot be told.

    `length` is the number of steps that the test runs, where that is known.
    """
    if run.series[verdict.metric].is_labelled:
        return _check_labels(verdict, run, rule, length, reference)
    return _check_steps(verdict, run, rule, length, reference)


def _check_labels(
    verdict: MetricVerdict, run: Measurements, rule: Rule, length: int | None, reference: Reference | None
) -> MetricVerdict:
    """Check that a metric with no steps has a value for each key of the reference."""
    series = run.series[verdict.metric]
    expected = reference.series.get(verdict.metric) if reference else None

    expected_keys: list[Key] = []
    if expected and (expected.is_labelled or len(expected.values) > 1):
        expected_keys = list(expected.values)
    gap = find_missing_values(Series({}), series, expected_keys, rule, Extent())
    if gap:
        return replace(verdict, finding=Finding.INCOMPLETE, summary=gap.message)

    # A lone value may be a result of the whole run, or just the first line of a log that has no steps.
    is_lone_value = WHOLE_RUN in series.values and run.last_step is None
    if is_lone_value and (length or not expected):
        return verdict.with_notes(
            "It has one value and no step, so the length is unchecked: a run that stops early would pass."
        )
    return verdict


def _check_steps(
    verdict: MetricVerdict, run: Measurements, rule: Rule, length: int | None, reference: Reference | None
) -> MetricVerdict:
    """Check that a curve goes on to the test's last step, or else to the reference's."""
    series = run.series[verdict.metric]
    expected_end = None
    reference_end = None
    if reference:
        reference_end = reference.extent.reference
        if verdict.metric in reference.series:
            expected_end = last_listed_step([reference.series[verdict.metric]])

    end = length or expected_end or reference_end
    if not end or series.sampling:
        return verdict.with_notes(
            "Nothing says how long the test is, so a run that stops early would pass. Set TRAIN_STEPS."
        )
    end = rule.limit_step(end)

    # Wide gaps between the logged steps can hide an early stop, but the reference's own last step cannot.
    stops_before_reference = bool(expected_end and series.steps[-1] < expected_end <= end)
    if len(series.values) == 1 and not stops_before_reference:
        logged = run  # One value shows no logging interval, so it is enough that the run goes on.
    else:
        logged = Measurements({verdict.metric: series})

    if not stops_before_reference:
        step_count = end
        if not length and logged.counts_from_zero:
            step_count += 1  # `end` is the number of the last step here, and not a count.
        if not logged.ends_before(step_count):
            return verdict

    if length or not reference:
        message = f"stops at step {logged.last_step}, but the test runs to step {end}"
    else:
        message = f"stops at step {logged.last_step}, but {reference.name} goes on to step {end}"
    return replace(verdict, finding=Finding.INCOMPLETE, summary=message)


def last_listed_step(all_series: Iterable[Series]) -> int | None:
    """Return the last step that any of the series lists, or None if none has steps."""
    last_steps = []
    for series in all_series:
        if not series.sampling:
            last_steps.extend(series.last_listed_steps(1))
    return max(last_steps, default=None)
