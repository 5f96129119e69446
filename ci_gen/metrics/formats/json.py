"""One JSON value: a candidate, the output of an inference or perf test, or a list of rows."""

from __future__ import annotations

import re
from pathlib import Path

from ci_gen.base.errors import Position
from ci_gen.base.files import read_text
from ci_gen.base.jsonfile import parse_json
from ci_gen.metrics.collector import Collector, add_row
from ci_gen.metrics.json_forms import Document, document_of, parse_object


def recognises(head: str) -> bool:
    """Takes slightly broken JSON too, for the sake of its error message."""
    return bool(re.match(r'\s*(\{\s*(["}<]|//|/\*|\Z)|"\{|\[\s*[{\]]|version https://git-lfs)', head))


def read(path: Path, into: Collector, platform: str | None = None) -> None:
    position, text = Position.of(path), read_text(path)
    if re.match(r"\s*\[", text):
        for row in parse_json(text, position):
            add_row(row if isinstance(row, dict) else {}, into, position)
    elif data := parse_object(text, position):
        collect(document_of(data, position, platform), into)


def collect(document: Document, into: Collector) -> None:
    if any("precision" in document.extras(name) for name in document.names):  # a candidate
        into.keep_names()
    for name in filter(into.wants, document.names):
        into.add_series(name, document.series(name))
