"""The interface between the launcher and a scheduler: `Backend`, and the values that it takes and returns."""

from __future__ import annotations

import abc
import enum
import inspect
import logging
import pkgutil
import shlex
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from ci_gen.base.errors import InputError, Problem, bad_input
from ci_gen.base.plugins import plugin_error
from ci_gen.base.process import CommandResult
from ci_gen.base.yamlfile import position_of
from ci_gen.clusters.hosts.host import Host, Unreachable
from ci_gen.clusters.hosts.local import THIS_MACHINE, LocalHost
from ci_gen.clusters.plugin_guard import blame_plugin, guard_method
from ci_gen.clusters.registry import BUILT_IN_TYPES, PLUGIN_GROUP, load_cluster_type
from ci_gen.clusters.settings import Cluster, NodePaths, Resources
from ci_gen.results.result import Cause

logger = logging.getLogger(__name__)

SCRIPT_FILE = "run.sh"  # The usual name of the run script in a job's folder.

_ERROR_OUTPUT_LENGTH = 600


class Rejected(InputError):
    """The job can never start as it was requested, so trying again is of no use."""


class QueueFull(Unreachable):
    """The scheduler accepts no further job from this user until another has ended."""


@dataclass(frozen=True)
class ClusterJob:
    """One submission. Its name is unique, so it can be found and cancelled before its id is known."""

    name: str  # Lowercase letters, digits and dashes, starting with "ci-".
    folder: Path  # The attempt's own folder, on the file system that the nodes see if there is one.
    log: Path  # The back end appends all that the tasks print to this file.
    output: Path
    id: str = ""  # The scheduler's id, or "" while it is not known.


@dataclass(frozen=True)
class SubmitRequest:
    """All that a back end needs to render the command that submits a job."""

    job: ClusterJob
    resources: Resources
    site: NodePaths
    script: str  # The run script: the bash that every task runs.
    avoid: tuple[str, ...] = ()  # Nodes on which an earlier attempt met a fault.
    top: str = ""  # The top folder of the code. It is above the root if the project is in a subfolder.


@dataclass(frozen=True)
class SubmitCommand:
    """The command that submits a job, and the files that it needs in the job's folder."""

    argv: tuple[str, ...]
    files: Mapping[str, str]  # The text of each file, by its name.
    notes: tuple[str, ...] = ()  # Shown to the user.
    secrets: tuple[str, ...] = ()  # The names of the launcher's variables that it passes to the job.

    def describe(self, folder: Path, host: str = "") -> str:
        """Return the command and its files as a dry run prints them."""
        header = "".join(f"# note: {note}\n" for note in self.notes)
        if host:
            header += f"# on {host}, with the variables that a login has there:\n"

        sections = [f"{header}{command_text(self.argv)}\n"]
        for name, text in self.files.items():
            if text:
                sections.append(f"# ---- {folder / name}\n{text.rstrip()}\n")
        return "\n".join(sections)


class JobPhase(enum.Enum):
    """How far a job has come, as the scheduler sees it."""

    QUEUED = "queued"
    RUNNING = "running"
    PAUSED = "paused"  # It has started and is not over, but its time limit is not running.
    ENDED = "ended"
    REJECTED = "rejected"  # The scheduler accepted it, but it can never start.
    UNKNOWN = "unknown"  # The scheduler gives no usable state for it.


class StateCode(enum.Enum):
    """Marks the states that some code treats specially, so that none has to read `State.detail`."""

    FORGOTTEN = enum.auto()  # The scheduler does not list the job.
    NOT_LAUNCHED = enum.auto()  # The node could not start the job's script.
    CANCELLED_BY_OTHER = enum.auto()  # The job was cancelled, but not by its launcher.
    NO_PODS = enum.auto()  # A Kubernetes Job has not created any pod yet.


