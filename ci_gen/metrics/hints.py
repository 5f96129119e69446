"""Where a metric is missing: what else the run left, and the line of the model config that would read it."""

from __future__ import annotations

import itertools
import json
import os
import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from pathlib import Path

from ci_gen.base import limits
from ci_gen.base.errors import InputError, shown
from ci_gen.base.text import some
from ci_gen.metrics.file import File
from ci_gen.metrics.formats import wandb
from ci_gen.metrics.formats.registry import LOG_FORMATS
from ci_gen.metrics.lines import Cursor
from ci_gen.metrics.places import reads_logs, walk
from ci_gen.metrics.series import Measurements
from ci_gen.metrics.source import Source

_FILES_TRIED = 1000
_BYTES_TRIED = 64 * limits.MIB  # in all, smallest first
_HINTS = 4
_CANDIDATE = re.compile(
    r"tfevents|\.(jsonl?|ndjson|csv|tsv|txt|log|out|err|wandb)$|^(mlflow\.db|meta\.yaml)$"
)
_PRINTED_LOSS = re.compile(r"""(?i)loss['"]?[ \t]{0,9}[:= ][ \t'"]{0,9}-?[0-9]""")


def hints_for(
    folder: Path, source: Source, logs: Sequence[Path], run: Measurements, read: Set[Path]
) -> list[str]:
    """`read` holds the files that gave `run`."""
    missing = {*source.metrics} - run.series.keys()
    below = (parent / name for parent, names in walk(folder) for name in names if _CANDIDATE.search(name))
    files = {*itertools.islice(below, _FILES_TRIED), *logs[:1], *logs[-1:]}
    found, budget = [], _BYTES_TRIED
    for size, path in sorted((path.stat().st_size, path) for path in files if path.is_file()):
        budget -= size
        if path.suffix == ".wandb":
            found.append((True, f"{shown(path)} {wandb.NO_READER} {wandb.WAYS}"))
        elif budget < 0:
            found.append(
                (False, f"{shown(path)} is too large to search; 'ci-gen metrics' shows what it holds.")
            )
        else:
            found += _about(path, folder, source, missing, path in logs, path in read)
    # What has the metric comes first. The rest matters only where nothing else was found.
    hints = [hint for has_it, hint in found if has_it] or [
        hint for _, hint in found if not (run or run.others)
    ]
    return [*_about_source(source, logs, run, read), *list(dict.fromkeys(hints))[:_HINTS]]


def path_line(path: Path, folder: Path) -> str:
    """The setting that names a file or folder. What changes from run to run becomes a star."""
    relative = Path(os.path.relpath(path.parent if "tfevents" in path.name else path, folder)).as_posix()
    stable = re.sub(r"\b[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d_[^/]*|\b[0-9a-f]{32}\b", "*", relative)
    return f"'METRIC_SOURCE: {{path: {stable if re.fullmatch(_PLAIN, stable) else json.dumps(stable)}}}'."


_PLAIN = r"\w[\w./*=-]*"


def _about_source(source: Source, logs: Sequence[Path], run: Measurements, read: Set[Path]) -> Iterator[str]:
    if run or run.others:
        return
    if source.path and not read:
        yield f"The path '{source.path}' of METRIC_SOURCE matches no file of metrics."
    elif reads_logs(source) and not logs:
        yield "METRIC_SOURCE reads a run's log, and this is a folder. Name the log."
    elif read and (source.patterns or source.format):
        what = "matches the pattern" if source.patterns else f"is in the format '{source.format}'"
        yield f"No line of {some(map(shown, sorted(read)), 2)} {what}. 'ci-gen metrics' tries one on a log."
        if source.patterns:
            yield "Each line is tried alone. If the step has a line of its own, add a pattern for that line."
    elif read and source.path:
        yield f"{some(map(shown, sorted(read)), 2)} holds no metrics in a known format."


def _about(
    path: Path, folder: Path, source: Source, missing: Set[str], is_log: bool, was_read: bool
) -> Iterator[tuple[bool, str]]:
    """Each hint with whether the file has a metric that is missing."""
    try:
        file = File(path, replace(source, metrics=())).read()
        held = file.measurements().series
    except InputError:
        return
    wanted = [name for name in held if name in missing]
    forms = [name for name in file.cursors if name in LOG_FORMATS]
    # Settings have numbers too, but no steps.
    names = wanted or [name for name, one in held.items() if forms or (one.steps and not one.sampling)]
    if names and (forms or not is_log) and (wanted or not was_read):
        line = f"'METRIC_SOURCE: {{format: {forms[0]}}}'." if is_log else path_line(path, folder)
        yield bool(wanted), f"{shown(path)} has {some(names, 6)}. To read it, add {line}"
    elif is_log and not source.patterns and (printed := _printed_loss(path)):
        yield (
            False,
            f"{printed}. To read such lines, give METRIC_SOURCE a pattern; 'ci-gen metrics' tries one.",
        )


def _printed_loss(log: Path) -> str | None:
    for first, block in Cursor(log).blocks():
        if match := _PRINTED_LOSS.search(block):
            index = block.count("\n", 0, match.start())
            return f"{shown(log)}:{first + index} seems to print a loss"
    return None
