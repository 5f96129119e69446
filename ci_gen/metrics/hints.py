"""Explains a missing metric: says what else the run left, and which setting would read it."""

from __future__ import annotations

import fnmatch
import itertools
import json
import os
import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path

from ci_gen.base import limits
from ci_gen.base.errors import InputError, shown
from ci_gen.base.plugins import PluginError
from ci_gen.base.text import list_some
from ci_gen.metrics.cursor import Cursor
from ci_gen.metrics.formats import wandb
from ci_gen.metrics.formats.registry import load_all_plugins
from ci_gen.metrics.metric_file import MetricFile
from ci_gen.metrics.places import reads_logs, walk_run_folder
from ci_gen.metrics.series import Measurements
from ci_gen.metrics.source import Source

_MAX_FILES = 1000
_MAX_TOTAL_BYTES = 64 * limits.MIB  # the smallest files are searched first
_MAX_FILE_HINTS = 4
_CANDIDATE_NAME = re.compile(
    r"tfevents|\.(jsonl?|ndjson|csv|tsv|txt|log|out|err|wandb)$|^(mlflow\.db|meta\.yaml)$"
)
_PRINTED_LOSS = re.compile(r"""(?i)loss['"]?[ \t]{0,9}[:= ][ \t'"]{0,9}-?[0-9]""")
_TIMESTAMP_OR_RUN_ID = re.compile(r"\b[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d_[^/]*|\b[0-9a-f]{32}\b")
_NEEDS_NO_QUOTES = re.compile(r"\w[\w./*=-]*")


@dataclass(frozen=True)
class _Hint:
    text: str
    has_missing_metric: bool = False  # whether the file that it is about has what is missing


def missing_metric_hints(
    folder: Path,
    source: Source,
    logs: Sequence[Path],
    run: Measurements,
    paths_read: Set[Path],
    has_matched: bool,
) -> list[str]:
    """Return hints for a run that lacks a metric.

    `paths_read` holds the files that the source leads to, and `has_matched` says that they gave any metric.
    """
    missing = set(source.metrics) - run.series.keys()
    file_hints: list[_Hint] = []
    total_bytes = 0
    for size, path in _candidates_by_size(folder, logs):
        total_bytes += size
        if path.suffix == ".wandb":
            text = f"{shown(path)} {wandb.NO_READER}. {wandb.ALTERNATIVES}"
            file_hints.append(_Hint(text, has_missing_metric=True))
        elif total_bytes > _MAX_TOTAL_BYTES:
            text = f"{shown(path)} is too large to search; 'ci-gen metrics' shows what it holds."
            file_hints.append(_Hint(text))
        else:
            file_hints += _file_hints(path, folder, source, missing, path in logs, path in paths_read)

    # Files that have the metric come first. The rest matters only if nothing at all was read.
    texts = [hint.text for hint in file_hints if hint.has_missing_metric]
    source_hints = []
    if not has_matched:
        source_hints = list(_source_hints(source, logs, paths_read))
        if not texts:
            texts = [hint.text for hint in file_hints]
    unique_texts = list(dict.fromkeys(texts))
    return source_hints + unique_texts[:_MAX_FILE_HINTS]


def path_setting(path: Path, folder: Path) -> str:
    """Return the setting that names a file or folder, with a star for what changes from run to run."""
    if "tfevents" in path.name:
        path = path.parent
    relative = Path(os.path.relpath(path, folder)).as_posix()
    glob = _TIMESTAMP_OR_RUN_ID.sub("*", relative)
    if not _NEEDS_NO_QUOTES.fullmatch(glob):
        glob = json.dumps(glob)
    return f"'METRIC_SOURCE: {{path: {glob}}}'."


def _candidates_by_size(folder: Path, logs: Sequence[Path]) -> list[tuple[int, Path]]:
    """Return the size and path of each file to search, smallest first. Of the logs, the first and last."""
    paths = set(itertools.islice(_candidate_files(folder), _MAX_FILES))
    paths.update(logs[:1], logs[-1:])
    return sorted((path.stat().st_size, path) for path in paths if path.is_file())


def _candidate_files(folder: Path) -> Iterator[Path]:
    """Yield the files below a folder whose names suggest that they hold metrics."""
    plugin_globs = [format_.file_glob for format_ in load_all_plugins().formats if format_.file_glob]
    for parent, names in walk_run_folder(folder):
        for name in names:
            if _CANDIDATE_NAME.search(name) or any(fnmatch.fnmatchcase(name, glob) for glob in plugin_globs):
                yield parent / name


def _source_hints(source: Source, logs: Sequence[Path], paths_read: Set[Path]) -> Iterator[str]:
    """Yield the reason why METRIC_SOURCE gave nothing at all."""
    files = list_some(map(shown, sorted(paths_read)), 2)
    if source.path and not paths_read:
        yield f"The path '{source.path}' of METRIC_SOURCE matches no file of metrics."
    elif reads_logs(source) and not logs:
        yield "METRIC_SOURCE reads a run's log, and this is a folder. Name the log."
    elif paths_read and source.patterns:
        yield f"No line of {files} matches the pattern. 'ci-gen metrics' tries one on a log."
        yield "Each line is tried alone. If the step has a line of its own, add a pattern for that line."
    elif paths_read and source.format:
        yield f"No line of {files} is in the format '{source.format}'. 'ci-gen metrics' tries one on a log."
    elif paths_read and source.path:
        yield f"{files} holds no metrics in a known format."


def _file_hints(
    path: Path, folder: Path, source: Source, missing: Set[str], is_log: bool, was_read: bool
) -> Iterator[_Hint]:
    """Yield what one file holds and how to read it, if that could help."""
    file = MetricFile(path, replace(source, metrics=()))
    try:
        all_series = file.read().measurements().series
    except PluginError as error:
        yield _plugin_hint(error)
        return
    except InputError:
        return

    log_formats = [format_ for format_ in file.formats if format_.is_log]
    missing_here = [name for name in all_series if name in missing]
    if missing_here:
        names = missing_here
    elif was_read:
        names = []
    elif log_formats:
        names = list(all_series)
    else:
        # A file of settings has numbers too, but no steps.
        names = [name for name, series in all_series.items() if series.steps and not series.sampling]

    if names and (log_formats or not is_log):
        setting = path_setting(path, folder)
        if is_log:
            setting = f"'METRIC_SOURCE: {{format: {log_formats[0].name}}}'."
        text = f"{shown(path)} has {list_some(names, 6)}. To read it, add {setting}"
        if source.path or source.format or source.patterns:
            text += " It takes the place of your source, since a test has only one."
        yield _Hint(text, has_missing_metric=bool(missing_here))
    elif is_log and not source.patterns:
        yield from _printed_loss_hints(path)

    if not file.formats:
        yield from map(_plugin_hint, file.plugin_errors.values())


def _plugin_hint(error: PluginError) -> _Hint:
    message = error.problems[0].message
    return _Hint(f"Not every format could be tried: {message}.")


def _printed_loss_hints(log: Path) -> Iterator[_Hint]:
    """Yield a hint for the first line of a log that seems to print a loss, if there is one."""
    for first_number, block in Cursor(log).blocks():
        match = _PRINTED_LOSS.search(block)
        if match:
            line_number = first_number + block.count("\n", 0, match.start())
            yield _Hint(
                f"{shown(log)}:{line_number} seems to print a loss. "
                "To read such lines, give METRIC_SOURCE a pattern; 'ci-gen metrics' tries one."
            )
            return
