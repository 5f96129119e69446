"""What the back ends that run pods have in common: kubectl, and a log that must be fetched."""

from __future__ import annotations

import abc
import contextlib
import dataclasses
import json
import re
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ci_gen.clusters.backend import Backend, ClusterJob, State, error_output
from ci_gen.clusters.hosts.host import Unreachable
from ci_gen.clusters.kubernetes.entrypoint import PRIVATE_SITE
from ci_gen.clusters.kubernetes.logs import PodLogs
from ci_gen.clusters.kubernetes.states import PodsState
from ci_gen.clusters.settings import Cluster, NodePaths
from ci_gen.results.environment import IMAGE_FILE
from ci_gen.results.result import Cause

PASSING_TROUBLE = re.compile(
    r"Unable to connect|connection (refused|reset)|connection to the server|i/o timeout|\(Timeout\)|timed out"
    r"|deadline exceeded|TooManyRequests|ServiceUnavailable|InternalError|currently unable|\bEOF\b"
    r"|exceeded quota|etcdserver|code=(429|5[0-9][0-9])",
    re.IGNORECASE,
)
_TERMINATION_SECONDS = 45


class PodBackend(Backend):
    def __init__(self, cluster: Cluster, env: Mapping[str, str], stop: threading.Event | None = None) -> None:
        super().__init__(cluster, env, stop)
        self._logs: dict[str, PodLogs] = {}
        self._cancelled: set[str] = set()

    @property
    def kubectl(self) -> tuple[str, ...]:
        return ("kubectl",)

    @property
    def shares_files(self) -> bool:
        return False

    def site(self, root: Path, output: Path, scratch: Path) -> NodePaths:
        return super().site(root, output, scratch) if self.shares_files else PRIVATE_SITE

    @abc.abstractmethod
    def delete(self, job: ClusterJob) -> None:
        """Removes the job and its pods, without waiting for them."""

    def cancel(self, job: ClusterJob) -> None:
        self._cancelled.add(job.name)
        self.delete(job)

    def observe(self, job: ClusterJob, state: State) -> State:
        if isinstance(state, PodsState):
            self._logs.setdefault(job.name, PodLogs(job, self.kubectl, self.env)).follow(state.pods)
            if state.image_id and state.image_id != self.host.note(job.folder / IMAGE_FILE):
                self.host.write({job.folder / IMAGE_FILE: state.image_id})
        return state

    def conclude(self, job: ClusterJob, state: State) -> State:
        logs = self._logs.pop(job.name, None) or PodLogs(job, self.kubectl, self.env)
        logs.drain(time.monotonic() + self.timeouts.command_timeout, self.stop, finished_only=True)
        if job.name not in self._cancelled:
            with contextlib.suppress(Unreachable):  # it has ended, and its time to live will remove it
                self.delete(job)
        logs.drain(time.monotonic() + _TERMINATION_SECONDS, self.stop, finished_only=False)
        if not logs.close(unpacks=not self.shares_files) and state.cause is Cause.COMPLETED:
            detail = "the job completed, but its output did not come back through the log"
            return dataclasses.replace(
                state, cause=Cause.CANCELLED if self.stop.is_set() else Cause.LOST, detail=detail
            )
        return state

    def get(self, *arguments: str) -> list[dict[str, Any]]:
        reply = self.ask(*self.kubectl, "get", *arguments, "--output=json")
        with contextlib.suppress(ValueError, KeyError):
            if reply.ok:
                return list(json.loads(reply.output)["items"])
        raise Unreachable(error_output(reply))
