"""What counts where a step has more than one value: after a restart, or from ranks side by side."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ci_gen.base.errors import bad_input
from ci_gen.base.text import more, some
from ci_gen.metrics.series import Key, Measurements, Series, Value, gathered, is_finite

_FLOAT32_ERROR = 2e-7


def by_step(
    steps: Sequence[int], values: Sequence[float], may_restart: bool
) -> tuple[dict[int, list[float]], int | None]:
    """Each step's values, and the first step to which a restart went back and changed something.

    Ranks log each step equally often, in whatever order. So it is a restart only where the run goes back to
    a step that has all its values already, and then takes the following steps in turn.
    """
    counts = Counter(steps)
    ordered = sorted(counts)
    width, following = min(counts[ordered[0]], counts[ordered[-1]]), dict(itertools.pairwise(ordered))
    held: dict[int, list[float]] = {}
    dropped: list[tuple[int, int, list[float]]] = []
    top = ordered[0]
    for index, (step, value) in enumerate(zip(steps, values, strict=True)):
        if may_restart and index and step < steps[index - 1]:
            known = step  # a restart may begin between two steps that were logged
            while known not in held and step != ordered[0]:
                known = following[known]
            is_full = width <= len(held.get(known, ())) < counts[known]
            later = (steps[ahead] for ahead in range(index, len(steps)) if steps[ahead] != step)
            if is_full and next(later, step) in (step, following[step]):
                again = step
                while again <= top:
                    dropped.append((step, again, held.pop(again, [])))
                    again = following.get(again, top + 1)
                top = step
        held.setdefault(step, []).append(value)
        top = max(top, step)
    changed = [start for start, step, old in dropped if not set(old) <= set(held.get(step, ()))]
    for _, step, old in dropped:  # running the steps again does not undo a NaN
        if not all(map(math.isfinite, old)):
            held[step] = old
    return {step: held[step] for step in sorted(held)}, min(changed, default=None)


def mean(numbers: Sequence[float]) -> float:
    """The same in any order, and exact for numbers that are all equal."""
    if bad := [number for number in numbers if not math.isfinite(number)]:
        return sum(bad)
    return math.fsum(number / len(numbers) for number in numbers) if differ(numbers) else numbers[0]


def differ(values: Sequence[Value]) -> bool:
    return any(value != values[0] for value in values) and all(map(is_finite, values))


def negatives(held: Mapping[Key, Sequence[Any]], differing: Sequence[Key]) -> dict[Key, float]:
    """The lowest value of each key that has a negative one, which a mean would turn into a gain."""
    return {key: lowest for key in differing if (lowest := min(held[key])) < 0}


def negative_words(name: str, below: Mapping[Key, float]) -> str:
    return f"one of the values of '{name}' is negative {at(list(below))}, and counts alone there"


def at(keys: Sequence[Key]) -> str:
    return (f"at step {keys[0]}" if isinstance(keys[0], int) else f"at '{keys[0]}'") + more(keys, 1)


def disagreement(one: Series, other: Series) -> list[Key]:
    """The keys that both have, with values that differ by more than the format's rounding."""
    error = _FLOAT32_ERROR if "float32" in (one.precision, other.precision) else 0

    def is_same(a: Value, b: Value) -> bool:
        if isinstance(a, float) and isinstance(b, float):
            return math.isclose(a, b, rel_tol=error) or (a != a and b != b)
        return a == b

    return [key for key, value in one.values.items() if not is_same(value, other.values.get(key, value))]


def averaged(parts: Mapping[str, Measurements], unsigned: Collection[str] = ()) -> Measurements:
    """One run from files that stand side by side in no known order."""
    series, warnings = {}, []
    for name, holders in _by_metric(parts).items():
        if len(holders) == 1:
            (series[name],) = holders.values()
            continue
        held: dict[Key, list[Value]] = {}
        for key, value in (item for one in holders.values() for item in one.values.items()):
            held.setdefault(key, []).append(value)
        keys = _in_order(name, held, holders)
        differing = [key for key in keys if differ(held[key])]
        if not all(isinstance(value, float) for key in differing for value in held[key]):
            raise bad_input(f"'{name}' differs between {some(holders, 3)}", _NAME_ONE)
        if differing:
            warnings.append(
                f"'{name}' differs between {some(holders, 3)} {at(differing)}; the mean counts. {_NAME_ONE}"
            )
        if below := negatives(held, differing) if name in unsigned else {}:
            warnings.append(negative_words(name, below))
        precisions = {one.precision for one in holders.values()}
        series[name] = replace(
            next(iter(holders.values())),
            values={key: _one_of(held[key]) for key in keys} | below,
            precision="full" if differing or len(precisions) > 1 else precisions.pop(),
        )
    return gathered(series, parts.values(), warnings)


def by_rank(parts: Sequence[Measurements]) -> Measurements:
    """One run from its tasks' logs. The lowest rank counts, and the others fill its gaps."""
    series, warnings = {}, []
    for name, holders in _by_metric({f"task {rank}": part for rank, part in enumerate(parts)}).items():
        # The early stages of a pipeline print a placeholder for the loss.
        varies = any(differ(list(one.values.values())) for one in holders.values())
        first, *rest = sorted(holders, key=lambda task: varies and _is_flat(holders[task]))
        values = dict(holders[first].values)
        for task in rest:
            theirs = holders[task].values.items()
            values.update({key: value for key, value in theirs if key not in values or not is_finite(value)})
        values.update({key: value for key, value in holders[first].values.items() if not is_finite(value)})
        series[name] = replace(
            holders[first], values={key: values[key] for key in _in_order(name, values, holders)}
        )
        if others := {task: keys for task in rest if (keys := disagreement(holders[task], series[name]))}:
            warnings.append(
                f"ranks differ in '{name}' {at(next(iter(others.values())))}; "
                f"the values of {first} count, and those of {some(others, 3)} were left out"
            )
    return gathered(series, parts, warnings)


_NAME_ONE = "To judge one file, give it as the path of METRIC_SOURCE."


def _by_metric(parts: Mapping[str, Measurements]) -> dict[str, dict[str, Series]]:
    found: dict[str, dict[str, Series]] = {}
    for where, part in parts.items():
        for name, series in part.series.items():
            found.setdefault(name, {})[where] = series
    return found


def _in_order(name: str, keys: Mapping[Key, object], holders: Mapping[str, Series]) -> list[Key]:
    labels = sum(isinstance(key, str) for key in keys)
    if 0 < labels < len(keys):
        raise bad_input(f"'{name}' has steps in only some of {some(holders, 3)}", _NAME_ONE)
    return list(keys) if labels else sorted(keys)


def _one_of(values: list[Value]) -> Value:
    numbers = [value for value in values if isinstance(value, float)]
    return mean(numbers) if numbers else min(values, key=is_finite)


def _is_flat(series: Series) -> bool:
    values = list(series.values.values())
    return len(values) > 1 and all(value == values[0] for value in values)
