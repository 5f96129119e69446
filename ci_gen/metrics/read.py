"""Reads a run's metrics, from one file or from its output folder and its logs."""

from __future__ import annotations

import contextlib
import glob
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from ci_gen.base.errors import InputError, Position, bad_input, shown
from ci_gen.base.files import read_text
from ci_gen.metrics.choose_place import choose_metrics
from ci_gen.metrics.cursor import is_blank
from ci_gen.metrics.event_files import merge_event_files
from ci_gen.metrics.formats import json, pattern, tensorboard
from ci_gen.metrics.formats.detect import FormatDetector, unknown_format_error
from ci_gen.metrics.formats.interface import Format
from ci_gen.metrics.formats.registry import format_of, is_plugin
from ci_gen.metrics.hints import missing_metric_hints
from ci_gen.metrics.json_forms import Form, form_of, parse_object
from ci_gen.metrics.logged import phase_in
from ci_gen.metrics.metric_file import MetricFile
from ci_gen.metrics.places import Place, PlacesByRank, find_places, places_below, reads_logs
from ci_gen.metrics.ranks import merge_rank_files
from ci_gen.metrics.series import Measurements, with_notes_of
from ci_gen.metrics.source import Source

logger = logging.getLogger(__name__)

_ALL_METRICS = Source()

# Takes a path and its format, if that is known, and returns the file after reading it.
FileReader = Callable[[Path, Format | None], MetricFile]


def read_measurements(path: Path, source: Source = _ALL_METRICS, platform: str | None = None) -> Measurements:
    """Return the metrics in a file or in a run's folder. `platform` picks the part of a baselines file."""
    source = replace(source, platform=platform)
    if path.is_dir():
        return _read_folder(path, source)
    if path.exists() and not path.is_file():
        raise bad_input("not a regular file", "Save the output to a file first.", Position.of(path))

    file = MetricFile(path, source, _format_to_force(path, source)).read()
    if not file.formats and not is_blank(path):
        raise unknown_format_error(path, file.plugin_errors.values())
    return file.measurements()


def _read_folder(folder: Path, source: Source) -> Measurements:
    run = read_run(folder, source)
    if run or not (source.path or source.format or source.patterns):
        return run
    # The folder may be the one that the source's path leads to.
    logger.debug("METRIC_SOURCE finds nothing in %s, so its event files are tried", folder)
    events_only = replace(source, path=None, format=tensorboard.FORMAT.name, patterns=())
    return read_run(folder, events_only) or run


def _format_to_force(path: Path, source: Source) -> Format | None:
    """Return the format that METRIC_SOURCE gives, or None if the file's content is to decide.

    An event file, a golden or a candidate is read as what it is, whatever the test's runs write.
    """
    if not source.format and not source.patterns:
        return None
    detected = FormatDetector(path).detect_built_in()
    if detected == [tensorboard.FORMAT]:
        return None

    given = format_of(source)
    if given and detected == [json.FORMAT]:
        # A pattern or a plug-in may be meant for JSON of another shape.
        may_be_for_json = given is pattern.FORMAT or is_plugin(given)
        if not may_be_for_json or _is_golden(path):
            return None
    return given


def _is_golden(path: Path) -> bool:
    try:
        data = parse_object(read_text(path), Position.of(path))
    except InputError:
        return False
    return form_of(data) is Form.SERIES


def read_run(folder: Path, source: Source, logs: Sequence[Path] = (), *, hints: bool = True) -> Measurements:
    """Return the metrics that a run left in its output folder. `logs` has each task's log, in rank order.

    With `hints`, the folder and the logs are searched for any metric that is missing.
    """
    files_without_format: list[MetricFile] = []

    def read_file(path: Path, format_: Format | None) -> MetricFile:
        file = MetricFile(path, source, format_)
        if format_ is None:
            files_without_format.append(file)
        return file.read()

    places_by_rank = find_places(folder, source, logs)
    run = combine_places(folder, places_by_rank, source, read_file)
    has_matched = bool(run or run.others)  # whether METRIC_SOURCE itself found any metric, wanted or not

    # A test may print some of its metrics and write the rest to files, which takes a second reading.
    file_source = source.for_unprinted_metrics()
    if file_source and logs:
        in_files = read_run(folder, file_source, hints=False)
        run = with_notes_of({**in_files.series, **run.series}, [run, in_files])
    for name, origins in run.sources.items():
        logger.debug("'%s' is taken from %s", name, ", ".join(origins))
    is_complete = run.has_all(source.metrics)
    _raise_if_broken_plugin_matters(files_without_format, is_complete)
    if is_complete or not hints:
        return run

    paths_read: set[Path] = set()
    for places in places_by_rank.values():
        for place in places:
            paths_read.update(place.files)
    new_hints = missing_metric_hints(folder, source, logs, run, paths_read, has_matched)
    return replace(run, hints=(*run.hints, *new_hints))


