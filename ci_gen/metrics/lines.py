"""Streams a text file of any size, however it was saved."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path

from ci_gen.base import limits
from ci_gen.base.errors import Position, bad_input
from ci_gen.base.files import file_error
from ci_gen.base.text import without_colours

LINE_CHARACTERS = limits.MIB


def head_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(64 * 1024)
    except OSError as error:
        raise file_error("read", path, error) from None


def encoding_of(head: bytes) -> str:
    # A log may begin with a hole or a stray byte, whose zeros are no sign of UTF-16.
    return json.detect_encoding(re.sub(rb"\A(\0{4,}|[\x80-\xff]\0)", b"", head))


def blocks(path: Path, *, cut_long_lines: bool = True) -> Iterator[str]:
    """Many whole lines at a time, without colours. An overlong line is cut up or refused."""
    try:
        with path.open(encoding=encoding_of(head_of(path)), errors="replace") as file:
            while block := file.read(LINE_CHARACTERS):
                rest = file.readline(LINE_CHARACTERS)
                if len(rest) == LINE_CHARACTERS and not cut_long_lines:
                    raise bad_input(
                        "a line is longer than the limit of 1 MiB",
                        "Check that it is the right file.",
                        Position.of(path),
                    )
                yield without_colours(block + rest)
    except OSError as error:
        raise file_error("read", path, error) from None
    except UnicodeError:
        raise bad_input(
            "the text's encoding is broken", "Save the file as UTF-8.", Position.of(path)
        ) from None


def log_lines(path: Path, marker: str = "") -> Iterator[str]:
    """The lines that contain the marker."""
    for block in blocks(path):
        if marker in block:
            yield from (line for line in block.split("\n") if marker in line)


def data_lines(path: Path) -> Iterator[str]:
    """Every line, with its line end."""
    for block in blocks(path, cut_long_lines=False):
        *whole, rest = block.split("\n")
        yield from (line + "\n" for line in whole)
        if rest:
            yield rest


def to_number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
