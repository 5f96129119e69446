"""The one SSH connection that this process has to a host. It also holds our locks there."""

from __future__ import annotations

import atexit
import contextlib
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

T = TypeVar("T")
MARK = "-- ci-gen --"  # what comes before it was printed by the user's own start-up files
STALE_MINUTES = 2  # a lock whose holder has not been heard of for this long is free

_RENEWAL = 20
_SESSIONS = 6  # at once; by default sshd allows 10 on a connection
_GRACE = 2.0  # seconds that connecting still gets after a stop, so that jobs can be cancelled
# Before the next try. Many sites ban an address for a few refused logins in a row.
_PAUSE, _PAUSE_IF_REFUSED = 1.0, 60.0
# These are meant for the user's own logins, and would break ours.
_OPTIONS = ("-T", "-oRemoteCommand=none", "-oPermitLocalCommand=no", "-oClearAllForwardings=yes")
_MASTER = ("-oControlMaster=yes", "-oControlPersist=no", "-oServerAliveInterval=15")
_OUTAGE = re.compile(
    r"Connection (refused|reset|closed)|timed out|unreachable|No route|Broken pipe|not responding"
    r"|closed by remote|booting up|no answer"
)
_REMEDIES = {
    "Host key verification failed": "Check the host's key, and add it to ~/.ssh/known_hosts.",
    "Permission denied|Too many authentication": "Give ssh a key that the host accepts, as with ssh-add.",
    "Could not resolve": "Check the name, and its entry in ~/.ssh/config.",
}
_TAKE = """\
me={me}
take() {{
  (set -C; echo "$me" >"$1") 2>/dev/null && return
  if [[ ! -s $1 ]] && ! echo "$me" >"$1.$$"; then rm -f "$1" "$1.$$"; return 2; fi
  rm -f "$1.$$"
  [[ $(<"$1") == "${{me%.*}}".* || -z $(find "$1" -mmin -{minutes}) ]] && echo "$me" >"$1"
}}
"""
# Its input is a pipe from the launcher. So it ends, and frees the locks, however the launcher ends.
_SESSION = """\
trap 'for lock in "${locks[@]}"; do [[ $(<"$lock") == "$me" ]] && rm -f "$lock"; done' EXIT
for lock in "${locks[@]}"; do take "$lock"; done
"""


