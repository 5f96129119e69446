"""Splits log lines into records and fields. Ranks that share a log may print into each other's lines."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ci_gen.base.errors import Position
from ci_gen.metrics.collector import Collector
from ci_gen.metrics.cursor import Cursor


def split_records(line: str, record_start: re.Pattern[str]) -> list[tuple[re.Match[str], str]]:
    """Return each match of `record_start` in a line, with the text from there to the next match."""
    starts = list(record_start.finditer(line))
    records = []
    for index, start in enumerate(starts):
        end = len(line)
        if index + 1 < len(starts):
            end = starts[index + 1].start()
        records.append((start, line[start.end() : end]))
    return records


def read_fields(
    cursor: Cursor, collector: Collector, marker: str, record_start: re.Pattern[str], field: re.Pattern[str]
) -> Iterator[tuple[Position, re.Match[str], re.Match[str]]]:
    """Yield the position, the match of `record_start` and the match of `field` for each field in a log.

    Only lines that contain `marker` are searched. A record's fields follow its start without a gap;
    whatever comes after a gap is from another process, and is left out with a warning.
    """
    for position, line in cursor.log_lines(marker):
        left_over = ""
        for start, text in split_records(line, record_start):
            end = 0
            field_match = field.match(text)
            while field_match:
                yield position, start, field_match
                end = field_match.end()
                field_match = field.match(text, end)
            left_over = text[end:]
        # Only the last record counts here, since the next record's prefix follows each of the others.
        if left_over.strip(" ,"):
            collector.warn("other text breaks into this line, and what follows it was left out", position)
