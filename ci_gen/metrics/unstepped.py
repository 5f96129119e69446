"""Makes series of values that have a label or no key at all. Rows of different things are never merged."""

from __future__ import annotations

import math
from collections.abc import Callable

from ci_gen.base.text import list_some
from ci_gen.metrics.logged import PHASE_OF_LINE, Ambiguous, Logged, RowContext, differing_tags
from ci_gen.metrics.ranks import describe_keys, differ, mean, merge_ranks
from ci_gen.metrics.repeated_steps import IN_ORDER_HINT
from ci_gen.metrics.series import WHOLE_RUN, Key, Series
from ci_gen.metrics.source import IN_ORDER, Source, Traits


def _median(values: list[float]) -> float:
    import statistics  # With the modules that it loads, it takes over 1 MiB, and most runs have steps.

    return statistics.median(values)


_STATISTICS: dict[str, Callable[[list[float]], float]] = {
    "highest": max,
    "mean": mean,
    "median": _median,
}


def series_by_label(
    name: str, logged: Logged, source: Source, traits: Traits, average_repeats: bool
) -> tuple[Series, list[str]]:
    """Return one value for each label, and notes on what was merged. Raises Ambiguous."""
    if traits.kind == "memory":
        statistic = "highest"
    elif average_repeats:
        statistic = "mean"
    else:
        statistic = "median"

    rank_values: dict[Key, list[float]] = {}
    repeated_labels: list[Key] = []
    for rank in logged.by_rank():
        indexes_by_label: dict[str, list[int]] = {}
        for index, label in enumerate(rank.keys):
            indexes_by_label.setdefault(label, []).append(index)

        contexts = rank.all_contexts()
        for label, indexes in indexes_by_label.items():
            repeats = [rank.values[index] for index in indexes]
            if differ(repeats):
                repeated_labels.append(label)
                _refuse_different_rows(name, label, [contexts[index] for index in indexes], source)
            value = _merge_repeats(repeats, statistic, traits)
            rank_values.setdefault(label, []).append(value)

    series, notes = merge_ranks(name, rank_values, traits)
    if repeated_labels:
        where = describe_keys(repeated_labels)
        notes.append(f"'{name}' has several values {where}; their {statistic} counts")
    return series, notes


def series_in_order(
    name: str, logged: Logged, source: Source, traits: Traits, has_counter: bool
) -> tuple[Series, list[str]]:
    """Return the values numbered from 1, with notes. A single value stands for the whole run.

    `has_counter` says that a field counts the rows, which shows that they are steps. Raises Ambiguous.
    """
    rank_values: dict[Key, list[float]] = {}
    for rank in logged.by_rank():
        # A statistic over different benchmarks would hide most of them.
        if traits.is_aggregated and not has_counter and source.step != IN_ORDER:
            _refuse_different_benchmarks(name, rank.contexts)
        for position, value in enumerate(rank.values, 1):
            rank_values.setdefault(position, []).append(value)
    if len(rank_values) == 1:
        rank_values = {WHOLE_RUN: rank_values[1]}
    return merge_ranks(name, rank_values, traits)


def _merge_repeats(repeats: list[float], statistic: str, traits: Traits) -> float:
    """Return the statistic of one label's values, unless it would hide a value that is impossible."""
    if not all(map(math.isfinite, repeats)):
        return mean(repeats)
    if min(repeats) < 0 and not traits.can_be_negative:
        return min(repeats)
    return _STATISTICS[statistic](repeats)


def _refuse_different_rows(name: str, label: str, contexts: list[RowContext], source: Source) -> None:
    """Raise if the rows that share a label differ in another field."""
    tags = differing_tags(contexts)
    if not tags:
        return
    tag = next(iter(tags))
    if tag == PHASE_OF_LINE:
        raise _different_lines_error(name, tags[tag])
    label_fields = source.label or ("label",)
    suggested_fields = ", ".join([*label_fields, *tags])
    raise Ambiguous(
        f"'{name}' has several values at '{label}', "
        f"from rows that differ in '{tag}' ({list_some(tags[tag], 4)})",
        f"To judge each, add 'METRIC_SOURCE: {{label: [{suggested_fields}]}}'. 'where' keeps only some rows.",
    )


def _refuse_different_benchmarks(name: str, contexts: list[RowContext]) -> None:
    """Raise if rows without a key differ in a field. The message names the field with the most values."""
    tags = differing_tags(contexts)
    if not tags:
        return
    tag = max(tags, key=lambda field: len(tags[field]))
    if tag == PHASE_OF_LINE:
        raise _different_lines_error(name, tags[tag])
    raise Ambiguous(
        f"the values of '{name}' have no step, and their rows differ in '{tag}' ({list_some(tags[tag], 3)})",
        f"To judge each row alone, add 'METRIC_SOURCE: {{label: {tag}}}'. {IN_ORDER_HINT}",
    )


def _different_lines_error(name: str, phases: list[str]) -> Ambiguous:
    return Ambiguous(
        f"the values of '{name}' come from different sorts of lines ({list_some(phases, 4)})",
        "Make the pattern match one sort. To judge another too, add a pattern with other group names.",
    )
