"""A cluster's settings, what a job asks of it, and what it tells the run script."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from ci_gen.base.scalars import as_list, as_texts, is_true, parse_seconds
from ci_gen.clusters.registry import TYPES, ClusterType

T = TypeVar("T")
Seconds = float
WIND_DOWN = 120  # seconds that a job gets to leave the cluster after the launcher ended it
# The tests with which `find` picks a run's metric files. W&B's own go on growing when the trainer hangs.
METRIC_FILES = (
    "-name wandb -prune -o -type f "
    r"\( -name '*tfevents*' -o -name '*.json*' -o -name '*.csv' -o -name '*.db' -o -name '*.log' "
    r"-o -name '*.txt' -o -path '*/metrics/*' \)"
)
_JUDGING = 180  # staging, bringing the output back and comparing it
# By a field's annotation. Other values stay as they were loaded, and so keep their positions.
_READERS: dict[str, Callable[[Any], Any]] = {
    "bool": is_true,
    "int": int,
    "Seconds": lambda value: parse_seconds(str(value)),
    "tuple[str, ...]": as_texts,
    "list[Any]": as_list,
}


@dataclass(frozen=True)
class Timeouts:
    """How long the launcher waits for a cluster, and how often it tries."""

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
    """The settings that code outside a back end reads."""

    runner_tags: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    secrets: tuple[str, ...] = ()
    check_hardware: bool = True
    run_script_setup: bool = False
    disposable: bool = False
    fault_signatures: tuple[str, ...] = ()
    host: str = ""  # as ssh takes it
    workdir: str = ""
    container: str = "none"
    mounts: tuple[str, ...] = ()
    artifact_root: str = ""


@dataclass(frozen=True)
class Cluster:
    """An entry of `clusters` in ci-gen.yaml."""

    name: str
    type: str
    settings: Mapping[str, Any] = field(default_factory=dict)  # as written, and checked against the schema

    @property
    def traits(self) -> ClusterType:
        return TYPES[self.type]

    def typed(self, kind: Callable[..., T]) -> T:
        """The settings that are fields of this dataclass."""
        given = {**self.traits.defaults, **self.settings}
        fields = (one for one in dataclasses.fields(kind) if given.get(one.name) is not None)  # type: ignore[arg-type]
        return kind(
            **{one.name: _READERS.get(str(one.type), lambda text: text)(given[one.name]) for one in fields}
        )

    @cached_property
    def common(self) -> CommonSettings:
        return self.typed(CommonSettings)

    @cached_property
    def timeouts(self) -> Timeouts:
        return self.typed(Timeouts)

    @property
    def assigns_gpus(self) -> bool:
        """Whether ci-gen itself shares out the GPUs, for want of a scheduler."""
        return self.traits.is_this_machine and self.settings.get("gpu_request") != "none"

    def container(self, image: str | None) -> str | None:
        """What runs a job with this image; None for a job on a bare host."""
        chosen = self.common.container
        return self.traits.container or (chosen if image and chosen != "none" else None)

    def worst_case_seconds(self, time_limit: int, further_attempts: int = 0, gpus: int = 0) -> int:
        """The longest that a launcher may need for one window of a job. A CI job's timeout must exceed it."""
        timeouts = self.timeouts
        attempts = timeouts.retries + 1 + further_attempts
        if self.traits.is_this_machine:
            waiting = timeouts.queue_timeout if gpus and self.assigns_gpus else 0
            return int(attempts * (waiting + time_limit) + _JUDGING)
        one = timeouts.queue_timeout + time_limit + 2 * timeouts.poll_interval + WIND_DOWN + _JUDGING
        return int(attempts * one + timeouts.outage_timeout)


@dataclass(frozen=True)
class Resources:
    nodes: int = 1
    gpus: int = 0  # on each node
    tasks_per_node: int = 1
    time_limit: int = 1800
    accelerator: str | None = None
    image: str | None = None
    artifacts: Mapping[str, str] = field(default_factory=dict)  # path in the container: path in the store
    secrets: tuple[str, ...] = ()  # names of variables; never their values


@dataclass(frozen=True)
class NodePaths:
    """Paths as the nodes see them.

    A back end runs the script once for each task, with CI_GEN_TASK (from 0), MASTER_ADDR and MASTER_PORT
    set, and CI_GEN_NODE if the scheduler has its own name for the node. When one task fails it ends the rest.
    """

    root: str  # where the workload starts; "." keeps the image's own folder
    output: str  # new for each attempt; the launcher reads it afterwards
    scratch: str  # checkpoints; lasts from one attempt to the next, and is never a CI artifact
    shared: bool = True  # whether the tasks see each other's files
