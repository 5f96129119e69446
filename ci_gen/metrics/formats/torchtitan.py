"""torchtitan's training log. Metrics keep their printed names: loss, grad_norm, memory, tps, tflops, mfu."""

from __future__ import annotations

import re

from ci_gen.metrics.collector import Collector
from ci_gen.metrics.cursor import Cursor
from ci_gen.metrics.formats.interface import Format
from ci_gen.metrics.formats.log_records import read_fields

_STEP = re.compile(r"(?P<validate>validate )?\bstep: +(?P<step>[0-9]{1,15})(?= +loss: )")
_FIELD = re.compile(r" +(?P<name>\w+): +(?P<value>\S+)")
_UNIT = re.compile(r"(GiB(\(.*%\))?|%)$")
_MEMORY = re.compile(r" memory: +\S+GiB")
# A pipeline's earlier stages have no loss. They print -1, summed over microbatches and replicas.
_PLACEHOLDER_LOSS = re.compile(r"-[0-9]+\.0+")


def _recognises(block: str) -> bool:
    return "GiB" in block and bool(_MEMORY.search(block) and _STEP.search(block))


def _read(cursor: Cursor, collector: Collector) -> None:
    for position, start, field in read_fields(cursor, collector, "step: ", _STEP, _FIELD):
        name, text = field.groups()
        if text == "N/A":
            continue
        if name == "loss" and _PLACEHOLDER_LOSS.fullmatch(text):
            collector.skip("the placeholder loss of a pipeline's earlier stages")
            continue
        if start["validate"]:
            name = f"validate {name}"
        number = _UNIT.sub("", text).replace(",", "")
        collector.add_text(name, int(start["step"]), number, position)


FORMAT = Format(name="torchtitan", recognises=_recognises, read=_read)
