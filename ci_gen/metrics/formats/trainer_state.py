"""Hugging Face's trainer_state.json, whose `log_history` has a row for each time that the Trainer logged."""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ci_gen.base.errors import Position, bad_input
from ci_gen.base.files import read_text
from ci_gen.metrics.collector import Collector
from ci_gen.metrics.cursor import Cursor
from ci_gen.metrics.formats.interface import Format
from ci_gen.metrics.json_forms import parse_object
from ci_gen.metrics.rows import add_row

logger = logging.getLogger(__name__)

FILE_NAME = "trainer_state.json"

_CHECKPOINT_FOLDER = re.compile(r"checkpoint-([0-9]{1,18})")
# What the Trainer logs once, when training ends.
_SUMMARY_METRICS = (
    "train_runtime",
    "train_samples_per_second",
    "train_steps_per_second",
    "train_loss",
    "total_flos",
)


def find_superseded(paths: Sequence[Path]) -> set[Path]:
    """Return the state files that another one of the same output folder makes redundant.

    Each checkpoint has the history up to its step. The last one counts, or the final file outside them.
    """
    paths_by_output: dict[Path, list[Path]] = {}
    for path in paths:
        paths_by_output.setdefault(_output_folder(path), []).append(path)

    superseded: set[Path] = set()
    for group in paths_by_output.values():
        *earlier, latest = sorted(group, key=lambda path: (_saved_at(path), path))
        is_final = _saved_at(latest) == math.inf
        if earlier and is_final and _global_step(latest) < _saved_at(earlier[-1]):
            # A final file that ends before the last checkpoint is of another run, so both stay candidates.
            earlier.pop()
        superseded.update(earlier)
    return superseded


def _saved_at(path: Path) -> float:
    """Return the step of the checkpoint that holds a state file, or infinity for the final file."""
    step = _checkpoint_step(path.parent)
    if step is None:
        return math.inf
    return step


def _global_step(path: Path) -> float:
    """Return the step that a state file has reached, without parsing it, or infinity if it does not say."""
    match = re.search(rb'"global_step": *([0-9]+)', path.read_bytes())
    if match is None:
        return math.inf
    return int(match[1])


def _checkpoint_step(folder: Path) -> int | None:
    match = _CHECKPOINT_FOLDER.fullmatch(folder.name)
    if match is None:
        return None
    return int(match[1])


def _output_folder(path: Path) -> Path:
    """Return the Trainer's output folder, given a state file in it or in one of its checkpoints."""
    if _checkpoint_step(path.parent) is None:
        return path.parent
    return path.parent.parent


def _recognises(head: str) -> bool:
    return head.lstrip().startswith("{") and bool(re.search(r'"log_history"\s*:\s*\[', head))


def _read(cursor: Cursor, collector: Collector) -> None:
    position = Position(cursor.file)
    state = parse_object(read_text(cursor.path), position)
    rows = state.get("log_history")
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise bad_input("'log_history' is not a list of rows", "Check that it is the right file.", position)
    _warn_if_saved_early(state, collector)
    _warn_if_summary_is_missing(rows, collector)

    # A Trainer that resumes takes over the checkpoint's history.
    resume_step = collector.source.resumed_at
    if resume_step is not None and _has_resumed(rows, resume_step, _output_folder(cursor.path)):
        logger.debug("%s shows that the Trainer resumed from step %d", cursor.file, resume_step)
        rows = [row for row in rows if not isinstance(row.get("step"), int) or row["step"] > resume_step]
        collector.skip(f"the rows up to step {resume_step}, which came with the checkpoint")

    for row in rows:
        add_row(row, collector, position)


def _warn_if_saved_early(state: dict[str, Any], collector: Collector) -> None:
    step = state.get("global_step")
    planned_steps = state.get("max_steps")
    if isinstance(step, int) and isinstance(planned_steps, int) and step < planned_steps:
        collector.warn(f"it was saved at step {step} of {planned_steps}, and has nothing of any later step")


def _warn_if_summary_is_missing(rows: list[dict[str, Any]], collector: Collector) -> None:
    requested = collector.requested_names
    wanted = [name for name in _SUMMARY_METRICS if name in requested and collector.wants(name)]
    if not wanted:
        return
    has_summary = any(not row.keys().isdisjoint(_SUMMARY_METRICS) for row in rows)
    if not has_summary:
        collector.warn(
            f"it was saved before the Trainer logged '{wanted[0]}', as each checkpoint's copy is. "
            "Call trainer.save_state() after training, and keep the file that it writes in --output_dir"
        )


def _has_resumed(rows: list[dict[str, Any]], resume_step: int, output_folder: Path) -> bool:
    """Return whether the Trainer resumed. One that started from scratch can have the very same rows.

    The closing `train_loss` shows which it was, since it sums only the steps that this run took.
    """
    losses = _values_by_step(rows, "loss")
    train_losses = _values_by_step(rows, "train_loss")
    last_step = max(losses, default=0)
    if last_step not in train_losses or resume_step not in losses or last_step <= resume_step:
        return _has_only_later_checkpoints(output_folder, resume_step)

    # Each logged loss is the mean of the steps since the previous one.
    interval_sums = {}
    previous_step = 0
    for step, loss in losses.items():
        interval_sums[step] = loss * (step - previous_step)
        previous_step = step
    sum_from_scratch = sum(interval_sums.values())
    sum_after_resume = sum(total for step, total in interval_sums.items() if step > resume_step)

    train_loss = train_losses[last_step]
    error_from_scratch = abs(sum_from_scratch / last_step - train_loss)
    # Versions of the Trainer divide by all steps, or by those that it took itself.
    error_if_resumed = min(
        abs(sum_after_resume / last_step - train_loss),
        abs(sum_after_resume / (last_step - resume_step) - train_loss),
    )
    return error_if_resumed < error_from_scratch


def _has_only_later_checkpoints(output_folder: Path, resume_step: int) -> bool:
    """Return whether the run saved checkpoints, and all of them after this step."""
    saved_steps = []
    for folder in output_folder.iterdir():
        step = _checkpoint_step(folder)
        if step is not None:
            saved_steps.append(step)
    return bool(saved_steps) and min(saved_steps) > resume_step


def _values_by_step(rows: list[dict[str, Any]], name: str) -> dict[int, float]:
    values = {}
    for row in rows:
        step = row.get("step")
        if isinstance(step, int) and step > 0 and isinstance(row.get(name), float):
            values[step] = row[name]
    return values


FORMAT = Format(
    name="trainer_state",
    recognises=_recognises,
    read=_read,
    is_log=False,
    is_incremental=False,
    has_fields=True,
    priority=50,
)
