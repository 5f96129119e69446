"""Streams a text file of any size and encoding, and continues where it stopped when the file has grown."""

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
_BYTES_THAT_SHOW_THE_ENCODING = 4

State = TypeVar("State")


class Cursor:
    """A reader's place in a file. Each loop over its lines continues where the previous loop ended.

    The text comes decoded, with newlines as line ends and without colour codes.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.file = shown(path)  # the path as messages give it
        self.is_growing = False  # if true, a half-written last line is left for a later loop
        self.offset = 0  # the number of bytes read
        self._line_number = 1
        self._unfinished_line = ""
        self._decoder: io.IncrementalNewlineDecoder | None = None
        self._states: dict[type, Any] = {}

    def state(self, state_type: type[State]) -> State:
        """Return this cursor's one instance of a class, creating it without arguments on first use.

        A reader keeps there what it must remember from one call to the next, such as a table's header.
        """
        if state_type not in self._states:
            self._states[state_type] = state_type()
        state: State = self._states[state_type]
        return state

    def log_lines(self, marker: str = "") -> Iterator[tuple[Position, str]]:
        """Yield the position and the text of each new line that contains the marker, without its line end."""
        for first_number, block in self.blocks():
            if marker not in block:
                continue
            lines = block.removesuffix("\n").split("\n")
            for number, line in enumerate(lines, first_number):
                if marker in line:
                    yield Position(self.file, number), line

    def data_lines(self) -> Iterator[tuple[Position, str]]:
        """Yield the position and the text of every new line, with its line end if it has one.

        A line of more than 1 MiB is an error.
        """
        for first_number, block in self.blocks(split_long_lines=False):
            lines = io.StringIO(block, newline="\n")
            for number, line in enumerate(lines, first_number):
                yield Position(self.file, number), line

    def blocks(self, *, split_long_lines: bool = True) -> Iterator[tuple[int, str]]:
        """Yield many complete lines at a time, as the first line's number and the text.

        A line of more than 1 MiB comes in several blocks, or is an error without `split_long_lines`.
        """
        for chunk in self._decoded_chunks():
            text = self._unfinished_line + chunk
            end = text.rfind("\n") + 1
            first_line = text.partition("\n")[0]
            if len(first_line) > LINE_CHARACTERS:
                if not split_long_lines:
                    raise bad_input(
                        "a line is longer than the limit of 1 MiB",
                        "Check that it is the right file.",
                        Position(self.file, self._line_number),
                    )
                if end == 0:
                    end = len(text)

            first_number = self._line_number
            self._line_number += text.count("\n")
            self._unfinished_line = text[end:]
            if end:
                yield first_number, without_colours(text[:end])

        if self._unfinished_line and not self.is_growing:
            last_line = self._unfinished_line
            self._unfinished_line = ""
            yield self._line_number, without_colours(last_line)

    def _decoded_chunks(self) -> Iterator[str]:
        """Yield the text from `offset` to the end of the file, in chunks that may end anywhere."""
        try:
            with self.path.open("rb") as file:
                file.seek(self.offset)
                while True:
                    data = file.read(LINE_CHARACTERS)
                    if not data:
                        break
                    if self._decoder is None:
                        if self.is_growing and len(data) < _BYTES_THAT_SHOW_THE_ENCODING:
                            return
                        self._decoder = _decoder_for(data)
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


def _decoder_for(head: bytes) -> io.IncrementalNewlineDecoder:
    decoder_class = codecs.getincrementaldecoder(detect_encoding(head))
    return io.IncrementalNewlineDecoder(decoder_class("replace"), translate=True)


def read_head(path: Path, size: int = 64 * 1024) -> bytes:
    """Return the first bytes of a file."""
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise file_error("read", path, error) from None


def is_blank(path: Path) -> bool:
    """Return whether the start of a file holds nothing but white space and a byte order mark."""
    return not read_head(path).strip(b"\xef\xbb\xbf \t\r\n")


def detect_encoding(head: bytes) -> str:
    """Return the encoding of a text that starts with these bytes."""
    # A log may begin with a hole or a stray byte, whose zeros are no sign of UTF-16.
    cleaned = re.sub(rb"\A(\0{4,}|[\x80-\xff]\0)", b"", head)
    return json.detect_encoding(cleaned)
