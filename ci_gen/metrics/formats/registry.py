"""The table of metric sources. A new one is a module with `recognises` and `read`, and a line here."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from ci_gen.base.errors import InputError, Position, bad_input
from ci_gen.metrics.collector import Collector
from ci_gen.metrics.formats import (
    aicb,
    columns,
    csv,
    json,
    jsonl,
    maxtext,
    megatron,
    mlflow,
    mllog,
    nanogpt,
    nccl,
    pattern,
    paxml,
    tensorboard,
    torchtitan,
    trainer_state,
    wandb,
)
from ci_gen.metrics.lines import LINE_CHARACTERS, Cursor, encoding_of, head_of


class TextFormat(Protocol):
    def recognises(self, text: str, /) -> bool: ...

    def read(self, cursor: Cursor, into: Collector, /) -> None: ...


EVENTS, PATTERN, RESULTS = "events", "pattern", "results"
# Known by how the file starts; the first match counts.
DATA_FORMATS: dict[str, TextFormat] = {
    "jsonl": jsonl,
    "trainer_state": trainer_state,
    "json": json,
    "aicb": aicb,
    "csv": csv,
    "columns": columns,
}
# Known by a line anywhere; one log may hold several, such as a network check and then training.
LOG_FORMATS: dict[str, TextFormat] = {
    "megatron": megatron,
    "maxtext": maxtext,
    "paxml": paxml,
    "torchtitan": torchtitan,
    "nanogpt": nanogpt,
    "mllog": mllog,
    "nccl": nccl,
}
READERS: dict[str, Callable[[Cursor, Collector], None]] = {
    **{name: form.read for name, form in (DATA_FORMATS | LOG_FORMATS).items()},
    EVENTS: tensorboard.read,
    PATTERN: pattern.read,
    RESULTS: json.read_results,
    "mlflow": mlflow.read,
}
# These have rows with fields, which METRIC_SOURCE can name.
ROW_FORMATS = frozenset({"jsonl", "json", "csv", "trainer_state", PATTERN})
# These are read whole each time, and the others from where they last stopped.
WHOLE_FORMATS = frozenset({"json", RESULTS, "trainer_state", "mlflow"})


@dataclass
class _Seen:
    logs: set[str] = field(default_factory=set)


def formats_of(cursor: Cursor, columns: Collection[str] = ()) -> list[str]:
    """Return the formats that a file holds. A table is also known by one of `columns` in its header."""
    path, seen = cursor.path, cursor.kept(_Seen)
    head = head_of(path)
    if tensorboard.starts_with_record(head) or "tfevents" in path.name:
        return [EVENTS]
    if mlflow.is_store(path):
        return ["mlflow"]
    if len(head) - head.rfind(b"\n") > 32 * 1024 or head.count(b"\n") < 3:  # a long first line
        head = head_of(path, 4 * LINE_CHARACTERS + 64)
    text = head.decode(encoding_of(head), errors="replace").replace("\r\n", "\n").replace("\r", "\n")
    data = next(([name] for name, form in DATA_FORMATS.items() if form.recognises(text)), [])
    if not data and csv.has_columns(text, columns):
        data = ["csv"]
    if data in (["json"], ["trainer_state"], ["aicb"]):
        return data
    # A log may well begin with a line of JSON or a table, so its own lines decide.
    for _, block in cursor.blocks():
        seen.logs.update(
            name for name, form in LOG_FORMATS.items() if name not in seen.logs and form.recognises(block)
        )
    return [name for name in LOG_FORMATS if name in seen.logs] or data


def unknown_format(path: Path) -> InputError:
    if wandb.is_run(head_of(path)):
        return bad_input(f"it {wandb.NO_READER.rstrip('.')}", wandb.WAYS, Position.of(path))
    return bad_input(
        "found no metrics in a known format",
        "Tried: TensorBoard events, JSON Lines, golden JSON, trainer_state.json,\n"
        "CSV with a 'step' column, lines of 'step value', MLflow's store,\n"
        f"and the logs of {', '.join(LOG_FORMATS)} and aicb.\n"
        "For another table, name its column as the 'step' or 'label' of METRIC_SOURCE.\n"
        "For another log, give METRIC_SOURCE a pattern. 'ci-gen metrics FILE --pattern REGEX' tries one.",
        Position.of(path),
    )
