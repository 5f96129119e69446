"""The part of the srun command that puts each task into the job's image."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from pathlib import Path

from ci_gen.base.scalars import as_texts
from ci_gen.base.workload import Cluster
from ci_gen.clusters.backend import Order, refusal
from ci_gen.clusters.table import runs_in_container


def container_words(cluster: Cluster, order: Order) -> list[str]:
    resources = order.resources
    if not runs_in_container(cluster, resources):
        return []
    image, mounts = str(resources.image), ",".join(_mounts(cluster, order))
    if cluster.settings["container"] == "apptainer":
        is_located = _is_file(image) or "://" in image
        source = image if is_located else f"docker://{image.replace('#', '/')}"
        return ["apptainer", "exec", *(["--nv"] if resources.gpus else []), f"--bind={mounts}", source]
    # The image's own variables win over ours, except those named here.
    ours = ",".join(("MASTER_ADDR", "MASTER_PORT", *resources.secrets))
    return [
        f"--container-image={_for_pyxis(image)}",
        f"--container-mounts={mounts}",
        f"--container-env={ours}",
    ]


def _for_pyxis(image: str) -> str:
    registry, slash, rest = image.partition("/")
    names_a_registry = slash and ("." in registry or ":" in registry or registry == "localhost")
    is_ready = _is_file(image) or "#" in image or "://" in image
    return f"{registry}#{rest}" if names_a_registry and not is_ready else image


def _is_file(image: str) -> bool:
    return image.startswith(("/", "./", "../")) or image.endswith((".sif", ".sqsh"))


def _mounts(cluster: Cluster, order: Order) -> Iterator[str]:
    site = order.site
    own = [
        site.root,
        *(str(p) for p in (order.job.folder, Path(site.scratch)) if not p.is_relative_to(site.root)),
    ]
    for source, target in (*zip(own, own, strict=True), *_artifacts(cluster, order)):
        if set(source + target) & set(":,"):
            raise refusal(cluster, f"cannot mount {source} at {target}", "Use paths with no ':' or ','.")
        yield f"{source}:{target}"
    yield from as_texts(cluster.settings.get("mounts"))


def _artifacts(cluster: Cluster, order: Order) -> Iterator[tuple[str, str]]:
    store = cluster.settings.get("artifact_root")
    for target, source in order.resources.artifacts.items():
        if not store and not posixpath.isabs(source):
            remedy = "Set 'artifact_root' to the folder that holds it."
            raise refusal(cluster, f"the recipe's artifact '{source}' has no place here", remedy)
        yield posixpath.join(store or "/", source), target
