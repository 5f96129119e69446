"""Saves the logs of a job's pods while they live, since a deadline or one failed rank deletes them.

The output archives that the pods print are taken out of the log, and unpacked at the end.
"""

from __future__ import annotations

import base64
import binascii
import contextlib
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import IO

from ci_gen.base.process import start
from ci_gen.clusters.backend import ClusterJob
from ci_gen.clusters.kubernetes.entrypoint import END_OF_LOG, launcher_prefix
from ci_gen.clusters.kubernetes.output_archive import unpack_output
from ci_gen.clusters.kubernetes.states import Pod

_CHUNK_BYTES = 64 * 1024  # A longer line is read in several chunks.


class PodLogs:
    """Follows all the pods of one job, and appends their lines to the job's one log."""

    def __init__(self, job: ClusterJob, kubectl: Sequence[str], env: Mapping[str, str]) -> None:
        self._job = job
        self._kubectl = kubectl
        self._env = env
        self._streams: dict[str, _LogStream] = {}  # By the pod's name.
        # Where pods replace each other, this names the latest. Only its output counts.
        self._latest_restart: str | None = None

    def follow(self, pods: Iterable[Pod]) -> None:
        """Start to follow the pods that are new, and reconnect to those whose connection broke."""
        for pod in pods:
            if pod.replaces_others:
                self._latest_restart = pod.name
            if pod.name not in self._streams:
                self._streams[pod.name] = _LogStream(self._job, pod)
            stream = self._streams[pod.name]
            stream.pod = pod
            stream.connect(self._kubectl, self._env)

    def drain(self, deadline: float, stop: threading.Event, finished_only: bool) -> None:
        """Wait until the logs have been read to their end, or until the deadline or a stop.

        With `finished_only`, wait only for pods that have finished, and reconnect once to each whose
        log is incomplete.
        """
        streams = list(self._streams.values())
        if finished_only:
            streams = [stream for stream in streams if stream.pod.is_finished]

        for stream in streams:
            stream.wait(deadline, stop)
        if finished_only:
            for stream in streams:
                if not stop.is_set():
                    stream.connect(self._kubectl, self._env)
                    stream.wait(deadline, stop)

    def close(self, unpacks: bool) -> bool:
        """Stop following, and with `unpacks`, unpack the pods' output. Return False if any is missing."""
        arrivals = []
        for stream in sorted(self._streams.values(), key=lambda stream: stream.pod.task):
            stream.disconnect()
            with stream.archive:
                if unpacks and self._output_counts(stream.pod):
                    arrivals.append(stream.unpack())

        if not unpacks:
            return True
        return bool(arrivals) and all(arrivals)

    def _output_counts(self, pod: Pod) -> bool:
        return pod.sends_output and self._latest_restart in (None, pod.name)


class _LogStream:
    """Reads one pod's log through `kubectl logs`, in a thread, across broken connections."""

    def __init__(self, job: ClusterJob, pod: Pod) -> None:
        self.job = job
        self.pod = pod
        self.archive: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115 - PodLogs.close closes it
        self.is_complete = False  # Whether the entrypoint's last line has arrived.
        self._launcher_prefix = launcher_prefix(job.name).encode()
        self._kubectl_process: subprocess.Popen[bytes] | None = None
        self._reader: threading.Thread | None = None
        # How far the log has been saved: the last line's timestamp, and how many lines had that one.
        self._last_timestamp = b""
        self._lines_at_last_timestamp = 0

    @property
    def is_connected(self) -> bool:
        return self._reader is not None and self._reader.is_alive()

    def connect(self, kubectl: Sequence[str], env: Mapping[str, str]) -> None:
        """Start to read after the last saved line, unless that is under way or the log is complete."""
        if self.is_connected or self.is_complete:
            return
        argv = [*kubectl, "logs", self.pod.name, f"--container={self.pod.container}"]
        argv += ["--follow", "--timestamps"]
        if self._last_timestamp:
            argv.append(f"--since-time={self._last_timestamp.decode()}")
        self._kubectl_process = start(argv, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        self._reader = threading.Thread(target=self._save_lines, args=(self._kubectl_process,), daemon=True)
        self._reader.start()

    def wait(self, deadline: float, stop: threading.Event) -> None:
        """Wait until the connection ends, or until the deadline or a stop."""
        while self.is_connected and time.monotonic() < deadline and not stop.is_set():
            time.sleep(0.02)

    def disconnect(self) -> None:
        if self._kubectl_process and self._reader and self.is_connected:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._kubectl_process.pid, signal.SIGKILL)
            self._reader.join(1)

    def unpack(self) -> bool:
        """Unpack the pod's archive into the job's output folder. Return whether it had arrived intact."""
        if not self.is_complete:
            return False
        return unpack_output(self.archive, self.job.output, self.pod.task)

    def _save_lines(self, kubectl: subprocess.Popen[bytes]) -> None:
        """Append what kubectl prints to the job's log, without timestamps or lines saved before."""
        assert kubectl.stdout
        # Kubernetes rounds --since-time down to the second, so the first lines may be old ones.
        resume_timestamp = self._last_timestamp
        old_lines_left = self._lines_at_last_timestamp  # Of those with exactly that timestamp.
        has_caught_up = False
        is_line_start = True

        with kubectl, self.job.log.open("ab", buffering=0) as log:
            while True:
                chunk = kubectl.stdout.readline(_CHUNK_BYTES)
                if not chunk:
                    return

                label = b""
                if is_line_start:
                    label = self.pod.label.encode()
                    timestamp, _, chunk = chunk.partition(b" ")
                    if timestamp == resume_timestamp and old_lines_left > 0:
                        old_lines_left -= 1
                    elif timestamp >= resume_timestamp:
                        has_caught_up = True
                    if not _is_timestamp(timestamp):
                        continue  # This is an error message from the kubelet.
                    if has_caught_up:
                        self._count_line(timestamp)
                is_line_start = chunk.endswith(b"\n")

                if has_caught_up:
                    text = self._extract_archive_data(chunk)
                    if text:
                        log.write(label + text)

    def _count_line(self, timestamp: bytes) -> None:
        if timestamp == self._last_timestamp:
            self._lines_at_last_timestamp += 1
        else:
            self._last_timestamp = timestamp
            self._lines_at_last_timestamp = 1

    def _extract_archive_data(self, line: bytes) -> bytes:
        """Save the part of a line that is meant for the launcher, and return the rest."""
        text, prefix, data = line.partition(self._launcher_prefix)
        if not prefix:
            return line

        if data.strip() == END_OF_LOG:
            self.is_complete = True
        else:
            with contextlib.suppress(binascii.Error):  # The archive's checksum will show the damage.
                self.archive.write(base64.b64decode(data))

        if text:  # The workload's last line had no newline.
            return text + b"\n"
        return b""


def _is_timestamp(word: bytes) -> bool:
    return word[:4].isdigit() and word.isascii()
