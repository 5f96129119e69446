"""TensorBoard event files."""

from __future__ import annotations

import itertools
import re
from pathlib import Path

from ci_gen.metrics.collector import Collector
from ci_gen.metrics.event_records import damaged, records

# This many records are always decoded, so that a missing metric's message can name what is there.
_PREVIEW = 200


def is_event_file(path: Path) -> bool:
    return "tfevents" in path.name and not path.name.endswith(".profile-empty") and path.is_file()


def read(path: Path, into: Collector) -> None:
    from google.protobuf.message import DecodeError

    from ci_gen.metrics.event_messages import FLOAT32, Event, tensor_scalar

    stream = records(path, into.warnings)
    if (names := into.source_names) is not None:
        tags = re.compile(b"|".join(re.escape(name.encode(errors="replace")) for name in names))
        stream = itertools.chain(itertools.islice(stream, _PREVIEW), filter(tags.search, stream))
    for data in stream:
        try:
            event = Event.FromString(data)
        except DecodeError:
            raise damaged(path, "a record is not an event") from None
        for value in event.summary.values:
            simple = value.HasField("simple")
            number = value.simple if simple else tensor_scalar(value.tensor)
            if number is not None:
                name = value.tag.decode(errors="replace")
                into.add(name, event.step, number, in_order=True)
                if simple or value.tensor.dtype == FLOAT32:
                    into.float32.add(name)
