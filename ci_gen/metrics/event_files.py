"""Merges the TensorBoard event files of one folder, which several ranks and launches may have written."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

from ci_gen.base.errors import shown
from ci_gen.metrics.collector import Collector
from ci_gen.metrics.formats import tensorboard
from ci_gen.metrics.logged import NO_CONTEXT, RowContext
from ci_gen.metrics.metric_file import MetricFile
from ci_gen.metrics.series import Measurements


def merge_event_files(folder: Path, files: Sequence[MetricFile]) -> Measurements:
    """Return the measurements of event files that have been read, taken in the order of their writing."""
    collectors = sorted((file.collector for file in files), key=_writing_order)
    writers = [collector for collector in collectors if collector.has_unlabelled_values]
    contexts = {}
    if len(writers) > 1:
        contexts = _assign_launches_and_ranks(writers)

    merged = Collector(files[0].source, shown(folder))
    for collector in collectors:
        merged.add_event_file(collector, contexts.get(collector, NO_CONTEXT))
    return merged.finish([tensorboard.FORMAT.name])


def _writing_order(collector: Collector) -> tuple[float, list[tuple[int, int]]]:
    """Return a sort key: the time of the first record, then each metric's first and last step."""
    step_ranges = [(logged.keys[0], logged.keys[-1]) for logged in collector.stepped.values()]
    return collector.first_time, sorted(step_ranges)


def _assign_launches_and_ranks(writers: Sequence[Collector]) -> dict[Collector, RowContext]:
    """Return each file's launch and rank. Files that overlap in time are the ranks of one launch."""
    contexts = {}
    launch = 0
    rank = 0
    latest_time = -math.inf
    for writer in writers:
        if writer.first_time < latest_time:
            rank += 1
        else:
            launch += 1
            rank = 0
        latest_time = max(latest_time, writer.last_time)
        contexts[writer] = RowContext(rank=(str(rank),), launch=(str(launch),))
    return contexts
