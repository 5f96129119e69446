"""A JSON file in one of the golden forms: a candidate, or the output of an inference or perf test."""

from __future__ import annotations

import re
from pathlib import Path

from ci_gen.base.errors import Position
from ci_gen.base.files import read_text
from ci_gen.base.forms import Document, document_of, parse_object
from ci_gen.metrics.collector import Collector


def recognises(head: str) -> bool:
    """Takes slightly broken JSON too, for the sake of its error message."""
    return bool(re.match(r'\s*(\{\s*(["}<]|//|/\*|\Z)|"\{|\[\s*[{\]]|version https://git-lfs)', head))


def read(path: Path, into: Collector, platform: str | None = None) -> None:
    position = Position.of(path)
    if data := parse_object(read_text(path), position):
        collect(document_of(data, position, platform), into)


def collect(document: Document, into: Collector) -> None:
    for name in filter(into.wants, document.names):
        into.add_series(name, document.series(name))
