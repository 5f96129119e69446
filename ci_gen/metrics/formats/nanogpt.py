"""nanoGPT's training log: loss, time (ms) and mfu, and from its evaluations train loss and val loss."""

from __future__ import annotations

import re

from ci_gen.metrics.collector import Collector
from ci_gen.metrics.lines import Cursor
from ci_gen.metrics.rows import printed_fields

_START = re.compile(r"\b(?:iter|step) ([0-9]{1,15})(?=: (train )?loss )")
_FIELD = re.compile(r"[:,] (loss|time|mfu|train loss|val loss) ([^\s,]+)")
_WHOLE = re.compile(r"iter [0-9]+: loss \S+, time \S+ms|step [0-9]+: train loss \S+, val loss ")
_NO_ESTIMATE = "-100.00%"  # the mfu of the first five iterations


def recognises(block: str) -> bool:
    return (", time " in block or ", val loss " in block) and bool(_WHOLE.search(block))


def read(cursor: Cursor, into: Collector) -> None:
    for position, start, field in printed_fields(cursor, into, "loss ", _START, _FIELD):
        if field[2] != _NO_ESTIMATE:
            into.add_text(field[1], int(start[1]), field[2].removesuffix("ms").removesuffix("%"), position)
