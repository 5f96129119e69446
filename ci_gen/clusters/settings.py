"""A cluster's settings, what a job asks of it, and what it tells the run script."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ci_gen.base.scalars import parse_seconds


@dataclass(frozen=True)
class Cluster:
    """An entry of `clusters` in ci-gen.yaml."""

    name: str
    type: str
    # Checked against cluster.json. The back end and the attempt loop each read their own keys from it.
    settings: Mapping[str, Any] = field(default_factory=dict)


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
class Site:
    """Paths as the nodes see them.

    A back end runs the script once for each task, with CI_GEN_TASK (from 0), MASTER_ADDR and MASTER_PORT
    set, and CI_GEN_NODE if the scheduler has its own name for the node. When one task fails it ends the rest.
    """

    root: str  # where the workload starts; "." keeps the image's own folder
    output: str  # new for each attempt; the launcher reads it afterwards
    scratch: str  # checkpoints; lasts from one attempt to the next, and is never a CI artifact
    shared: bool = True  # whether the tasks see each other's files


WIND_DOWN = 120  # seconds that a job gets to leave the cluster after the launcher ended it

_POLL_INTERVALS = {"local": 0.05, "kubernetes": 5.0}
_JUDGING = 180  # staging, bringing the output back and comparing it


@dataclass(frozen=True)
class Timeouts:
    """Durations are in seconds."""

    retries: int
    poll_interval: float
    queue_timeout: float
    hang_timeout: float
    outage_timeout: float
    lost_after: float
    command_timeout: float
    heartbeat: float

    @classmethod
    def of(cls, cluster: Cluster) -> Timeouts:
        def seconds(key: str, default: float) -> float:
            value = cluster.settings.get(key)
            return default if value is None else parse_seconds(str(value))

        retries = cluster.settings.get("retries")
        return cls(
            retries=2 if retries is None else int(retries),
            poll_interval=seconds("poll_interval", _POLL_INTERVALS.get(cluster.type, 30)),
            queue_timeout=seconds("queue_timeout", 7200),
            hang_timeout=seconds("hang_timeout", 1800),
            outage_timeout=seconds("outage_timeout", 1800),
            lost_after=seconds("lost_after", 120),
            command_timeout=seconds("command_timeout", 300 if cluster.type == "xpk" else 60),
            heartbeat=seconds("heartbeat", 300),
        )


def worst_case_seconds(cluster: Cluster, time_limit: int) -> int:
    """The longest that a launcher may need for one window of a job, which a CI job's timeout must exceed."""
    timeouts = Timeouts.of(cluster)
    attempts = timeouts.retries + 1
    if cluster.type == "local":
        return attempts * time_limit + _JUDGING
    one = timeouts.queue_timeout + time_limit + 2 * timeouts.poll_interval + WIND_DOWN + _JUDGING
    return int(attempts * one + timeouts.outage_timeout)
