"""Finds an uncaught exception or a segfault in a run that exited with 0, as one does behind `| tee`.

The run script loads an observer into each Python, which notes such an error in a file. For a program
without the observer, the end of the log must show the error.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from ci_gen.judge.logs import as_message, read_lines, tail, without_rank_prefixes
from ci_gen.metrics.places import places_below

_MAX_LINES_AFTER_ERROR = 6  # a wrapper may print a few more after the trainer has died
_FATAL_SIGNAL = "Fatal Python error: "  # as Python's faulthandler begins its report
# Only a traceback that starts at the program's top can have ended it.
_FATAL_TRACEBACK = re.compile(
    r"^Traceback \(most recent call last\):\n"
    r"  File .*, in (?:<module>|_run_module_as_main)\n(?: .*\n)*(\w.*)",
    re.MULTILINE,
)
_OTHER_FATAL_ERROR = re.compile(
    r"^(terminate called after throwing .*|Fatal Python error: .*)"
    r"|^(\w.*)\n+Set the environment variable HYDRA_FULL",
    re.MULTILINE,
)


@dataclass(frozen=True)
class _UncaughtException:
    """An exception that the observer noted."""

    type_name: str
    program: str  # "-c" for a one-liner
    is_minor: bool  # a one-liner, or a child of another Python: its caller may have expected it to fail


def find_hidden_error(notes: Path, log: Path, folder: Path, may_avoid_observer: bool) -> str | None:
    """Return the error that ended one of a run's programs, or None.

    `notes` is the observer's file, and `folder` holds the run's metrics. `may_avoid_observer` says that
    the command may start a Python that does not load the observer.
    """
    log_end = without_rank_prefixes(tail(log).replace("\r\n", "\n"))
    error = _find_noted_error(notes, log_end, folder)
    if error is not None:
        return as_message(error)
    for line in read_lines(notes):
        if line.startswith(_FATAL_SIGNAL):
            return as_message(line)

    patterns = [_OTHER_FATAL_ERROR]
    if may_avoid_observer or not notes.exists():
        patterns.append(_FATAL_TRACEBACK)
    for pattern in patterns:
        for match in pattern.finditer(log_end):
            if _is_near_end(log_end, match.end()) and not _has_later_values(folder, log):
                return as_message(match[1] or match[2])
    return None


def _find_noted_error(notes: Path, log_end: str, folder: Path) -> str | None:
    """Return the error line of an exception that the observer noted. A minor one must have ended the run."""
    exceptions = _read_notes(notes)
    for exception in exceptions:
        if exception.is_minor and not _has_ended_run(exception, notes, log_end, folder):
            continue
        # Of a launcher and its worker, the worker failed first, and says why.
        root_cause = exceptions[0]
        if root_cause.program == "-c":
            root_cause = exception
        line = _last_exception_line(root_cause.type_name, log_end)
        return line or f"{root_cause.type_name} in {root_cause.program}"
    return None


def _has_ended_run(exception: _UncaughtException, notes: Path, log_end: str, folder: Path) -> bool:
    """Return whether the exception is among the log's last lines, and no metrics were written after it."""
    line = _last_exception_line(exception.type_name, log_end)
    if not line:
        return False
    return _is_near_end(log_end, log_end.rindex(line)) and not _has_later_values(folder, notes)


def _read_notes(path: Path) -> list[_UncaughtException]:
    """Return the exceptions in the observer's file, in the order in which they happened."""
    exceptions = []
    for line in read_lines(path):
        fields = line.rstrip("\n").split("\t")
        if len(fields) == 3:
            type_name, program, importance = fields
            exceptions.append(_UncaughtException(type_name, program, is_minor=importance == "minor"))
    return exceptions


def _last_exception_line(type_name: str, text: str) -> str | None:
    """Return the last line that reports an exception of this type, as in "module.TypeName: message"."""
    lines = re.findall(rf"^(?:[\w.]+\.)?{re.escape(type_name)}(?::.*)?$", text, re.MULTILINE)
    return lines[-1] if lines else None


def _is_near_end(text: str, offset: int) -> bool:
    later_lines = [line for line in text[offset:].splitlines() if line.strip()]
    return len(later_lines) <= _MAX_LINES_AFTER_ERROR


def _has_later_values(folder: Path, error_file: Path) -> bool:
    """Return whether the run wrote metrics after `error_file` was last written, and so went on."""
    error_time = error_file.stat().st_mtime_ns
    for place in places_below(folder):
        if any(file.stat().st_mtime_ns > error_time for file in place.files):
            return True
    return False
