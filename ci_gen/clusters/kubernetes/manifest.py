"""Renders a job's manifest: an Indexed Job, and the headless Service through which its pods meet."""

from __future__ import annotations

import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

import yaml

from ci_gen.clusters.backend import SubmitRequest, settings_error
from ci_gen.clusters.containers import Mount, configured_mounts
from ci_gen.clusters.kubernetes.entrypoint import check_runs_in_pod, render_entrypoint
from ci_gen.clusters.settings import WIND_DOWN_SECONDS, Cluster

JOB_LABEL = "ci-gen/job"  # All objects of a job have this label, with the job's name.
CONTAINER = "workload"

_MASTER_PORT = 29500
_SHARED_MEMORY_MOUNT = {"name": "ci-gen-shm", "mountPath": "/dev/shm"}
# The keys of an entry of 'volumes' that belong to the container's mount, not to the pod's volume.
_MOUNT_KEYS = ("mountPath", "subPath", "readOnly")
_TIME_TO_LIVE_SECONDS = 86400  # How long a finished Job waits for a launcher to come back for it.

_BOOLEAN_OR_INTEGER = re.compile(r"[Tt]rue|TRUE|[Ff]alse|FALSE|-?[0-9]+")
# Go's YAML takes words such as y and 1e3 for a boolean and a number, and PyYAML would not quote them.
_NEEDS_QUOTES = re.compile(r"[yYnN]|[-+.0-9][-+.0-9a-fA-FoOxX_]*")


@dataclass(frozen=True)
class KubernetesSettings:
    """The settings that only a `kubernetes` cluster has. schemas/cluster.json describes them."""

    shared_checkout: bool = False
    autoscaling: bool = False
    gpu_resource: str = "nvidia.com/gpu"
    secret_name: str = "ci-gen"
    queue: str = ""
    priority_class: str = ""
    service_account: str = ""
    artifact_volume: str = ""
    image_pull_policy: str = ""
    image_pull_secrets: tuple[str, ...] = ()
    tolerations: list[Any] = field(default_factory=list)
    volumes: list[Any] = field(default_factory=list)
    resources: Mapping[str, Any] = field(default_factory=dict)
    node_selector: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    pod_spec: Mapping[str, Any] = field(default_factory=dict)


def render_manifest(cluster: Cluster, request: SubmitRequest, env: Mapping[str, str]) -> str:
    """Return the YAML of a job's Service and Job. `env` holds the variables that mounts may name."""
    settings = cluster.typed(KubernetesSettings)
    name = request.job.name
    labels = {**settings.labels, "app.kubernetes.io/managed-by": "ci-gen", JOB_LABEL: name}
    service = {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name, "labels": labels},
        "spec": {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {JOB_LABEL: name}},
    }

    job_labels = dict(labels)
    if settings.queue:
        job_labels["kueue.x-k8s.io/queue-name"] = settings.queue
    pod_template = {
        "metadata": _without_empty_values({"labels": labels, "annotations": dict(settings.annotations)}),
        "spec": _pod_spec(cluster, request, env),
    }
    job = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": job_labels},
        "spec": _job_spec(cluster, request, pod_template),
    }
    return yaml.dump_all([service, job], Dumper=_ManifestDumper, sort_keys=False, width=10_000)


def escape_dollars(text: str) -> str:
    """Escape text for a container's command or variables, where $(NAME) is expanded and $$ is read as $."""
    return re.sub(r"\$(?=[$(])", "$$", text)


def _job_spec(cluster: Cluster, request: SubmitRequest, pod_template: dict[str, Any]) -> dict[str, Any]:
    # The launcher enforces the time limit. This deadline is for when it is gone, and counts the queue too.
    deadline = int(cluster.timeouts.queue_timeout) + request.resources.time_limit + WIND_DOWN_SECONDS
    fail_on_eviction = {"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget"}]}
    return {
        "completionMode": "Indexed",
        "completions": request.resources.nodes,
        "parallelism": request.resources.nodes,
        "backoffLimit": 0,
        "activeDeadlineSeconds": deadline,
        "ttlSecondsAfterFinished": _TIME_TO_LIVE_SECONDS,
        "podFailurePolicy": {"rules": [fail_on_eviction]},
        "template": pod_template,
    }


