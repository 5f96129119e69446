"""A job's state in words: said when it changes, and again now and then, since CI kills a silent job."""

from __future__ import annotations

import time
from collections.abc import Callable

from ci_gen.base.scalars import format_duration


class StatusLine:
    def __init__(self, say: Callable[[str], None], heartbeat: float) -> None:
        self._say = say
        self._heartbeat = heartbeat
        self._text = ""
        self._changed = self._spoke = time.monotonic()

    def set(self, text: str) -> None:
        if text != self._text:
            self._text = text
            self._changed = self._spoke = time.monotonic()
            self._say(text)

    def beat(self) -> None:
        now = time.monotonic()
        if now - self._spoke >= self._heartbeat:
            self._spoke = now
            self._say(f"{self._text}, for {format_duration(now - self._changed)} now")