@dataclass(frozen=True)
class State:
    """What a scheduler says about a job at one moment."""

    phase: JobPhase
    detail: str = ""  # For people only, such as why the job waits or how it failed.
    cause: Cause = Cause.LOST  # Why it ended. It has no meaning in any other phase.
    nodes: tuple[str, ...] = ()
    suspects: tuple[str, ...] = ()  # The nodes that a retry should avoid.
    elapsed: float | None = None  # The seconds that it has run, if the scheduler counts them.
    code: StateCode | None = None

    @property
    def is_over(self) -> bool:
        """Whether the job has left the cluster."""
        return self.phase is JobPhase.ENDED or self.code is StateCode.FORGOTTEN


# The state of a job that a poll leaves out. If it lasts for `lost_after`, the job counts as lost.
FORGOTTEN = State(JobPhase.UNKNOWN, code=StateCode.FORGOTTEN)


class Backend(abc.ABC):
    """Submits, watches and cancels jobs on one kind of scheduler.

    For each attempt the launcher calls `render`, writes the command's files, and calls `submit`. Then it
    calls `poll` and `observe` until the job is over, and last `conclude`. Retries and timeouts are the
    launcher's work.

    Methods that talk to the scheduler raise Unreachable when it does not answer, and are then tried again.
    `poll`, `find` and `cancel` may be called on another instance than `submit` was, or in another process.
    So they can rely only on the job, its folder and the settings in `address_keys`.
    """

    # The programs that must be on the host's PATH.
    programs: ClassVar[tuple[str, ...]] = ()
    # The settings that say where the scheduler is. They are recorded with each submission, as is 'host'.
    address_keys: ClassVar[tuple[str, ...]] = ()
    # The longest job name that the scheduler accepts.
    name_length: ClassVar[int] = 60

    def __init__(self, cluster: Cluster, host: Host, env: Mapping[str, str], stop: threading.Event) -> None:
        """Store the arguments. This must not contact the scheduler, since a dry run also makes a back end."""
        self.cluster = cluster
        self.timeouts = cluster.timeouts
        self.host = host  # Where the scheduler's commands and the job's files are.
        self.env = env  # The launcher's variables, as `environment` returned them.
        self.stop = stop  # Set when the launcher is told to stop.

    @classmethod
    def environment(cls, cluster: Cluster, env: Mapping[str, str]) -> dict[str, str]:
        """Return the variables for the scheduler's commands, given those of the launcher or of a login."""
        return dict(env)

    @classmethod
    def address_of(cls, cluster: Cluster) -> dict[str, str]:
        """Return the values that a cluster sets for 'host' and the `address_keys`."""
        address = {}
        for key in ("host", *cls.address_keys):
            if cluster.settings.get(key):
                address[key] = str(cluster.settings[key])
        return address

    @property
    def address(self) -> dict[str, str]:
        """The values that this cluster sets for 'host' and the `address_keys`."""
        return self.address_of(self.cluster)

    @abc.abstractmethod
    def render(self, request: SubmitRequest) -> SubmitCommand:
        """Return the command that submits a job. This runs no command and touches no file.

        NodePaths lists the variables that each task must get.
        """

    @abc.abstractmethod
    def submit(self, job: ClusterJob, command: SubmitCommand) -> str:
        """Run the command, whose files have been written, and return the scheduler's id for the job.

        Raise Rejected if the scheduler will never accept it, and QueueFull if it will later.
        """

    @abc.abstractmethod
    def find(self, job: ClusterJob) -> str | None:
        """Return the id of the job with this name, even if it has ended, or None if it was never accepted.

        The launcher asks this when a submission got no answer, so as not to submit the job twice.
        """

    @abc.abstractmethod
    def poll(self, jobs: Sequence[ClusterJob]) -> Mapping[str, State]:
        """Return the states of many jobs at once, by name. A job that is left out counts as FORGOTTEN."""

    @abc.abstractmethod
    def cancel(self, job: ClusterJob) -> None:
        """End the job, whose id may be unknown. It is not an error if it is over or never existed."""

    def observe(self, job: ClusterJob, state: State) -> State:
        """Do the work that one job needs after each poll, such as saving its log, and return its state.

        The result may correct the state that the poll gave.
        """
        return state

    def conclude(self, job: ClusterJob, state: State) -> State:
        """Complete an ended job's log and output, free what it holds, and return its final state."""
        return state

    def check_request(self, request: SubmitRequest, command: SubmitCommand) -> str | None:
        """Ask the scheduler whether it would accept a job, for `ci-gen doctor`. Raise Rejected if not.

        Return the answer in a few words, or None if the scheduler cannot be asked.
        """
        return None

    def update_image(self, image: str, say: Callable[[str], None]) -> None:  # noqa: B027
        """Replace a cached image whose tag has been rebuilt, where starting a job does not do that."""

    def site(self, root: Path, output: Path, scratch: Path) -> NodePaths:
        """Return the launcher's paths as the nodes see them. By default they share a file system."""
        return NodePaths(str(root), str(output), str(scratch))

    def check_programs(self) -> None:
        """Raise InputError if one of `programs` is not on the host's PATH."""
        for program in self.programs:
            if not self.host.has(program):
                raise self._missing_program_error(program)

    def check_secrets(self, names: Sequence[str]) -> None:
        """Raise InputError if the job could not get one of these secrets.

        By default it inherits them from the launcher's variables.
        """
        hint = "Export it, or define it as a masked CI variable that this job may read."
        problems = [
            Problem(f"the secret {name} is not set", hint) for name in names if not self.env.get(name)
        ]
        if problems:
            raise InputError(*problems)

    def ask(self, *argv: str, must_finish: bool = False) -> CommandResult:
        """Run a command on the host, and return its exit code and output. See `Host.run`."""
        return self.host.run(argv, must_finish=must_finish)

    def _missing_program_error(self, program: str) -> InputError:
        login_node = self.cluster.common.host
        if login_node:
            hint = "Add it to PATH in ~/.bash_profile there, or name a login node that has it."
            return settings_error(
                self.cluster, f"{program} is not on the PATH of a login on {login_node}", hint
            )

        hint = "Launch from a machine that has it, "
        if "host" in self.cluster.traits.keys:
            hint += "set 'host' to reach one over SSH, "
        hint += "or run here with '--cluster local'."
        return settings_error(self.cluster, f"{program} is not on PATH", hint)


