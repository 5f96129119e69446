"""What all container engines share: the folders to mount, and noticing that a container could not start."""

from __future__ import annotations

import os
import posixpath
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from string import Template

from ci_gen.clusters.backend import ClusterJob, JobPhase, State, SubmitRequest, settings_error
from ci_gen.clusters.hosts.host import Host, UnexpandedVariables
from ci_gen.clusters.settings import Cluster
from ci_gen.results.result import Cause

CODE_VARIABLE = "CI_GEN_CODE"  # In the 'mounts' setting, this stands for the folder of the job's code.

# How Podman, Docker, Apptainer, pyxis and enroot report an image, a mount or a GPU that does not exist.
# A registry that is merely down causes none of these messages.
_MISSING_RESOURCE = re.compile(
    r"image not known|No such image|manifest unknown|manifest for \S+ not found|pull access denied"
    r"|access to the resource is denied|invalid reference format|Invalid image reference"
    r"|short-name .* did not resolve"
    r"|(docker://|from daemon: ).*(StatusCode: 40[134]|403 Forbidden|unauthorized|authentication required"
    r"|denied:)"
    r"|returned error code: 40[134]|could not open image|No such file or directory: \S+\.sqsh"
    r"|statfs .*: no such file|mount source .* doesn't exist|source path does not exist"
    r"|unresolvable CDI devices|could not select device driver"
    r"|failed to resolve reference .*: not found|no known GPU vendor found|failed to discover GPU vendor"
    r"|failed to resolve reference .*: 40[134]\b|no matching manifest for|unknown or invalid runtime name",
    re.IGNORECASE,
)
_SPECIAL_SOURCES = ("tmpfs", "umount")  # Words that pyxis accepts in place of a path.
_LOG_BYTES = 1024 * 1024


@dataclass(frozen=True)
class Mount:
    """A folder of the node that a container sees. As text, it is SOURCE:TARGET or SOURCE:TARGET:FLAGS."""

    source: str
    target: str
    flags: str = ""  # Such as "ro".

    def __str__(self) -> str:
        parts = (self.source, self.target, self.flags)
        return ":".join(part for part in parts if part)


def all_mounts(cluster: Cluster, request: SubmitRequest, env: Mapping[str, str]) -> list[Mount]:
    """Return all that a job's container mounts: its own folders, its artifacts and the cluster's 'mounts'."""
    mounts = [Mount(folder, folder) for folder in _own_folders(request)]
    mounts += _artifact_mounts(cluster, request)
    mounts += configured_mounts(cluster, request.site.root, env)

    for mount in mounts:
        paths = mount.source + mount.target
        if ":" in paths or "," in paths:
            message = f"cannot mount {mount.source} at {mount.target}"
            raise settings_error(cluster, message, "Use paths with no ':' or ','.")
    return mounts


def configured_mounts(cluster: Cluster, root: str, env: Mapping[str, str]) -> Iterator[Mount]:
    """Yield the mounts in the cluster's 'mounts' setting, with their variables expanded.

    `root` is the folder of the job's code: the checkout, or its copy in the workdir.
    """
    variables = ChainMap({CODE_VARIABLE: root}, env)  # type: ignore[arg-type]
    for setting in cluster.common.mounts:
        for entry in setting.split(","):
            parts = [_expand(cluster, part, variables, setting) for part in entry.split(":", 2)]
            source = _absolute_source(parts[0], root)
            if len(parts) == 1:
                yield Mount(source, target=source)
            else:
                yield Mount(source, *parts[1:])


def check_script_setup(cluster: Cluster, script: str, env: Mapping[str, str]) -> None:
    """Raise if a recipe's script_setup deletes a mounted folder, as one does that clones the code afresh."""
    if cluster.common.host:
        env = UnexpandedVariables()  # Those of the login node apply, and they are not known yet.

    for mount in configured_mounts(cluster, "/", env):
        target = re.escape(mount.target.rstrip("/"))
        if re.search(rf"\brm\b[^\n;&|]*\s{target}(?![\w-])", script):
            message = f"the recipe's script_setup would delete what is mounted at {mount.target}"
            raise settings_error(cluster, message, "Remove that mount, or 'run_script_setup'.")


def is_image_file(image: str) -> bool:
    """Return whether an image is a file, as opposed to a name in a registry."""
    return image.startswith(("/", "./", "../")) or image.endswith((".sif", ".sqsh"))


def reject_if_container_did_not_start(host: Host, job: ClusterJob, state: State) -> State:
    """Return a REJECTED state if a job failed because its image, a mount or a GPU does not exist.

    That is bad input, not a crash of the trainer. In any other case, return `state`.
    """
    if state.cause is not Cause.APPLICATION_ERROR:
        return state
    if host.exists(job.output / "logs"):  # The run script creates this, so the container did start.
        return state

    log = host.read(job.log, _LOG_BYTES) or b""
    for line in log.decode(errors="replace").splitlines():
        if _MISSING_RESOURCE.search(line):
            return State(JobPhase.REJECTED, " ".join(line.split()))
    return state


def _own_folders(request: SubmitRequest) -> list[str]:
    """Return the folders of the job's code, files and checkpoints, which keep their paths in a container."""
    root = request.site.root
    folders = [root]
    if request.top and request.top != root:
        folders = [request.top, root]

    for folder in (request.job.folder, Path(request.site.scratch)):
        if not folder.is_relative_to(root):
            folders.append(str(folder))
    return folders


def _artifact_mounts(cluster: Cluster, request: SubmitRequest) -> Iterator[Mount]:
    artifact_root = cluster.common.artifact_root
    for target, source in request.resources.artifacts.items():
        if not artifact_root and not posixpath.isabs(source):
            hint = "Set 'artifact_root' to the folder that holds it."
            raise settings_error(cluster, f"the recipe's artifact '{source}' has no place here", hint)
        yield Mount(posixpath.join(artifact_root or "/", source), target)


def _expand(cluster: Cluster, text: str, variables: Mapping[str, str], setting: str) -> str:
    """Expand a leading ~ and the variables in one part of a mount. Errors point to `setting`."""
    template = Template(re.sub("^~(?=/|$)", "${HOME}", text))
    try:
        return template.substitute(variables)
    except KeyError as error:
        message = f"the mount '{setting}' names ${error.args[0]}, which is not set"
        if cluster.common.host:
            message += f" on {cluster.common.host}"
        raise settings_error(cluster, message, "Set the variable, or write the path out.", setting) from None
    except ValueError:
        hint = "Write $NAME or ${NAME} for a variable, and $$ for a dollar sign."
        raise settings_error(cluster, f"cannot read the mount '{setting}'", hint, setting) from None


def _absolute_source(source: str, root: str) -> str:
    # A variable is left unexpanded only in a dry run.
    if source in _SPECIAL_SOURCES or source.startswith("$"):
        return source
    return os.path.normpath(os.path.join(root, source))
