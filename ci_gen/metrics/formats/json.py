"""One JSON value: a golden or a candidate, the output of an inference or perf test, or a list of rows."""

from __future__ import annotations

import re
from typing import Any

from ci_gen.base.errors import InputError, Position, bad_input
from ci_gen.base.files import read_text
from ci_gen.base.jsonfile import parse_json
from ci_gen.metrics.collector import Collector
from ci_gen.metrics.fields import flattened
from ci_gen.metrics.json_forms import (
    BadValue,
    Document,
    Form,
    document_of,
    form_of,
    is_by_step,
    parse_object,
)
from ci_gen.metrics.json_shapes import as_rows, shaped
from ci_gen.metrics.lines import Cursor
from ci_gen.metrics.nested import add_nested, add_selected
from ci_gen.metrics.rows import add_row
from ci_gen.metrics.series import Series


def recognises(head: str) -> bool:
    """Takes slightly broken JSON too, for the sake of its error message."""
    return bool(re.match(r'\s*(\{\s*(["}<]|//|/\*|\Z)|"\{|\[\s*[{\]]|version https://git-lfs)', head))


def read(cursor: Cursor, into: Collector) -> None:
    position, text = Position(cursor.file), read_text(cursor.path)
    if re.match(r"\s*\[", text):
        for index, row in enumerate(parse_json(text, position), 1):
            if not isinstance(row, dict):
                raise bad_input(
                    f"item {index} is not an object", 'Write rows like {"step": 1, "loss": 10.8}.', position
                )
            add_row(row, into, position)
        return
    data = parse_object(text, position)
    if not data:
        return
    form = form_of(data)
    if form is Form.SERIES:
        _collect(document_of(data, position), into)
    elif into.source.fields and not _add_table(data, into, position):
        add_selected(data, into, position)
    elif not into.source.fields:
        _collect_any(data, form, into, position)


def _collect_any(data: dict[str, Any], form: Form | None, into: Collector, position: Position) -> None:
    if form is None:
        if _add_table(data, into, position):
            return
        has_shapes = _collect_shapes(data, into, position)
        rest = {} if is_by_step(data) else {name: entry for name, entry in data.items() if not into.has(name)}
        if not add_nested(rest, into, position, least_depth=2) and not has_shapes:
            document_of(data, position)  # it raises, with the forms that there are
        return
    is_named_with_dots = any(map(into.requires, flattened(data).keys() - data.keys()))
    if not (form is Form.BASELINES and is_named_with_dots):
        _collect(document_of(data, position, into.source.platform), into)
    if form is Form.RECORDS or is_named_with_dots:
        add_nested(data, into, position, least_depth=3 if form is Form.RECORDS else 4)


def read_results(cursor: Cursor, into: Collector) -> None:
    """A file that nobody named: inference or perf results, or else something like a trainer's settings."""
    position = Position(cursor.file)
    text = read_text(cursor.path)
    data = {} if text.lstrip().startswith("[") else parse_object(text, position)
    # A metric's map of steps is an extract or a copy of a golden, and must not pass for a run's own output.
    if form_of(data) in (Form.REQUESTS, Form.RECORDS):
        _collect(document_of(data, position), into)
    elif is_by_step(data) and all(isinstance(record, dict) for record in data.values()):
        _collect_shapes(data, into, position)


def _collect(document: Document, into: Collector) -> None:
    if any("precision" in document.extras(name) for name in document.names):  # a candidate
        into.keep_names()
    for name in filter(into.wants, document.names):
        into.add_series(name, document.series(name))
    if document.form is not Form.SERIES:  # a run's own output, where a NaN beside the metrics is news
        for name in document.names:
            try:
                if not into.wants(name):
                    into.add_series(name, document.series(name))
            except InputError:
                into.skipped[f"'{name}', which is not a number"] = None


def _add_table(data: dict[str, Any], into: Collector, position: Position) -> bool:
    """Add an object that is one row with a step, or has a list for each column. Say whether it is such."""
    try:
        rows = (
            None
            if is_by_step(data)
            else as_rows(data, into.source.step_field or next(iter(into.source.label), None))
        )
    except BadValue as error:
        raise bad_input(str(error), "Write null where it has none.", position) from None
    for row in rows or ():
        add_row(row, into, position)
    return bool(rows)


def _collect_shapes(data: dict[str, Any], into: Collector, position: Position) -> bool:
    """Add the metrics of the shapes that other projects use. Say whether there are any."""
    found = dict(shaped(data))
    for name, series in found.items():
        if isinstance(series, BadValue) and into.wants(name):
            raise bad_input(f"'{name}' {series}", "Correct it, or record the file again.", position)
        if isinstance(series, Series):
            into.add_series(name, series)
        elif not isinstance(data.get(name), (dict, list)):
            into.skipped[f"'{name}', which holds no numbers by step"] = None
    return any(found.values())
