"""File locks through which all launchers on this machine, of any user, share its GPUs and ports."""

from __future__ import annotations

import contextlib
import fcntl
import os
import random
import socket
from collections.abc import Mapping
from pathlib import Path

# Names another folder for the locks. Runners in separate containers must all mount the same one.
_FOLDER_VARIABLE = "CI_GEN_LOCKS"
_DEFAULT_FOLDER = "/tmp/ci-gen-locks"  # Not under $TMPDIR, which differs from one user to the next.
_PORTS = range(20000, 30000)  # Below those that the system gives to outgoing connections.


class Locks:
    """The named locks of one process. Each lasts until it is released or the process ends in any way."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._folder = Path(env.get(_FOLDER_VARIABLE) or _DEFAULT_FOLDER)
        self._descriptors: dict[str, int] = {}  # Of the locks that are held, by name.

    def take(self, name: str) -> bool:
        """Take the lock if it is free, and return whether it was."""
        descriptor = self._open_lock_file(name.replace("/", "_"))
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return False
        self._descriptors[name] = descriptor
        return True

    def release(self, name: str) -> None:
        """Release a lock that this object holds."""
        os.close(self._descriptors.pop(name))

    def take_port(self) -> int:
        """Lock and return a port that nothing listens on, and that no other job has been given."""
        while True:
            port = random.choice(_PORTS)
            if _can_listen(port) and self.take(f"port-{port}"):
                return port

    def _open_lock_file(self, name: str) -> int:
        """Open a lock file for reading, which is enough to lock it. A new one is readable by all users."""
        with contextlib.suppress(FileExistsError):
            self._folder.mkdir(parents=True)
            self._folder.chmod(0o1777)

        path = self._folder / name
        # In a folder that all may write to, O_CREAT can fail on another user's file.
        with contextlib.suppress(FileExistsError, PermissionError):
            descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL, 0o444)
            os.fchmod(descriptor, 0o444)  # The umask may have removed some of these bits.
            return descriptor
        return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)


def _can_listen(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True
