"""Looks up cluster types by name: the built-in ones, and those that other packages add as plug-ins."""

from __future__ import annotations

import functools
import logging
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ci_gen.base.errors import InputError, bad_input, suggest
from ci_gen.base.plugins import load_plugin, plugin_error, plugin_names
from ci_gen.base.schema import load_schema, schema_problems

logger = logging.getLogger(__name__)

PLUGIN_GROUP = "ci_gen.clusters"
# Settings that ci-gen itself acts on, but that only some cluster types accept.
_STANDARD_SETTINGS = ("host", "workdir", "mounts", "artifact_root")


@dataclass(frozen=True)
class ClusterType:
    """Describes one kind of scheduler. An entry point in the group `ci_gen.clusters` names one of these."""

    # The subclass of Backend, as "module:Class". It is imported only when a job needs it.
    backend: str
    # The JSON Schema of each setting that this type adds to those that all clusters have.
    # The built-in types give a pointer to their part of schemas/cluster.json instead.
    schema: Mapping[str, Any] | str = field(default_factory=dict)
    # Values for settings that the user leaves out, such as a shorter poll_interval.
    defaults: Mapping[str, Any] = field(default_factory=dict)
    # True if jobs run on the launcher's machine. Then there is no queue, and the hardware
    # that a platform promises may be missing.
    is_this_machine: bool = False
    # What runs the image of every job, such as "pod". None if the 'container' setting decides.
    container: str | None = None

    @property
    def keys(self) -> Mapping[str, Any]:
        """The JSON Schema of each of this type's own settings, by the setting's name."""
        if not isinstance(self.schema, str):
            return self.schema
        # In cluster.json, `true` stands for a setting that all clusters have.
        properties = load_schema(self.schema)
        return {name: schema for name, schema in properties.items() if schema is not True}


BUILT_IN_TYPES = {
    "local": ClusterType(
        backend="ci_gen.clusters.local.backend:LocalBackend",
        schema="cluster.json#/definitions/local/properties",
        defaults={"poll_interval": 0.05, "check_hardware": False},
        is_this_machine=True,
    ),
    "slurm": ClusterType(
        backend="ci_gen.clusters.slurm.backend:SlurmBackend",
        schema="cluster.json#/definitions/slurm/properties",
    ),
    "kubernetes": ClusterType(
        backend="ci_gen.clusters.kubernetes.backend:KubernetesBackend",
        schema="cluster.json#/definitions/kubernetes/properties",
        defaults={"poll_interval": 5},
        container="pod",
    ),
    "xpk": ClusterType(
        backend="ci_gen.clusters.xpk.backend:XpkBackend",
        schema="cluster.json#/definitions/xpk/properties",
        defaults={"command_timeout": 300},
        container="pod",
    ),
}

# Stands in for a type whose plug-in is broken, so that its jobs can still be listed and put in a pipeline.
_UNAVAILABLE_TYPE = ClusterType(backend="")


def standard_settings(*names: str) -> dict[str, Any]:
    """Return the schemas of settings that ci-gen acts on by itself, for a ClusterType that accepts them.

    With 'workdir', ci-gen copies the code to a folder that the nodes see. With 'host', which needs
    'workdir', it runs the scheduler's commands over SSH. The others are 'mounts' and 'artifact_root'.
    """
    schemas = BUILT_IN_TYPES["slurm"].keys
    for name in names:
        if name not in _STANDARD_SETTINGS:
            raise ValueError(f"'{name}' is not one of {', '.join(_STANDARD_SETTINGS)}")
    return {name: schemas[name] for name in names}


def cluster_type_names() -> list[str]:
    """Return the names of the built-in types and of the installed plug-ins, without importing any."""
    return list(dict.fromkeys([*BUILT_IN_TYPES, *plugin_names(PLUGIN_GROUP)]))