def _pod_spec(cluster: Cluster, request: SubmitRequest, env: Mapping[str, str]) -> dict[str, Any]:
    """Return the spec of the job's pods. The fields of the 'pod_spec' setting replace ours."""
    settings = cluster.typed(KubernetesSettings)
    volumes = _restore_scalar_types(settings.volumes)
    overrides = _restore_scalar_types(settings.pod_spec)

    mounts = _volume_mounts(cluster, request, volumes, env)
    # A container's own 64 MB of shared memory are too few for NCCL and for data loaders.
    adds_shared_memory = not overrides.get("hostIPC") and not _mounts_shared_memory(mounts)
    if adds_shared_memory:
        mounts.append(_SHARED_MEMORY_MOUNT)

    port = _MASTER_PORT
    dns_policy = ""
    if overrides.get("hostNetwork"):
        # The pods have no addresses of their own, so jobs on one node need different ports.
        port = 20000 + zlib.crc32(request.job.name.encode()) % 10000
        # By default they would ask the node's resolver, which does not know MASTER_ADDR.
        dns_policy = "ClusterFirstWithHostNet"

    own_fields = {
        "restartPolicy": "Never",
        "subdomain": request.job.name,
        "serviceAccountName": settings.service_account,
        "priorityClassName": settings.priority_class,
        "imagePullSecrets": [{"name": name} for name in settings.image_pull_secrets],
        "nodeSelector": dict(settings.node_selector),
        "tolerations": _restore_scalar_types(settings.tolerations),
        "dnsPolicy": dns_policy,
        "containers": [_container(cluster, request, mounts, port)],
        "volumes": [_without_mount_keys(volume) for volume in volumes],
    }
    spec = {**_without_empty_values(own_fields), **overrides}

    if adds_shared_memory:
        other_volumes = spec.get("volumes") or []
        memory_volume = {"name": _SHARED_MEMORY_MOUNT["name"], "emptyDir": {"medium": "Memory"}}
        spec["volumes"] = [*other_volumes, memory_volume]
    if request.avoid:
        _avoid_nodes(spec, request.avoid)
    return spec


def _avoid_nodes(pod_spec: dict[str, Any], nodes: Sequence[str]) -> None:
    """Add a preference against some nodes to a pod's spec. The pod still runs there if no other will do."""
    conditions = [{"key": "metadata.name", "operator": "NotIn", "values": [node]} for node in nodes]
    node_affinity = pod_spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
    preferences = node_affinity.setdefault("preferredDuringSchedulingIgnoredDuringExecution", [])
    preferences.append({"weight": 100, "preference": {"matchFields": conditions}})


def _container(
    cluster: Cluster, request: SubmitRequest, mounts: list[dict[str, Any]], port: int
) -> dict[str, Any]:
    settings = cluster.typed(KubernetesSettings)
    resources = request.resources
    entrypoint = render_entrypoint(cluster, request, "export CI_GEN_TASK=$JOB_COMPLETION_INDEX")
    command = escape_dollars(entrypoint)
    check_runs_in_pod(cluster, request, command)

    requests_and_limits = {kind: dict(amounts) for kind, amounts in settings.resources.items()}
    if resources.gpus:
        requests_and_limits.setdefault("limits", {})[settings.gpu_resource] = resources.gpus

    container = {
        "name": CONTAINER,
        "image": resources.image,
        "env": _container_variables(settings, request, port),
        "resources": requests_and_limits,
        "imagePullPolicy": _pull_policy(settings, str(resources.image)),
        "volumeMounts": mounts,
        "command": ["bash", "-c", command],
    }
    return _without_empty_values(container)