def open_backend(cluster: Cluster, env: Mapping[str, str], stop: threading.Event | None = None) -> Backend:
    """Return the back end of a cluster, without contacting it. Raise InputError if its plug-in is broken."""
    stop = stop or threading.Event()
    class_name = load_cluster_type(cluster.type).backend
    logger.debug("cluster '%s' uses the back end %s", cluster.name, class_name)
    if cluster.type in BUILT_IN_TYPES:
        return _create_backend(pkgutil.resolve_name(class_name), cluster, env, stop)

    backend_class = _import_plugin_backend(cluster.type, class_name)
    with blame_plugin(cluster.type, f"creating {backend_class.__name__}"):
        backend = _create_backend(backend_class, cluster, env, stop)
    if not hasattr(backend, "host"):
        raise plugin_error(PLUGIN_GROUP, cluster.type, "has a back end that does not call Backend.__init__")
    for method, is_valid_result in _RESULT_CHECKS.items():
        guard_method(cluster.type, backend, method.__name__, is_valid_result)
    return backend


def _create_backend(
    backend_class: type[Backend], cluster: Cluster, env: Mapping[str, str], stop: threading.Event
) -> Backend:
    """Create a back end together with its host, which is this machine unless the cluster sets 'host'."""

    def environment(variables: Mapping[str, str]) -> dict[str, str]:
        return backend_class.environment(cluster, variables)

    own_env = environment(env)
    host: Host
    if cluster.common.host:
        # Imported here to keep start-up short for the clusters that need no SSH.
        from ci_gen.clusters.hosts.shell import RemoteShell
        from ci_gen.clusters.hosts.ssh import SshHost

        host = SshHost(RemoteShell(cluster.common.host, own_env, cluster.timeouts, stop), environment)
    else:
        host = LocalHost(own_env, cluster.timeouts, stop)
    return backend_class(cluster, host, own_env, stop)


