"""What the attempt loop asks of a scheduler."""

from __future__ import annotations

import abc
import enum
import pkgutil
import shlex
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from ci_gen.base.errors import InputError, Problem, bad_input, suggest
from ci_gen.base.process import Reply
from ci_gen.base.yamlfile import position_of
from ci_gen.clusters.hosts.host import Host, Unreachable
from ci_gen.clusters.hosts.local import HERE, LocalHost
from ci_gen.clusters.registry import TYPES
from ci_gen.clusters.settings import Cluster, NodePaths, Resources
from ci_gen.results.result import Cause

SCRIPT_FILE = "run.sh"


class Rejected(InputError):
    """The request can never start."""


class QueueFull(Unreachable):
    """The scheduler takes no further job of this user until another has ended."""


@dataclass(frozen=True)
class ClusterJob:
    """One submission. Its name is unique, so it can be found and cancelled before its id is known."""

    name: str
    folder: Path  # the attempt's own, on the file system that the nodes see if there is one
    log: Path
    output: Path
    id: str = ""


@dataclass(frozen=True)
class SubmitRequest:
    job: ClusterJob
    resources: Resources
    site: NodePaths
    script: str
    avoid: tuple[str, ...] = ()  # nodes
    top: str = ""  # of the code; the site's root lies below it where the project is in a subfolder


@dataclass(frozen=True)
class SubmitCommand:
    """A command, and the files that it needs in the job's folder."""

    argv: tuple[str, ...]
    files: Mapping[str, str]
    notes: tuple[str, ...] = ()  # for the user
    secrets: tuple[str, ...] = ()  # names of the launcher's variables that it passes to the job

    def describe(self, folder: Path, host: str = "") -> str:
        files = (f"# ---- {folder / name}\n{text.rstrip()}\n" for name, text in self.files.items() if text)
        notes = "".join(f"# note: {note}\n" for note in self.notes)
        notes += f"# on {host}, with the variables that a login has there:\n" if host else ""
        return "\n".join([f"{notes}{command_text(self.argv)}\n", *files])


def command_text(argv: Iterable[str]) -> str:
    """With each long option on a line of its own."""
    words = map(shlex.quote, argv)
    return "".join(
        f" \\\n  {word}" if word.lstrip("'")[:2] == "--" else f" {word}" for word in words
    ).lstrip()


class JobPhase(enum.Enum):
    QUEUED = "queued"
    RUNNING = "running"
    PAUSED = "paused"  # it has started and is not over, but no clock runs against it
    ENDED = "ended"
    REJECTED = "rejected"  # accepted, yet it can never start
    UNKNOWN = "unknown"  # the scheduler has no word on it


@dataclass(frozen=True)
class State:
    phase: JobPhase
    detail: str = ""
    cause: Cause = Cause.LOST  # once it has ended
    nodes: tuple[str, ...] = ()
    suspects: tuple[str, ...] = ()
    elapsed: float | None = None  # seconds of running, where the scheduler counts them

    @property
    def is_over(self) -> bool:
        return self.phase is JobPhase.ENDED or self == FORGOTTEN


FORGOTTEN = State(JobPhase.UNKNOWN)