class Connection:
    def __init__(self, name: str, env: Mapping[str, str]) -> None:
        self.name = name
        self.may_prompt = os.isatty(0) and not env.get("CI")
        self.env = dict(env) if self.may_prompt else {**env, "SSH_ASKPASS_REQUIRE": "never"}
        self.down_since: float | None = None
        self._folder = Path(tempfile.mkdtemp(prefix="ci-gen-", dir="/tmp"))  # a socket's path must be short
        self._session: subprocess.Popen[bytes] | None = None
        self._through: tuple[str, ...] = ()  # the options that lead a command through the connection
        self._count = 0  # of the tries to connect
        self._has_worked = False
        self._failure: tuple[float, Exception] | None = None  # stands until that time
        self._locks: set[Path] = set()
        self._turns: dict[Hashable, threading.Lock] = {}
        self._answers: dict[Hashable, Any] = {}
        self._opening, self._writing = threading.Lock(), threading.Lock()
        self._slots = threading.BoundedSemaphore(_SESSIONS)
        threading.Thread(target=self._renew, name="locks", daemon=True).start()
        atexit.register(self._close)

    @contextlib.contextmanager
    def session(self, stop: threading.Event, timeout: float) -> Iterator[tuple[str, ...]]:
        """The start of a command line that runs something on the host. Connects first, if need be."""
        with self._opening:
            if not self._session or self._session.poll() is not None:
                self._reopen(stop, timeout)
        with self._slots:
            yield ("ssh", *_OPTIONS, "-oBatchMode=yes", "-oControlMaster=no", *self._through, "--", self.name)

    @property
    def lock_function(self) -> str:
        """Bash that defines `take FILE`, which gives 1 if another launcher has that lock, 2 on an error."""
        # With the count, the session of a dropped connection frees none of the next one's locks.
        me = f"{this_launcher()}#{self._folder.name}.{self._count}"
        return _TAKE.format(me=shlex.quote(me), minutes=STALE_MINUTES)

    def hold(self, lock: Path) -> None:
        """Keep a lock fresh, take it again after a dropped connection, and free it when that ends."""
        self._change_locks(self._locks.add, lock)

    def let_go(self, lock: Path) -> None:
        self._change_locks(self._locks.discard, lock)

    def once(self, key: Hashable, find: Callable[[], T]) -> T:
        """For all jobs. Those that come meanwhile wait for the first."""
        with self._turns.setdefault(key, threading.Lock()):
            if key not in self._answers:
                self._answers[key] = find()
            answer: T = self._answers[key]
        return answer

    def _change_locks(self, change: Callable[[Path], None], lock: Path) -> None:
        with self._writing:
            change(lock)
            self._send(self._list_locks())

    def _reopen(self, stop: threading.Event, timeout: float) -> None:
        if self._failure and time.monotonic() < self._failure[0]:
            raise self._failure[1]
        if (said := self._open(stop, timeout)) is None:
            self._has_worked, self._failure = True, None
            return
        hint = next((hint for words, hint in _REMEDIES.items() if re.search(words, said)), None)
        is_refused = bool(hint) or not _OUTAGE.search(said)
        error: Exception = Unreachable(said)
        # A host that has let us in before may have our job, so then every failure is waited out.
        if is_refused and not self._has_worked:
            hint = f"{hint or ''} 'ssh {self.name} true' must work without a prompt."
            error = bad_input(f"cannot connect to {self.name}: {said}", hint.strip())
        self._failure = time.monotonic() + (_PAUSE_IF_REFUSED if is_refused else _PAUSE), error
        raise error

    def _open(self, stop: threading.Event, timeout: float) -> str | None:
        """Returns what ssh said, if it failed."""
        self._count += 1
        options: tuple[str, ...]
        # Where each login needs a second factor, users keep a connection of their own open.
        if call(["ssh", "-Ocheck", "--", self.name], timeout=timeout, env=self.env).ok:
            options, self._through = ("-oControlMaster=no",), ()
        else:
            socket = f"-oControlPath={self._folder / str(self._count)}"
            # Without that proxy, a command would quietly make a connection of its own when ours is gone.
            options, self._through = (socket, *_MASTER), (socket, "-oProxyCommand=false")
        batch = () if self.may_prompt else ("-oBatchMode=yes",)
        ssh = ("ssh", *_OPTIONS, *batch, *options, "--", self.name, "bash -s")
        argv = ("sh", "-c", 'trap "" INT; exec "$@"', "sh", *ssh)  # Ctrl-C must leave us a way to cancel
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            session = start(
                argv, stdin=subprocess.PIPE, stdout=out, stderr=err, env=self.env, may_prompt=self.may_prompt
            )
            with self._writing:
                self._hang_up()
                self._session = session
                self._send(f"{self.lock_function}{self._list_locks()}\n{_SESSION}echo '{MARK}'")
            deadline = time.monotonic() + (3600 if self.may_prompt else timeout)
            while session.poll() is None and (now := time.monotonic()) < deadline:
                if MARK in _text(out):
                    return None
                deadline = min(deadline, now + _GRACE) if stop.is_set() else deadline
                time.sleep(0.02)
            silence = "" if session.poll() is not None else f"{self.name} gave no answer"
            session.kill()
            session.wait()
            return words(f"{_text(err)}\n{silence}") or words(_text(out)) or "Connection closed"

    def _list_locks(self) -> str:
        return f"locks=({shlex.join(map(str, self._locks))})"

    def _send(self, line: str) -> None:
        if self._session and self._session.stdin:
            with contextlib.suppress(OSError, ValueError):  # the next connection gets all that it needs
                self._session.stdin.write(os.fsencode(f"{line}\n"))
                self._session.stdin.flush()

    def _renew(self) -> None:
        while True:
            time.sleep(_RENEWAL)
            with self._writing:
                self._send('touch -c -- "${locks[@]}" 2>/dev/null')

    def _hang_up(self) -> None:
        """Commands that are still running go on to their end."""
        if self._session and self._session.stdin:
            with contextlib.suppress(OSError):
                self._session.stdin.close()

    def _close(self) -> None:
        self._hang_up()
        shutil.rmtree(self._folder, ignore_errors=True)


_lock = threading.Lock()
_connections: dict[Hashable, Connection] = {}


def connection_to(name: str, env: Mapping[str, str]) -> Connection:
    key = (name, env.get("PATH"))
    with _lock:
        if key not in _connections:
            if missing := next((one for one in ("ssh", "rsync") if not shutil.which(one, path=key[1])), None):
                hint = "Install it. Debian's packages are openssh-client and rsync."
                raise bad_input(f"{missing} is not on PATH, and is needed to reach {name}", hint)
            _connections[key] = Connection(name, env)
        return _connections[key]


def words(said: str) -> str:
    """On one line. A site's banner may come first, so the end is kept."""
    return " ".join(said.replace("@" * 8, "").split())[-600:]


def _text(file: IO[bytes]) -> str:
    return os.pread(file.fileno(), 1024 * 1024, 0).decode(errors="replace")