def _import_plugin_backend(plugin_name: str, class_name: str) -> type[Backend]:
    """Import the class that a plug-in's ClusterType names. Raise PluginError if it is unusable."""
    try:
        backend_class = pkgutil.resolve_name(class_name)
    except (Exception, SystemExit) as error:
        problem = f"cannot load its back end {class_name}: {type(error).__name__}: {error}"
        raise plugin_error(PLUGIN_GROUP, plugin_name, problem) from error

    if not isinstance(backend_class, type) or not issubclass(backend_class, Backend):
        raise plugin_error(PLUGIN_GROUP, plugin_name, f"names {class_name}, which is no subclass of Backend")
    if inspect.isabstract(backend_class):
        missing = ", ".join(sorted(backend_class.__abstractmethods__))
        raise plugin_error(PLUGIN_GROUP, plugin_name, f"has a back end that lacks the methods {missing}")
    return backend_class


def _is_mapping_of_states(result: Any) -> bool:
    return isinstance(result, Mapping) and all(isinstance(state, State) for state in result.values())


# The methods of a plug-in's back end that are guarded, each with a test of what it returns.
_RESULT_CHECKS: dict[Callable[..., Any], Callable[[Any], bool]] = {
    Backend.render: lambda result: isinstance(result, SubmitCommand),
    Backend.submit: lambda result: isinstance(result, str) and result != "",
    Backend.find: lambda result: isinstance(result, str | None),
    Backend.poll: _is_mapping_of_states,
    Backend.cancel: lambda result: True,
    Backend.observe: lambda result: isinstance(result, State),
    Backend.conclude: lambda result: isinstance(result, State),
    Backend.check_request: lambda result: isinstance(result, str | None),
    Backend.update_image: lambda result: True,
    Backend.site: lambda result: isinstance(result, NodePaths),
    Backend.check_programs: lambda result: True,
    Backend.check_secrets: lambda result: True,
}


def settings_error(cluster: Cluster, message: str, hint: str, setting: object = None) -> InputError:
    """Return the error for a job that does not fit its cluster's settings.

    If `setting` is a value from those settings, the error points to its line.
    """
    position = position_of(setting) or position_of(cluster.settings) or position_of(cluster.type)
    return bad_input(f"cluster '{cluster.name}': {message}", hint, position)


def rejected(cluster: Cluster, reason: str, hint: str = "") -> Rejected:
    """Return the error for a job that the scheduler will never start."""
    if not hint:
        hint = f"Check the job's nodes, GPUs, image and time limit against the settings of '{cluster.name}'."
    return Rejected(Problem(f"the job can never start on cluster '{cluster.name}': {reason}", hint))


def error_output(reply: CommandResult) -> str:
    """Return the end of what a failed command printed, on one line, or else its exit status."""
    text = reply.stderr.strip() or reply.stdout
    line = " ".join(text.split())
    if not line:
        return f"exit status {reply.code}"
    return line[-_ERROR_OUTPUT_LENGTH:]


def command_text(argv: Iterable[str]) -> str:
    """Return a command as shell text, with each long option on a line of its own."""
    text = ""
    for word in argv:
        quoted_word = shlex.quote(word)
        if quoted_word.lstrip("'").startswith("--"):
            text += f" \\\n  {quoted_word}"
        else:
            text += f" {quoted_word}"
    return text.lstrip()


def split_arguments(cluster: Cluster, setting: Iterable[str]) -> list[str]:
    """Return the words of a setting that lists command-line arguments, split as a shell would split them."""
    words = []
    for entry in setting:
        try:
            words += shlex.split(entry)
        except ValueError as error:
            raise settings_error(
                cluster, f"cannot split '{entry}': {error}", "Check its quotes.", entry
            ) from None
    return words


def read_small_file(file: Path) -> str | None:
    """Return the text of a small file that a job left on this machine, or None if there is no such file."""
    return THIS_MACHINE.note(file)
