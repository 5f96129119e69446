"""One JSON value: a golden or a candidate, the output of an inference or perf test, or a list of rows."""

from __future__ import annotations

import re
from typing import Any

from ci_gen.base.errors import InputError, Position, bad_input
from ci_gen.base.files import read_text
from ci_gen.base.jsonfile import parse_json
from ci_gen.metrics.collector import Collector
from ci_gen.metrics.cursor import Cursor
from ci_gen.metrics.fields import flatten
from ci_gen.metrics.formats.interface import Format
from ci_gen.metrics.formats.json_shapes import (
    add_flat_table,
    add_nested_values,
    add_selected_rows,
    add_top_level_series,
)
from ci_gen.metrics.json_forms import Document, Form, document_of, form_of, is_by_step, parse_object
from ci_gen.metrics.rows import add_row

# Slightly broken JSON and Git LFS pointers match too, so that they get the parser's error message.
_JSON_START = re.compile(r'\s*(\{\s*(["}<]|//|/\*|\Z)|"\{|\[\s*[{\]]|version https://git-lfs)')
_LIST_START = re.compile(r"\s*\[")


def _recognises(head: str) -> bool:
    return bool(_JSON_START.match(head))


def _read(cursor: Cursor, collector: Collector) -> None:
    position = Position(cursor.file)
    text = read_text(cursor.path)
    if _LIST_START.match(text):
        _add_list_of_rows(parse_json(text, position), collector, position)
        return

    data = parse_object(text, position)
    del text  # Memory peaks while the series are decoded.
    if not data:
        return
    form = form_of(data)
    if form is Form.SERIES:
        _add_document(document_of(data, position), collector)
    elif collector.source.fields:
        if not add_flat_table(data, collector, position):
            add_selected_rows(data, collector, position)
    elif form is None:
        _add_other_shape(data, collector, position)
    else:
        _add_labelled_form(data, form, collector, position)


def _read_results(cursor: Cursor, collector: Collector) -> None:
    """Read a file that nobody named, if it holds results. It may as well hold a trainer's settings."""
    position = Position(cursor.file)
    text = read_text(cursor.path)
    if _LIST_START.match(text):
        return
    data = parse_object(text, position)
    # A metric's map of steps is an extract or a copy of a golden, and must not pass for a run's own output.
    if form_of(data) in (Form.REQUESTS, Form.RECORDS):
        _add_document(document_of(data, position), collector)
    elif is_by_step(data) and all(isinstance(record, dict) for record in data.values()):
        add_top_level_series(data, collector, position)


def _add_list_of_rows(rows: list[Any], collector: Collector, position: Position) -> None:
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict):
            hint = 'Write rows like {"step": 1, "loss": 10.8}.'
            raise bad_input(f"item {number} is not an object", hint, position)
        add_row(row, collector, position)


def _add_labelled_form(data: dict[str, Any], form: Form, collector: Collector, position: Position) -> None:
    """Add requests, records or baselines. Their values can also be asked for by dotted names."""
    dotted_names = flatten(data).keys() - data.keys()
    asks_for_dotted_name = any(map(collector.requires, dotted_names))
    # An object that is read by dotted names only looks like baselines, and needs no platform.
    if form is not Form.BASELINES or not asks_for_dotted_name:
        _add_document(document_of(data, position, collector.source.platform), collector)

    if form is Form.RECORDS:
        add_nested_values(data, collector, position, min_depth=3)
    elif asks_for_dotted_name:
        add_nested_values(data, collector, position, min_depth=4)


def _add_other_shape(data: dict[str, Any], collector: Collector, position: Position) -> None:
    """Add an object that has none of the forms of a golden. Raise if it holds no values at all."""
    if add_flat_table(data, collector, position):
        return
    has_top_level_series = add_top_level_series(data, collector, position)

    has_nested_values = False
    if not is_by_step(data):
        remaining = {name: entry for name, entry in data.items() if not collector.has(name)}
        has_nested_values = add_nested_values(remaining, collector, position, min_depth=2)

    if not has_top_level_series and not has_nested_values:
        document_of(data, position)  # This raises the error that shows a valid form.


def _add_document(document: Document, collector: Collector) -> None:
    """Add the metrics of an object in one of the forms of a golden."""
    is_candidate = any("precision" in document.extras(name) for name in document.names)
    if is_candidate:
        collector.disable_renaming()

    for name in document.names:
        if collector.wants(name):
            collector.add_series(name, document.series(name))
    if document.form is Form.SERIES:
        return

    # The other forms are a run's own output, where a NaN in an unwanted metric deserves a warning.
    for name in document.names:
        if collector.wants(name):
            continue
        try:
            collector.add_series(name, document.series(name))
        except InputError:
            collector.skip(f"'{name}', which is not a number")


FORMAT = Format(
    name="json",
    recognises=_recognises,
    read=_read,
    is_log=False,
    is_incremental=False,
    has_fields=True,
    priority=40,
)

# For the JSON files that lie directly in a run's output folder.
RESULTS_FORMAT = Format(name="results", read=_read_results, is_log=False, is_incremental=False)
