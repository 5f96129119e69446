"""The one SSH connection that this process has to a host. It also holds the process's locks there."""

from __future__ import annotations

import atexit
import contextlib
import logging
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, TypeVar

from ci_gen.base.errors import bad_input
from ci_gen.base.process import call, start
from ci_gen.clusters.hosts.host import Unreachable, this_launcher

logger = logging.getLogger(__name__)

T = TypeVar("T")

# Our scripts print this first. Whatever comes before it was printed by the user's start-up files.
OUTPUT_MARK = "-- ci-gen --"

_STALE_LOCK_MINUTES = 2  # A lock that has not been renewed for this long is free.
_LOCK_RENEWAL_SECONDS = 20
_MAX_SESSIONS = 6  # By default sshd allows 10 at once on a connection.
_GRACE_SECONDS = 2.0  # Connecting goes on for this long after a stop, so that jobs can be cancelled.
_PROMPT_SECONDS = 3600  # How long a user gets to type a password.
_RETRY_SECONDS = 1.0
_RETRY_SECONDS_IF_REFUSED = 60.0  # Many sites ban an address for a few refused logins in a row.
_MESSAGE_LENGTH = 600

# These turn off settings that are meant for the user's own logins, and would break ours.
_SSH_OPTIONS = ("-T", "-oRemoteCommand=none", "-oPermitLocalCommand=no", "-oClearAllForwardings=yes")
_MASTER_OPTIONS = ("-oControlMaster=yes", "-oControlPersist=no", "-oServerAliveInterval=15")

# Errors of ssh that may pass by themselves.
_OUTAGE = re.compile(
    r"Connection (refused|reset|closed)|timed out|unreachable|No route|Broken pipe|not responding"
    r"|closed by remote|booting up|no answer"
)
# Errors of ssh that the user must fix, as patterns, each with a hint.
_HINTS = {
    "Host key verification failed": "Check the host's key, and add it to ~/.ssh/known_hosts.",
    "Permission denied|Too many authentication": "Give ssh a key that the host accepts, as with ssh-add.",
    "Could not resolve": "Check the name, and its entry in ~/.ssh/config.",
}

# A lock file is taken if it is new, is ours from an earlier connection, or is stale.
_TAKE_FUNCTION = """\
me={me}
take() {{
  (set -C; echo "$me" >"$1") 2>/dev/null && return
  if [[ ! -s $1 ]] && ! echo "$me" >"$1.$$"; then rm -f "$1" "$1.$$"; return 2; fi
  rm -f "$1.$$"
  [[ $(<"$1") == "${{me%.*}}".* || -z $(find "$1" -mmin -{minutes}) ]] && echo "$me" >"$1"
}}
"""
# The shell that runs this reads from a pipe from the launcher.
# So it ends, and frees the locks, however the launcher ends.
_HOLD_LOCKS = """\
trap 'for lock in "${locks[@]}"; do [[ $(<"$lock") == "$me" ]] && rm -f "$lock"; done' EXIT
for lock in "${locks[@]}"; do take "$lock"; done
"""


