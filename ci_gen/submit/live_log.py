"""Follows an attempt's log as it grows, in bounded memory, and keeps secrets out of it."""

from __future__ import annotations

import codecs
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

CHUNK = 256 * 1024

_HIDDEN = b"***"
_SHORTEST_LINE = 8  # of a secret with several lines; shorter ones, such as a lone brace, give nothing away


class Secrets:
    """The run script hides them in the workload's output. This covers set-up lines and the scheduler too."""

    def __init__(self, values: Iterable[str]) -> None:
        parts = set()
        for value in values:
            lines = value.strip().encode(errors="surrogateescape").splitlines()
            parts |= {line for line in lines if len(lines) == 1 or len(line) >= _SHORTEST_LINE}
        self.parts = sorted(parts, key=len, reverse=True)

    def hide(self, data: bytes) -> bytes:
        for part in self.parts:
            data = data.replace(part, _HIDDEN)
        return data

    def hide_in(self, text: str) -> str:
        return self.hide(text.encode(errors="replace")).decode(errors="replace")

    def undecided(self, data: bytes) -> int:
        """How many bytes at the end may be the start of a secret."""
        sizes = (size for part in self.parts for size in range(1, len(part)) if data.endswith(part[:size]))
        return max(sizes, default=0)

    def scrub(self, log: Path) -> None:
        if not self.parts or not log.exists():
            return
        clean = log.with_name(f".{log.name}.clean")
        with clean.open("wb") as file:
            file.writelines(_Reader(log, self).chunks(to_the_end=True))
        clean.replace(log)


class _Reader:
    def __init__(self, path: Path, secrets: Secrets) -> None:
        self.path = path
        self.secrets = secrets
        self.offset = 0
        self.held = b""

    def chunks(self, to_the_end: bool) -> Iterator[bytes]:
        try:
            file: BinaryIO = self.path.open("rb")
        except OSError:
            return
        with file:
            file.seek(self.offset)
            while data := file.read(CHUNK):
                self.offset += len(data)
                data = self.secrets.hide(self.held + data)
                cut = len(data) - self.secrets.undecided(data)
                self.held = data[cut:]
                yield data[:cut]
        if to_the_end:
            rest, self.held = self.held, b""
            yield rest


class LiveLog:
    def __init__(self, path: Path, secrets: Secrets, on_log: Callable[[str], None] | None) -> None:
        self.path = path
        self.size = 0
        self._on_log = on_log
        self._reader = _Reader(path, secrets)
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def has_grown(self) -> bool:
        """Since the last call. Opening the file makes NFS ask the server for its size."""
        before = self.size
        try:
            with self.path.open("rb") as file:
                self.size = file.seek(0, 2)
        except OSError:
            return False
        return self.size != before

    def show(self, seconds: float = 0.2) -> None:
        """Passes on what is new, for no longer than this, so that a flood cannot hold off a stop."""
        deadline = time.monotonic() + seconds
        self._pass_on(lambda: time.monotonic() > deadline, to_the_end=False)

    def show_rest(self, give_up: Callable[[], bool]) -> None:
        self._pass_on(give_up, to_the_end=True)

    def _pass_on(self, give_up: Callable[[], bool], to_the_end: bool) -> None:
        if self._on_log is None:
            return
        for chunk in self._reader.chunks(to_the_end):
            if text := self._decoder.decode(chunk):
                self._on_log(text)
            if give_up():
                return
