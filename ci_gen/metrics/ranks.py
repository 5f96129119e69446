"""Merges the values that several ranks logged. The worst counts for speed and memory, otherwise the mean."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ci_gen.base.errors import bad_input
from ci_gen.base.text import and_n_more, list_some
from ci_gen.metrics.logged import Ambiguous
from ci_gen.metrics.series import Key, Measurements, Precision, Series, Value, is_finite, with_notes_of
from ci_gen.metrics.source import Source, Traits
from ci_gen.metrics.units import in_unit

_FLOAT32_ERROR = 2e-7
_NAME_ONE_FILE = "To judge one file, give it as the path of METRIC_SOURCE."


def merge_ranks(
    name: str, values_by_key: Mapping[Any, Sequence[Any]], traits: Traits
) -> tuple[Series, list[str]]:
    """Reduce the ranks' values at each key to one. Return the series, and notes on where they differed."""
    merged = {key: _merge_values(values, traits) for key, values in values_by_key.items()}

    notes = []
    differing_keys = [key for key, values in values_by_key.items() if differ(values)]
    if differing_keys:
        statistic = "their mean"
        if traits.worst:
            statistic = f"the {traits.worst}"
        notes.append(f"'{name}' has several values {describe_keys(differing_keys)}; {statistic} counts")

    if not traits.can_be_negative:
        # Another rank's value would hide an impossible one, or turn it into a gain.
        negative_keys = [key for key in differing_keys if min(values_by_key[key]) < 0]
        for key in negative_keys:
            merged[key] = min(values_by_key[key])
        if negative_keys:
            where = describe_keys(negative_keys)
            notes.append(f"one of the values of '{name}' is negative {where}, and counts alone there")

    rank_count = max(map(len, values_by_key.values()))
    if rank_count == 1:
        return Series(merged), notes
    incomplete_from = _first_incomplete_key(values_by_key, rank_count)
    return Series(merged, ranks=rank_count, incomplete_from=incomplete_from), notes


def _merge_values(values: Sequence[Any], traits: Traits) -> Value:
    """Return the one value that counts for the ranks' values at a key. A NaN or infinity always shows."""
    numbers = [value for value in values if isinstance(value, (float, int))]
    if not numbers:
        # These are texts or lists. False sorts first, so one that is not finite wins.
        output: Value = min(values, key=is_finite)
        return output
    if traits.worst is None or not all(map(math.isfinite, numbers)):
        return mean(numbers)
    if traits.worst == "highest":
        return max(numbers)
    return min(numbers)


def _first_incomplete_key(values_by_key: Mapping[Key, Sequence[Any]], rank_count: int) -> Key | None:
    for key, values in values_by_key.items():
        if len(values) < rank_count:
            return key
    return None


def merge_rank_files(files: Mapping[str, Measurements], source: Source, are_logs: bool) -> Measurements:
    """Return one run from the logs of its tasks, or from the files that a path matches.

    The keys of `files` are the names that messages use for them.
    """
    merged = {}
    warnings = []
    for name, series_by_file in _group_by_metric(files).items():
        traits = source.traits_of(name)
        if are_logs and not traits.worst:
            placeholders = _tasks_with_placeholders(series_by_file)
            for task in placeholders:
                del series_by_file[task]
            if placeholders:
                tasks = list_some(placeholders, 3)
                warnings.append(f"'{name}' never changes in {tasks}, so it was left out as a placeholder")

        if len(series_by_file) == 1:
            (merged[name],) = series_by_file.values()
            continue

        merged[name], notes = _merge_series(name, series_by_file, traits)
        if notes and not are_logs:
            _refuse_different_subjects(name, {file: files[file] for file in series_by_file})
        for note in notes:
            warnings.append(f"{list_some(series_by_file, 3)}: {note}")
    return with_notes_of(merged, files.values(), warnings)


def _group_by_metric(files: Mapping[str, Measurements]) -> dict[str, dict[str, Series]]:
    """Return, for each metric, its series in each file that has it."""
    by_metric: dict[str, dict[str, Series]] = {}
    for file, measurements in files.items():
        for name, series in measurements.series.items():
            by_metric.setdefault(name, {})[file] = series
    return by_metric


