"""Reads parts of a log without loading all of it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from ci_gen.reports.escaping import one_line, shortened

_TAIL_BYTES = 4000
_SEARCHED_BYTES = 1 << 20  # many ranks print many tracebacks before their launcher gives up
_MAX_LINE = 1 << 16
_MAX_MESSAGE = 300
# The first thing that torchrun says once a worker has died.
_TORCHRUN_GIVES_UP = re.compile(
    r"^.*(Sending process \d+ closing signal|failed \(exitcode: -?\d+\) local_rank).*$", re.MULTILINE
)
_ROOT_CAUSE_RANK = re.compile(r"Root Cause \(first observed failure\):.*?\brank +: (\d+)", re.DOTALL)
_RANK_TRACEBACK = re.compile(r"\[rank(\d+)\]: ?Traceback ")


def tail(path: Path, max_bytes: int = _TAIL_BYTES) -> str:
    """Return the last lines of a log, or nothing if it cannot be read."""
    try:
        with path.open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - max_bytes))
            text = file.read(max_bytes).decode(errors="replace")
    except OSError:
        return ""
    if size > max_bytes:
        return _without_first_line(text)
    return text


def failure_excerpt(path: Path) -> str:
    """Return the part of a failed job's log that says most about why it failed.

    That is usually its end. Under torchrun, the end is only the launcher's banner, so this returns what
    the first rank to fail printed last.
    """
    text = tail(path, _SEARCHED_BYTES)
    launcher_line = _TORCHRUN_GIVES_UP.search(text)
    if launcher_line is None:
        return tail(path)
    workers_text = text[: launcher_line.start()]
    if "Traceback (most recent call last)" not in workers_text:
        return tail(path)  # a signal ended the worker, and only the banner says which

    ranks = _RANK_TRACEBACK.findall(workers_text)
    if ranks:
        rank = ranks[0]
        root_cause = _ROOT_CAUSE_RANK.search(text, launcher_line.end())
        if root_cause and root_cause[1] in ranks:
            rank = root_cause[1]
        lines = workers_text.splitlines(keepends=True)
        workers_text = "".join(line for line in lines if f"[rank{rank}]:" in line)
    if len(workers_text) > _TAIL_BYTES:
        return _without_first_line(workers_text[-_TAIL_BYTES:])
    return workers_text


def _without_first_line(text: str) -> str:
    """Drop the first line, which may have lost its start, unless it is the only one."""
    return text.partition("\n")[2] or text


def read_lines(path: Path) -> Iterator[str]:
    """Yield the lines of a log, or nothing if it is missing. A very long line comes in pieces."""
    if not path.is_file():
        return
    with path.open(encoding="utf-8", errors="replace") as file:
        yield from iter(lambda: file.readline(_MAX_LINE), "")


def without_rank_prefixes(text: str) -> str:
    """Return the text without what torchrun puts before each line, as in "[rank0]: "."""
    return re.sub(r"^(\[\w+\]: ?)+", "", text, flags=re.MULTILINE)


def as_message(line: str) -> str:
    """Return a line of a log as a message can quote it: printable, with single spaces, and not too long."""
    words = one_line(line).split()
    return shortened(" ".join(words), _MAX_MESSAGE)
