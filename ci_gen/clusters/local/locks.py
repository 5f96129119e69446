"""Locks by which all launchers on this machine, of any user, share out its GPUs and ports."""

from __future__ import annotations

import contextlib
import fcntl
import os
import random
import socket
from collections.abc import Mapping
from pathlib import Path

FOLDER_VARIABLE = "CI_GEN_LOCKS"  # for runners in separate containers, which must mount one folder for this
_DEFAULT_FOLDER = "/tmp/ci-gen-locks"  # not under $TMPDIR, which differs from one user to the next
_PORTS = range(20000, 30000)  # below those that the system gives to outgoing connections


class Locks:
    """A lock lasts until it is released or this process ends, however that happens."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._folder = Path(env.get(FOLDER_VARIABLE) or _DEFAULT_FOLDER)
        self._held: dict[str, int] = {}

    def take(self, name: str) -> bool:
        """Take the lock if it is free, and say whether it was."""
        descriptor = self._open(name.replace("/", "_"))
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return False
        self._held[name] = descriptor
        return True

    def release(self, name: str) -> None:
        os.close(self._held.pop(name))

    def take_port(self) -> int:
        """Return a port that nothing listens on, and that no other job has been given."""
        while True:
            port = random.choice(_PORTS)
            if _can_listen(port) and self.take(f"port-{port}"):
                return port

    def _open(self, name: str) -> int:
        with contextlib.suppress(FileExistsError):
            self._folder.mkdir(parents=True)
            self._folder.chmod(0o1777)
        path = self._folder / name
        # In a folder that all may write to, O_CREAT can fail on another user's file. Reading is enough.
        with contextlib.suppress(FileExistsError, PermissionError):
            descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL, 0o444)
            os.fchmod(descriptor, 0o444)  # whatever the umask
            return descriptor
        return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)


def _can_listen(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True
