"""Short ways to write goldens, runs and checks."""

import json
from pathlib import Path

from ci_gen.base.errors import Position
from ci_gen.base.schema import validate
from ci_gen.base.yamlfile import parse_yaml
from ci_gen.compare import runs
from ci_gen.compare.checks import read_checks
from ci_gen.golden.read import parse_golden
from ci_gen.metrics.series import Measurements, Series

NAN, INF = float("nan"), float("inf")
LOSS, ZEROS, TIME, MEMORY = "lm loss", "num-zeros", "iteration-time", "mem-allocated-bytes"


def compare(golden, run, checks, **options):
    return runs.compare(golden.reference(checks.metrics), run, checks, **options)


def keyed(values):
    return dict(values) if isinstance(values, dict) else dict(enumerate(values, 1))


def curve(steps=50):
    return {step: round(11 - step * 0.001234, 5) for step in range(1, steps + 1)}


def flat(value, steps=50):
    return dict.fromkeys(range(1, steps + 1), value)


def scaled(values, factor):
    return {key: value * factor for key, value in values.items()}


def without(values, *keys):
    return {key: value for key, value in values.items() if key not in keys}


def entry(values, **extras):
    return {**extras, "values": {str(key): value for key, value in keyed(values).items()}}


def golden_from(data, platform=None):
    return parse_golden(
        data if isinstance(data, str) else json.dumps(data), Position("golden.json"), platform
    )


def golden_of(values, metric=LOSS, **extras):
    return golden_from({metric: entry(values, **extras)})


def run_of(values, metric=LOSS, precision="full"):
    return Measurements({metric: Series(keyed(values), precision)})


def run_with(by_metric):
    return Measurements({metric: Series(keyed(values)) for metric, values in by_metric.items()})


def checks_of(*metrics, rule=None, approximate=False):
    """`rule` is the YAML of a CHECKS entry for the first metric."""
    metrics = metrics or (LOSS,)
    text = f"METRICS: {json.dumps(metrics)}\nDETERMINISTIC: {not approximate}\n"
    config = parse_yaml(
        text + (f"CHECKS: {{'{metrics[0]}': {{{rule}}}}}" if rule else ""), "model_config.yaml"
    )
    validate(config.get("CHECKS"), "checks.json#/definitions/checks")
    return read_checks(config)


def judged(expected, actual, metric=LOSS, rule=None, approximate=False, partial=False, **extras):
    """The verdict on one metric."""
    checks = checks_of(metric, rule=rule, approximate=approximate)
    return compare(
        golden_of(expected, metric, **extras), run_of(actual, metric), checks, partial=partial
    ).metrics[0]


def write_json(path, data):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(data, indent=4))
    return Path(path)


def write_jsonl(path, by_metric):
    series = {metric: keyed(values) for metric, values in by_metric.items()}
    steps = sorted({step for values in series.values() for step in values})
    rows = [
        {"step": step} | {name: one[step] for name, one in series.items() if step in one} for step in steps
    ]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return Path(path)
