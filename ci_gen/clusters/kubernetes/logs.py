"""Saves pods' logs while they live, since a deadline or one failed rank deletes them."""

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
from ci_gen.clusters.kubernetes.entrypoint import END, mark
from ci_gen.clusters.kubernetes.output_archive import unpack
from ci_gen.clusters.kubernetes.states import Pod

_PIECE = 64 * 1024


class PodLogs:
    """All the pods of one job, into its one log."""

    def __init__(self, job: ClusterJob, kubectl: Sequence[str], env: Mapping[str, str]) -> None:
        self._job, self._kubectl, self._env = job, kubectl, env
        self._streams: dict[str, _Stream] = {}
        self._counted: str | None = None  # the one pod whose output counts, where pods replace each other

    def follow(self, pods: Iterable[Pod]) -> None:
        """Starts on new pods, and goes on where a connection broke."""
        for pod in pods:
            if pod.replaces_others:
                self._counted = pod.name
            if pod.name not in self._streams:
                self._streams[pod.name] = _Stream(self._job, pod)
            self._streams[pod.name].pod = pod
            self._streams[pod.name].connect(self._kubectl, self._env)

    def drain(self, deadline: float, stop: threading.Event, finished_only: bool) -> None:
        streams = [one for one in self._streams.values() if one.pod.is_finished or not finished_only]
        for is_second_try in (False, True):
            for stream in streams:
                if is_second_try and stream.pod.is_finished and finished_only and not stop.is_set():
                    stream.connect(self._kubectl, self._env)
                while stream.is_connected and time.monotonic() < deadline and not stop.is_set():
                    time.sleep(0.02)

    def close(self, unpacks: bool) -> bool:
        """Whether every pod's output came through."""
        arrived = []
        for stream in sorted(self._streams.values(), key=lambda stream: stream.pod.task):
            stream.disconnect()
            with stream.parcel:
                if unpacks and self._counted in (None, stream.pod.name) and stream.pod.brings_output:
                    output, task = self._job.output, stream.pod.task
                    arrived.append(stream.is_complete and unpack(stream.parcel, output, task))
        return not unpacks or (bool(arrived) and all(arrived))


class _Stream:
    def __init__(self, job: ClusterJob, pod: Pod) -> None:
        self.job, self.pod = job, pod
        self.parcel: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115 - PodLogs.close closes it
        self.is_complete = False
        self._mark = mark(job.name).encode()
        self._child: subprocess.Popen[bytes] | None = None
        self._reader: threading.Thread | None = None
        self._stamp = b""  # of the last line saved
        self._lines_at_stamp = 0

    @property
    def is_connected(self) -> bool:
        return self._reader is not None and self._reader.is_alive()

    def connect(self, kubectl: Sequence[str], env: Mapping[str, str]) -> None:
        if self.is_connected or self.is_complete:
            return
        since = [f"--since-time={self._stamp.decode()}"] if self._stamp else []
        argv = [
            *kubectl,
            "logs",
            self.pod.name,
            f"--container={self.pod.container}",
            "--follow",
            "--timestamps",
        ]
        self._child = start([*argv, *since], env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        self._reader = threading.Thread(target=self._read, args=(self._child,), daemon=True)
        self._reader.start()

    def disconnect(self) -> None:
        if self._child and self._reader and self.is_connected:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._child.pid, signal.SIGKILL)
            self._reader.join(1)

    def _read(self, child: subprocess.Popen[bytes]) -> None:
        assert child.stdout
        # Kubernetes goes back to the whole second, so lines that we have come again.
        known_stamp, known_lines = self._stamp, self._lines_at_stamp
        with child, self.job.log.open("ab", buffering=0) as log:
            is_new = continues = False
            while piece := child.stdout.readline(_PIECE):
                label = b""
                if not continues:
                    stamp, _, piece = piece.partition(b" ")
                    known_lines -= stamp == known_stamp
                    is_new = is_new or stamp > known_stamp or (stamp == known_stamp and known_lines < 0)
                    label = self.pod.label.encode()
                    if not (stamp[:4].isdigit() and stamp.isascii()):  # the kubelet's own complaint
                        continue
                    if is_new:
                        self._lines_at_stamp = self._lines_at_stamp + 1 if stamp == self._stamp else 1
                        self._stamp = stamp
                continues = not piece.endswith(b"\n")
                if is_new and (text := self._without_parcel(piece)):
                    log.write(label + text)

    def _without_parcel(self, line: bytes) -> bytes:
        text, is_marked, data = line.partition(self._mark)
        if not is_marked:
            return line
        if data.strip() == END:
            self.is_complete = True
        else:
            with contextlib.suppress(binascii.Error):  # the archive's checksum will notice
                self.parcel.write(base64.b64decode(data))
        return text and text + b"\n"
