"""The record that describes a format of metrics. Built-in formats and plug-ins use the same one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ci_gen.metrics.collector import Collector
from ci_gen.metrics.cursor import Cursor


@dataclass(frozen=True, kw_only=True, eq=False)
class Format:
    """How to recognise and read one format. A line-based log needs only `name`, `recognises` and `read`."""

    name: str
    """What `format` in METRIC_SOURCE calls it. A plug-in's entry point must have the same name."""

    read: Callable[[Cursor, Collector], None]
    """Takes lines from the cursor, and adds their values to the collector."""

    recognises: Callable[[str], bool] | None = None
    """Says whether a text is in this format. Without a detector, the format must be named.

    For a log it gets the file in blocks of many lines, and one match is enough. For any other format it
    gets the start of the file, usually 64 KiB.
    """

    recognises_file: Callable[[Path, bytes], bool] | None = None
    """The detector of a binary format. It gets the path and the first 64 KiB."""

    is_log: bool = True
    """Whether the values are lines among a trainer's other output, rather than a file of their own.

    If METRIC_SOURCE names a log format and no path, the tasks' logs are read. One log may hold several
    formats, such as a network check and then training.
    """

    file_glob: str | None = None
    """For a format that is not a log, the names of its files, such as `*.csv`.

    If METRIC_SOURCE names the format and no path, these are read at any depth of the run's output folder.
    """

    is_incremental: bool = True
    """Whether `read` can be called again with the same cursor and collector when the file has grown.

    That is so if it takes its lines from the cursor, and keeps what it must remember in `cursor.state`.
    Otherwise the file is read from the start, with a new collector, each time that it changes.
    """

    can_be_polled: bool = True
    """False if reading is too slow to be repeated while a job runs. The file is then read at the end."""

    has_fields: bool = False
    """Whether `read` passes rows to `add_row`, so that `step`, `label` and `where` can name their fields."""

    priority: int = 0
    """If several formats that are not logs recognise a file, the highest wins.

    Plug-ins compete only with each other: they are asked only if no built-in format recognises the file.
    """

    may_begin_log: bool = False
    """Whether a log may begin like this format, so that a log format which recognises the file wins."""
