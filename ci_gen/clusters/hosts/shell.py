"""Runs bash on a host behind SSH, and tells a failed command from a lost connection."""

from __future__ import annotations

import os
import re
import shlex
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from ci_gen.base.errors import InputError, bad_input
from ci_gen.base.process import Reply, ask
from ci_gen.clusters.hosts.connection import MARK, Connection, connection_to, words
from ci_gen.clusters.hosts.host import Unreachable
from ci_gen.clusters.settings import Timeouts

T = TypeVar("T")
NO = 3  # the exit code with which one of our scripts answers no

_LONG = 6 * 3600  # for copying and removing whole folders; ssh notices a dead connection itself
# All goes through standard input, so neither a secret nor our quoting meets the user's own shell. The braces
# keep a script that arrives in part from running, and the last line shows that the answer came whole.
_FRAME = "set +exv\n{{ echo '{mark}'; echo '{mark}' >&2; (\n{script}\n) </dev/null; echo \"{mark}$?\"; }}\n"
_ANSWER = re.compile(rf".*?{MARK}\n(.*){MARK}([0-9]+)\n".encode(), re.DOTALL)
# How a command finds that the shared connection has gone, which tells a user nothing.
_SHARING = re.compile(r"^(Control socket|kex_exchange|.*from master failed|.*UNKNOWN port).*", re.MULTILINE)


class Shell:
    def __init__(self, name: str, env: Mapping[str, str], timeouts: Timeouts, stop: threading.Event) -> None:
        self.name = name
        self.env = env  # the launcher's
        self.timeouts = timeouts
        self.stop = stop
        self.on_wait: Callable[[str], None] | None = None

    @cached_property
    def connection(self) -> Connection:
        return connection_to(self.name, self.env)

    def bash(
        self, script: str, login: bool = False, is_long: bool = False, must_finish: bool = False
    ) -> Reply:
        """Runs it once, or raises Unreachable."""
        reply = self.here(
            lambda ssh: (*ssh, "bash -l -s" if login else "bash -s"),
            os.fsencode(_FRAME.format(mark=MARK, script=script)),
            lambda reply: _ANSWER.match(reply.output),
            is_long,
            must_finish,
        )
        output, code = _ANSWER.findall(reply.output)[0]
        return Reply(int(code), output, reply.stderr.rpartition(f"{MARK}\n")[2])

    def files(self, verb: str, path: Path, script: str, is_long: bool = False) -> Reply:
        """Runs a script that can be repeated safely. It has worked, or else answered NO."""
        reply = self.patiently(lambda: self.bash(script, is_long=is_long, must_finish=is_long))
        if reply.code not in (0, NO):
            raise self.failure(verb, path, reply)
        return reply

    def failure(self, verb: str, path: Path, reply: Reply) -> InputError:
        message = f"cannot {verb} {self.name}:{path}: {words(reply.stderr)}"
        return bad_input(message, "Check the workdir's path, space and permissions.")

    def patiently(self, action: Callable[[], T]) -> T:
        began, pause = time.monotonic(), 0.5
        if self.stop.is_set() and self.connection.down_since:
            raise Unreachable(f"{self.name} does not answer, and there is no time left to wait")
        while True:
            try:
                return action()
            except Unreachable as error:
                waited = time.monotonic() - min(began, self.connection.down_since or began)
                if not self.on_wait or self.stop.is_set() or waited > self.timeouts.outage_timeout:
                    raise
                self.on_wait(str(error))
            self.stop.wait(min(pause, self.timeouts.poll_interval))
            pause = min(2 * pause, 60)

    def here(
        self,
        argv: Callable[[Sequence[str]], Sequence[str]],
        stdin: bytes,
        is_answer: Callable[[Reply], object],
        is_long: bool,
        must_finish: bool = False,
    ) -> Reply:
        """Runs a program on this machine. `argv` gets the words that start a command on the host."""
        connection, limit = self.connection, self.timeouts.command_timeout
        try:
            with connection.session(self.stop, limit) as ssh:
                reply = ask(
                    argv(ssh),
                    env=connection.env,
                    timeout=_LONG if is_long else limit,
                    stop=self.stop,
                    must_finish=must_finish,
                    stdin=stdin,
                )
            if not is_answer(reply):
                said = words(_SHARING.sub("", reply.stderr.rpartition(MARK)[2])) or "the connection was lost"
                raise Unreachable(f"{self.name}: {said}")
        except Unreachable:
            connection.down_since = connection.down_since or time.monotonic()
            raise
        connection.down_since = None
        return reply


def quoted(*paths: Path) -> str:
    return shlex.join(map(str, paths))
