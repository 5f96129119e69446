"""Polls a scheduler in the background, with one status call for all the jobs that this process has there."""

from __future__ import annotations

import contextlib
import queue
import random
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

from ci_gen.base.text import short_hash
from ci_gen.clusters.backend import FORGOTTEN, Backend, ClusterJob, State, open_backend

_DAY_SECONDS = 86400


@dataclass(frozen=True)
class PollResult:
    """A job's state after one round of polling, or the error that the round raised."""

    asked_at: float  # time.monotonic() before the call, so the state is no older than this
    state: State | Exception


@dataclass(frozen=True)
class _Subscription:
    inbox: queue.SimpleQueue[PollResult]
    poll_interval: float


_lock = threading.Lock()  # guards `_pollers`, and each poller's subscriptions
_pollers: dict[str, _Poller] = {}


@contextlib.contextmanager
def poll_in_background(backend: Backend, job: ClusterJob) -> Iterator[queue.SimpleQueue[PollResult]]:
    """Yield a queue that gets the job's state after each round of polling.

    Jobs on the same scheduler share one thread, so a slow round holds up no launcher.
    """
    key = _scheduler_key(backend)
    inbox: queue.SimpleQueue[PollResult] = queue.SimpleQueue()
    with _lock:
        is_first_job = key not in _pollers
        if is_first_job:
            _pollers[key] = _Poller(backend)
        poller = _pollers[key]
        poller.subscriptions[job] = _Subscription(inbox, backend.timeouts.poll_interval)
        if is_first_job:
            poller.start()
    try:
        yield inbox
    finally:
        with _lock:
            del poller.subscriptions[job]
            if not poller.subscriptions:
                del _pollers[key]
                poller.done.set()


def _scheduler_key(backend: Backend) -> str:
    """Return a key that back ends share if their commands reach the same scheduler."""
    route = (backend.cluster.type, sorted(backend.address.items()), sorted(backend.env.items()))
    return short_hash(repr(route), 32)


class _Poller(threading.Thread):
    """The thread that polls one scheduler until `done` is set."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(name="poller", daemon=True)
        self.done = threading.Event()
        self.subscriptions: dict[ClusterJob, _Subscription] = {}
        # A back end of its own, which the first job's stop does not interrupt.
        self._backend = open_backend(backend.cluster, backend.env, self.done)

    def run(self) -> None:
        # The first rounds come sooner, so that a short job or a rejected request is soon known.
        # The random factor keeps many launchers from asking the scheduler at the same moment.
        longest_pause = 1.0
        while True:
            pause = min(longest_pause, self._shortest_interval()) * random.uniform(0.9, 1.1)
            if self.done.wait(pause):
                return
            longest_pause = min(2 * longest_pause, _DAY_SECONDS)
            self._poll_all_jobs()

    def _shortest_interval(self) -> float:
        with _lock:
            intervals = [subscription.poll_interval for subscription in self.subscriptions.values()]
        return min(intervals, default=0)

    def _poll_all_jobs(self) -> None:
        with _lock:
            inboxes = {job: subscription.inbox for job, subscription in self.subscriptions.items()}
        if not inboxes:
            return
        asked_at = time.monotonic()
        try:
            states = self._backend.poll(list(inboxes))
        except Exception as error:  # each launcher raises it again in its own thread, or waits it out
            for inbox in inboxes.values():
                inbox.put(PollResult(asked_at, error))
            return
        for job, inbox in inboxes.items():
            inbox.put(PollResult(asked_at, states.get(job.name, FORGOTTEN)))
