"""Follows an attempt's log as it grows, in bounded memory, and keeps secrets out of what is shown."""

from __future__ import annotations

import codecs
import math
import os
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base.limits import MIB
from ci_gen.clusters.hosts.host import Host
from ci_gen.submit.secrets import SecretFilter, Secrets

_CHUNK_BYTES = 256 * 1024
_TAIL_BYTES = 64 * 1024
_BYTES_ADDED_TO_A_LINE = 32  # GitLab's runner puts a time stamp before each line
_TRUNCATION_NOTE = (
    "\nci-gen: the log is too long to show. Its end will follow, and all of it will be in {name}\n"
)


@dataclass
class LogBudget:
    """How many more bytes of its jobs' logs a command may print.

    GitLab truncates a CI job's log at 4 MiB, and the verdict comes last.
    """

    head_bytes: float = 2.5 * MIB  # for logs as they grow
    tail_bytes: float = 0.5 * MIB  # for the ends of logs that did not fit

    @classmethod
    def of_console(cls) -> LogBudget:
        """Return the budget for this process's output. A terminal outside CI has no limit."""
        if sys.stdout.isatty() and not os.environ.get("CI"):
            return cls(head_bytes=math.inf)
        return cls()


class LiveLog:
    """Passes a growing log to `on_log` until the budget is spent, and then only its end.

    Without `on_log`, it only tracks the log's size.
    """

    def __init__(
        self,
        host: Host,
        path: Path,
        secrets: Secrets,
        on_log: Callable[[str], None] | None,
        budget: LogBudget,
    ) -> None:
        self.size = 0  # as `has_grown` last saw it
        self._host = host
        self._path = path
        self._secrets = secrets
        self._on_log = on_log
        self._budget = budget
        self._bytes_read = 0
        self._is_truncated = False
        self._filter = SecretFilter(secrets)
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    @property
    def is_shown(self) -> bool:
        """Whether new lines are still passed on."""
        return self._on_log is not None and not self._is_truncated

    def has_grown(self) -> bool:
        """Read the log's size anew, and return whether it has changed since the last call."""
        previous_size = self.size
        self.size = self._host.size(self._path) or previous_size
        return self.size != previous_size

    def show(self, seconds: float = 0.2) -> None:
        """Pass on what is new, for no longer than this, so that a flood cannot hold off a stop."""
        deadline = time.monotonic() + seconds
        self._show_new_lines(give_up=lambda: time.monotonic() > deadline)

    def show_rest(self, give_up: Callable[[], bool]) -> None:
        """Pass on what is left of a finished log, or its end if it was truncated, until `give_up` says so."""
        if self._on_log is None or (give_up() and self._host.is_remote):
            return
        self.has_grown()
        self._show_new_lines(give_up)
        if self._is_truncated:
            self._on_log(self._take_tail())
        elif self._bytes_read >= self.size:
            held_back = self._decoder.decode(self._filter.pending, final=True)
            if held_back:
                self._on_log(held_back)

    def last_line(self) -> str:
        """Return the last line of a truncated log, to show how far the job is; "" for any other log."""
        if not self._is_truncated:
            return ""
        lines = self._last_lines(4096)
        if not lines:
            return ""
        return lines[-1].strip()[-200:]

    def _show_new_lines(self, give_up: Callable[[], bool]) -> None:
        """Pass on the log up to its last known size, a chunk at a time, as far as the budget allows."""
        if self._on_log is None:
            return
        while not self._is_truncated and self._bytes_read < self.size:
            data = self._host.read(self._path, _CHUNK_BYTES, self._bytes_read)
            if not data:
                return
            self._bytes_read += len(data)
            lines = self._decoder.decode(self._filter.feed(data)).splitlines(keepends=True)
            fitting_lines, cost = _first_lines_that_fit(lines, self._budget.head_bytes)
            self._budget.head_bytes -= cost

            text = "".join(fitting_lines)
            if len(fitting_lines) < len(lines):
                self._is_truncated = True
                text += _TRUNCATION_NOTE.format(name="/".join(self._path.parts[-2:]))
            if text:
                self._on_log(text)
            if give_up():
                return

    def _take_tail(self) -> str:
        """Return the end of the log under a heading, and charge it to the budget."""
        allowed_bytes = self._budget.tail_bytes / 4  # so that further attempts always have some left
        last_first = reversed(self._last_lines(_TAIL_BYTES))
        fitting_lines, cost = _first_lines_that_fit(last_first, allowed_bytes)
        self._budget.tail_bytes -= cost
        return "ci-gen: the end of the log:\n" + "".join(reversed(fitting_lines))

    def _last_lines(self, size: int) -> list[str]:
        """Return the lines in about the last `size` bytes of the log, with secrets hidden."""
        # The first bytes may be the end of a secret, so as many as the longest one has are dropped.
        margin = max(map(len, self._secrets.parts), default=0)
        length = size + margin
        data = self._host.read(self._path, length, -length) or b""
        data = SecretFilter(self._secrets).feed(data)
        lines = data[margin:].decode(errors="replace").splitlines(keepends=True)
        if len(lines) > 1:
            del lines[0]  # it is probably incomplete
        return lines


def _first_lines_that_fit(lines: Iterable[str], max_bytes: float) -> tuple[list[str], int]:
    """Return the first lines that fit into so many bytes of a CI log, and the bytes that they take."""
    fitting = []
    total = 0
    for line in lines:
        cost = len(line.encode()) + _BYTES_ADDED_TO_A_LINE
        if total + cost > max_bytes:
            break
        fitting.append(line)
        total += cost
    return fitting, total
