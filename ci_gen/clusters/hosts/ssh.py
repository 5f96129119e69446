"""The Host that is behind SSH. It needs bash, rsync and the usual file commands, and nothing of ci-gen."""

from __future__ import annotations

import contextlib
import logging
import os
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from ci_gen.base.errors import InputError, bad_input
from ci_gen.base.process import CommandResult
from ci_gen.clusters.hosts.host import (
    LARGEST_COPIED_FILE,
    LOCK_FILE,
    CodeToCopy,
    Host,
    UnexpandedVariables,
    Unreachable,
    has_launcher_ended,
)
from ci_gen.clusters.hosts.rsync import download_folder, upload_code
from ci_gen.clusters.hosts.shell import EXIT_NO, RemoteShell, quoted

logger = logging.getLogger(__name__)

# Defines `make FOLDER...`. It tries three times, since another job's clean-up may remove an empty parent.
_MAKE_FUNCTION = 'make() { mkdir -p "$@" 2>/dev/null || mkdir -p "$@" 2>/dev/null || mkdir -p "$@"; }'


class SshHost(Host):
    """Does each operation with a small bash script on a login node. Host documents the methods."""

    is_remote = True

    def __init__(
        self, shell: RemoteShell, select_variables: Callable[[Mapping[str, str]], Mapping[str, str]]
    ) -> None:
        """`select_variables` picks, from the variables of a login, those that commands get."""
        self.variables = UnexpandedVariables()
        self._shell = shell
        self._select_variables = select_variables

    def connect(self, on_wait: Callable[[str], None] | None = None) -> None:
        self._shell.on_wait = on_wait
        login_variables = self._shell.retry_during_outage(self._login_variables)
        self.variables = self._select_variables(login_variables)

    def has(self, program: str) -> bool:
        script = f"command -v {shlex.quote(program)}"
        return self._shell.retry_during_outage(lambda: self._run_cached(script)).ok

    def run(
        self,
        argv: Sequence[str],
        *,
        must_finish: bool = False,
        secrets: Sequence[str] = (),
        lock_file: Path | None = None,
    ) -> CommandResult:
        try:
            login_variables = self._login_variables()
            unwanted = login_variables.keys() - self._select_variables(login_variables).keys()
            lines = [f"unset {shlex.join(unwanted)}"]
            for name in secrets:
                lines.append(f"export {name}={shlex.quote(self._shell.env[name])}")
            if lock_file:
                lines.append(f"{{ exec 9>>{quoted(lock_file)} && flock 9; }} 2>/dev/null")
            lines.append(shlex.join(argv))
            # Many sites put the scheduler's commands on the PATH of a login shell only.
            return self._shell.run_script("\n".join(lines), login=True, must_finish=must_finish)
        except Unreachable as error:
            return CommandResult(None, b"", str(error))

    def read(self, file: Path, limit: int, offset: int = 0) -> bytes | None:
        if offset >= 0:
            tail_start = f"+{offset + 1}"  # tail counts from 1.
        else:
            tail_start = str(-offset)
        lines = [
            f"[[ -e {quoted(file)} ]] || exit {EXIT_NO}",
            f"exec <{quoted(file)} || exit",
            f"tail -c {tail_start} | head -c {limit}",
        ]
        reply = self._shell.run_file_script("read", file, "\n".join(lines))
        if not reply.ok:
            return None
        return reply.output

    def size(self, path: Path) -> int | None:
        lines = [
            f"path={quoted(path)}",
            f"[[ -e $path ]] || exit {EXIT_NO}",
            'if [[ -f $path ]]; then wc -c <"$path"; else echo 0; fi',
        ]
        reply = self._shell.run_file_script("read", path, "\n".join(lines))
        if not reply.ok:
            return None
        return int(reply.stdout)

    def list(self, folder: Path, pattern: str) -> Sequence[Path]:
        script = _listing_script(_glob(folder, pattern))
        return _listed_paths(self._shell.run_file_script("read", folder, script))

    def write(self, files: Mapping[Path, str], folders: Sequence[Path] = ()) -> None:
        needed_folders = [file.parent for file in files]
        needed_folders += folders
        lines = [_MAKE_FUNCTION, "set -e", f"make {quoted(*needed_folders)}"]
        for file, text in files.items():
            temporary = quoted(file.with_name(f".{os.urandom(6).hex()}.tmp"))
            lines.append(f"printf %s {shlex.quote(text)} >{temporary}")
            lines.append(f"mv -f {temporary} {quoted(file)}")
        self._shell.run_file_script("write to", needed_folders[0], "\n".join(lines))

    def remove(self, paths: Sequence[Path], if_empty: Sequence[Path] = ()) -> Sequence[Path]:
        globs = " ".join(_glob(path.parent, path.name) for path in paths)
        lines = [f"rm -rf {globs}", f"rmdir {quoted(*if_empty)}", _listing_script(globs)]
        all_paths = [*paths, *if_empty]
        reply = self._shell.run_file_script("remove", all_paths[0], "\n".join(lines), is_long=True)
        return _listed_paths(reply)

    def put(self, code: CodeToCopy, destination: Path, cache: Path) -> None:
        if not self.has("rsync"):
            raise bad_input(f"{self._shell.name} has no rsync", "Ask the site to install it.")
        upload_code(self._shell, code, destination, cache)

    def link(self, folder: Path, destination: Path, is_editable: bool) -> None:
        source = quoted(folder)
        target = quoted(destination)
        lines = [
            _MAKE_FUNCTION,
            "set -e",
            f"make {target}",
            f"cp -al {source}/. {target} 2>/dev/null || {{ rm -rf {target} && cp -a {source} {target}; }}",
        ]
        if is_editable:
            # rsync writes each file anew, which undoes its link.
            options = f"--archive --ignore-times --max-size={LARGEST_COPIED_FILE} --exclude=.git"
            lines.append(f"rsync {options} {source}/ {target}/")
        self._shell.run_file_script("write to", destination, "\n".join(lines), is_long=True)

    def get(self, folder: Path, destination: Path) -> str | None:
        return download_folder(self._shell, folder, destination)

    @contextlib.contextmanager
    def lock(self, folder: Path) -> Iterator[None]:
        lock_file = folder / LOCK_FILE
        connection = self._shell.connection
        # The connection learns of the lock first, so that the launcher's death can never leave it held.
        connection.keep_lock(lock_file)
        try:
            self._take_lock(lock_file)
        except InputError:
            connection.forget_lock(lock_file)
            raise

        try:
            yield
        finally:
            # If the host is unreachable, the connection keeps the lock and frees it when it ends.
            with contextlib.suppress(Unreachable):
                self._remove_lock(lock_file)
                connection.forget_lock(lock_file)

    def shown(self, path: Path) -> str:
        return f"{self._shell.name}:{path}"

    def _take_lock(self, lock_file: Path) -> None:
        """Take a lock, even from a launcher of this machine that has died. Raise Busy if it is in use."""
        holder = self._try_lock(lock_file)
        if holder is not None and has_launcher_ended(holder):
            logger.debug("taking over %s from %s, which has ended", lock_file, holder)
            self._remove_lock(lock_file)
            holder = self._try_lock(lock_file)
        if holder is not None:
            raise self._busy_error(lock_file.parent, holder)

    def _try_lock(self, lock_file: Path) -> str | None:
        """Take a lock and return None, or else return the launcher that holds it."""
        lines = [
            _MAKE_FUNCTION,
            f"{self._shell.connection.lock_function}make {quoted(lock_file.parent)} || exit",
            f"take {quoted(lock_file)}",
            f"case $? in 0) ;; 1) cat {quoted(lock_file)} && exit {EXIT_NO} ;; *) exit 1 ;; esac",
        ]
        reply = self._shell.run_file_script("write to", lock_file.parent, "\n".join(lines))
        if reply.ok:
            return None
        launcher, _, _connection_id = reply.stdout.rpartition("#")
        return launcher

    def _remove_lock(self, lock_file: Path) -> None:
        self._shell.run_file_script("remove", lock_file, f"rm -f {quoted(lock_file)}")

    def _login_variables(self) -> dict[str, str]:
        """Return the variables that a login shell has on the host."""
        variables = {}
        for entry in os.fsdecode(self._run_cached("env -0").output).split("\0"):
            if entry:
                name, _, value = entry.partition("=")
                variables[name] = value
        return variables

    def _run_cached(self, script: str) -> CommandResult:
        """Run a script in a login shell, once for all jobs of this process."""
        return self._shell.connection.cached(script, lambda: self._shell.run_script(script, login=True))


def _glob(folder: Path, pattern: str) -> str:
    """Return a shell word that matches a pattern in a folder, with everything but * quoted."""
    quoted_pattern = "*".join(shlex.quote(part) for part in pattern.split("*"))
    return f"{quoted(folder)}/{quoted_pattern}"


def _listing_script(globs: str) -> str:
    """Return bash that prints the existing paths that match these shell words, each ended by a NUL."""
    return f'for path in {globs}; do [[ ! -e $path ]] || printf "%s\\0" "$path"; done'


def _listed_paths(reply: CommandResult) -> list[Path]:
    """Return the paths that `_listing_script` printed, sorted."""
    names = os.fsdecode(reply.output).split("\0")
    return sorted(Path(name) for name in names if name)
