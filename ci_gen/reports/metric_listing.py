"""Describes the metrics that were read from a run, for `ci-gen metrics`.

The fields of the two dataclasses are the keys of the command's JSON.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ci_gen.base.errors import InputError, closest
from ci_gen.base.message import Message
from ci_gen.base.scalars import counted
from ci_gen.base.text import list_some
from ci_gen.compare.checks import Checks
from ci_gen.compare.wording import describe_rule
from ci_gen.metrics.read import error_on_one_line
from ci_gen.metrics.series import Measurements, Series, Value, is_finite
from ci_gen.reports.escaping import one_line, printable
from ci_gen.reports.verdict_text import align_table

_TABLE_HEADER = ("metric", "steps", "values", "first", "last", "rule")
_MAX_UNJUDGED_ROWS = 40
_MAX_OTHER_NAMES = 20
_MAX_TEXT_LENGTH = 20  # of a value that is a text


@dataclass(frozen=True)
class ListedMetric:
    """Where a metric was read from, what it spans, and how it would be judged."""

    name: str
    judged: bool
    source: str
    keyed_by: str  # "step", "label" or "position"
    count: int
    first_step: int | str
    last_step: int | str
    first: float | str
    last: float | str
    not_finite_at: int | str | None
    unit: str | None
    kind: str
    rule: str


@dataclass(frozen=True)
class ListedRun:
    """Everything that was read from one run, or why it cannot be read."""

    run: str  # its title
    error: str | None
    metrics: list[ListedMetric]
    missing: list[str]  # metrics that were asked for, and that the run does not have
    others: list[str]  # names that the run has too, but whose values were not read
    warnings: list[str]
    skipped: list[str]  # what its files hold that is no metric
    hints: list[str]


def list_run(
    title: str,
    run: Measurements | str,
    unfiltered: Measurements | str | None,
    checks: Checks,
    rules: Mapping[str, str],
) -> ListedRun:
    """Return the description of a run. A string in place of a run says why it cannot be read.

    `run` has the metrics that are judged, and `unfiltered` is the same run read with all of its metrics.
    `rules` has the rule of each judged metric in words.
    """
    if isinstance(run, str):
        # One metric may be to blame, so the others are still listed.
        readable = []
        if isinstance(unfiltered, Measurements):
            for name in _names_with_values(unfiltered):
                readable.append(
                    _list_metric(name, unfiltered, checks, rules, is_judged=name in checks.metrics)
                )
        return ListedRun(title, run, readable, missing=[], others=[], warnings=[], skipped=[], hints=[])
    if not isinstance(unfiltered, Measurements):
        unfiltered = run

    judged_names = _names_with_values(run)
    metrics: dict[str, ListedMetric] = {}
    for name in judged_names:
        metrics[name] = _list_metric(name, run, checks, rules, is_judged=True)
    for name in _names_with_values(unfiltered):
        if name not in metrics:
            metrics[name] = _list_metric(name, unfiltered, checks, rules, is_judged=False)

    other_names = _distinct(*run.others, *unfiltered.others)
    return ListedRun(
        run=title,
        error=None,
        metrics=list(metrics.values()),
        missing=[name for name in checks.metrics if name not in judged_names],
        others=[name for name in other_names if name not in metrics],
        warnings=list(run.warnings),
        skipped=_distinct(*run.skipped, *unfiltered.skipped),
        hints=_distinct(*run.hints, *_ambiguity_hints(unfiltered)),
    )


def listing_text(runs: Sequence[ListedRun]) -> str:
    """Return the runs' descriptions for a terminal, with a blank line between them."""
    paragraphs = []
    for run in runs:
        lines = [printable(line) for line in _run_lines(run)]
        paragraphs.append("\n".join(lines))
    return "\n\n".join(paragraphs)


def _distinct(*texts: str) -> list[str]:
    return list(dict.fromkeys(texts))


def _names_with_values(run: Measurements) -> list[str]:
    return [name for name, series in run.series.items() if series.values]