def _tasks_with_placeholders(series_by_task: Mapping[str, Series]) -> list[str]:
    """Return the tasks whose value never changes while another task's does.

    The early stages of a pipeline print such a placeholder for the loss.
    """
    any_changes = any(differ(list(series.values.values())) for series in series_by_task.values())
    if not any_changes:
        return []
    return [task for task, series in series_by_task.items() if _is_constant(series)]


def _is_constant(series: Series) -> bool:
    values = list(series.values.values())
    return len(values) > 1 and all(map(is_finite, values)) and not differ(values)


def _merge_series(
    name: str, series_by_file: Mapping[str, Series], traits: Traits
) -> tuple[Series, list[str]]:
    """Merge one metric's series from several files, in the first file's unit. Return it with notes."""
    first = next(iter(series_by_file.values()))
    all_series = [in_unit(series, first.unit) for series in series_by_file.values()]
    values_by_key: dict[Key, list[Value]] = {}
    for series in all_series:
        for key, value in series.values.items():
            values_by_key.setdefault(key, []).append(value)
    if not values_by_key:
        return first, []

    label_count = sum(isinstance(key, str) for key in values_by_key)
    if label_count == 0:
        values_by_key = dict(sorted(values_by_key.items()))
    elif label_count < len(values_by_key):
        raise bad_input(f"'{name}' has steps in only some of {list_some(series_by_file, 3)}", _NAME_ONE_FILE)

    conflicts = [values for values in values_by_key.values() if differ(values)]
    for values in conflicts:
        if not all(isinstance(value, (float, int)) for value in values):
            raise bad_input(f"'{name}' differs between {list_some(series_by_file, 3)}", _NAME_ONE_FILE)

    merged, notes = merge_ranks(name, values_by_key, traits)

    # A mean has more digits than the values that were stored.
    is_averaged = bool(conflicts) and not traits.worst
    precision: Precision = "full"
    if not is_averaged and all(series.precision == first.precision for series in all_series):
        precision = first.precision

    incomplete_keys = []
    for series in (merged, *all_series):
        if series.incomplete_from is not None:
            incomplete_keys.append(series.incomplete_from)

    merged = replace(
        first,
        values=merged.values,
        precision=precision,
        ranks=sum(series.ranks or 1 for series in all_series),
        incomplete_from=min(incomplete_keys, default=None),
    )
    return merged, notes


def _refuse_different_subjects(name: str, files: Mapping[str, Measurements]) -> None:
    """Raise if the files' names or rows say that they measure different things, which ranks do not."""
    first_file, *other_files = files
    for other_file in other_files:
        for field, value in files[first_file].subject.items():
            other_value = files[other_file].subject.get(field, value)
            if other_value != value:
                difference = f"{field}: {value}, {other_value}"
                raise Ambiguous(
                    f"'{name}' is in {first_file} and {other_file}, which are not ranks ({difference})",
                    f"{_NAME_ONE_FILE} If a field names what each measures, give that as 'label'.",
                )


def mean(numbers: Sequence[float]) -> float:
    """Return the mean. It is the same in any order, and exact for numbers that are all equal."""
    not_finite = [number for number in numbers if not math.isfinite(number)]
    if not_finite:
        return sum(not_finite)
    if not differ(numbers):
        return numbers[0]
    return math.fsum(number / len(numbers) for number in numbers)


def differ(values: Sequence[Value]) -> bool:
    """Return whether the values are all finite, and not all equal."""
    return any(value != values[0] for value in values) and all(map(is_finite, values))


def describe_keys(keys: Sequence[Key]) -> str:
    """Return a phrase such as "at step 3 and 2 more" or "at 'decode'"."""
    if isinstance(keys[0], int):
        return f"at step {keys[0]}{and_n_more(keys, 1)}"
    return f"at '{keys[0]}'{and_n_more(keys, 1)}"


def disagreeing_keys(first: Series, second: Series) -> list[Key]:
    """Return the keys at which both series have values that differ by more than their rounding."""
    tolerance = 0.0
    if "float32" in (first.precision, second.precision):
        tolerance = _FLOAT32_ERROR

    keys = []
    for key, value in first.values.items():
        if key in second.values and not _is_same_value(value, second.values[key], tolerance):
            keys.append(key)
    return keys


def _is_same_value(first: Value, second: Value, tolerance: float) -> bool:
    if isinstance(first, float) and isinstance(second, float):
        return math.isclose(first, second, rel_tol=tolerance) or (math.isnan(first) and math.isnan(second))
    return first == second