def _container_variables(settings: KubernetesSettings, request: SubmitRequest, port: int) -> list[Any]:
    master_address = "127.0.0.1"
    if request.resources.nodes > 1:
        master_address = f"{request.job.name}-0.{request.job.name}"  # The first pod, in the job's Service.

    variables: list[Any] = [
        {"name": "MASTER_ADDR", "value": master_address},
        {"name": "MASTER_PORT", "value": str(port)},
        {"name": "CI_GEN_NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
    ]
    for name in request.resources.secrets:
        reference = {"name": settings.secret_name, "key": name}
        variables.append({"name": name, "valueFrom": {"secretKeyRef": reference}})
    return variables


def _pull_policy(settings: KubernetesSettings, image: str) -> str:
    if settings.image_pull_policy:
        return settings.image_pull_policy
    if "@" in image:  # A digest always names the same image.
        return "IfNotPresent"
    return "Always"  # By default a node runs its cached copy of a tag, even if that has been rebuilt.


def _volume_mounts(
    cluster: Cluster, request: SubmitRequest, volumes: list[dict[str, Any]], env: Mapping[str, str]
) -> list[dict[str, Any]]:
    """Return the container's mounts: those of 'volumes', those of 'mounts', and the recipe's artifacts."""
    volume_mounts = []
    for volume in volumes:
        volume_mounts.append({key: volume[key] for key in ("name", *_MOUNT_KEYS) if key in volume})

    further_mounts = []
    for mount in configured_mounts(cluster, request.site.root, env):
        further_mounts.append(_mount_from_volume(cluster, mount, volume_mounts))
    return volume_mounts + further_mounts + _artifact_mounts(cluster, request)


def _mount_from_volume(cluster: Cluster, mount: Mount, volume_mounts: list[dict[str, Any]]) -> dict[str, Any]:
    """Express an entry of 'mounts' as a part of the volume that holds its source. A pod has no other way."""
    source = PurePosixPath(mount.source)
    candidates = [volume for volume in volume_mounts if source.is_relative_to(volume["mountPath"])]
    if not candidates:
        hint = "List the volume that holds it under 'volumes'. The job's code needs a 'workdir' there."
        raise settings_error(cluster, f"no volume holds what is to be mounted at {mount.target}", hint)

    innermost = max(candidates, key=lambda volume: len(volume["mountPath"]))
    sub_path = str(innermost.get("subPath", "") / source.relative_to(innermost["mountPath"]))
    if sub_path == ".":
        sub_path = ""
    # The volume's own readOnly, if it has one, wins over the mount's flag.
    fields = {"readOnly": mount.flags == "ro", **innermost, "mountPath": mount.target, "subPath": sub_path}
    return _without_empty_values(fields)


def _artifact_mounts(cluster: Cluster, request: SubmitRequest) -> list[dict[str, Any]]:
    """Return a mount for each of the recipe's `artifacts`, which are inputs such as data sets."""
    volume_name = cluster.typed(KubernetesSettings).artifact_volume
    artifacts = request.resources.artifacts
    if artifacts and not volume_name:
        hint = "Set 'artifact_volume' to the name of the volume that holds them."
        raise settings_error(cluster, "the recipe's artifacts have no place here", hint)

    mounts = []
    for target, source in artifacts.items():
        mounts.append({"name": volume_name, "mountPath": target, "subPath": source.lstrip("/")})
    return mounts


def _mounts_shared_memory(mounts: list[dict[str, Any]]) -> bool:
    shared_memory = PurePosixPath(_SHARED_MEMORY_MOUNT["mountPath"])
    return any(PurePosixPath(mount["mountPath"]) == shared_memory for mount in mounts)


def _without_mount_keys(volume: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in volume.items() if key not in _MOUNT_KEYS}


def _without_empty_values(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value}


def _restore_scalar_types(value: Any) -> Any:
    """Return a copy of a setting in which unquoted integers and booleans are no longer text.

    ci-gen loads every scalar as text, but Kubernetes checks the types of what is passed on to it.
    """
    if isinstance(value, Mapping):
        return {key: _restore_scalar_types(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_restore_scalar_types(item) for item in value]

    was_unquoted = isinstance(value, str) and getattr(value, "plain", True)
    if was_unquoted and _BOOLEAN_OR_INTEGER.fullmatch(value):
        return yaml.safe_load(str(value))
    return value


class _ManifestDumper(yaml.SafeDumper):
    """Writes YAML without aliases, and with text in the style that `_represent_text` chooses."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.Node:
    style = None
    if "\n" in text:
        style = "|"
    elif _NEEDS_QUOTES.fullmatch(text):
        style = "'"
    return dumper.represent_scalar("tag:yaml.org,2002:str", str(text), style)


_ManifestDumper.add_representer(str, _represent_text)
_ManifestDumper.add_multi_representer(str, _represent_text)  # For the subclass in which settings are loaded.
