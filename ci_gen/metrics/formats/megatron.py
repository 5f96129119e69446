"""Megatron-LM's training log. Metrics get the names and units that they have in its event files."""

from __future__ import annotations

import math
import re

from ci_gen.metrics.collector import Collector
from ci_gen.metrics.lines import Cursor, records_in, to_number

_ITERATION = re.compile(r"iteration +([0-9]{1,15})/ *[0-9]+ \|")
_VALIDATION = re.compile(r"validation loss at iteration ([0-9]{1,15})[^|]{0,40}\|")
_MILLISECONDS = "elapsed time per iteration (ms)"
_NAMES = {
    "throughput per GPU (TFLOP/s/GPU)": "throughput",
    "learning rate": "learning-rate",
    "global batch size": "batch-size",
    "loss scale": "loss-scale",
    "grad norm": "grad-norm",
    "num zeros": "num-zeros",
    "params norm": "params-norm",
}


def recognises(block: str) -> bool:
    return bool(_ITERATION.search(block))


def read(cursor: Cursor, into: Collector) -> None:
    for position, line in cursor.log_lines("iteration "):
        for start, record in records_in(line, _VALIDATION):
            for field in record.split("|")[:-1]:
                name, found, text = field.strip().rpartition(" value:")
                if found and (value := to_number(text)) is not None:
                    into.pass_over(f"{name} validation", int(start[1]), value)
        for start, record in records_in(line, _ITERATION):
            step = int(start[1])
            # Every field ends with a bar, so what follows the last one is cut off or belongs to another line.
            *fields, rest = record.split("|")
            if rest.strip() and "number of nan iterations" not in record:
                into.warn("this line is cut, and its later fields were left out", position)
            texts: dict[str, str] = {}
            for field in fields:
                name, _, text = field.strip().rpartition(":")
                texts.setdefault(name, text)
            for name, text in texts.items():
                value = to_number(text)
                if name == _MILLISECONDS and value is not None:
                    into.add("iteration-time", step, value / 1000)
                elif name:
                    into.add_text(_NAMES.get(name, name), step, text, position)
                if name == "number of nan iterations" and value:
                    into.add("lm loss", step, math.nan)  # it is left out of the printed average