def load_cluster_type(name: str) -> ClusterType:
    """Return the cluster type with this name. Raise InputError if there is none, or its plug-in is broken.

    A plug-in cannot replace a built-in type.
    """
    if name in BUILT_IN_TYPES:
        return BUILT_IN_TYPES[name]
    if name not in plugin_names(PLUGIN_GROUP):
        # ci-gen.yaml has been checked, but the record of a submission may outlive its plug-in.
        raise bad_input(f"unknown cluster type '{name}'", suggest(name, cluster_type_names()))

    cluster_type = load_plugin(PLUGIN_GROUP, name, ClusterType)
    mistake = _find_mistake(cluster_type)
    if mistake:
        raise plugin_error(PLUGIN_GROUP, name, f"has an invalid ClusterType: {mistake}")
    return cluster_type


@functools.cache
def cluster_type_or_placeholder(name: str) -> ClusterType:
    """Return the cluster type with this name, or one without settings or defaults if it cannot be loaded.

    The error is left to `open_backend`, so that only a command that needs the scheduler fails.
    """
    try:
        return load_cluster_type(name)
    except InputError as error:
        logger.debug("going on without the cluster type '%s': %s", name, error.problems[0].message)
        return _UNAVAILABLE_TYPE


def cluster_schema(clusters: object) -> dict[str, Any]:
    """Return the JSON Schema for an entry of `clusters` in ci-gen.yaml.

    `clusters` holds the entries to be checked, by name, and may be malformed. Only the plug-ins that they
    use are loaded. Editors use schemas/cluster.json, which has only the built-in types' settings.
    """
    other_names = _types_named_in(clusters) - BUILT_IN_TYPES.keys()
    allowed_names = list(BUILT_IN_TYPES)
    if other_names:  # Looking for plug-ins is slow, and most projects use none.
        allowed_names = cluster_type_names()

    common = dict(load_schema("cluster.json")["properties"])
    common["type"] = {"enum": allowed_names, "description": common["type"]["description"]}

    branches = []
    for name in allowed_names:
        if name in BUILT_IN_TYPES or name in other_names:
            has_this_type = {"required": ["type"], "properties": {"type": {"const": name}}}
            branches.append({"if": has_this_type, "then": _schema_of_type(name, common)})
    return {"type": "object", "required": ["type"], "properties": common, "allOf": branches}


def _types_named_in(clusters: object) -> set[str]:
    if not isinstance(clusters, Mapping):
        return set()
    names = set()
    for entry in clusters.values():
        if isinstance(entry, Mapping) and isinstance(entry.get("type"), str):
            names.add(entry["type"])
    return names


def _schema_of_type(name: str, common_settings: Iterable[str]) -> dict[str, Any]:
    """Return the schema that allows the common settings, which are checked elsewhere, and the type's own."""
    cluster_type = cluster_type_or_placeholder(name)
    if cluster_type is _UNAVAILABLE_TYPE:
        # Its own settings are unknown, so only those that ci-gen itself may read are checked.
        return {"properties": {**standard_settings(*_STANDARD_SETTINGS), "container": {"type": "string"}}}

    properties = {**dict.fromkeys(common_settings, True), **cluster_type.keys}
    return {"additionalProperties": False, "properties": properties}


def _find_mistake(cluster_type: ClusterType) -> str | None:
    """Return what is wrong with a plug-in's ClusterType, or None. Its fields may hold anything."""
    import jsonschema

    backend = cluster_type.backend
    if not isinstance(backend, str) or not re.fullmatch(r"[\w.]+:[\w.]+", backend):
        return "'backend' must be text of the form module:Class"
    if not isinstance(cluster_type.schema, Mapping) or not isinstance(cluster_type.defaults, Mapping):
        return "'schema' and 'defaults' must be dictionaries, by the names of settings"

    try:
        jsonschema.Draft7Validator.check_schema({"properties": dict(cluster_type.schema)})
    except jsonschema.SchemaError as error:
        return f"its schema is not valid: {error.message}"

    # The schemas expect scalars as text, which is how ci-gen loads YAML.
    scalar_defaults = {}
    for name, value in cluster_type.defaults.items():
        if isinstance(value, (str, int, float)):
            scalar_defaults[name] = str(value)
    properties = {**load_schema("cluster.json")["properties"], **cluster_type.schema}
    problems = schema_problems(scalar_defaults, {"properties": properties})
    if problems:
        return f"among its defaults, {problems[0].message}"
    return None