def _raise_if_broken_plugin_matters(files: Sequence[MetricFile], is_complete: bool) -> None:
    """Raise the error of a plug-in that could not say whether a file is its own, if the run may need it.

    That is so if the plug-in reads another file of the run, or if a metric is missing and no format
    recognised the file. Otherwise the error stays a warning.
    """
    formats_in_use: set[str] = set()
    for file in files:
        formats_in_use.update(format_.name for format_ in file.formats)

    for file in files:
        may_hold_missing_metric = not is_complete and not file.formats
        for name, error in file.plugin_errors.items():
            if name in formats_in_use or may_hold_missing_metric:
                raise error


def read_each_place(folder: Path, source: Source) -> dict[Path, Measurements]:
    """Return the metrics of each readable place, for a folder that holds more than one run."""

    def read_file(path: Path, format_: Format | None) -> MetricFile:
        return MetricFile(path, source, format_).read()

    runs = {}
    for place in places_below(folder):
        with contextlib.suppress(InputError):
            runs[place.path] = _read_place(place, read_file)
    return {path: run for path, run in runs.items() if run}


def combine_places(
    folder: Path, places_by_rank: PlacesByRank, source: Source, read_file: FileReader
) -> Measurements:
    """Return one run from all its places: choose among each rank's places, then merge the ranks."""
    ranks = {path: _read_rank(folder, places, source, read_file) for path, places in places_by_rank.items()}

    if reads_logs(source):
        tasks = {f"task {number}": log for number, log in enumerate(ranks.values())}
        run = merge_rank_files(tasks, source, are_logs=True)
        may_have_several_writers = len(tasks) > 1
    else:
        files = {}
        for path, measurements in ranks.items():
            # Files such as train.jsonl and eval.jsonl must not be merged as ranks.
            phase = phase_in(os.path.relpath(path, folder))
            files[shown(path)] = replace(measurements, subject={**measurements.subject, "their names": phase})
        run = merge_rank_files(files, source, are_logs=False)
        may_have_several_writers = glob.has_magic(source.path or "")

    if may_have_several_writers:
        return _with_rank_counts(run)
    return run


def _with_rank_counts(run: Measurements) -> Measurements:
    """Record a count of 1 for a single writer too, so that a later run knows how many ranks to wait for."""
    counted = {name: replace(series, ranks=series.ranks or 1) for name, series in run.series.items()}
    return replace(run, series=counted)


def _read_rank(folder: Path, places: list[Place], source: Source, read_file: FileReader) -> Measurements:
    """Return the metrics in one rank's places, with a note on each place that could not be read."""
    contents = {}
    errors = {}
    for place in places:
        try:
            contents[place] = _read_place(place, read_file)
        except InputError as error:
            errors[place] = error

    chosen = choose_metrics(folder, places, contents, errors, source)
    run = replace(
        chosen.run, skipped=(*chosen.run.skipped, *map(error_on_one_line, chosen.irrelevant_errors))
    )
    unreadable = [error_on_one_line(error) for error in chosen.relevant_errors]
    if run.has_all(source.metrics):
        return replace(run, warnings=(*run.warnings, *unreadable))
    return replace(run, hints=(*run.hints, *unreadable))


def _read_place(place: Place, read_file: FileReader) -> Measurements:
    files = [read_file(path, place.format) for path in place.files]
    if place.format is tensorboard.FORMAT:
        return merge_event_files(place.path, files)
    return files[0].measurements()


def refuse_ambiguous(run: Measurements) -> None:
    """Raise if a metric was left out as ambiguous. Call this before using all metrics of a run."""
    if run.ambiguous:
        first_problem = next(iter(run.ambiguous.values()))
        raise InputError(first_problem)


def error_on_one_line(error: InputError) -> str:
    """Return an error's message and its hint on one line."""
    sentences = []
    for problem in error.problems:
        sentence = problem.message
        if problem.position:
            sentence = f"{problem.position}: {sentence}"
        if problem.hint:
            sentence += f". {problem.hint}"
        sentences.append(sentence)
    return " ".join(" ".join(sentences).split())
