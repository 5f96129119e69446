"""Megatron-LM's training log. Metrics get the names and units that they have in its event files."""

from __future__ import annotations

import math
import re
from pathlib import Path

from ci_gen.metrics.collector import Collector
from ci_gen.metrics.lines import log_lines, to_number

_ITERATION = re.compile(r"iteration +([0-9]{1,15})/ *[0-9]+ \|")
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


def read(path: Path, into: Collector) -> None:
    for line in log_lines(path, "iteration "):
        if not (match := _ITERATION.search(line)):
            continue
        step = int(match[1])
        # Every field ends with a bar, so what follows the last one is cut off or belongs to another line.
        for field in line[match.end() :].split("|")[:-1]:
            name, _, text = field.strip().rpartition(":")
            if (value := to_number(text)) is None:
                continue
            if name == _MILLISECONDS:
                into.add("iteration-time", step, value / 1000)
            else:
                into.add(_NAMES.get(name, name), step, value)
            if name == "number of nan iterations" and value > 0:
                into.add("lm loss", step, math.nan)  # it is left out of the printed average
