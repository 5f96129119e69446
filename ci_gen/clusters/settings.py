"""A cluster's settings, the resources that a job asks for, and the paths that its run script uses."""

from __future__ import annotations

import dataclasses
import functools
import types
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar

from ci_gen.base.scalars import as_list, is_true, parse_seconds
from ci_gen.clusters.registry import ClusterType, cluster_type_or_placeholder

T = TypeVar("T")

# The type of a setting that users write as a duration, such as 90, 30m or 01:30:00.
Seconds = Annotated[float, "a duration"]

# The seconds that a job gets to leave the cluster after the launcher has ended it.
WIND_DOWN_SECONDS = 120

# The arguments with which `find` picks a run's metric files.
# W&B's own files are left out, because they go on growing when the trainer hangs.
FIND_METRIC_FILES = (
    "-name wandb -prune -o -type f "
    r"\( -name '*tfevents*' -o -name '*.json*' -o -name '*.csv' -o -name '*.db' -o -name '*.log' "
    r"-o -name '*.txt' -o -path '*/metrics/*' \)"
)

# The time allowed for staging the code, bringing the output back and comparing it.
_OVERHEAD_SECONDS = 180


@dataclass(frozen=True)
class Timeouts:
    """How long the launcher waits for a cluster, and how often it tries. schemas/cluster.json has more."""

    retries: int = 2
    poll_interval: Seconds = 30
    queue_timeout: Seconds = 7200
    hang_timeout: Seconds = 1800
    outage_timeout: Seconds = 1800
    lost_after: Seconds = 120
    command_timeout: Seconds = 60
    heartbeat: Seconds = 300


@dataclass(frozen=True)
class CommonSettings:
    """The settings of a cluster that code outside its back end reads."""

    runner_tags: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    secrets: tuple[str, ...] = ()
    check_hardware: bool = True
    run_script_setup: bool = False
    disposable: bool = False
    fault_signatures: tuple[str, ...] = ()
    host: str = ""  # The login node, in any form that ssh accepts.
    workdir: str = ""
    container: str = "none"
    mounts: tuple[str, ...] = ()
    artifact_root: str = ""


@dataclass(frozen=True)
class Cluster:
    """An entry of `clusters` in ci-gen.yaml."""

    name: str
    type: str
    # As written, so every scalar is text. They have been checked against the schema.
    settings: Mapping[str, Any] = field(default_factory=dict)

    @property
    def traits(self) -> ClusterType:
        """The description of this cluster's type."""
        return cluster_type_or_placeholder(self.type)

    def typed(self, settings_class: Callable[..., T]) -> T:
        """Return an instance of a dataclass, filled with the settings that have the names of its fields.

        Each value is converted to its field's type: bool, int, float, Seconds, or a tuple or list of
        those. A field may also be optional. Other values stay as they were loaded.
        """
        settings = {**self.traits.defaults, **self.settings}
        values = {}
        for name, field_type in _field_types(settings_class).items():
            if settings.get(name) is not None:
                values[name] = _convert(settings[name], field_type)
        return settings_class(**values)

    @functools.cached_property
    def common(self) -> CommonSettings:
        return self.typed(CommonSettings)

    @functools.cached_property
    def timeouts(self) -> Timeouts:
        return self.typed(Timeouts)

    @property
    def assigns_gpus(self) -> bool:
        """Whether ci-gen itself assigns GPUs to jobs, because there is no scheduler to do it."""
        return self.traits.is_this_machine and self.settings.get("gpu_request") != "none"

    def container(self, image: str | None) -> str | None:
        """Return what runs a job with this image, such as "docker". None means that no container is used."""
        if self.traits.container:
            return self.traits.container
        if not image or self.common.container == "none":
            return None
        return self.common.container

    def worst_case_seconds(self, time_limit: int, further_attempts: int = 0, gpus: int = 0) -> int:
        """Return the longest that a launcher may need for a job with this time limit, with all retries.

        A CI job's timeout must exceed this.
        """
        timeouts = self.timeouts
        attempts = 1 + timeouts.retries + further_attempts

        if self.traits.is_this_machine:
            per_attempt: float = time_limit
            if gpus and self.assigns_gpus:
                per_attempt += timeouts.queue_timeout
            return int(attempts * per_attempt + _OVERHEAD_SECONDS)

        polling = 2 * timeouts.poll_interval
        per_attempt = timeouts.queue_timeout + time_limit + polling + WIND_DOWN_SECONDS + _OVERHEAD_SECONDS
        return int(attempts * per_attempt + timeouts.outage_timeout)


@dataclass(frozen=True)
class Resources:
    """What a job asks of a cluster."""

    nodes: int = 1
    gpus: int = 0  # On each node.
    tasks_per_node: int = 1
    time_limit: int = 1800  # In seconds.
    accelerator: str | None = None
    image: str | None = None
    # Maps a path in the container to a path in the cluster's artifact store.
    artifacts: Mapping[str, str] = field(default_factory=dict)
    secrets: tuple[str, ...] = ()  # The names of variables, never their values.


@dataclass(frozen=True)
class NodePaths:
    """A job's folders, as the nodes see them.

    A back end runs the run script once for each task, with these variables:

    - CI_GEN_TASK: the task's number, from 0.
    - MASTER_ADDR and MASTER_PORT: where the tasks meet. They are the same for all tasks.
    - CI_GEN_NODE: the node's name, if the scheduler has its own name for it.

    When one task fails, the back end ends the others.
    """

    root: str  # Where the workload starts. "." keeps the image's own working folder.
    output: str  # New for each attempt. The launcher reads it afterwards.
    scratch: str  # For checkpoints. It lasts from one attempt to the next, and is never a CI artifact.
    shared: bool = True  # Whether the tasks and the launcher see each other's files.


@functools.cache
def _field_types(settings_class: Any) -> dict[str, Any]:
    """Return the type of each field of a dataclass, whether or not its annotations are postponed."""
    hints = typing.get_type_hints(settings_class, include_extras=True)
    return {setting.name: hints[setting.name] for setting in dataclasses.fields(settings_class)}


def _convert(value: Any, field_type: Any) -> Any:
    """Convert a setting to a field's type. Text is not copied, so that it keeps its place in the file."""
    if field_type is bool:
        return is_true(value)
    if field_type is int or field_type is float:
        return field_type(value)
    if field_type == Seconds:
        return parse_seconds(str(value))

    origin = typing.get_origin(field_type)
    arguments = typing.get_args(field_type)
    if origin is tuple or origin is list:
        # A default may be a tuple, and users may write a list of one item as that item.
        items = value if isinstance(value, tuple) else as_list(value)
        return origin(_convert(item, arguments[0]) for item in items if item is not None)

    if origin is typing.Union or origin is types.UnionType:
        choices = [choice for choice in arguments if choice is not types.NoneType]
        if len(choices) == 1:
            return _convert(value, choices[0])
    return value
