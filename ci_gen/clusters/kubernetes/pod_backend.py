"""What the back ends that run pods have in common: kubectl, and logs that must be fetched."""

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

from ci_gen.clusters.backend import Backend, ClusterJob, State, error_output
from ci_gen.clusters.hosts.host import Host, Unreachable
from ci_gen.clusters.kubernetes.entrypoint import UNSHARED_PATHS
from ci_gen.clusters.kubernetes.logs import PodLogs
from ci_gen.clusters.kubernetes.states import ApiObject, PodsState
from ci_gen.clusters.settings import Cluster, NodePaths
from ci_gen.results.environment import IMAGE_FILE
from ci_gen.results.result import Cause

# Errors of kubectl and xpk that may pass by themselves.
TRANSIENT_ERROR = re.compile(
    r"Unable to connect|connection (refused|reset)|connection to the server|i/o timeout|\(Timeout\)|timed out"
    r"|deadline exceeded|TooManyRequests|ServiceUnavailable|InternalError|currently unable|\bEOF\b"
    r"|exceeded quota|etcdserver|code=(429|5[0-9][0-9])",
    re.IGNORECASE,
)
_TERMINATION_SECONDS = 45  # How long deleted pods get to end and to print their output.


class PodBackend(Backend):
    """A back end whose tasks are pods. It saves their logs, and the output that they send through them."""

    def __init__(self, cluster: Cluster, host: Host, env: Mapping[str, str], stop: threading.Event) -> None:
        super().__init__(cluster, host, env, stop)
        self._logs: dict[str, PodLogs] = {}  # By the job's name.
        self._cancelled_names: set[str] = set()

    @property
    def kubectl(self) -> tuple[str, ...]:
        """The start of a kubectl command for this cluster."""
        return ("kubectl",)

    @property
    def shares_files(self) -> bool:
        """Whether the pods see the job's folder under the same path as the launcher does."""
        return False

    @abc.abstractmethod
    def delete(self, job: ClusterJob) -> None:
        """Remove the job and its pods from the cluster, without waiting for them."""

    def site(self, root: Path, output: Path, scratch: Path) -> NodePaths:
        if self.shares_files:
            return super().site(root, output, scratch)
        return UNSHARED_PATHS

    def cancel(self, job: ClusterJob) -> None:
        self._cancelled_names.add(job.name)
        self.delete(job)

    def observe(self, job: ClusterJob, state: State) -> State:
        """Follow the logs of the pods that have started, and record which image they run."""
        if not isinstance(state, PodsState):
            return state

        if job.name not in self._logs:
            self._logs[job.name] = PodLogs(job, self.kubectl, self.env)
        self._logs[job.name].follow(state.pods)

        image_file = job.folder / IMAGE_FILE
        if state.image_id and state.image_id != self.host.note(image_file):
            self.host.write({image_file: state.image_id})
        return state

    def conclude(self, job: ClusterJob, state: State) -> State:
        """Save the rest of the logs, delete the job, and unpack its output."""
        logs = self._logs.pop(job.name, None) or PodLogs(job, self.kubectl, self.env)
        # A finished pod's log disappears with the job. Other pods end only once the job is deleted.
        logs.drain(time.monotonic() + self.timeouts.command_timeout, self.stop, finished_only=True)
        if job.name not in self._cancelled_names:
            with contextlib.suppress(Unreachable):  # It has ended, and its time to live will remove it.
                self.delete(job)
        logs.drain(time.monotonic() + _TERMINATION_SECONDS, self.stop, finished_only=False)

        has_output = logs.close(unpacks=not self.shares_files)
        if state.cause is Cause.COMPLETED and not has_output:
            cause = Cause.CANCELLED if self.stop.is_set() else Cause.LOST
            detail = "the job completed, but its output did not come back through the log"
            return dataclasses.replace(state, cause=cause, detail=detail)
        return state

    def get_objects(self, *arguments: str) -> list[ApiObject]:
        """Return the objects that `kubectl get` lists with these arguments. Raise Unreachable if it fails."""
        reply = self.ask(*self.kubectl, "get", *arguments, "--output=json")
        if reply.ok:
            with contextlib.suppress(ValueError, KeyError):
                return list(json.loads(reply.output)["items"])
        raise Unreachable(error_output(reply))
