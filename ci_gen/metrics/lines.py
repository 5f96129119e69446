"""Streams a text file of any size, however it was saved, and goes on from there when it has grown."""

from __future__ import annotations

import codecs
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from ci_gen.base import limits
from ci_gen.base.errors import Position, bad_input, shown
from ci_gen.base.files import file_error
from ci_gen.base.text import without_colours

LINE_CHARACTERS = limits.MIB

State = TypeVar("State")


class Cursor:
    """How far a reader has got in a file. Each loop over it takes up where the last one ended."""

    def __init__(self, path: Path) -> None:
        self.path, self.file = path, shown(path)
        self.is_growing = False  # if so, a half-written end is left for later
        self.offset = 0
        self._line = 1
        self._rest = ""
        self._decoder: io.IncrementalNewlineDecoder | None = None
        self._kept: dict[type, Any] = {}

    def kept(self, kind: type[State]) -> State:
        """What a reader remembers from one loop to the next, such as a table's header."""
        if kind not in self._kept:
            self._kept[kind] = kind()
        state: State = self._kept[kind]
        return state

    def blocks(self, *, cut_long_lines: bool = True) -> Iterator[tuple[int, str]]:
        """Many whole lines at a time, without colours, with the first one's number."""
        for piece in self._pieces():
            text = self._rest + piece
            end = text.rfind("\n") + 1
            if len(text.partition("\n")[0]) > LINE_CHARACTERS:
                if not cut_long_lines:
                    raise bad_input(
                        "a line is longer than the limit of 1 MiB",
                        "Check that it is the right file.",
                        Position(self.file, self._line),
                    )
                end = end or len(text)
            first, self._rest = self._line, text[end:]
            self._line += text.count("\n")
            if end:
                yield first, without_colours(text[:end])
        if self._rest and not self.is_growing:
            last, self._rest = self._rest, ""
            yield self._line, without_colours(last)

    def log_lines(self, marker: str = "") -> Iterator[tuple[Position, str]]:
        """The lines that contain the marker."""
        for first, block in self.blocks():
            if marker in block:
                for number, line in enumerate(block.removesuffix("\n").split("\n"), first):
                    if marker in line:
                        yield Position(self.file, number), line

    def data_lines(self) -> Iterator[tuple[Position, str]]:
        """Every line, with its line end if it has one."""
        for first, block in self.blocks(cut_long_lines=False):
            for number, line in enumerate(io.StringIO(block, newline="\n"), first):
                yield Position(self.file, number), line

    def _pieces(self) -> Iterator[str]:
        try:
            with self.path.open("rb") as file:
                file.seek(self.offset)
                while data := file.read(LINE_CHARACTERS):
                    if self._decoder is None:
                        if self.is_growing and len(data) < 4:
                            return  # too little to show the encoding
                        decoder = codecs.getincrementaldecoder(encoding_of(data))("replace")
                        self._decoder = io.IncrementalNewlineDecoder(decoder, translate=True)
                    self.offset += len(data)
                    yield self._decoder.decode(data)
            if self._decoder and not self.is_growing:
                yield self._decoder.decode(b"", final=True)
        except OSError as error:
            raise file_error("read", self.path, error) from None
        except UnicodeError:
            raise bad_input(
                "the text's encoding is broken", "Save the file as UTF-8.", Position(self.file)
            ) from None


def head_of(path: Path, size: int = 64 * 1024) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise file_error("read", path, error) from None


def encoding_of(head: bytes) -> str:
    # A log may begin with a hole or a stray byte, whose zeros are no sign of UTF-16.
    return json.detect_encoding(re.sub(rb"\A(\0{4,}|[\x80-\xff]\0)", b"", head))


def records_in(line: str, start: re.Pattern[str]) -> Iterator[tuple[re.Match[str], str]]:
    """Each start of a record, with its text. Ranks that share a log may print two on one line."""
    found = list(start.finditer(line))
    ends = [*(match.start() for match in found[1:]), len(line)]
    return ((match, line[match.end() : end]) for match, end in zip(found, ends, strict=False))


def to_number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
