"""What a job asks of a cluster, and what a cluster tells the run script."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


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
