"""Detects a file's format from its content. Plug-ins are asked only if no built-in format recognises it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from ci_gen.base.errors import InputError, Position, Problem, bad_input
from ci_gen.base.plugins import PluginError
from ci_gen.metrics.cursor import LINE_CHARACTERS, Cursor, detect_encoding, is_blank, read_head
from ci_gen.metrics.formats import csv, wandb
from ci_gen.metrics.formats.interface import Format
from ci_gen.metrics.formats.registry import BUILT_IN_FORMATS, load_all_plugins, plugin_format_names

# Enough for a line of the greatest length that is allowed, in any encoding.
_LONG_HEAD_BYTES = 4 * LINE_CHARACTERS + 64


class FormatDetector:
    """Detects the formats of one file. Asked again when the file has grown, it searches only new lines.

    A table is also recognised as CSV if its header has one of `expected_columns`.
    """

    def __init__(self, path: Path, expected_columns: Collection[str] = ()) -> None:
        self._path = path
        self._built_in_search = _Search(path, BUILT_IN_FORMATS, expected_columns)
        self._plugin_search: _Search | None = None
        # The plug-ins that the last call of `detect` needed to ask and could not, by name.
        self.plugin_errors: dict[str, PluginError] = {}

    def detect(self, is_growing: bool = False) -> list[Format]:
        """Return the formats that the file holds: none, one, or several kinds of log lines."""
        formats = self.detect_built_in(is_growing)
        if formats or is_blank(self._path):
            self.plugin_errors = {}
            return formats

        if self._plugin_search is None:
            plugins = load_all_plugins()
            self._plugin_search = _Search(self._path, plugins.formats)
            self._plugin_search.errors.update(plugins.errors)
        formats = self._plugin_search.run(is_growing)
        self.plugin_errors = self._plugin_search.errors
        return formats

    def detect_built_in(self, is_growing: bool = False) -> list[Format]:
        """Return the built-in formats that the file holds, without loading any plug-in."""
        return self._built_in_search.run(is_growing)


class _Search:
    """Tries a list of formats on one file."""

    def __init__(self, path: Path, formats: Sequence[Format], expected_columns: Collection[str] = ()) -> None:
        self._path = path
        self._formats = sorted(formats, key=lambda format_: format_.priority, reverse=True)
        self._expected_columns = expected_columns
        self._cursor = Cursor(path)
        self._log_formats_seen: set[Format] = set()
        self.errors: dict[str, PluginError] = {}

    def run(self, is_growing: bool) -> list[Format]:
        """Return the formats that recognise the file."""
        if not self._formats:
            return []
        head = read_head(self._path)
        for format_ in self._formats:
            if self._ask(format_, format_.recognises_file, self._path, head):
                return [format_]

        data_format = self._find_data_format(_decode_head(self._path, head))
        if data_format is None:
            return self._find_log_formats(is_growing)
        if data_format.may_begin_log:
            return self._find_log_formats(is_growing) or [data_format]
        return [data_format]

    def _find_data_format(self, head: str) -> Format | None:
        """Return the first format, other than a log's, that recognises the start of the file."""
        for format_ in self._formats:
            if not format_.is_log and self._ask(format_, format_.recognises, head):
                return format_
        if self._expected_columns and csv.has_any_column(head, self._expected_columns):
            return csv.FORMAT
        return None

    def _find_log_formats(self, is_growing: bool) -> list[Format]:
        """Return every log format that recognises a line anywhere in the file."""
        log_formats = [format_ for format_ in self._formats if format_.is_log]
        self._cursor.is_growing = is_growing
        for _, block in self._cursor.blocks():
            for format_ in log_formats:
                if format_ not in self._log_formats_seen and self._ask(format_, format_.recognises, block):
                    self._log_formats_seen.add(format_)
        return [format_ for format_ in log_formats if format_ in self._log_formats_seen]

    def _ask(self, format_: Format, detector: Callable[..., bool] | None, *arguments: Any) -> bool:
        """Call one of a format's detectors. A plug-in that fails is noted, and not asked again."""
        if detector is None or format_.name in self.errors:
            return False
        try:
            return detector(*arguments)
        except PluginError as error:
            self.errors[format_.name] = error
            return False


def _decode_head(path: Path, head: bytes) -> str:
    """Return the start of a file as text. If its first lines are long, more than `head` is read."""
    last_line_length = len(head) - head.rfind(b"\n")
    if last_line_length > 32 * 1024 or head.count(b"\n") < 3:
        head = read_head(path, _LONG_HEAD_BYTES)
    text = head.decode(detect_encoding(head), errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def unknown_format_error(path: Path, plugin_errors: Iterable[PluginError]) -> InputError:
    """Return the error for a file that no format recognises. It names the plug-ins that failed."""
    position = Position.of(path)
    if wandb.is_run_file(read_head(path)):
        return bad_input(f"it {wandb.NO_READER}", wandb.ALTERNATIVES, position)

    log_names = [format_.name for format_ in BUILT_IN_FORMATS if format_.is_log]
    hint_lines = [
        "Tried: TensorBoard events, JSON Lines, golden JSON, trainer_state.json,",
        "CSV with a 'step' column, lines of 'step value', MLflow's store,",
        f"and the logs of {', '.join(log_names)} and aicb.",
    ]
    if plugin_format_names():
        hint_lines.append(f"Installed plug-ins: {', '.join(plugin_format_names())}.")
    hint_lines += [
        "For another table, name its column as the 'step' or 'label' of METRIC_SOURCE.",
        "For another log, give METRIC_SOURCE a pattern. 'ci-gen metrics FILE --pattern REGEX' tries one.",
    ]

    problems = [Problem("found no metrics in a known format", "\n".join(hint_lines), position)]
    for error in plugin_errors:
        problems += error.problems
    return InputError(*problems)
