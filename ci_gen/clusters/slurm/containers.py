"""The part of the srun command that puts each task into the job's image, with pyxis or Apptainer."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from ci_gen.clusters.backend import SubmitRequest
from ci_gen.clusters.containers import all_mounts, is_image_file
from ci_gen.clusters.settings import Cluster


def container_arguments(cluster: Cluster, request: SubmitRequest, env: Mapping[str, str]) -> list[str]:
    """Return the words between srun's own options and the task's command. Without a container, none."""
    container = cluster.container(request.resources.image)
    if not container:
        return []

    mounts = ",".join(str(mount) for mount in all_mounts(cluster, request, env))
    if container == "apptainer":
        return _apptainer_command(request, mounts)
    return _pyxis_options(request, mounts)


def _apptainer_command(request: SubmitRequest, mounts: str) -> list[str]:
    image = _image_location(request)
    if image is None:
        name = str(request.resources.image).replace("#", "/")
        image = f"docker://{name}"

    command = ["apptainer", "exec", "--writable-tmpfs"]
    # Apptainer mounts the user's home, whose ~/.local would come before the image's own packages.
    command.append(f"--env=PYTHONUSERBASE={request.site.scratch}/python")
    if request.resources.gpus:
        command.append("--nv")
    return [*command, f"--bind={mounts}", image]


def _pyxis_options(request: SubmitRequest, mounts: str) -> list[str]:
    image = _image_location(request)
    if image is None:
        image = _enroot_name(str(request.resources.image))

    # The image's own variables win over ours, except for those named here.
    passed_variables = ",".join(("MASTER_ADDR", "MASTER_PORT", *request.resources.secrets))
    return [
        f"--container-image={image}",
        "--container-writable",
        f"--container-mounts={mounts}",
        f"--container-env={passed_variables}",
    ]


def _image_location(request: SubmitRequest) -> str | None:
    """Return the URL or absolute path of the job's image, or None if it is a plain name in a registry."""
    image = str(request.resources.image)
    if "://" in image:
        return image
    if is_image_file(image):
        return os.path.normpath(os.path.join(request.site.root, image))
    return None


def _enroot_name(image: str) -> str:
    """Return an image's name as REGISTRY#NAME:TAG, which old versions of enroot accept too.

    A digest takes the place of the tag.
    """
    image = re.sub(r"(:[\w.-]+)?@(?=sha256:)", ":", image)
    registry, slash, name = image.replace("#", "/").partition("/")
    looks_like_host = "." in registry or ":" in registry or registry == "localhost"
    names_registry = bool(slash) and ("#" in image or looks_like_host)
    if not names_registry:
        return image

    if registry in ("docker.io", "index.docker.io"):
        registry = "registry-1.docker.io"
        if "/" not in name:
            name = f"library/{name}"
    return f"{registry}#{name}"