def _list_metric(
    name: str, run: Measurements, checks: Checks, rules: Mapping[str, str], *, is_judged: bool
) -> ListedMetric:
    series = run.series[name]
    steps = list(series.values)
    rule = checks.rule(name)
    return ListedMetric(
        name=name,
        judged=is_judged,
        source=", ".join(run.sources.get(name, ())),
        keyed_by=_kind_of_key(series),
        count=len(steps),
        first_step=steps[0],
        last_step=steps[-1],
        first=_json_value(series.values[steps[0]]),
        last=_json_value(series.values[steps[-1]]),
        not_finite_at=_first_step_not_finite(series),
        unit=series.unit,
        kind=rule.kind.value,
        rule=rules.get(name) or describe_rule(rule),
    )


def _kind_of_key(series: Series) -> str:
    if series.is_labelled:
        return "label"
    if series.sampling:
        return "position"
    return "step"


def _first_step_not_finite(series: Series) -> int | str | None:
    for step, value in series.values.items():
        if not is_finite(value):
            return step
    return None


def _json_value(value: Value) -> float | str:
    """Return a finite number as it is, and a short text for any other value."""
    if isinstance(value, str):
        return value[:_MAX_TEXT_LENGTH]
    if not isinstance(value, (int, float)):
        return counted(len(value), "item")
    if not math.isfinite(value):
        return str(value)
    return value


def _ambiguity_hints(run: Measurements) -> list[str]:
    """Return why some metrics cannot be judged without a further setting, once for each cause."""
    names_by_cause: dict[str, list[str]] = {}
    for name, problem in run.ambiguous.items():
        # Hints that differ only in the metric's name have the same cause.
        cause = problem.hint
        if isinstance(cause, Message):
            cause = cause.with_fields(metric="")
        names_by_cause.setdefault(cause, []).append(name)

    hints = []
    for first_name, *other_names in names_by_cause.values():
        hint = error_on_one_line(InputError(run.ambiguous[first_name]))
        if other_names:
            hint += f" The same goes for {list_some(other_names, 5)}."
        hints.append(hint)
    return hints


def _run_lines(run: ListedRun) -> list[str]:
    """Return the run's title, the tables of its metrics, and a line for each thing that is amiss."""
    judged = [metric for metric in run.metrics if metric.judged]
    unjudged = [metric for metric in run.metrics if not metric.judged]
    lines = [one_line(run.run), *_tables_by_source(judged + unjudged[:_MAX_UNJUDGED_ROWS])]

    other_names = [metric.name for metric in unjudged[_MAX_UNJUDGED_ROWS:]] + run.others
    if other_names:
        lines.append(f"  also there: {one_line(list_some(other_names, _MAX_OTHER_NAMES))}")
    if run.error:
        lines.append(f"  cannot be read: {run.error}")
    elif not run.metrics and not run.others:
        lines.append("  no metrics were read")

    known_names = [metric.name for metric in run.metrics] + run.others
    for name in run.missing:
        line = f"  missing: {one_line(name)}"
        nearest = closest(name, known_names)
        if nearest:
            line += f". Did you mean '{one_line(nearest)}'?"
        lines.append(line)
    lines += [f"  skipped: {text}" for text in run.skipped]
    lines += [f"  warning: {text}" for text in run.warnings]
    lines += [f"  hint: {text}" for text in run.hints]
    return lines


def _tables_by_source(metrics: Sequence[ListedMetric]) -> list[str]:
    """Return the lines of one table for each file or set of files that metrics were read from."""
    rows_by_source: dict[str, list[list[str]]] = {}
    for metric in metrics:
        rows_by_source.setdefault(metric.source, []).append(_table_row(metric))

    lines = []
    for source, rows in rows_by_source.items():
        lines.append(f"  from {source}")
        table = align_table([_TABLE_HEADER, *rows], left=(0, 1, 5))
        lines += [f"    {line}" for line in table]
    return lines


def _table_row(metric: ListedMetric) -> list[str]:
    name = metric.name
    if metric.unit:
        name += f" ({metric.unit})"

    if metric.first_step == metric.last_step:
        steps = str(metric.first_step)
    elif metric.keyed_by == "step":
        steps = f"{metric.first_step} to {metric.last_step}"
    else:
        steps = f"by {metric.keyed_by}"

    rule = metric.rule if metric.judged else "not judged"
    if metric.not_finite_at is not None:
        rule += f"; not finite at {metric.not_finite_at}"
    cells = [name, steps, f"{metric.count:,}", _value_text(metric.first), _value_text(metric.last), rule]
    return [one_line(cell) for cell in cells]


def _value_text(value: float | str) -> str:
    if isinstance(value, float):
        return f"{value:.7g}"
    return str(value)
