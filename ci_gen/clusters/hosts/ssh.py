"""A host behind SSH. It needs bash, rsync and the usual file commands, and nothing of ci-gen."""

from __future__ import annotations

import contextlib
import os
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from ci_gen.base.errors import InputError, bad_input
from ci_gen.base.process import Reply
from ci_gen.clusters.hosts import rsync
from ci_gen.clusters.hosts.host import LOCK_FILE, AsWritten, CodeToCopy, Host, Unreachable, has_ended
from ci_gen.clusters.hosts.shell import NO, Shell, quoted

# Another job's clean-up may remove an empty parent at the same moment.
_MAKE = 'make() { mkdir -p "$@" 2>/dev/null || mkdir -p "$@" 2>/dev/null || mkdir -p "$@"; }\n'


class SshHost(Host):
    is_remote = True

    def __init__(self, shell: Shell, environment: Callable[[Mapping[str, str]], Mapping[str, str]]) -> None:
        """`environment` picks, from the variables of a login, those that commands get."""
        self.variables = AsWritten()
        self._shell = shell
        self._environment = environment

    def connect(self, on_wait: Callable[[str], None] | None = None) -> None:
        self._shell.on_wait = on_wait
        self.variables = self._environment(self._shell.patiently(self._login))

    def has(self, program: str) -> bool:
        return self._shell.patiently(lambda: self._ask_once(f"command -v {shlex.quote(program)}")).ok

    def run(
        self,
        argv: Sequence[str],
        *,
        must_finish: bool = False,
        secrets: Sequence[str] = (),
        turn: Path | None = None,
    ) -> Reply:
        try:
            login = self._login()
            lines = [
                f"unset {shlex.join(login.keys() - self._environment(login).keys())}",
                *(f"export {name}={shlex.quote(self._shell.env[name])}" for name in secrets),
                *([f"{{ exec 9>>{quoted(turn)} && flock 9; }} 2>/dev/null"] if turn else []),
                shlex.join(argv),
            ]
            # Many sites put the scheduler's commands on the PATH of a login shell only.
            return self._shell.bash("\n".join(lines), login=True, must_finish=must_finish)
        except Unreachable as error:
            return Reply(None, b"", str(error))

    def read(self, file: Path, limit: int, offset: int = 0) -> bytes | None:
        start = f"+{offset + 1}" if offset >= 0 else -offset
        script = f"[[ -e {quoted(file)} ]] || exit {NO}\nexec <{quoted(file)} || exit\n"
        reply = self._shell.files("read", file, f"{script}tail -c {start} | head -c {limit}")
        return reply.output if reply.ok else None

    def size(self, path: Path) -> int | None:
        script = (
            f'if [[ -f $path ]]; then wc -c <"$path"; elif [[ -e $path ]]; then echo 0; else exit {NO}; fi'
        )
        reply = self._shell.files("read", path, f"path={quoted(path)}\n{script}")
        return int(reply.stdout) if reply.ok else None

    def list(self, folder: Path, pattern: str) -> Sequence[Path]:
        return _paths(self._shell.files("read", folder, _listing(_pattern(folder, pattern))))

    def write(self, files: Mapping[Path, str], folders: Sequence[Path] = ()) -> None:
        needed = [*(file.parent for file in files), *folders]
        lines = [f"{_MAKE}set -e", f"make {quoted(*needed)}"]
        for file, text in files.items():
            draft = quoted(file.with_name(f".{os.urandom(6).hex()}.tmp"))
            lines += [f"printf %s {shlex.quote(text)} >{draft}", f"mv -f {draft} {quoted(file)}"]
        self._shell.files("write to", needed[0], "\n".join(lines))

    def remove(self, paths: Sequence[Path], if_empty: Sequence[Path] = ()) -> Sequence[Path]:
        patterns = " ".join(_pattern(path.parent, path.name) for path in paths)
        script = f"rm -rf {patterns}\nrmdir {quoted(*if_empty)}\n{_listing(patterns)}"
        return _paths(self._shell.files("remove", [*paths, *if_empty][0], script, is_long=True))

    def put(self, code: CodeToCopy, destination: Path, cache: Path) -> None:
        if not self.has("rsync"):
            raise bad_input(f"{self._shell.name} has no rsync", "Ask the site to install it.")
        rsync.put(self._shell, code, destination, cache)

    def link(self, folder: Path, destination: Path, own_files: Sequence[str]) -> None:
        source, target = quoted(folder), quoted(destination)
        lines = [
            f"{_MAKE}set -e",
            f"make {target}",
            f"cp -al {source}/. {target} 2>/dev/null || {{ rm -rf {target} && cp -a {source} {target}; }}",
        ]
        for name in own_files:
            original, own = quoted(folder / name), quoted(destination / name)
            lines.append(f"[[ ! -f {original} ]] || {{ rm -f {own} && cp -p {original} {own}; }}")
        self._shell.files("write to", destination, "\n".join(lines), is_long=True)

    def get(self, folder: Path, destination: Path) -> str | None:
        return rsync.get(self._shell, folder, destination)

    @contextlib.contextmanager
    def lock(self, folder: Path) -> Iterator[None]:
        file, connection = folder / LOCK_FILE, self._shell.connection
        # Listed before it is taken, so that at no moment would our death leave it held.
        connection.hold(file)
        try:
            holder = self._take(file)
            if holder is not None and has_ended(holder):
                self._shell.files("remove", file, f"rm -f {quoted(file)}")
                holder = self._take(file)
            if holder is not None:
                raise self._busy(folder, holder)
        except InputError:
            connection.let_go(file)
            raise
        try:
            yield
        finally:
            with contextlib.suppress(Unreachable):  # then it stays listed, and the connection's end frees it
                self._shell.files("remove", file, f"rm -f {quoted(file)}")
                connection.let_go(file)

    def _take(self, lock: Path) -> str | None:
        """Take the lock, or return the launcher that holds it."""
        lines = [
            f"{_MAKE}{self._shell.connection.lock_function}make {quoted(lock.parent)} || exit",
            f"take {quoted(lock)}",
            f"case $? in 0) ;; 1) cat {quoted(lock)} && exit {NO} ;; *) exit 1 ;; esac",
        ]
        reply = self._shell.files("write to", lock.parent, "\n".join(lines))
        return None if reply.ok else reply.stdout.rpartition("#")[0]

    def shown(self, path: Path) -> str:
        return f"{self._shell.name}:{path}"

    def _login(self) -> dict[str, str]:
        entries = os.fsdecode(self._ask_once("env -0").output).split("\0")
        return dict(entry.partition("=")[::2] for entry in entries if entry)

    def _ask_once(self, script: str) -> Reply:
        return self._shell.connection.once(script, lambda: self._shell.bash(script, login=True))


def _pattern(folder: Path, pattern: str) -> str:
    return f"{quoted(folder)}/{'*'.join(map(shlex.quote, pattern.split('*')))}"


def _listing(patterns: str) -> str:
    return f'for path in {patterns}; do [[ ! -e $path ]] || printf "%s\\0" "$path"; done'


def _paths(reply: Reply) -> list[Path]:
    return sorted(Path(name) for name in os.fsdecode(reply.output).split("\0") if name)
