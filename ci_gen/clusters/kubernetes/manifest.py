"""The Indexed Job and its headless Service."""

from __future__ import annotations

import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

import yaml

from ci_gen.clusters.backend import SubmitRequest, refusal
from ci_gen.clusters.containers import configured_mounts
from ci_gen.clusters.kubernetes.entrypoint import carrier, check_fit
from ci_gen.clusters.settings import WIND_DOWN, Cluster

JOB_LABEL = "ci-gen/job"
CONTAINER = "workload"

_PORT = 29500  # every pod has an address of its own, unless it is on the host's network
_SHARED_MEMORY = {"name": "ci-gen-shm", "mountPath": "/dev/shm"}
_MOUNT_KEYS = ("mountPath", "subPath", "readOnly")
_KEPT_SECONDS = 86400  # how long a finished Job waits for a launcher to come back for it


@dataclass(frozen=True)
class KubernetesSettings:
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


def manifest(cluster: Cluster, order: SubmitRequest, env: Mapping[str, str]) -> str:
    settings, name, nodes = cluster.typed(KubernetesSettings), order.job.name, order.resources.nodes
    labels = {**dict(settings.labels), "app.kubernetes.io/managed-by": "ci-gen", JOB_LABEL: name}
    queue = {"kueue.x-k8s.io/queue-name": settings.queue} if settings.queue else {}
    service = {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name, "labels": labels},
        "spec": {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {JOB_LABEL: name}},
    }
    spec = {
        "completionMode": "Indexed",
        "completions": nodes,
        "parallelism": nodes,
        "backoffLimit": 0,
        # This counts the wait for nodes too. The launcher holds the time limit; this is for when it is gone.
        "activeDeadlineSeconds": int(cluster.timeouts.queue_timeout) + order.resources.time_limit + WIND_DOWN,
        "ttlSecondsAfterFinished": _KEPT_SECONDS,
        "podFailurePolicy": {
            "rules": [{"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget"}]}]
        },
        "template": {
            "metadata": _filled({"labels": labels, "annotations": dict(settings.annotations)}),
            "spec": _pod(cluster, order, env),
        },
    }
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name, "labels": labels | queue}}
    return yaml.dump_all([service, job | {"spec": spec}], Dumper=_Dumper, sort_keys=False, width=10_000)


def literal(text: str) -> str:
    """In a container's command and variables, Kubernetes expands $(NAME) and reads $$ as $."""
    return re.sub(r"\$(?=[$(])", "$$", text)


def _pod(cluster: Cluster, order: SubmitRequest, env: Mapping[str, str]) -> dict[str, Any]:
    settings = cluster.typed(KubernetesSettings)
    volumes, own = _typed(settings.volumes), _typed(settings.pod_spec)
    mounts = _mounts(cluster, order, volumes, env)
    # A container's own 64 MB are too few for NCCL and for data loaders.
    lacks_memory = not own.get("hostIPC") and all(
        PurePosixPath(one["mountPath"]) != PurePosixPath(_SHARED_MEMORY["mountPath"]) for one in mounts
    )
    port = 20000 + zlib.crc32(order.job.name.encode()) % 10000 if own.get("hostNetwork") else _PORT
    pod: dict[str, Any] = {
        "restartPolicy": "Never",
        "subdomain": order.job.name,
        "serviceAccountName": settings.service_account,
        "priorityClassName": settings.priority_class,
        "imagePullSecrets": [{"name": name} for name in settings.image_pull_secrets],
        "nodeSelector": dict(settings.node_selector),
        "tolerations": _typed(settings.tolerations),
        # Otherwise it would ask the node's resolver, which does not know MASTER_ADDR.
        "dnsPolicy": own.get("hostNetwork") and "ClusterFirstWithHostNet",
        "containers": [_container(cluster, order, mounts + [_SHARED_MEMORY] * lacks_memory, port)],
        "volumes": [{key: value for key, value in one.items() if key not in _MOUNT_KEYS} for one in volumes],
    }
    pod = {**_filled(pod), **own}
    if lacks_memory:
        memory = {"name": _SHARED_MEMORY["name"], "emptyDir": {"medium": "Memory"}}
        pod["volumes"] = [*(pod.get("volumes") or ()), memory]
    if order.avoid:
        # A preference, so that the job still runs where no other node will do.
        away = {
            "matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": [n]} for n in order.avoid]
        }
        affinity = pod.setdefault("affinity", {}).setdefault("nodeAffinity", {})
        preferences = affinity.setdefault("preferredDuringSchedulingIgnoredDuringExecution", [])
        preferences.append({"weight": 100, "preference": away})
    return pod


