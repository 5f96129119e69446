"""One status call a round for all the jobs that this process has on a scheduler."""

from __future__ import annotations

import contextlib
import queue
import random
import threading
import time
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from ci_gen.clusters.backend import FORGOTTEN, Backend, ClusterJob, State


@dataclass(frozen=True)
class PollResult:
    asked: float  # time.monotonic() before the call, so the state is no older than this
    state: State | Exception


_lock = threading.Lock()
_pollers: dict[Hashable, _Poller] = {}


@contextlib.contextmanager
def answers(backend: Backend, job: ClusterJob) -> Iterator[queue.SimpleQueue[PollResult]]:
    """The job's state after each round. Rounds have their own thread, so a slow one holds up no launcher."""
    key: Hashable = (backend.cluster.type, frozenset(backend.address.items()), frozenset(backend.env.items()))
    inbox: queue.SimpleQueue[PollResult] = queue.SimpleQueue()
    with _lock:
        is_first = key not in _pollers
        if is_first:
            _pollers[key] = _Poller(backend)
        poller = _pollers[key]
        poller.members[job] = (inbox, backend.timeouts.poll_interval)
        if is_first:
            poller.start()
    try:
        yield inbox
    finally:
        with _lock:
            del poller.members[job]
            if not poller.members:
                del _pollers[key]
                poller.done.set()


class _Poller(threading.Thread):
    def __init__(self, backend: Backend) -> None:
        super().__init__(name="poller", daemon=True)
        self.done = threading.Event()
        self.backend = type(backend)(backend.cluster, backend.env, self.done)
        self.members: dict[ClusterJob, tuple[queue.SimpleQueue[PollResult], float]] = {}

    def run(self) -> None:
        # The first rounds come sooner, so that a short job or a hopeless request is soon known.
        early = 1.0
        while not self.done.wait(min(early, self._interval()) * random.uniform(0.9, 1.1)):
            early = min(2 * early, 86400)
            self._round()

    def _interval(self) -> float:
        with _lock:
            return min((interval for _, interval in self.members.values()), default=0)

    def _round(self) -> None:
        with _lock:
            inboxes = {job: inbox for job, (inbox, _) in self.members.items()}
        if not inboxes:
            return
        asked = time.monotonic()
        try:
            states = self.backend.poll(list(inboxes))
        except Exception as error:  # each launcher raises it again in its own thread, or waits it out
            for inbox in inboxes.values():
                inbox.put(PollResult(asked, error))
        else:
            for job, inbox in inboxes.items():
                inbox.put(PollResult(asked, states.get(job.name, FORGOTTEN)))
