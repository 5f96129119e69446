"""MaxText's training log. Metrics keep their printed names: loss, seconds, TFLOP/s/device and so on."""

from __future__ import annotations

import re
from pathlib import Path

from ci_gen.metrics.collector import Collector
from ci_gen.metrics.lines import log_lines, to_number

_STEP = re.compile(r"completed (profiler activation/deactivation )?step: ([0-9]{1,15})\b")


def recognises(block: str) -> bool:
    return bool(_STEP.search(block))


def read(path: Path, into: Collector) -> None:
    for line in log_lines(path, "completed "):
        if match := _STEP.search(line):
            for field in line[match.end() :].split(","):
                name, _, text = field.strip().rpartition(":")
                if name and (value := to_number(text)) is not None:
                    into.add(name, int(match[2]), value)