def _container(
    cluster: Cluster, order: SubmitRequest, mounts: list[dict[str, Any]], port: int
) -> dict[str, Any]:
    settings, resources, name = cluster.typed(KubernetesSettings), order.resources, order.job.name
    command = literal(carrier(cluster, order, "export CI_GEN_TASK=$JOB_COMPLETION_INDEX"))
    check_fit(cluster, order, command)
    secret = settings.secret_name
    env = [
        {"name": "MASTER_ADDR", "value": f"{name}-0.{name}" if resources.nodes > 1 else "127.0.0.1"},
        {"name": "MASTER_PORT", "value": str(port)},
        {"name": "CI_GEN_NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
        *(
            {"name": key, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}
            for key in resources.secrets
        ),
    ]
    amounts = {kind: dict(values) for kind, values in (settings.resources).items()}
    if resources.gpus:
        amounts.setdefault("limits", {})[settings.gpu_resource] = resources.gpus
    container = {"name": CONTAINER, "image": resources.image, "env": env, "resources": amounts}
    # By default a node runs its cached copy of a tag, even if that has been rebuilt.
    is_pinned = "@" in str(resources.image)
    container["imagePullPolicy"] = settings.image_pull_policy or ("IfNotPresent" if is_pinned else "Always")
    return _filled(container | {"volumeMounts": mounts, "command": ["bash", "-c", command]})


def _mounts(
    cluster: Cluster, order: SubmitRequest, volumes: list[dict[str, Any]], env: Mapping[str, str]
) -> list[dict[str, Any]]:
    """A pod can mount only a part of a volume, so that is where the source of each of `mounts` must lie."""
    own = [{key: one[key] for key in ("name", *_MOUNT_KEYS) if key in one} for one in volumes]
    further = []
    for mount in configured_mounts(cluster, order.site.root, env):
        source = PurePosixPath(mount.source)
        holders = [one for one in own if source.is_relative_to(one["mountPath"])]
        if not holders:
            hint = "List the volume that holds it under 'volumes'. The job's code needs a 'workdir' there."
            raise refusal(cluster, f"no volume holds what is to be mounted at {mount.target}", hint)
        holder = max(holders, key=lambda one: len(one["mountPath"]))
        part = str(holder.get("subPath", "") / source.relative_to(holder["mountPath"]))
        changes = {"mountPath": mount.target, "subPath": "" if part == "." else part}
        further.append(_filled({"readOnly": mount.flags == "ro", **holder, **changes}))
    return own + further + _artifacts(cluster, order)


def _artifacts(cluster: Cluster, order: SubmitRequest) -> list[dict[str, Any]]:
    volume, artifacts = cluster.typed(KubernetesSettings).artifact_volume, order.resources.artifacts
    if artifacts and not volume:
        hint = "Set 'artifact_volume' to the name of the volume that holds them."
        raise refusal(cluster, "the recipe's artifacts have no place here", hint)
    return [{"name": volume, "mountPath": at, "subPath": path.lstrip("/")} for at, path in artifacts.items()]


def _filled(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value}


def _typed(value: Any) -> Any:
    """Settings hold only text. Where they pass through, an unquoted number or switch becomes one again."""
    if isinstance(value, Mapping):
        return {key: _typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_typed(item) for item in value]
    is_bare = isinstance(value, str) and getattr(value, "plain", True)
    return (
        yaml.safe_load(str(value))
        if is_bare and re.fullmatch(r"[Tt]rue|TRUE|[Ff]alse|FALSE|-?[0-9]+", value)
        else value
    )


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.Node:
    # Go's YAML takes words such as y and 1e3 for a switch and a number, which PyYAML would leave bare.
    is_risky = re.fullmatch(r"[yYnN]|[-+.0-9][-+.0-9a-fA-FoOxX_]*", text)
    style = "|" if "\n" in text else "'" if is_risky else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", str(text), style)


_Dumper.add_representer(str, _represent_text)
_Dumper.add_multi_representer(str, _represent_text)