class SshConnection:
    """A connection that all commands to one host share, and that is opened again when it drops.

    It is kept open by one long-lived shell on the host, which also renews and frees the locks.
    """

    def __init__(self, name: str, env: Mapping[str, str]) -> None:
        self.name = name
        self.may_prompt = os.isatty(0) and not env.get("CI")
        self.env = dict(env)
        if not self.may_prompt:
            self.env["SSH_ASKPASS_REQUIRE"] = "never"
        self.down_since: float | None = None  # When the current outage began.

        # Not under $TMPDIR, because a socket's path must be short.
        self._socket_folder = Path(tempfile.mkdtemp(prefix="ci-gen-", dir="/tmp"))
        self._shell: subprocess.Popen[bytes] | None = None  # The ssh that runs the long-lived shell.
        self._sharing_options: tuple[str, ...] = ()  # These send a command through the connection.
        self._connect_count = 0
        self._has_ever_connected = False
        self._last_error: Exception | None = None  # Raised again, without connecting, until `_retry_at`.
        self._retry_at = 0.0

        self._lock_files: set[Path] = set()
        self._cache: dict[Hashable, Any] = {}
        self._cache_mutexes: dict[Hashable, threading.Lock] = {}
        self._connect_mutex = threading.Lock()
        self._shell_mutex = threading.Lock()  # Guards the shell's input and `_lock_files`.
        self._session_slots = threading.BoundedSemaphore(_MAX_SESSIONS)

        threading.Thread(target=self._renew_locks_forever, name="locks", daemon=True).start()
        atexit.register(self._close)

    @contextlib.contextmanager
    def session(self, stop: threading.Event, timeout: float) -> Iterator[tuple[str, ...]]:
        """Yield the start of a command line that runs something on the host. Connect first if needed."""
        with self._connect_mutex:
            if self._shell is None or self._shell.poll() is not None:
                self._connect(stop, timeout)
        with self._session_slots:
            options = (*_SSH_OPTIONS, "-oBatchMode=yes", "-oControlMaster=no", *self._sharing_options)
            yield ("ssh", *options, "--", self.name)

    @property
    def lock_function(self) -> str:
        """Bash that defines `take FILE`, which returns 1 if another launcher has that lock, 2 on an error."""
        # The count keeps the shell of a dropped connection from freeing the next connection's locks.
        holder = f"{this_launcher()}#{self._socket_folder.name}.{self._connect_count}"
        return _TAKE_FUNCTION.format(me=shlex.quote(holder), minutes=_STALE_LOCK_MINUTES)

    def keep_lock(self, lock_file: Path) -> None:
        """Renew a lock from now on, take it again after a reconnect, and free it when the connection ends."""
        with self._shell_mutex:
            self._lock_files.add(lock_file)
            self._send_to_shell(self._locks_assignment())

    def forget_lock(self, lock_file: Path) -> None:
        """Undo `keep_lock`. The file itself is left as it is."""
        with self._shell_mutex:
            self._lock_files.discard(lock_file)
            self._send_to_shell(self._locks_assignment())

    def cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the value for a key, computing it once for all jobs. Other threads wait for the first."""
        with self._cache_mutexes.setdefault(key, threading.Lock()):
            if key not in self._cache:
                self._cache[key] = compute()
            value: T = self._cache[key]
        return value

    def _connect(self, stop: threading.Event, timeout: float) -> None:
        """Open the connection. Raise InputError if the first login is refused, or else Unreachable."""
        if self._last_error is not None and time.monotonic() < self._retry_at:
            raise self._last_error

        failure = self._start_shell(stop, timeout)
        if failure is None:
            self._has_ever_connected = True
            self._last_error = None
            return

        hint = _hint_for(failure)
        is_refused = bool(hint) or not _OUTAGE.search(failure)
        # A host that has let us in before may be running our job, so then every failure is waited out.
        if is_refused and not self._has_ever_connected:
            hint = f"{hint} 'ssh {self.name} true' must work without a prompt.".strip()
            self._last_error = bad_input(f"cannot connect to {self.name}: {failure}", hint)
        else:
            self._last_error = Unreachable(failure)

        pause = _RETRY_SECONDS_IF_REFUSED if is_refused else _RETRY_SECONDS
        logger.debug("could not connect to %s; not trying again for %g s", self.name, pause)
        self._retry_at = time.monotonic() + pause
        raise self._last_error

    def _start_shell(self, stop: threading.Event, timeout: float) -> str | None:
        """Start the long-lived shell on the host. Return ssh's error message if that fails."""
        self._connect_count += 1
        options = [*_SSH_OPTIONS]
        if not self.may_prompt:
            options.append("-oBatchMode=yes")
        options += self._choose_master(timeout)
        ssh = ("ssh", *options, "--", self.name, "bash -s")
        # ssh ignores Ctrl-C, so that the connection is still there to cancel the jobs.
        argv = ("sh", "-c", 'trap "" INT; exec "$@"', "sh", *ssh)

        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            shell = start(
                argv,
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=stderr,
                env=self.env,
                may_prompt=self.may_prompt,
            )
            with self._shell_mutex:
                self._end_shell()
                self._shell = shell
                self._send_to_shell(
                    f"{self.lock_function}{self._locks_assignment()}\n{_HOLD_LOCKS}echo '{OUTPUT_MARK}'"
                )
            if self._wait_for_mark(shell, stdout, stop, timeout):
                return None

            timeout_message = ""
            if shell.poll() is None:
                timeout_message = f"{self.name} gave no answer"
            shell.kill()
            shell.wait()
            errors = one_line(f"{_read_text(stderr)}\n{timeout_message}")
            return errors or one_line(_read_text(stdout)) or "Connection closed"

    def _choose_master(self, timeout: float) -> tuple[str, ...]:
        """Decide whose master connection to use, set `_sharing_options`, and return the shell's options."""
        # Where each login needs a second factor, users keep a connection of their own open.
        if call(["ssh", "-Ocheck", "--", self.name], timeout=timeout, env=self.env).ok:
            logger.debug("using the user's own open connection to %s", self.name)
            self._sharing_options = ()
            return ("-oControlMaster=no",)

        logger.debug("opening a connection to %s", self.name)
        control_path = f"-oControlPath={self._socket_folder / str(self._connect_count)}"
        # Without the failing proxy, a command would quietly connect by itself when our connection is gone.
        self._sharing_options = (control_path, "-oProxyCommand=false")
        return (control_path, *_MASTER_OPTIONS)

    def _wait_for_mark(
        self, shell: subprocess.Popen[bytes], stdout: IO[bytes], stop: threading.Event, timeout: float
    ) -> bool:
        """Return whether the shell printed OUTPUT_MARK before it ended or the time ran out."""
        if self.may_prompt:
            timeout = _PROMPT_SECONDS
        deadline = time.monotonic() + timeout
        while shell.poll() is None and time.monotonic() < deadline:
            if OUTPUT_MARK in _read_text(stdout):
                return True
            if stop.is_set():
                deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
            time.sleep(0.02)
        return False

    def _locks_assignment(self) -> str:
        """Return the bash that sets the array `locks` to the lock files that this process holds."""
        paths = shlex.join(str(file) for file in self._lock_files)
        return f"locks=({paths})"

    def _send_to_shell(self, line: str) -> None:
        if self._shell is None or self._shell.stdin is None:
            return
        # If the shell is gone, the next one is sent all that it needs when it starts.
        with contextlib.suppress(OSError, ValueError):
            self._shell.stdin.write(os.fsencode(f"{line}\n"))
            self._shell.stdin.flush()

    def _renew_locks_forever(self) -> None:
        while True:
            time.sleep(_LOCK_RENEWAL_SECONDS)
            with self._shell_mutex:
                self._send_to_shell('touch -c -- "${locks[@]}" 2>/dev/null')

    def _end_shell(self) -> None:
        """Close the shell's input, which ends it. Commands that still use the connection can finish."""
        if self._shell is not None and self._shell.stdin is not None:
            with contextlib.suppress(OSError):
                self._shell.stdin.close()

    def _close(self) -> None:
        self._end_shell()
        shutil.rmtree(self._socket_folder, ignore_errors=True)


