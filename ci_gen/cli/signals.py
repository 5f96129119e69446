"""Turns SIGINT, SIGTERM and SIGHUP into a request to stop, so that submitted jobs are cancelled first."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

_END_OF_SIGNALS = 0  # no signal has this number


@dataclass
class StopRequest:
    """Tells a command whether a signal has asked it to stop."""

    event: threading.Event = field(default_factory=threading.Event)  # set by the first signal
    exit_code: int | None = None  # 128 plus the number of that signal, such as 130 or 143


@contextlib.contextmanager
def stop_on_signals() -> Iterator[StopRequest]:
    """Yield a request that the first signal sets. While the context lasts, signals do nothing else.

    A Python handler would not do. It runs only when the main thread wakes, and on a busy machine another
    thread may receive the signal while that one sleeps on. The wake-up pipe is written by any thread.
    """
    signal_numbers = [signal.SIGINT, signal.SIGTERM]
    is_under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    if not is_under_nohup:
        signal_numbers.append(signal.SIGHUP)

    stop = StopRequest()
    read_end, write_end = os.pipe()
    os.set_blocking(write_end, False)
    listener = threading.Thread(target=_listen, args=(read_end, signal_numbers, stop), daemon=True)
    listener.start()

    previous_pipe = signal.set_wakeup_fd(write_end)
    previous_handlers = {}
    for number in signal_numbers:
        previous_handlers[number] = signal.signal(number, lambda _number, _frame: None)
    try:
        yield stop
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(previous_pipe)
        os.write(write_end, bytes([_END_OF_SIGNALS]))
        listener.join()
        os.close(read_end)
        os.close(write_end)


def _listen(pipe: int, signal_numbers: Collection[int], stop: StopRequest) -> None:
    """Read the numbers of signals from the wake-up pipe, and make the first of ours a request to stop."""
    while True:
        number = os.read(pipe, 1)[0]
        if number == _END_OF_SIGNALS:
            return
        if number in signal_numbers and stop.exit_code is None:
            stop.exit_code = 128 + number
            stop.event.set()
