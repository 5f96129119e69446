"""Chooses which place each metric is taken from, when a run's folder has several files of metrics."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ci_gen.base.errors import InputError, bad_input, shown
from ci_gen.metrics.formats import tensorboard
from ci_gen.metrics.hints import path_setting
from ci_gen.metrics.logged import Ambiguous, phase_in
from ci_gen.metrics.places import Place, SourcePriority
from ci_gen.metrics.ranks import describe_keys, disagreeing_keys
from ci_gen.metrics.series import Measurements, Series, is_finite, with_notes_of
from ci_gen.metrics.source import Source


@dataclass(frozen=True)
class ChosenMetrics:
    """The metrics taken from a folder's places, and the errors of the places that could not be read."""

    run: Measurements
    relevant_errors: list[InputError]  # of places that a metric might have come from
    irrelevant_errors: list[InputError]  # of places that were not needed


@dataclass(frozen=True)
class _Candidate:
    """One metric as one place has it."""

    place: Place
    series: Series


def choose_metrics(
    folder: Path,
    places: Sequence[Place],
    contents: Mapping[Place, Measurements],
    errors: Mapping[Place, InputError],
    source: Source,
) -> ChosenMetrics:
    """Take each metric from the first place that has it. Raise if two places of equal priority conflict.

    `places` is in order of priority, and each of them is either in `contents` or in `errors`.
    """
    if not source.metrics:
        contents = _prefix_shared_tags(contents)

    chosen: dict[str, _Candidate] = {}
    warnings: list[str] = []
    relevant_errors = []
    irrelevant_errors = []
    for place in places:
        is_needed = _is_needed(place, chosen, source)
        if place in errors:
            error = errors[place]
            if not is_needed:
                irrelevant_errors.append(error)
            elif place.priority < SourcePriority.TOP_JSON or isinstance(error, Ambiguous):
                raise error
            else:
                relevant_errors.append(error)
            continue

        for name, series in contents[place].series.items():
            candidate = _Candidate(place, series)
            if name in chosen:
                # A place that is not needed is still compared, to see whether it says something else.
                chosen[name] = _choose_between(name, chosen[name], candidate, folder, warnings)
            elif is_needed:
                chosen[name] = candidate
    return ChosenMetrics(_to_measurements(chosen, contents, warnings), relevant_errors, irrelevant_errors)


def _is_needed(place: Place, chosen: Mapping[str, _Candidate], source: Source) -> bool:
    """Return whether metrics may be taken from a place, given what places of higher priority had."""
    settled = {name for name, candidate in chosen.items() if candidate.place.priority < place.priority}
    if source.metrics:
        return not settled.issuperset(source.metrics)
    is_last_resort = place.priority in (SourcePriority.BELOW_TENSORBOARD, SourcePriority.ANYWHERE)
    return not (settled and is_last_resort)


def _choose_between(
    name: str, earlier: _Candidate, later: _Candidate, folder: Path, warnings: list[str]
) -> _Candidate:
    """Return the candidate that counts. Appends to `warnings` if the other one has different values."""
    if earlier.place.priority == later.place.priority:
        return _more_complete(name, earlier, later, folder)
    if _is_all_finite(earlier.series) and not _is_all_finite(later.series):
        return later  # A NaN counts, wherever it was logged.

    keys = disagreeing_keys(later.series, earlier.series)
    if keys:
        warnings.append(
            f"'{name}' is taken from {shown(earlier.place.path)}; {shown(later.place.path)} has other values "
            f"{describe_keys(keys)}, which were left out"
        )
    return earlier


def _is_all_finite(series: Series) -> bool:
    return all(map(is_finite, series.values.values()))


def _more_complete(name: str, first: _Candidate, second: _Candidate, folder: Path) -> _Candidate:
    """Return the more complete of two records of one run, as two loggers write them. Raise for two runs."""
    shorter, longer = sorted([first, second], key=_completeness)
    short_values = shorter.series.values
    long_values = longer.series.values

    # One logger does not record a run twice, though it may leave an earlier copy deep in the folder.
    is_deep = shorter.place.priority is SourcePriority.ANYWHERE
    may_be_earlier_copy = is_deep and len(short_values) < len(long_values)
    if shorter.place.format is longer.place.format and not may_be_earlier_copy:
        raise _two_runs_error(name, first.place, second.place, folder)
    if not short_values.keys() <= long_values.keys() or disagreeing_keys(shorter.series, longer.series):
        raise _two_runs_error(name, first.place, second.place, folder)
    return longer


def _completeness(candidate: _Candidate) -> tuple[int, bool, str]:
    """Return a sort key: the number of values, then whether all digits are kept, then the format's name."""
    format_name = ""
    if candidate.place.format:
        format_name = candidate.place.format.name
    return len(candidate.series.values), candidate.series.precision == "full", format_name


def _two_runs_error(name: str, first: Place, second: Place, folder: Path) -> InputError:
    first_path, second_path = sorted([first.path, second.path])
    message = f"'{name}' is in both {shown(first_path)} and {shown(second_path)}"

    first_folder, second_folder = sorted([_folder_name(first), _folder_name(second)])
    are_events = first.format is tensorboard.FORMAT and second.format is tensorboard.FORMAT
    if are_events and phase_in(first_folder) != phase_in(second_folder):
        hint = f"Name each by its folder: '{first_folder}/{name}' and '{second_folder}/{name}'."
    else:
        hint = f"Name one of them; in a test, as in {path_setting(first_path, folder)}"
    return bad_input(message, hint)


def _to_measurements(
    chosen: Mapping[str, _Candidate], contents: Mapping[Place, Measurements], warnings: list[str]
) -> Measurements:
    """Return the chosen series with the notes of all places. Metrics that were not chosen become `others`."""
    series = {name: candidate.series for name, candidate in chosen.items()}
    sources = {name: contents[candidate.place].sources[name] for name, candidate in chosen.items()}
    run = with_notes_of(series, contents.values(), warnings)

    others = list(run.others)
    for content in contents.values():
        others += [name for name in content.series if name not in chosen]
    return replace(run, sources=sources, others=tuple(others))


def _prefix_shared_tags(contents: Mapping[Place, Measurements]) -> dict[Place, Measurements]:
    """Put the folder's name before each tag that both training and validation have, as in `train/loss`."""
    event_places = [place for place in contents if place.format is tensorboard.FORMAT]
    phases_by_tag: dict[str, set[str]] = {}
    for place in event_places:
        phase = phase_in(_folder_name(place))
        for tag in contents[place].series:
            phases_by_tag.setdefault(tag, set()).add(phase)

    prefixed = dict(contents)
    for place in event_places:
        content = contents[place]
        series = {}
        sources = {}
        for tag in content.series:
            name = tag
            if len(phases_by_tag[tag]) > 1:
                name = f"{_folder_name(place)}/{tag}"
            series[name] = content.series[tag]
            sources[name] = content.sources[tag]
        prefixed[place] = replace(content, series=series, sources=sources)
    return prefixed


def _folder_name(place: Place) -> str:
    return place.files[0].parent.name
