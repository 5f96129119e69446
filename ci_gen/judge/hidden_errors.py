"""Finds an uncaught exception in a run that exited with 0, as one does behind `| tee`.

A Python that loaded the observer notes its own uncaught exception. For any other, the log's end must show it.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from ci_gen.judge.logs import read_lines, tail
from ci_gen.metrics.places import places_below
from ci_gen.reports.escaping import one_line, shortened

_LAST_LINES = 6  # a wrapper may print a few more after the trainer has died
_PREFIX = re.compile(r"^(\[\w+\]: ?)+", re.MULTILINE)  # torchrun's, as in "[rank0]: "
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
class _Uncaught:
    type_name: str
    program: str
    is_minor: bool  # a one-liner, or a child of another Python: its caller may have expected it to fail


def hidden_error(notes: Path, log: Path, folder: Path, may_avoid_observer: bool) -> str | None:
    """Return the error that ended one of the run's programs. `notes` is the observer's file."""
    end = _PREFIX.sub("", tail(log).replace("\r\n", "\n"))
    noted = _read_notes(notes)
    for uncaught in noted:
        line = _last_line_with(uncaught.type_name, end)
        has_ended_the_run = (
            line and _is_near_end(end, end.rindex(line)) and not _has_later_values(folder, notes)
        )
        if not uncaught.is_minor or has_ended_the_run:
            # Of a launcher and its worker, the worker failed first, and says why.
            first = noted[0] if noted[0].program != "-c" else uncaught
            return _shown(_last_line_with(first.type_name, end) or f"{first.type_name} in {first.program}")

    patterns = [_OTHER_FATAL_ERROR]
    if may_avoid_observer or not notes.exists():
        patterns.append(_FATAL_TRACEBACK)
    for pattern in patterns:
        for match in pattern.finditer(end):
            if _is_near_end(end, match.end()) and not _has_later_values(folder, log):
                return _shown(next(filter(None, match.groups())))
    return None


def _read_notes(path: Path) -> list[_Uncaught]:
    rows = (line.rstrip("\n").split("\t") for line in read_lines(path))
    return [_Uncaught(row[0], row[1], row[2] == "minor") for row in rows if len(row) == 3]


def _last_line_with(type_name: str, text: str) -> str | None:
    lines = re.findall(rf"^(?:[\w.]+\.)?{re.escape(type_name)}(?::.*)?$", text, re.MULTILINE)
    return lines[-1] if lines else None


def _is_near_end(text: str, place: int) -> bool:
    return sum(bool(line.strip()) for line in text[place:].splitlines()) <= _LAST_LINES


def _has_later_values(folder: Path, event: Path) -> bool:
    """Say whether the run wrote metrics after this file was last written, and so went on."""
    time = event.stat().st_mtime_ns
    return any(file.stat().st_mtime_ns > time for place in places_below(folder) for file in place.files)


def _shown(line: str) -> str:
    return shortened(" ".join(one_line(line).split()), 300)