_connections_mutex = threading.Lock()
_connections: dict[Hashable, SshConnection] = {}


def connection_to(name: str, env: Mapping[str, str]) -> SshConnection:
    """Return this process's connection to a host. It is not opened until a command needs it."""
    search_path = env.get("PATH")
    key = (name, search_path)
    with _connections_mutex:
        if key not in _connections:
            for program in ("ssh", "rsync"):
                if not shutil.which(program, path=search_path):
                    hint = "Install it. Debian's packages are openssh-client and rsync."
                    raise bad_input(f"{program} is not on PATH, and is needed to reach {name}", hint)
            _connections[key] = SshConnection(name, env)
        return _connections[key]


def one_line(error_text: str) -> str:
    """Return ssh's error output on one line. Only the end is kept, since a site's banner may come first."""
    without_frame = error_text.replace("@" * 8, "")  # ssh draws a frame of these around its warnings.
    return " ".join(without_frame.split())[-_MESSAGE_LENGTH:]


def _hint_for(failure: str) -> str:
    for pattern, hint in _HINTS.items():
        if re.search(pattern, failure):
            return hint
    return ""


def _read_text(file: IO[bytes]) -> str:
    """Return the start of a file without moving its offset, which a running process shares."""
    return os.pread(file.fileno(), 1024 * 1024, 0).decode(errors="replace")
