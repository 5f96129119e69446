"""Hugging Face's trainer_state.json, whose `log_history` has a row for each time that the Trainer logged."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ci_gen.base.errors import Position, bad_input
from ci_gen.base.files import read_text
from ci_gen.metrics.collector import Collector
from ci_gen.metrics.json_forms import parse_object
from ci_gen.metrics.lines import Cursor
from ci_gen.metrics.rows import add_row

NAME = "trainer_state.json"
_CHECKPOINT = re.compile(r"checkpoint-([0-9]{1,18})")
_SUMMARY = ("train_runtime", "train_samples_per_second", "train_steps_per_second", "train_loss", "total_flos")


def recognises(head: str) -> bool:
    return head.lstrip().startswith("{") and bool(re.search(r'"log_history"\s*:\s*\[', head))


def superseded(paths: Sequence[Path]) -> set[Path]:
    """Each checkpoint has the history up to its step. The last one counts, or the Trainer's own file."""
    by_output: dict[Path, list[tuple[float, Path]]] = {}
    for path in paths:
        step = _saved_at(path.parent)
        by_output.setdefault(_output_of(path), []).append((float("inf") if step is None else step, path))
    stale: set[Path] = set()
    for states in map(sorted, by_output.values()):
        # An own file that ends before the last checkpoint is of another run, so both stay candidates.
        is_odd = len(states) > 1 and states[-1][0] == float("inf") and _reached(states[-1][1]) < states[-2][0]
        stale.update(path for _, path in states[: -1 - is_odd])
    return stale


def _reached(path: Path) -> float:
    found = re.search(rb'"global_step": *([0-9]+)', path.read_bytes())
    return int(found[1]) if found else float("inf")


def read(cursor: Cursor, into: Collector) -> None:
    position = Position(cursor.file)
    state = parse_object(read_text(cursor.path), position)
    rows, step, planned = state.get("log_history"), state.get("global_step"), state.get("max_steps")
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise bad_input("'log_history' is not a list of rows", "Check that it is the right file.", position)
    if isinstance(step, int) and isinstance(planned, int) and step < planned:
        into.warn(f"it was saved at step {step} of {planned}, and has nothing of any later step")
    asked = [name for name in _SUMMARY if name in (into.source_names or ()) and into.wants(name)]
    if asked and not any(name in row for row in rows for name in _SUMMARY):
        into.warn(
            f"it was saved before the Trainer logged '{asked[0]}', as each checkpoint's copy is. "
            "Call trainer.save_state() after training, and keep the file that it writes in --output_dir"
        )
    start = into.source.resumed_at
    # A Trainer that resumes takes over the checkpoint's history.
    if start is not None and _has_resumed(rows, start, _output_of(cursor.path)):
        rows = [row for row in rows if not isinstance(row.get("step"), int) or row["step"] > start]
        into.skipped[f"the rows up to step {start}, which came with the checkpoint"] = None
    for row in rows:
        add_row(row, into, position)


def _has_resumed(rows: list[dict[str, Any]], start: int, output: Path) -> bool:
    """One that began again from scratch can have the same rows, and must not pass for resumed."""
    losses, summary = _column(rows, "loss"), _column(rows, "train_loss")
    end = max(losses, default=0)
    if end not in summary or start not in losses or end <= start:
        saved = [step for folder in output.iterdir() if (step := _saved_at(folder)) is not None]
        return bool(saved) and min(saved) > start
    # `train_loss` sums only the steps that this run took. Versions differ in what they divide by.
    sums = {
        step: loss * (step - before)
        for before, (step, loss) in zip([0, *losses], losses.items(), strict=False)
    }
    own = sum(part for step, part in sums.items() if step > start)
    from_scratch, *resumed = (
        abs(mean - summary[end]) for mean in (sum(sums.values()) / end, own / end, own / (end - start))
    )
    return min(resumed) < from_scratch


def _column(rows: list[dict[str, Any]], name: str) -> dict[int, float]:
    return {
        row["step"]: row[name]
        for row in rows
        if isinstance(row.get("step"), int) and row["step"] > 0 and isinstance(row.get(name), float)
    }


def _saved_at(folder: Path) -> int | None:
    return int(match[1]) if (match := _CHECKPOINT.fullmatch(folder.name)) else None


def _output_of(path: Path) -> Path:
    return path.parent if _saved_at(path.parent) is None else path.parent.parent
