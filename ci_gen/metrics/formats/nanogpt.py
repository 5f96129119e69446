"""nanoGPT's training log: loss, time (ms) and mfu, and from its evaluations train loss and val loss."""

from __future__ import annotations

import re

from ci_gen.metrics.collector import Collector
from ci_gen.metrics.cursor import Cursor
from ci_gen.metrics.formats.interface import Format
from ci_gen.metrics.formats.log_records import read_fields

_STEP = re.compile(r"\b(?:iter|step) (?P<step>[0-9]{1,15})(?=: (train )?loss )")
_FIELD = re.compile(r"[:,] (?P<name>loss|time|mfu|train loss|val loss) (?P<value>[^\s,]+)")
_TYPICAL_LINE = re.compile(r"iter [0-9]+: loss \S+, time \S+ms|step [0-9]+: train loss \S+, val loss ")
_MFU_PLACEHOLDER = "-100.00%"  # printed for the first five iterations


def _recognises(block: str) -> bool:
    # A search for plain text rules out most blocks far faster than the pattern does.
    if ", time " not in block and ", val loss " not in block:
        return False
    return bool(_TYPICAL_LINE.search(block))


def _read(cursor: Cursor, collector: Collector) -> None:
    for position, start, field in read_fields(cursor, collector, "loss ", _STEP, _FIELD):
        if field["value"] == _MFU_PLACEHOLDER:
            continue
        number = field["value"].removesuffix("ms").removesuffix("%")
        collector.add_text(field["name"], int(start["step"]), number, position)


FORMAT = Format(name="nanogpt", recognises=_recognises, read=_read)
