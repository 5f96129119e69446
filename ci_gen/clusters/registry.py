"""The cluster types. A back end is imported only when a job needs it."""

from __future__ import annotations

import importlib
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING

from ci_gen.base.errors import bad_input, suggest
from ci_gen.base.yamlfile import position_of
from ci_gen.clusters.settings import Cluster, Resources

if TYPE_CHECKING:
    from ci_gen.clusters.backend import Backend

# Each type is a package here, whose module `backend` has the class.
TYPES = {"local": "Local", "slurm": "Slurm", "kubernetes": "Kubernetes", "xpk": "Xpk"}


def open_backend(cluster: Cluster, env: Mapping[str, str], stop: threading.Event | None = None) -> Backend:
    if cluster.type not in TYPES:
        remedy = suggest(cluster.type, TYPES)
        raise bad_input(f"unknown cluster type '{cluster.type}'", remedy, position_of(cluster.type))
    module = importlib.import_module(f"ci_gen.clusters.{cluster.type}.backend")
    backend: Backend = getattr(module, TYPES[cluster.type])(cluster, env, stop)
    return backend


def container_of(cluster: Cluster, resources: Resources) -> str | None:
    """What runs the job's image; None for a job on a bare host."""
    if cluster.type not in ("local", "slurm"):
        return "pod"
    container = cluster.settings.get("container")
    return str(container) if resources.image and container not in (None, "none") else None
