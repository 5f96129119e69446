"""One file of metrics, read at once or as it grows."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ci_gen.base.errors import shown
from ci_gen.metrics.collector import Collector, Source
from ci_gen.metrics.formats.registry import READERS, formats_of
from ci_gen.metrics.lines import Cursor
from ci_gen.metrics.series import Measurements


class File:
    def __init__(self, path: Path, source: Source, format_: str | None = None) -> None:
        """With no format, the content decides."""
        self.path, self.source, self.format = path, source, format_
        self.into = Collector(source, shown(path))
        self.cursors: dict[str, Cursor] = {}  # one for each format that it holds
        self._recognised = Cursor(path)

    def read(self, is_growing: bool = False) -> File:
        """Takes in what has been written since the last call."""
        self._recognised.is_growing = is_growing
        formats = [self.format] if self.format else formats_of(self._recognised)
        if not self.cursors.keys() <= {*formats}:  # a log that began like something else
            self.into, self.cursors = Collector(self.source, self.into.where), {}
        for name in formats:
            cursor = self.cursors.setdefault(name, Cursor(self.path))
            cursor.is_growing = is_growing
            READERS[name](cursor, self.into)
        return self

    def measurements(self) -> Measurements:
        return with_source(self.into.finish(), f"{self.into.where} ({', '.join(self.cursors)})")


def with_source(run: Measurements, source: str) -> Measurements:
    return replace(run, sources=dict.fromkeys(run.series, (source,)))
