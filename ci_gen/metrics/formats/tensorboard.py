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
from ci_gen.metrics.cursor import Cursor
from ci_gen.metrics.formats.interface import Format

_HEADER = struct.Struct("<QI")  # the data's length, and the checksum of that length
_FOOTER = struct.Struct("<I")  # the data's checksum
_HEADER_BYTES = _HEADER.size
_FOOTER_BYTES = _FOOTER.size
_FRAME_BYTES = _HEADER_BYTES + _FOOTER_BYTES
_LENGTH_BYTES = 8
_CHECKSUM_MASK = 0xA282EAD8
_MAX_RECORD_BYTES = 256 * limits.MIB

# This many records are always decoded, so that a missing metric's message can name what is there.
_ALWAYS_DECODED = 200
# Every NaN and infinity has one of these bytes, or as a float16 one of these pairs. Few other records do.
_MAYBE_NOT_FINITE = (b"\x7f", b"\xff", b"\x00\x7c", b"\x00\x7e", b"\x00\xfc", b"\x80\xf8", b"\x80\xfc")
# Most events start with their wall time: this byte, and eight more that may have any value.
_WALL_TIME_FIELD = 0x09
_WALL_TIME_BYTES = 9


def is_event_file(path: Path) -> bool:
    """Return whether a path is a file that is named like an event file."""
    return "tfevents" in path.name and not path.name.endswith(".profile-empty") and path.is_file()


def _recognises_file(path: Path, head: bytes) -> bool:
    if "tfevents" in path.name:
        return True
    # Few records are 4 GiB long, so text is turned away without loading the checksum library.
    if len(head) < _HEADER_BYTES or head[4:_LENGTH_BYTES] != bytes(4):
        return False
    return _checked_length(head[:_HEADER_BYTES]) is not None


def _read(cursor: Cursor, collector: Collector) -> None:
    # Importing protobuf is slow, so it waits until there is an event file.
    from google.protobuf.message import DecodeError

    from ci_gen.metrics.formats.tensorboard_proto import FLOAT32, Event, tensor_scalar

    records = _read_records(cursor, collector)
    if collector.requested_names:
        records = _records_worth_decoding(records, collector.requested_names)

    event = None
    first_time = 0.0
    step = 0
    float32_names = set()
    for record in records:
        try:
            event = Event.FromString(record)
        except DecodeError:
            raise _damaged_error(cursor.path, "a record is not an event") from None
        if not first_time:
            first_time = event.wall_time
        if event.step != step:  # The events of one step share one number, which saves memory.
            step = event.step
        for value in event.summary.values:
            is_simple = value.HasField("simple")
            number = value.simple if is_simple else tensor_scalar(value.tensor)
            if number is None:
                continue
            name = value.tag.decode(errors="replace")
            collector.add(name, step, number)
            if is_simple or value.tensor.dtype == FLOAT32:
                float32_names.add(name)

    collector.mark_float32(float32_names)
    if event is not None:
        collector.note_times(first_time, event.wall_time)


def _records_worth_decoding(records: Iterator[bytes], tags: set[str]) -> Iterator[bytes]:
    """Yield the first records, and then only those that may hold one of the tags, a NaN or an infinity."""
    encoded_tags = [tag.encode(errors="replace") for tag in tags]
    alternatives = map(re.escape, (*encoded_tags, *_MAYBE_NOT_FINITE))
    search = re.compile(b"|".join(alternatives)).search

    yield from itertools.islice(records, _ALWAYS_DECODED)
    for record in records:
        start = _WALL_TIME_BYTES if record and record[0] == _WALL_TIME_FIELD else 0
        if search(record, start):
            yield record


def _read_records(cursor: Cursor, collector: Collector) -> Iterator[bytes]:
    """Yield the data of each new complete record after checking its checksums, then advance the cursor."""
    from google_crc32c import value as crc32c

    # This loop runs a million times for a long run, so it avoids lookups and calls.
    unpack_footer = _FOOTER.unpack
    lengths: dict[bytes, int] = {}  # by header; scalars come in few sizes, so each header is checked once
    offset = cursor.offset
    try:
        with cursor.path.open("rb", buffering=limits.MIB) as file:
            read = file.read
            file.seek(offset)
            while True:
                header = read(_HEADER_BYTES)
                length = lengths.get(header)
                if length is None:
                    length = _length_of_new_header(header, offset, file.fileno(), cursor.path)
                    if length is None:
                        break
                    lengths[header] = length

                data = read(length)
                try:
                    (stored_checksum,) = unpack_footer(read(_FOOTER_BYTES))
                except struct.error:
                    break  # The file ends within this record.
                crc = crc32c(data)
                checksum = ((crc >> 15 | crc << 17) + _CHECKSUM_MASK) & 0xFFFFFFFF  # as in _checksum
                if checksum != stored_checksum:
                    raise _checksum_error(cursor.path, offset + _HEADER_BYTES + length)
                offset += length + _FRAME_BYTES
                yield data
    except OSError as error:
        raise file_error("read", cursor.path, error) from None

    cursor.offset = offset
    if header and not cursor.is_growing:
        collector.warn("the last record is cut off, and was left out", Position(cursor.file))


def _length_of_new_header(header: bytes, offset: int, descriptor: int, path: Path) -> int | None:
    """Return the length in the header at this offset, or None if the file ends first. Raise if it is bad."""
    if len(header) < _HEADER_BYTES:
        return None
    length = _checked_length(header)
    if length is None:
        raise _checksum_error(path, offset + _LENGTH_BYTES)
    if length > os.fstat(descriptor).st_size:
        return None
    if length > _MAX_RECORD_BYTES:
        raise _damaged_error(path, "a record is larger than the limit of 256 MiB")
    return length


def _checked_length(header: bytes) -> int | None:
    """Return the length in a record's header, or None if its checksum is wrong."""
    length, checksum = _HEADER.unpack(header)
    if _checksum(header[:_LENGTH_BYTES]) != checksum:
        return None
    return int(length)


def _checksum(data: bytes) -> int:
    """Return TensorBoard's masked CRC-32C."""
    from google_crc32c import value as crc32c

    crc: int = crc32c(data)
    return ((crc >> 15 | crc << 17) + _CHECKSUM_MASK) & 0xFFFFFFFF


def _checksum_error(path: Path, offset: int) -> InputError:
    return _damaged_error(path, f"the checksum at byte {offset:,} is wrong")


def _damaged_error(path: Path, cause: str) -> InputError:
    hint = "Copy it again, or rerun the job."
    return bad_input(f"the event file is damaged: {cause}", hint, Position.of(path))


def with_checksums_renewed(content: bytes, edited: bytes) -> bytes:
    """Return an event file in which each record that holds the edited text matches its checksum again."""
    renewed = bytearray(content)
    offset = 0
    while offset + _HEADER_BYTES <= len(content):
        data_start = offset + _HEADER_BYTES
        length = _checked_length(content[offset:data_start])
        if length is None or offset + length + _FRAME_BYTES > len(content):
            break
        data_end = data_start + length
        data = content[data_start:data_end]
        if edited in data:
            _FOOTER.pack_into(renewed, data_end, _checksum(data))
        offset = data_end + _FOOTER_BYTES
    return bytes(renewed)


FORMAT = Format(name="events", recognises_file=_recognises_file, read=_read, is_log=False)
