"""One file of metrics, read at once or as it grows."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ci_gen.base.errors import Position, bad_input, shown
from ci_gen.metrics.collector import Collector
from ci_gen.metrics.formats.registry import EVENTS, READERS, ROW_FORMATS, formats_of
from ci_gen.metrics.lines import Cursor
from ci_gen.metrics.series import Measurements
from ci_gen.metrics.source import IN_ORDER, Source


class File:
    def __init__(self, path: Path, source: Source, format_: str | None = None) -> None:
        """With no format, the content decides."""
        self.path, self.format = path, format_
        self.source = _with_folder_names(source, path.parent.name) if format_ == EVENTS else source
        self.into = Collector(self.source, shown(path))
        self.cursors: dict[str, Cursor] = {}  # one for each format that it holds
        self._recognised = Cursor(path)

    def read(self, is_growing: bool = False) -> File:
        """Takes in what has been written since the last call."""
        self._recognised.is_growing = is_growing
        columns = (*self.source.fields, *(self.source.metrics if self.source.step == IN_ORDER else ()))
        formats = [self.format] if self.format else formats_of(self._recognised, columns)
        if not self.cursors.keys() <= {*formats}:  # a log that began like something else
            self.into, self.cursors = Collector(self.source, self.into.where), {}
        for name in formats:
            if self.source.fields and name not in ROW_FORMATS:
                raise bad_input(
                    f"it is in the format '{name}', which has no field '{self.source.fields[0]}'",
                    "Take 'step', 'label' and 'where' out of METRIC_SOURCE, or read JSON, CSV or a pattern.",
                    Position.of(self.path),
                )
            cursor = self.cursors.setdefault(name, Cursor(self.path))
            cursor.is_growing = is_growing
            READERS[name](cursor, self.into)
        return self

    def measurements(self) -> Measurements:
        return with_source(self.into.finish(), f"{self.into.where} ({', '.join(self.cursors)})")


def _with_folder_names(source: Source, folder: str) -> Source:
    """Let a name such as `validation/loss` stand for the tag `loss` of the events in that folder."""
    rename = dict(source.rename)
    for name in (*source.metrics, *dict(source.rename)):
        if name.startswith(f"{folder}/"):
            rename[name.removeprefix(f"{folder}/")] = rename.get(name, name)
    return replace(source, rename=tuple(rename.items()))


def with_source(run: Measurements, source: str) -> Measurements:
    return replace(run, sources=dict.fromkeys(run.series, (source,)))
