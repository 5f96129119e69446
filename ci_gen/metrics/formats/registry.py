"""The table of metric sources. A new one is a module with `recognises` and `read`, and a line here."""

from __future__ import annotations

from pathlib import Path
from typing import Protocol

from ci_gen.metrics.collector import Collector
from ci_gen.metrics.formats import aicb, csv, json, jsonl, maxtext, megatron, nccl, paxml, tensorboard
from ci_gen.metrics.formats.tensorboard import starts_with_record
from ci_gen.metrics.lines import blocks, encoding_of, head_of


class TextFormat(Protocol):
    def recognises(self, text: str, /) -> bool: ...

    def read(self, path: Path, into: Collector, /) -> None: ...


EVENTS = "events"
# Known by how the file starts; the first match counts.
DATA_FORMATS: dict[str, TextFormat] = {
    "jsonl": jsonl,
    "json": json,
    "aicb": aicb,
    "csv": csv,
}
# Known by a line anywhere; one log may hold several, such as a network check and then training.
LOG_FORMATS: dict[str, TextFormat] = {
    "megatron": megatron,
    "maxtext": maxtext,
    "paxml": paxml,
    "nccl": nccl,
}


def formats_of(path: Path) -> list[str]:
    head = head_of(path)
    if starts_with_record(head) or "tfevents" in path.name:
        return [EVENTS]
    text = head.decode(encoding_of(head), errors="replace").replace("\r\n", "\n").replace("\r", "\n")
    data = next(([name] for name, form in DATA_FORMATS.items() if form.recognises(text)), [])
    if data in (["json"], ["aicb"]):
        return data
    # A log may well begin with a line of JSON or a table, so its own lines decide.
    found: set[str] = set()
    for block in blocks(path):
        found.update(
            name for name, form in LOG_FORMATS.items() if name not in found and form.recognises(block)
        )
    return [name for name in LOG_FORMATS if name in found] or data


def read_as(name: str, path: Path, into: Collector) -> None:
    if name == EVENTS:
        tensorboard.read(path, into)
    else:
        (DATA_FORMATS | LOG_FORMATS)[name].read(path, into)