class Backend(abc.ABC):
    """Methods that talk to the scheduler raise Unreachable when it does not answer."""

    programs: ClassVar[tuple[str, ...]] = ()  # that the runner must have
    # The settings that say where the scheduler is. They are all that polling and cancelling may read.
    address_keys: ClassVar[tuple[str, ...]] = ()
    name_length: ClassVar[int] = 60

    def __init__(self, cluster: Cluster, env: Mapping[str, str], stop: threading.Event | None = None) -> None:
        self.cluster = cluster
        self.timeouts = cluster.timeouts
        self.env = self.environment(env)
        self.stop = stop or threading.Event()
        self.host: Host = LocalHost(self.env, self.timeouts, self.stop)
        if name := cluster.common.host:
            from ci_gen.clusters.hosts.shell import Shell
            from ci_gen.clusters.hosts.ssh import SshHost

            self.host = SshHost(Shell(name, self.env, self.timeouts, self.stop), self.environment)

    @property
    def address(self) -> dict[str, str]:
        return {key: str(value) for key in self.address_keys if (value := self.cluster.settings.get(key))}

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        """What the scheduler's commands run in."""
        return dict(env)

    def site(self, root: Path, output: Path, scratch: Path) -> NodePaths:
        """The launcher's paths as the nodes see them."""
        return NodePaths(str(root), str(output), str(scratch))

    def has(self, program: str) -> bool:
        return self.host.has(program)

    def check_programs(self) -> None:
        if missing := next((program for program in self.programs if not self.has(program)), None):
            if host := self.cluster.common.host:
                hint = "Add it to PATH in ~/.bash_profile there, or name a login node that has it."
                raise refusal(self.cluster, f"{missing} is not on the PATH of a login on {host}", hint)
            over_ssh = "set 'host' to reach one over SSH, " if "host" in self.cluster.traits.keys else ""
            hint = f"Launch from a machine that has it, {over_ssh}or run here with '--cluster local'."
            raise refusal(self.cluster, f"{missing} is not on PATH", hint)

    def check_secrets(self, names: Sequence[str]) -> None:
        """By default the workload inherits them from the launcher."""
        if missing := [name for name in names if not self.env.get(name)]:
            hint = "Export it, or define it as a masked CI variable that this job may read."
            raise InputError(*(Problem(f"the secret {name} is not set", hint) for name in missing))

    @abc.abstractmethod
    def render(self, order: SubmitRequest) -> SubmitCommand:
        """Pure, and needs no scheduler."""

    @abc.abstractmethod
    def submit(self, job: ClusterJob, request: SubmitCommand) -> str:
        """Returns the scheduler's id, or raises Rejected. The request's files have been written."""

    @abc.abstractmethod
    def find(self, job: ClusterJob) -> str | None:
        """The id of the job with this name, live or ended; None if it was never accepted."""

    @abc.abstractmethod
    def poll(self, jobs: Sequence[ClusterJob]) -> Mapping[str, State]:
        """The states of many jobs at once, by name. A job that is left out is FORGOTTEN."""

    @abc.abstractmethod
    def cancel(self, job: ClusterJob) -> None:
        """Ends the job. It is no error if it is over or never existed."""

    def update_image(self, image: str, say: Callable[[str], None]) -> None:  # noqa: B027
        """Replace a cached image whose tag has been rebuilt, where starting a job does not do that."""

    def try_out(self, order: SubmitRequest, request: SubmitCommand) -> str | None:
        """Has the scheduler judge a request without running it, where it can. May raise Rejected."""
        return None

    def observe(self, job: ClusterJob, state: State) -> State:
        """Work on one job after each poll, such as saving its log. May know better than the poll did."""
        return state

    def conclude(self, job: ClusterJob, state: State) -> State:
        """Completes the log and the output of a job that is over, and frees what it still holds."""
        return state

    def ask(self, *argv: str, must_finish: bool = False) -> Reply:
        return self.host.run(argv, must_finish=must_finish)


def open_backend(cluster: Cluster, env: Mapping[str, str], stop: threading.Event | None = None) -> Backend:
    if cluster.type not in TYPES:  # in the record of a submission
        raise bad_input(f"unknown cluster type '{cluster.type}'", suggest(cluster.type, TYPES))
    backend: Backend = pkgutil.resolve_name(cluster.traits.backend)(cluster, env, stop)
    return backend


def refusal(cluster: Cluster, message: str, hint: str, setting: object = None) -> InputError:
    """A job and its cluster's settings do not fit together."""
    position = position_of(setting) or position_of(cluster.settings) or position_of(cluster.type)
    return bad_input(f"cluster '{cluster.name}': {message}", hint, position)


def error_output(reply: Reply) -> str:
    """What a command said as it failed, on one line."""
    return " ".join((reply.stderr.strip() or reply.stdout).split())[-600:] or f"exit status {reply.code}"


def rejected(cluster: Cluster, reason: str, hint: str = "") -> Rejected:
    usual = f"Check the job's nodes, GPUs, image and time limit against the settings of '{cluster.name}'."
    hint = hint or usual
    return Rejected(Problem(f"the job can never start on cluster '{cluster.name}': {reason}", hint))


def read_note(file: Path) -> str | None:
    """A small file that a job leaves for the launcher, on this machine."""
    return HERE.note(file)


def words_of(cluster: Cluster, setting: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each word of a setting, split as a shell would, with the text that it stands in."""
    for text in setting:
        try:
            yield from ((word, text) for word in shlex.split(text))
        except ValueError as error:
            raise refusal(cluster, f"cannot split '{text}': {error}", "Check its quotes.", text) from None
