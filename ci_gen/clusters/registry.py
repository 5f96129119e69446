"""The cluster types. A new one is a module with a `Backend`, and an entry here."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ci_gen.base.schema import load_schema


@dataclass(frozen=True)
class ClusterType:
    backend: str  # MODULE:CLASS, imported only when a job needs it
    schema: Mapping[str, Any] | str  # of each of its own settings, or a pointer to those in a schema file
    defaults: Mapping[str, Any] = field(default_factory=dict)  # in place of those in settings.py
    is_this_machine: bool = False  # so there is no queue, and no hardware that a platform promises
    container: str | None = None  # what runs the image of every job, where that is no setting

    @property
    def keys(self) -> Mapping[str, Any]:
        own = load_schema(self.schema) if isinstance(self.schema, str) else self.schema
        return {key: schema for key, schema in own.items() if schema is not True}


def _shipped(name: str, backend: str, **more: Any) -> ClusterType:
    schema = f"cluster.json#/definitions/{name}/properties"
    return ClusterType(f"ci_gen.clusters.{name}.backend:{backend}", schema, **more)


TYPES = {
    "local": _shipped(
        "local", "Local", defaults={"poll_interval": 0.05, "check_hardware": False}, is_this_machine=True
    ),
    "slurm": _shipped("slurm", "Slurm"),
    "kubernetes": _shipped("kubernetes", "Kubernetes", defaults={"poll_interval": 5}, container="pod"),
    "xpk": _shipped("xpk", "Xpk", defaults={"command_timeout": 300}, container="pod"),
}


def cluster_schema() -> dict[str, Any]:
    """For an entry of `clusters`. cluster.json is the same for editors, which know only the shipped types."""
    shipped = load_schema("cluster.json")
    common = shipped["properties"] | {"type": shipped["properties"]["type"] | {"enum": list(TYPES)}}
    branches = [
        {
            "if": {"required": ["type"], "properties": {"type": {"const": name}}},
            "then": {
                "additionalProperties": False,
                "properties": {**dict.fromkeys(common, True), **one.keys},
            },
        }
        for name, one in TYPES.items()
    ]
    return {"type": "object", "required": ["type"], "properties": common, "allOf": branches}
