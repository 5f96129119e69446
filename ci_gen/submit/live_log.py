"""Follows an attempt's log as it grows, in bounded memory, and keeps secrets out of it."""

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

CHUNK = 256 * 1024

_TAIL_BYTES = 64 * 1024
_LINE_COST = 32  # GitLab's runner puts a time stamp before each line
_CUT = "\nci-gen: the log is too long to show. Its end will follow, and all of it will be in {name}\n"


@dataclass
class LogBudget:
    """How much more of its jobs' logs a command may print. GitLab cuts a CI job's log at 4 MiB, and the
    verdict comes last."""

    heads: float = 2.5 * MIB
    tails: float = 0.5 * MIB  # for the ends of logs that did not fit

    @classmethod
    def of_console(cls) -> LogBudget:
        return cls(math.inf) if sys.stdout.isatty() and not os.environ.get("CI") else cls()


class LiveLog:
    def __init__(
        self, host: Host, path: Path, secrets: Secrets, on_log: Callable[[str], None] | None, room: LogBudget
    ) -> None:
        self.size = 0
        self._host = host
        self._path = path
        self._on_log = on_log
        self._room = room
        self._offset = 0
        self._is_cut = False
        self._stream = SecretFilter(secrets)
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    @property
    def is_shown(self) -> bool:
        return self._on_log is not None and not self._is_cut

    def has_grown(self) -> bool:
        """Since the last call."""
        before, self.size = self.size, self._host.size(self._path) or self.size
        return self.size != before

    def show(self, seconds: float = 0.2) -> None:
        """Passes on what is new, for no longer than this, so that a flood cannot hold off a stop."""
        deadline = time.monotonic() + seconds
        self._pass_on(lambda: time.monotonic() > deadline)

    def show_rest(self, give_up: Callable[[], bool]) -> None:
        if self._on_log is None or (give_up() and self._host.is_remote):
            return
        self.has_grown()
        self._pass_on(give_up)
        if self._is_cut:
            # A quarter, so that further attempts always find some room.
            end, cost = _fitting(reversed(self._last_lines(_TAIL_BYTES)), self._room.tails / 4)
            self._room.tails -= cost
            self._on_log("".join(["ci-gen: the end of the log:\n", *reversed(end)]))
        elif self._offset >= self.size and (rest := self._decoder.decode(self._stream.pending, final=True)):
            self._on_log(rest)

    def last_line(self) -> str:
        """Of a log that has been cut, to show how far the job is."""
        return "".join(self._last_lines(4096)[-1:]).strip()[-200:] if self._is_cut else ""

    def _pass_on(self, give_up: Callable[[], bool]) -> None:
        while self._on_log and self.is_shown and self._offset < self.size:
            data = self._host.read(self._path, CHUNK, self._offset)
            if not data:
                return
            self._offset += len(data)
            lines = self._decoder.decode(self._stream.feed(data)).splitlines(keepends=True)
            shown, cost = _fitting(lines, self._room.heads)
            self._room.heads -= cost
            self._is_cut = len(shown) < len(lines)
            if text := "".join(shown) + _CUT.format(name="/".join(self._path.parts[-2:])) * self._is_cut:
                self._on_log(text)
            if give_up():
                return

    def _last_lines(self, size: int) -> list[str]:
        secrets = self._stream.secrets
        # The first bytes may be the end of a secret.
        margin = len(secrets.parts[0]) if secrets.parts else 0
        data = SecretFilter(secrets).feed(self._host.read(self._path, size + margin, -size - margin) or b"")
        lines = data[margin:].decode(errors="replace").splitlines(keepends=True)
        return lines[1:] or lines


def _fitting(lines: Iterable[str], room: float) -> tuple[list[str], int]:
    """The first lines that fit, and what they cost."""
    taken, total = [], 0
    for line in lines:
        cost = len(line.encode()) + _LINE_COST
        if total + cost > room:
            break
        taken.append(line)
        total += cost
    return taken, total
