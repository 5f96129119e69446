"""Values that have a label or no key at all. Rows that measure different things are never merged."""

from __future__ import annotations

import math
import statistics

from ci_gen.base.text import some
from ci_gen.metrics.logged import PHASE_OF_LINE, Ambiguous, Logged, differing_tags
from ci_gen.metrics.ranks import at, differ, mean, merged
from ci_gen.metrics.series import WHOLE_RUN, Key, Series
from ci_gen.metrics.source import IN_ORDER, Source, Traits
from ci_gen.metrics.steps import NUMBER_IN_ORDER


def by_label(
    name: str, logged: Logged, source: Source, traits: Traits, by_mean: bool
) -> tuple[Series, list[str]]:
    """Return a value for each label, and notes on what was merged. Raises Ambiguous."""
    of_ranks: dict[Key, list[float]] = {}
    repeated: list[Key] = []
    for part in logged.by_rank():
        places: dict[str, list[int]] = {}
        for index, label in enumerate(part.keys):
            places.setdefault(label, []).append(index)
        contexts = part.all_contexts()
        for label, indexes in places.items():
            numbers = [part.values[index] for index in indexes]
            if differ(numbers):
                repeated.append(label)
                tags = differing_tags(contexts[index] for index in indexes)
                _refuse_other_rows(name, label, tags, source)
            of_ranks.setdefault(label, []).append(_of_repeats(numbers, traits, by_mean))
    series, notes = merged(name, of_ranks, traits)
    if repeated:
        statistic = "highest" if traits.kind == "memory" else "mean" if by_mean else "median"
        notes.append(f"'{name}' has several values {at(repeated)}; their {statistic} counts")
    return series, notes


def in_order(
    name: str, logged: Logged, source: Source, traits: Traits, has_counter: bool
) -> tuple[Series, list[str]]:
    """Number the values from 1. A lone one stands for the whole run. Raises Ambiguous."""
    of_ranks: dict[Key, list[float]] = {}
    for part in logged.by_rank():
        # A statistic of different benchmarks would hide most of them.
        if traits.is_aggregated and not has_counter and source.step != IN_ORDER:
            _refuse_benchmarks(name, differing_tags(part.contexts))
        for position, value in enumerate(part.values, 1):
            of_ranks.setdefault(position, []).append(value)
    if len(of_ranks) == 1:
        of_ranks = {WHOLE_RUN: of_ranks[1]}
    return merged(name, of_ranks, traits)


def _of_repeats(numbers: list[float], traits: Traits, by_mean: bool) -> float:
    if not all(map(math.isfinite, numbers)):
        return mean(numbers)
    if min(numbers) < 0 and not traits.can_be_negative:
        return min(numbers)
    if traits.kind == "memory":
        return max(numbers)
    return mean(numbers) if by_mean else statistics.median(numbers)


def _refuse_other_rows(name: str, label: str, tags: dict[str, list[str]], source: Source) -> None:
    if not tags:
        return
    tag, seen = next(iter(tags.items()))
    if tag == PHASE_OF_LINE:
        raise _other_lines(name, seen)
    fields = ", ".join([*(source.label or ["label"]), *tags])
    raise Ambiguous(
        f"'{name}' has several values at '{label}', from rows that differ in '{tag}' ({some(seen, 4)})",
        f"To judge each, add 'METRIC_SOURCE: {{label: [{fields}]}}'. 'where' keeps only some rows.",
    )


def _refuse_benchmarks(name: str, tags: dict[str, list[str]]) -> None:
    if not tags:
        return
    tag = max(tags, key=lambda field: len(tags[field]))
    if tag == PHASE_OF_LINE:
        raise _other_lines(name, tags[tag])
    raise Ambiguous(
        f"the values of '{name}' have no step, and their rows differ in '{tag}' ({some(tags[tag], 3)})",
        f"To judge each row alone, add 'METRIC_SOURCE: {{label: {tag}}}'. {NUMBER_IN_ORDER}",
    )


def _other_lines(name: str, phases: list[str]) -> Ambiguous:
    return Ambiguous(
        f"the values of '{name}' come from different sorts of lines ({some(phases, 4)})",
        "Make the pattern match one sort. To judge another too, add a pattern with other group names.",
    )
