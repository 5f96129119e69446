"""Merges the values that ranks logged side by side: the worst counts for speed and memory, else the mean."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ci_gen.base.errors import bad_input
from ci_gen.base.text import more, some
from ci_gen.metrics.logged import Ambiguous
from ci_gen.metrics.series import Key, Measurements, Series, Value, gathered, is_finite
from ci_gen.metrics.source import Source, Traits
from ci_gen.metrics.units import in_unit

_FLOAT32_ERROR = 2e-7
_NAME_ONE = "To judge one file, give it as the path of METRIC_SOURCE."


def merged(name: str, of_ranks: Mapping[Any, Sequence[Any]], traits: Traits) -> tuple[Series, list[str]]:
    """Return one value for each key, and notes on where the ranks differed."""
    values = {key: _one_of(own, traits) for key, own in of_ranks.items()}
    differing = [key for key, own in of_ranks.items() if differ(own)]
    notes = []
    if differing:
        counting = f"the {traits.worst}" if traits.worst else "their mean"
        notes.append(f"'{name}' has several values {at(differing)}; {counting} counts")
    if not traits.can_be_negative:
        # Another rank's value would hide it, or turn it into a gain.
        negative = {key: min(of_ranks[key]) for key in differing if min(of_ranks[key]) < 0}
        if negative:
            notes.append(
                f"one of the values of '{name}' is negative {at(list(negative))}, and counts alone there"
            )
            values |= negative
    ranks = max(map(len, of_ranks.values()))
    if ranks == 1:
        return Series(values), notes
    incomplete_from = next((key for key, own in of_ranks.items() if len(own) < ranks), None)
    return Series(values, ranks=ranks, incomplete_from=incomplete_from), notes


def side_by_side(parts: Mapping[str, Measurements], source: Source, are_logs: bool) -> Measurements:
    """Return one run from the logs of its tasks, or from the files that a path matches."""
    series = {}
    warnings: list[str] = []
    for name, holders in _by_metric(parts).items():
        traits = source.traits_of(name)
        if are_logs and not traits.worst:
            holders = _without_placeholders(name, holders, warnings)
        if len(holders) == 1:
            (series[name],) = holders.values()
            continue
        series[name], notes = _of_files(name, holders, traits)
        if notes and not are_logs:
            _refuse_other_subjects(name, {where: parts[where] for where in holders})
        warnings += [f"{some(holders, 3)}: {note}" for note in notes]
    return gathered(series, parts.values(), warnings)


def mean(numbers: Sequence[float]) -> float:
    """Return the mean, which is the same in any order, and exact for numbers that are all equal."""
    not_finite = [number for number in numbers if not math.isfinite(number)]
    if not_finite:
        return sum(not_finite)
    return math.fsum(number / len(numbers) for number in numbers) if differ(numbers) else numbers[0]


def differ(values: Sequence[Value]) -> bool:
    return any(value != values[0] for value in values) and all(map(is_finite, values))


def at(keys: Sequence[Key]) -> str:
    return (f"at step {keys[0]}" if isinstance(keys[0], int) else f"at '{keys[0]}'") + more(keys, 1)


def disagreement(one: Series, other: Series) -> list[Key]:
    """Return the keys that both have, with values that differ by more than the format's rounding."""
    error = _FLOAT32_ERROR if "float32" in (one.precision, other.precision) else 0

    def is_same(a: Value, b: Value) -> bool:
        if isinstance(a, float) and isinstance(b, float):
            return math.isclose(a, b, rel_tol=error) or (a != a and b != b)
        return a == b

    return [key for key, value in one.values.items() if not is_same(value, other.values.get(key, value))]


def _of_files(name: str, holders: Mapping[str, Series], traits: Traits) -> tuple[Series, list[str]]:
    first = next(iter(holders.values()))
    files = [in_unit(series, first.unit) for series in holders.values()]
    of_files: dict[Key, list[Value]] = {}
    for file in files:
        for key, value in file.values.items():
            of_files.setdefault(key, []).append(value)
    labels = sum(isinstance(key, str) for key in of_files)
    if 0 < labels < len(of_files):
        raise bad_input(f"'{name}' has steps in only some of {some(holders, 3)}", _NAME_ONE)
    if not labels:
        of_files = dict(sorted(of_files.items()))
    differing = [own for own in of_files.values() if differ(own)]
    if not all(isinstance(value, (float, int)) for own in differing for value in own):
        raise bad_input(f"'{name}' differs between {some(holders, 3)}", _NAME_ONE)
    if not of_files:
        return first, []
    series, notes = merged(name, of_files, traits)
    precisions = {file.precision for file in files}
    is_as_stored = len(precisions) == 1 and bool(traits.worst or not differing)
    incomplete = [one.incomplete_from for one in (series, *files) if one.incomplete_from is not None]
    series = replace(
        first,
        values=series.values,
        precision=first.precision if is_as_stored else "full",
        ranks=sum(file.ranks or 1 for file in files),
        incomplete_from=min(incomplete, default=None),
    )
    return series, notes


def _without_placeholders(name: str, holders: dict[str, Series], warnings: list[str]) -> dict[str, Series]:
    """Leave out tasks whose value never changes, as the early stages of a pipeline print for the loss."""
    if not any(differ(list(series.values.values())) for series in holders.values()):
        return holders
    placeholders = [task for task, series in holders.items() if _is_constant(series)]
    if placeholders:
        warnings.append(
            f"'{name}' never changes in {some(placeholders, 3)}, so it was left out as a placeholder"
        )
    return {task: series for task, series in holders.items() if task not in placeholders}


def _refuse_other_subjects(name: str, files: Mapping[str, Measurements]) -> None:
    """Refuse files whose names or rows say that they measure different things, and so are no ranks."""
    (first_name, first), *others = files.items()
    for other_name, other in others:
        for field, value in first.subject.items():
            if other.subject.get(field, value) != value:
                hint = f"{_NAME_ONE} If a field names what each measures, give that as 'label'."
                difference = f"{field}: {value}, {other.subject[field]}"
                message = f"'{name}' is in {first_name} and {other_name}, which are no ranks ({difference})"
                raise Ambiguous(message, hint)


def _by_metric(parts: Mapping[str, Measurements]) -> dict[str, dict[str, Series]]:
    found: dict[str, dict[str, Series]] = {}
    for where, part in parts.items():
        for name, series in part.series.items():
            found.setdefault(name, {})[where] = series
    return found


def _one_of(values: Sequence[Any], traits: Traits) -> Value:
    numbers = [value for value in values if isinstance(value, (float, int))]
    if not numbers:
        first: Value = min(values, key=is_finite)
        return first
    if traits.worst is None or not all(map(math.isfinite, numbers)):
        return mean(numbers)
    return max(numbers) if traits.worst == "highest" else min(numbers)


def _is_constant(series: Series) -> bool:
    values = list(series.values.values())
    return len(values) > 1 and all(map(is_finite, values)) and not differ(values)
