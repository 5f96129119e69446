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
from ci_gen.base.process import CommandResult, run_stoppable
from ci_gen.clusters.hosts.connection import OUTPUT_MARK, SshConnection, connection_to, one_line
from ci_gen.clusters.hosts.host import Unreachable
from ci_gen.clusters.settings import Timeouts

T = TypeVar("T")

# The exit code with which one of our scripts answers "no", as in "no such file". It is not an error.
EXIT_NO = 3

# For copying and removing complete folders. ssh notices a dead connection by itself.
_LONG_TIMEOUT_SECONDS = 6 * 3600
_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 60

# A script goes through standard input, so that neither a secret nor our quoting meets the user's own shell.
# The braces keep a script from running if only part of it arrives.
# The last mark, with the exit code, shows that the answer is complete.
_WRAPPER = "set +exv\n{{ echo '{mark}'; echo '{mark}' >&2; (\n{script}\n) </dev/null; echo \"{mark}$?\"; }}\n"
_WRAPPED_OUTPUT = re.compile(rf".*?{OUTPUT_MARK}\n(.*){OUTPUT_MARK}([0-9]+)\n".encode(), re.DOTALL)
# What ssh prints when the shared connection has gone. These lines would tell a user nothing.
_SHARING_ERRORS = re.compile(
    r"^(Control socket|kex_exchange|.*from master failed|.*UNKNOWN port).*", re.MULTILINE
)


class RemoteShell:
    """Runs one job's scripts on a host, through the connection that all jobs share."""

    def __init__(self, name: str, env: Mapping[str, str], timeouts: Timeouts, stop: threading.Event) -> None:
        self.name = name
        self.env = env  # The launcher's variables.
        self.timeouts = timeouts
        self.stop = stop
        # Is told the reason for each wait. While it is None, outages are not waited for.
        self.on_wait: Callable[[str], None] | None = None

    @cached_property
    def connection(self) -> SshConnection:
        return connection_to(self.name, self.env)

    def run_script(
        self, script: str, login: bool = False, is_long: bool = False, must_finish: bool = False
    ) -> CommandResult:
        """Run a bash script once, and return its own output and exit code. Raise Unreachable otherwise."""
        bash = "bash -l -s" if login else "bash -s"
        reply = self.run_client(
            build_argv=lambda ssh: (*ssh, bash),
            stdin=os.fsencode(_WRAPPER.format(mark=OUTPUT_MARK, script=script)),
            is_answer=lambda reply: _WRAPPED_OUTPUT.match(reply.output) is not None,
            is_long=is_long,
            must_finish=must_finish,
        )
        output, exit_code = _WRAPPED_OUTPUT.findall(reply.output)[0]
        stderr = reply.stderr.rpartition(f"{OUTPUT_MARK}\n")[2]
        return CommandResult(int(exit_code), output, stderr)

    def run_file_script(self, verb: str, path: Path, script: str, is_long: bool = False) -> CommandResult:
        """Run a script that works on files, again after each outage. So it must be safe to repeat.

        Raise InputError, with "cannot VERB PATH", unless it exits with 0 or EXIT_NO.
        """
        reply = self.retry_during_outage(
            lambda: self.run_script(script, is_long=is_long, must_finish=is_long)
        )
        if reply.code not in (0, EXIT_NO):
            raise self.file_error(verb, path, reply)
        return reply

    def file_error(self, verb: str, path: Path, reply: CommandResult) -> InputError:
        """Return the error for a file operation that failed on the host."""
        message = f"cannot {verb} {self.name}:{path}: {one_line(reply.stderr)}"
        return bad_input(message, "Check the workdir's path, space and permissions.")

    def retry_during_outage(self, action: Callable[[], T]) -> T:
        """Call `action` until it does not raise Unreachable, for at most the cluster's outage_timeout."""
        if self.stop.is_set() and self.connection.down_since:
            raise Unreachable(f"{self.name} does not answer, and there is no time left to wait")

        first_try = time.monotonic()
        pause = _FIRST_PAUSE_SECONDS
        while True:
            try:
                return action()
            except Unreachable as error:
                # The outage may have begun before this call.
                outage_start = min(first_try, self.connection.down_since or first_try)
                is_too_long = time.monotonic() - outage_start > self.timeouts.outage_timeout
                if self.on_wait is None or self.stop.is_set() or is_too_long:
                    raise
                self.on_wait(str(error))
            self.stop.wait(min(pause, self.timeouts.poll_interval))
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def run_client(
        self,
        build_argv: Callable[[Sequence[str]], Sequence[str]],
        stdin: bytes,
        is_answer: Callable[[CommandResult], bool],
        is_long: bool,
        must_finish: bool = False,
    ) -> CommandResult:
        """Run a program on this machine that talks to the host, such as ssh or rsync.

        `build_argv` gets the ssh command that reaches the host, and returns the program's command line.
        Raise Unreachable if `is_answer` finds that the reply did not come from the host.
        """
        connection = self.connection
        command_timeout = self.timeouts.command_timeout
        try:
            with connection.session(self.stop, command_timeout) as ssh:
                reply = run_stoppable(
                    build_argv(ssh),
                    env=connection.env,
                    timeout=_LONG_TIMEOUT_SECONDS if is_long else command_timeout,
                    stop=self.stop,
                    must_finish=must_finish,
                    stdin=stdin,
                )
            if not is_answer(reply):
                raise Unreachable(f"{self.name}: {_connection_error(reply)}")
        except Unreachable:
            if connection.down_since is None:
                connection.down_since = time.monotonic()
            raise
        connection.down_since = None
        return reply


def quoted(*paths: Path) -> str:
    """Return paths as words of a shell command."""
    return shlex.join(str(path) for path in paths)


def _connection_error(reply: CommandResult) -> str:
    """Return why ssh got no answer, in words for the user."""
    stderr = reply.stderr.rpartition(OUTPUT_MARK)[2]
    return one_line(_SHARING_ERRORS.sub("", stderr)) or "the connection was lost"
