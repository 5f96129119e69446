"""Reads one file of metrics, at once or as it grows."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ci_gen.base.errors import Position, bad_input, shown
from ci_gen.base.plugins import PluginError
from ci_gen.metrics.collector import Collector
from ci_gen.metrics.cursor import Cursor
from ci_gen.metrics.formats import tensorboard
from ci_gen.metrics.formats.detect import FormatDetector
from ci_gen.metrics.formats.interface import Format
from ci_gen.metrics.series import Measurements
from ci_gen.metrics.source import IN_ORDER, Source

logger = logging.getLogger(__name__)


class MetricFile:
    """A file and the values read from it so far. Without a given format, its content decides."""

    def __init__(self, path: Path, source: Source, given_format: Format | None = None) -> None:
        if given_format is tensorboard.FORMAT:
            source = _accept_folder_prefix(source, path.parent.name)
        self.path = path
        self.source = source
        self.given_format = given_format
        self.collector = Collector(source, shown(path))
        self._cursors: dict[Format, Cursor] = {}

        expected_columns = source.fields
        if source.step == IN_ORDER:
            expected_columns += source.metrics
        self._detector = FormatDetector(path, expected_columns)

    @property
    def formats(self) -> list[Format]:
        """The formats that the file has been read in. A log may hold several."""
        return list(self._cursors)

    @property
    def plugin_errors(self) -> Mapping[str, PluginError]:
        """The errors of the plug-ins that failed when asked whether they recognise the file, by name."""
        return self._detector.plugin_errors

    def read(self, is_growing: bool = False) -> MetricFile:
        """Read what has been written since the last call, and return this object."""
        formats = self._current_formats(is_growing)
        if any(format_ not in formats for format_ in self._cursors):
            logger.debug("%s only began like another format, so it is read again", self.path)
            self.collector = Collector(self.source, self.collector.file_name)
            self._cursors = {}

        for format_ in formats:
            self._check_has_fields(format_)
            if format_ not in self._cursors:
                logger.debug("reading %s in the format '%s'", self.path, format_.name)
                self._cursors[format_] = Cursor(self.path)
            cursor = self._cursors[format_]
            cursor.is_growing = is_growing
            format_.read(cursor, self.collector)
        return self

    def measurements(self) -> Measurements:
        """Return what has been read so far, with a warning for each plug-in that could not be asked."""
        run = self.collector.finish(format_.name for format_ in self.formats)
        warnings = list(run.warnings)
        for error in self.plugin_errors.values():
            warnings.append(f"{self.collector.file_name}: {error.problems[0].message}")
        return replace(run, warnings=tuple(warnings))

    def _current_formats(self, is_growing: bool) -> list[Format]:
        if self.given_format:
            return [self.given_format]
        return self._detector.detect(is_growing)

    def _check_has_fields(self, format_: Format) -> None:
        """Raise if METRIC_SOURCE names a field, and the format has no fields."""
        if self.source.fields and not format_.has_fields:
            raise bad_input(
                f"it is in the format '{format_.name}', which has no field '{self.source.fields[0]}'",
                "Take 'step', 'label' and 'where' out of METRIC_SOURCE, or read JSON, CSV or a pattern.",
                Position.of(self.path),
            )


def _accept_folder_prefix(source: Source, folder_name: str) -> Source:
    """Return a source in which a name such as `validation/loss` means the tag `loss` in that folder."""
    prefix = f"{folder_name}/"
    rename = dict(source.rename)
    mentioned_names = [*source.metrics, *rename]
    for name in mentioned_names:
        if name.startswith(prefix):
            rename[name.removeprefix(prefix)] = rename.get(name, name)
    return replace(source, rename=tuple(rename.items()))
