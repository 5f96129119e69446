"""The part of the srun command that puts each task into the job's image."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from ci_gen.clusters.backend import SubmitRequest
from ci_gen.clusters.containers import is_image_file, mounts
from ci_gen.clusters.settings import Cluster


def container_words(cluster: Cluster, order: SubmitRequest, env: Mapping[str, str]) -> list[str]:
    resources = order.resources
    container = cluster.container(resources.image)
    if not container:
        return []
    image, binds = str(resources.image), ",".join(map(str, mounts(cluster, order, env)))
    is_located = "://" in image or is_image_file(image)
    if is_located and "://" not in image:
        image = os.path.normpath(os.path.join(order.site.root, image))
    if container == "apptainer":
        source = image if is_located else f"docker://{image.replace('#', '/')}"
        gpus = ["--nv"] if resources.gpus else []
        # It mounts the user's home, whose ~/.local would come before the image's own packages.
        own_packages = f"--env=PYTHONUSERBASE={order.site.scratch}/python"
        return ["apptainer", "exec", "--writable-tmpfs", own_packages, *gpus, f"--bind={binds}", source]
    # The image's own variables win over ours, except those named here.
    ours = ",".join(("MASTER_ADDR", "MASTER_PORT", *resources.secrets))
    return [
        f"--container-image={image if is_located else _for_enroot(image)}",
        "--container-writable",
        f"--container-mounts={binds}",
        f"--container-env={ours}",
    ]


def _for_enroot(image: str) -> str:
    """The spelling that old versions take too: REGISTRY#NAME:TAG, where a digest stands as the tag."""
    image = re.sub(r"(:[\w.-]+)?@(?=sha256:)", ":", image)
    registry, slash, name = image.replace("#", "/").partition("/")
    if not slash or not ("#" in image or "." in registry or ":" in registry or registry == "localhost"):
        return image
    if registry in ("docker.io", "index.docker.io"):
        registry, name = "registry-1.docker.io", name if "/" in name else f"library/{name}"
    return f"{registry}#{name}"
