"""Reads metrics, and compares a run with a golden, outside any job. `ci-gen compare` uses this too."""

from __future__ import annotations

import json
import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click

from ci_gen.api.arguments import as_names, as_path
from ci_gen.base.errors import Position, bad_input, suggest
from ci_gen.base.text import list_some
from ci_gen.base.yamlfile import parse_yaml
from ci_gen.compare import runs
from ci_gen.compare.checks import Checks, read_checks
from ci_gen.compare.reference import Reference
from ci_gen.compare.verdict import MetricVerdict, Verdict
from ci_gen.golden.read import known_metrics, load_golden
from ci_gen.metrics.formats.columns import UNNAMED
from ci_gen.metrics.read import read_measurements, refuse_ambiguous
from ci_gen.metrics.series import Key, Measurements, Series, Value
from ci_gen.reports.escaping import one_line, printable
from ci_gen.reports.verdict_text import failure_lines

# A file or a run's folder; or else each metric's values, by step or as a list that starts at step 1.
Values = str | os.PathLike[str] | Mapping[str, Mapping[Any, Any] | Iterable[Any]]


@dataclass(frozen=True)
class ComparisonVerdict:
    """The outcome of `compare`. It is true if it passed, and `str()` gives the text of `ci-gen compare`."""

    verdict: Verdict
    not_judged: tuple[str, ...] = ()  # metrics of the golden that are only judged if they are asked for

    @property
    def passed(self) -> bool:
        """Whether at least one metric was compared, and every metric passed."""
        return self.verdict.passed

    @property
    def metrics(self) -> tuple[MetricVerdict, ...]:
        """The verdict on each metric."""
        return self.verdict.metrics

    @property
    def warnings(self) -> tuple[str, ...]:
        """What was odd about the files, which the command prints to standard error."""
        return self.verdict.notes

    def __bool__(self) -> bool:
        # Otherwise `assert compare(...)` could never fail.
        return self.passed

    def __str__(self) -> str:
        return click.unstyle(self.coloured_text())

    def coloured_text(self) -> str:
        """Return a line for each metric, with the failures last and a table under each of them."""
        lines = []
        for metric in sorted(self.metrics, key=lambda metric: not metric.passed):
            if metric.passed:
                line = click.style("passed", fg="green")
            else:
                line = click.style("FAILED", fg="red", bold=True)
            line += " " + one_line(f"{metric.metric} {metric.summary}")
            if metric.rule:
                line += f" ({metric.kind_and_rule})"
            lines.append(line)
            lines += [f"    {printable(detail)}" for detail in (*failure_lines(metric), *metric.notes)]
        if not self.metrics:
            lines.append("FAILED: the golden has no metric, so nothing was compared")
        if self.not_judged:
            lines.append(f"Not judged, unless named with --metric: {one_line(list_some(self.not_judged, 5))}")
        return "\n".join(lines)


def read_metrics(path: str | os.PathLike[str]) -> dict[str, dict[Key, Value]]:
    """Return `{metric: {step: value}}` from a file or a run's folder, in any format that ci-gen reads.

    Values that have a label instead of a step, such as those of a benchmark's rows, are keyed by the label.
    """
    measurements = read_measurements(as_path(path, "path"), Checks(metrics=()).wanted)
    refuse_ambiguous(measurements)
    return {name: dict(series.values) for name, series in measurements.series.items()}


def compare(
    golden: Values,
    run: Values,
    *,
    metrics: Sequence[str] | str | None = None,
    checks: Mapping[str, Mapping[str, Any]] | None = None,
) -> ComparisonVerdict:
    """Compare a run with a golden, by the rules that ci-gen applies to a job.

    `metrics` names the metrics to judge; by default they are the golden's. `checks` sets their rules, as
    CHECKS does in a model config: `{"loss": {"rel_tol": 1e-5}}`.
    """
    if metrics is not None:
        metrics = as_names(metrics, "metrics")
        if not metrics:
            message = "'metrics' is empty, so nothing would be compared"
            raise bad_input(message, "Name a metric, or leave it out.")
    rules = _parse_checks(checks or {})
    if metrics:
        return compare_by_checks(golden, run, read_checks({"METRICS": list(metrics), "CHECKS": rules}))

    # The golden decides the metrics, and a rule adds the one that it names.
    named = [name for name in rules if "*" not in name and "?" not in name]
    usual, not_judged = _metrics_of(golden)
    if not usual and not named:
        raise bad_input(
            "the golden has no metric, so nothing would be compared", "Record one from a good run."
        )
    verdict = compare_by_checks(golden, run, read_checks({"METRICS": [*usual, *named], "CHECKS": rules}))
    return replace(verdict, not_judged=tuple(name for name in not_judged if name not in named))


