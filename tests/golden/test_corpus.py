"""Megatron-LM's real goldens, against their own values and against planted faults."""

import json
from dataclasses import replace

import pytest

from ci_gen.base.errors import InputError
from ci_gen.compare.checks import Checks
from ci_gen.compare.verdict import Finding
from ci_gen.golden.read import known_metrics, load_golden
from ci_gen.golden.refresh import refresh
from ci_gen.metrics.series import Measurements, Series
from tests.makers import LOSS, NAN, TIME, compare, golden_from
from tests.support import SHARED, needs_shared

pytestmark = needs_shared

FILES = sorted(SHARED.glob("corpus/*/test_cases/*/*/*_values*.json"))
USABLE = [path for path in FILES if path.stat().st_size > 4]


def goldens(paths):
    for path in paths:
        for platform in json.loads(path.read_text()) if path.name == "baseline_values.json" else [None]:
            yield path, load_golden(path, platform)


def complete_run(golden, raw):
    """Built from the JSON itself: what a trainer would have logged, with a value for every padded step."""
    series = {}
    for name in known_metrics(golden):
        values = raw[name].get("values") if isinstance(raw.get(name), dict) else None
        if isinstance(values, list):
            series[name] = Series(
                {index + 1: float(values[index // 5]) for index in range(raw[name]["end_step"])}
            )
        elif values:
            series[name] = Series(
                {int(step): 1.0 if value == "nan" else float(value) for step, value in values.items()}
            )
        else:
            series[name] = golden.series(name)
    return series


def faults(name, series, golden):
    keys = list(series.values)
    yield Finding.NOT_FINITE, {**series.values, keys[len(keys) // 2]: NAN}
    yield Finding.INCOMPLETE, {key: series.values[key] for key in keys[:-1]}
    yield Finding.INCOMPLETE, {}
    if name == LOSS:
        recorded = list(golden.series(name).values)
        key = recorded[len(recorded) // 2]
        yield Finding.MISMATCH, {**series.values, key: series.values[key] + 1e-5}
        yield Finding.MISMATCH, {**series.values, key: series.values[key] - 1e-5}


def check(paths):
    """Returns the goldens whose timing is called too thin."""
    thin = []
    for path, golden in goldens(paths):
        run = complete_run(golden, json.loads(path.read_text()))
        checks = Checks(metrics=tuple(run))
        verdict = compare(golden, Measurements(run), checks)
        assert verdict.passed, (path, verdict.failures[0].summary)
        thin += [
            path for metric in verdict.metrics if metric.metric == TIME and "too few" in str(metric.notes)
        ]
        for name, series in run.items():
            for finding, values in faults(name, series, golden):
                faulty = Measurements({name: replace(series, values=values)})
                found = compare(golden, faulty, Checks(metrics=(name,))).metrics[0].finding
                assert found is finding, (path, name)
    return thin


@pytest.mark.slow
def test_a_sample_of_the_goldens_passes_its_own_values_and_fails_each_fault():
    sample = [path for path in USABLE if path.stat().st_size < 30_000][::12]
    assert len(sample) > 80
    check(sample)


@pytest.mark.exhaustive
@pytest.mark.slow
def test_every_golden_passes_its_own_values_and_fails_each_fault():
    assert len(USABLE) == 180 + 915 + 8 - 6
    assert len(check(USABLE)) == 3


def test_the_empty_goldens_are_bad_input():
    empty = set(FILES) - set(USABLE)
    assert len(empty) == 6
    for path in empty:
        with pytest.raises(InputError, match="the golden is empty"):
            load_golden(path)


@pytest.mark.slow
def test_accepting_a_goldens_own_values_changes_none_of_them():
    small = [path for path in USABLE if path.stat().st_size < 60_000]
    refreshed = 0
    for path, golden in goldens(
        small[::25] + [path for path in small if "inference" in str(path) or "perf" in str(path)]
    ):
        run = {name: golden.series(name) for name in known_metrics(golden)}
        if any(series.unlogged for series in run.values()):
            continue
        made = refresh(
            path, [Measurements(run)], Checks(metrics=tuple(run)), {}, golden.platform, force=False
        )
        new = golden_from(made.text, golden.platform)
        assert (new.form, new.metric_names) == (golden.form, golden.metric_names), path
        assert {name: new.series(name) for name in run} == run, path
        refreshed += 1
    assert refreshed > 20
