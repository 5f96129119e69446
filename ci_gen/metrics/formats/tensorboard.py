"""TensorBoard event files. Each record is a length, its checksum, the data, and the data's checksum."""

from __future__ import annotations

import itertools
import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path

from ci_gen.base import limits
from ci_gen.base.errors import InputError, Position, bad_input
from ci_gen.base.files import file_error
from ci_gen.metrics.collector import Collector
from ci_gen.metrics.lines import Cursor

# This many records are always decoded, so that a missing metric's message can name what is there.
_PREVIEW = 200
# Every NaN and infinity has one of these bytes, or as a float16 one of these pairs. Few other records do.
_MAYBE_NOT_FINITE = (b"\x7f", b"\xff", b"\x00\x7c", b"\x00\x7e", b"\x00\xfc", b"\x80\xf8", b"\x80\xfc")
_AFTER_WALL_TIME = 9


def is_event_file(path: Path) -> bool:
    return "tfevents" in path.name and not path.name.endswith(".profile-empty") and path.is_file()


def read(cursor: Cursor, into: Collector) -> None:
    from google.protobuf.message import DecodeError

    from ci_gen.metrics.formats.tensorboard_proto import FLOAT32, Event, tensor_scalar

    path, every = cursor.path, records(cursor, into)
    stream = every
    if (names := into.source_names) is not None:
        tags = (name.encode(errors="replace") for name in names)
        search = re.compile(b"|".join(map(re.escape, (*tags, *_MAYBE_NOT_FINITE)))).search
        chosen = (data for data in every if search(data, _AFTER_WALL_TIME if data[:1] == b"\t" else 0))
        stream = itertools.chain(itertools.islice(every, _PREVIEW), chosen)
    for data in stream:
        try:
            event = Event.FromString(data)
        except DecodeError:
            raise damaged(path, "a record is not an event") from None
        into.began, into.ended = into.began or event.wall_time, event.wall_time
        for value in event.summary.values:
            simple = value.HasField("simple")
            number = value.simple if simple else tensor_scalar(value.tensor)
            if number is not None:
                name = value.tag.decode(errors="replace")
                into.add(name, event.step, number)
                if simple or value.tensor.dtype == FLOAT32:
                    into.float32.add(name)


RECORD_BYTES = 256 * limits.MIB

_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")


def starts_with_record(head: bytes) -> bool:
    # Few records are 4 GiB long, so text is turned away without loading the checksum library.
    return len(head) >= 12 and head[4:8] == bytes(4) and _length(head[:12]) is not None


def records(cursor: Cursor, into: Collector) -> Iterator[bytes]:
    from google_crc32c import value as crc32c

    lengths: dict[bytes, int] = {}  # scalars come in few sizes, so a header is checked once
    path, footer = cursor.path, _FOOTER.unpack
    try:
        with path.open("rb", buffering=limits.MIB) as file:
            read, end = file.read, file.seek(cursor.offset)
            while header := read(12):
                length = lengths.get(header)
                if length is None:
                    if len(header) < 12:
                        break
                    length = _length(header)
                    if length is None:
                        raise damaged(path, f"the checksum at byte {file.tell() - 4:,} is wrong")
                    if length > os.fstat(file.fileno()).st_size:
                        break
                    if length > RECORD_BYTES:
                        raise damaged(path, "a record is larger than the limit of 256 MiB")
                    lengths[header] = length
                data, checksum = read(length), read(4)
                if len(checksum) < 4:
                    break
                crc = crc32c(data)
                if ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF != footer(checksum)[0]:
                    raise damaged(path, f"the checksum at byte {file.tell() - 4:,} is wrong")
                end += length + 16
                yield data
    except OSError as error:
        raise file_error("read", path, error) from None
    cursor.offset = end
    if header and not cursor.is_growing:
        into.warn("the last record is cut off, and was left out", Position(cursor.file))


def damaged(path: Path, cause: str) -> InputError:
    return bad_input(
        f"the event file is damaged: {cause}", "Copy it again, or rerun the job.", Position.of(path)
    )


def _length(header: bytes) -> int | None:
    from google_crc32c import value as crc32c

    length, checksum = _HEADER.unpack(header)
    crc = crc32c(header[:8])
    return length if ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF == checksum else None


def with_checksums_renewed(content: bytes, edited: bytes) -> bytes:
    """Return an event file in which each record that holds the edited text matches its checksum again."""
    from google_crc32c import value as crc32c

    renewed, start = bytearray(content), 0
    while start + 12 <= len(content):
        length = _length(content[start : start + 12])
        if length is None or start + 16 + length > len(content):
            break
        end = start + 12 + length
        if edited in content[start + 12 : end]:
            crc = crc32c(content[start + 12 : end])
            _FOOTER.pack_into(renewed, end, ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
        start = end + 4
    return bytes(renewed)
