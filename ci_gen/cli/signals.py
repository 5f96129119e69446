"""Turns SIGINT and SIGTERM into a request to stop, so that submitted jobs are cancelled first."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field


@dataclass
class Stop:
    event: threading.Event = field(default_factory=threading.Event)
    exit_code: int | None = None  # 130 or 143, once a signal has come


@contextlib.contextmanager
def stop_on_signals() -> Iterator[Stop]:
    stop = Stop()

    def handle(number: int, _: object) -> None:
        if stop.exit_code is None:
            stop.exit_code = 128 + number
            # Event.set takes a lock that the interrupted code may hold, so it is left to a thread.
            threading.Thread(target=stop.event.set).start()

    wanted = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    # Under nohup, a hang-up is to be ignored.
    numbers = [n for n in wanted if n != signal.SIGHUP or signal.getsignal(n) != signal.SIG_IGN]
    earlier = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
