"""Megatron-LM's training log. Metrics get the names and units that they have in its event files."""

from __future__ import annotations

import math
import re

from ci_gen.base.errors import Position
from ci_gen.metrics.collector import Collector
from ci_gen.metrics.cursor import Cursor
from ci_gen.metrics.fields import to_number
from ci_gen.metrics.formats.interface import Format
from ci_gen.metrics.formats.log_records import split_records

_ITERATION = re.compile(r"iteration +(?P<step>[0-9]{1,15})/ *[0-9]+ \|")
_VALIDATION = re.compile(r"validation loss at iteration (?P<step>[0-9]{1,15})[^|]{0,40}\|")
_MILLISECONDS_FIELD = "elapsed time per iteration (ms)"
_NAN_COUNT_FIELD = "number of nan iterations"
_EVENT_TAGS_BY_FIELD = {
    "throughput per GPU (TFLOP/s/GPU)": "throughput",
    "learning rate": "learning-rate",
    "global batch size": "batch-size",
    "loss scale": "loss-scale",
    "grad norm": "grad-norm",
    "num zeros": "num-zeros",
    "params norm": "params-norm",
}


def _recognises(block: str) -> bool:
    # A search for plain text rules out most blocks faster than the pattern does.
    return "|" in block and bool(_ITERATION.search(block))


def _read(cursor: Cursor, collector: Collector) -> None:
    for position, line in cursor.log_lines("iteration "):
        for start, record in split_records(line, _VALIDATION):
            _read_validation(int(start["step"]), record, collector)
        for start, record in split_records(line, _ITERATION):
            _read_iteration(int(start["step"]), record, collector, position)


def _read_validation(step: int, record: str, collector: Collector) -> None:
    """Read fields such as `lm loss value: 1.0 |`. They are not judged, but a NaN among them is reported."""
    for field in record.split("|")[:-1]:
        name, separator, text = field.strip().rpartition(" value:")
        value = to_number(text)
        if separator and value is not None:
            collector.add_unjudged(f"{name} validation", step, value)


def _read_iteration(step: int, record: str, collector: Collector, position: Position) -> None:
    """Read the fields of a training step, such as `lm loss: 1.0 |`."""
    # Every field ends with a bar, so what follows the last one is cut off or belongs to another line.
    *fields, left_over = record.split("|")
    if left_over.strip() and _NAN_COUNT_FIELD not in record:
        collector.warn("this line is cut, and its later fields were left out", position)

    texts: dict[str, str] = {}
    for field in fields:
        name, _, text = field.strip().rpartition(":")
        texts.setdefault(name, text)

    for name, text in texts.items():
        value = to_number(text)
        if name == _MILLISECONDS_FIELD and value is not None:
            collector.add("iteration-time", step, value / 1000)
        elif name:
            collector.add_text(_EVENT_TAGS_BY_FIELD.get(name, name), step, text, position)
        if name == _NAN_COUNT_FIELD and value:
            # Megatron-LM leaves a NaN out of the average loss that it prints.
            collector.add("lm loss", step, math.nan)


FORMAT = Format(name="megatron", recognises=_recognises, read=_read)
