"""torchtitan's training log. Metrics keep their printed names: loss, grad_norm, memory, tps, tflops, mfu."""

from __future__ import annotations

import re

from ci_gen.metrics.collector import Collector
from ci_gen.metrics.lines import Cursor
from ci_gen.metrics.rows import printed_fields

_STEP = re.compile(r"(validate )?\bstep: +([0-9]{1,15})(?= +loss: )")
_FIELD = re.compile(r" +(\w+): +(\S+)")
_UNIT = re.compile(r"(GiB(\(.*%\))?|%)$")
_MEMORY = re.compile(r" memory: +\S+GiB")
# A pipeline's earlier stages have no loss. They print -1, summed over microbatches and replicas.
_PLACEHOLDER = re.compile(r"-[0-9]+\.0+")


def recognises(block: str) -> bool:
    return "GiB" in block and bool(_MEMORY.search(block) and _STEP.search(block))


def read(cursor: Cursor, into: Collector) -> None:
    for position, start, field in printed_fields(cursor, into, "step: ", _STEP, _FIELD):
        name, text = field.groups()
        if name == "loss" and _PLACEHOLDER.fullmatch(text):
            into.skipped["the placeholder loss of a pipeline's earlier stages"] = None
        elif text != "N/A":
            figure = _UNIT.sub("", text).replace(",", "")
            into.add_text((start[1] or "") + name, int(start[2]), figure, position)