def assert_matches(
    golden: Values,
    run: Values,
    *,
    metrics: Sequence[str] | str | None = None,
    checks: Mapping[str, Mapping[str, Any]] | None = None,
) -> None:
    """Raise AssertionError, with the verdict's text, unless `compare` passes with these arguments."""
    __tracebackhide__ = True  # pytest then shows the caller's line
    verdict = compare(golden, run, metrics=metrics, checks=checks)
    if not verdict.passed:
        raise AssertionError(str(verdict))


def compare_by_checks(
    golden: Values, run: Values, checks: Checks, platform: str | None = None
) -> ComparisonVerdict:
    """Compare a run with a golden. If `checks` names no metric, the golden's usual ones are judged."""
    not_judged: tuple[str, ...] = ()
    if isinstance(golden, Mapping):
        series = _to_series(golden, "golden")
        checks = replace(checks, metrics=checks.metrics or tuple(series))
        reference = Reference.of_golden(series, {})
    else:
        file = load_golden(as_path(golden, "golden"), platform, checks.wanted)
        if not checks.metrics:
            checks = replace(checks, metrics=known_metrics(file))
            not_judged = tuple(name for name in file.metric_names if name not in checks.metrics)
        reference = file.reference(checks.metrics)
        del file  # Its parsed JSON takes more memory than the run that is read next.

    if isinstance(run, Mapping):
        measurements = Measurements(_to_series(run, "run"), others=tuple(run))
    else:
        measurements = read_measurements(as_path(run, "run"), checks.wanted, platform)

    is_unnamed = tuple(reference.series) == (UNNAMED,) and UNNAMED not in measurements.series
    if is_unnamed and not isinstance(golden, Mapping):
        hint = f"Name it with --metric. {suggest(UNNAMED, measurements.others, 'The run has')}"
        raise bad_input("the file does not say which metric it holds", hint, Position.of(Path(golden)))
    return ComparisonVerdict(runs.compare(reference, measurements, checks), not_judged)


def _metrics_of(golden: Values) -> tuple[list[str], list[str]]:
    """Return the golden's metrics that are judged by default, and its others."""
    if isinstance(golden, Mapping):
        return as_names(list(golden), "golden"), []
    file = load_golden(as_path(golden, "golden"))
    usual = known_metrics(file)
    return list(usual), [name for name in file.metric_names if name not in usual]


def _parse_checks(checks: Mapping[str, Mapping[str, Any]]) -> Mapping[str, Any]:
    """Return the rules as if they had been read from a model config, or raise if they break its schema."""
    if not checks:
        return {}
    from ci_gen.base.schema import load_schema, validate

    try:
        text = json.dumps({"CHECKS": checks}, ensure_ascii=False)
    except (TypeError, ValueError) as error:
        raise bad_input(f"'checks' is not plain data: {error}", "Use dicts, text and numbers.") from None
    document = parse_yaml(text, "checks")
    validate(document, load_schema("model_config.json"))
    rules: Mapping[str, Any] = document["CHECKS"]
    return rules


def _to_series(values_of: Mapping[str, Any], side: str) -> dict[str, Series]:
    """Convert a caller's `{metric: {step: value}}` or `{metric: [value, ...]}` to series."""
    series = {}
    for metric in as_names(list(values_of), side):
        values = values_of[metric]
        try:
            pairs = values.items() if isinstance(values, Mapping) else enumerate(values, start=1)
            by_key = {_to_key(key): _to_value(value) for key, value in pairs}
        except (TypeError, ValueError, OverflowError) as error:
            hint = "Give {metric: {step: number}}, or {metric: [number, ...]} from step 1."
            raise bad_input(f"the {side}'s '{metric}' cannot be read: {error}", hint) from None

        steps = [key for key in by_key if isinstance(key, int)]
        if steps and len(steps) < len(by_key):
            raise bad_input(f"the {side}'s '{metric}' mixes steps and labels", "Use one of the two.")
        if steps and not all(isinstance(value, float) for value in by_key.values()):
            raise bad_input(
                f"the {side}'s '{metric}' has a value that is no number", "Give one for each step."
            )
        if steps:
            by_key = {step: by_key[step] for step in sorted(steps)}
        series[metric] = Series(by_key)
    return series


def _to_key(key: object) -> Key:
    if isinstance(key, numbers.Integral):
        return int(key)
    if isinstance(key, str):
        return key
    raise TypeError(f"{key!r} is neither a step nor a label")


def _to_value(value: Any) -> Value:
    """Convert a number, including one of NumPy or PyTorch. An inference test's text and lists are kept."""
    if isinstance(value, str):
        return value
    if isinstance(value, (list, tuple)):
        return tuple(value)
    return float(value)
