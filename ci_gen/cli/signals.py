"""Turns SIGINT, SIGTERM and SIGHUP into a request to stop, so that submitted jobs are cancelled first."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field


@dataclass
class StopRequest:
    """Tells a command whether a signal has asked it to stop."""

    event: threading.Event = field(default_factory=threading.Event)  # set by the first signal
    exit_code: int | None = None  # 128 plus the number of that signal, such as 130 or 143


@contextlib.contextmanager
def stop_on_signals() -> Iterator[StopRequest]:
    """Yield a request that the first signal sets. While the context lasts, signals do nothing else."""
    stop = StopRequest()

    def request_stop(signal_number: int, _: object) -> None:
        if stop.exit_code is None:
            stop.exit_code = 128 + signal_number
            # Event.set takes a lock that the interrupted code may hold, so it is left to a thread.
            threading.Thread(target=stop.event.set).start()

    signal_numbers = [signal.SIGINT, signal.SIGTERM]
    is_under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    if not is_under_nohup:
        signal_numbers.append(signal.SIGHUP)

    previous_handlers = {}
    for number in signal_numbers:
        previous_handlers[number] = signal.signal(number, request_stop)
    try:
        yield stop
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
