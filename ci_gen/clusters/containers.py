"""What every kind of container shares: its mounts, and the words for an image or folder that is not there."""

from __future__ import annotations

import os
import posixpath
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from string import Template

from ci_gen.clusters.backend import ClusterJob, JobPhase, State, SubmitRequest, refusal
from ci_gen.clusters.hosts.host import AsWritten, Host
from ci_gen.clusters.settings import Cluster
from ci_gen.results.result import Cause

CODE_VARIABLE = "CI_GEN_CODE"
# As Podman, Docker, Apptainer, pyxis and enroot word it. A registry that is merely down says none of these.
_NOT_THERE = re.compile(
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
_LOG_BYTES = 1024 * 1024


@dataclass(frozen=True)
class Mount:
    source: str
    target: str
    flags: str = ""  # such as ro

    def __str__(self) -> str:
        return ":".join(filter(None, (self.source, self.target, self.flags)))


def mounts(cluster: Cluster, order: SubmitRequest, env: Mapping[str, str]) -> list[Mount]:
    """The job's own folders under their own paths, the recipe's artifacts, and the cluster's `mounts`."""
    root = order.site.root
    folders = (order.job.folder, Path(order.site.scratch))
    own = [
        *dict.fromkeys((order.top or root, root)),
        *(str(folder) for folder in folders if not folder.is_relative_to(root)),
    ]
    found = [*(Mount(path, path) for path in own), *_artifacts(cluster, order)]
    found += configured_mounts(cluster, root, env)
    for mount in found:
        if set(mount.source + mount.target) & set(":,"):
            message = f"cannot mount {mount.source} at {mount.target}"
            raise refusal(cluster, message, "Use paths with no ':' or ','.")
    return found


def configured_mounts(cluster: Cluster, root: str, env: Mapping[str, str]) -> Iterator[Mount]:
    """`root` is the job's code: the checkout, or its copy in the workdir."""
    variables = ChainMap({CODE_VARIABLE: root}, env)  # type: ignore[arg-type]
    where = f" on {cluster.common.host}" if cluster.common.host else ""

    def expanded(part: str, setting: str) -> str:
        try:
            return Template(re.sub("^~(?=/|$)", "${HOME}", part)).substitute(variables)
        except KeyError as error:
            message = f"the mount '{setting}' names ${error.args[0]}, which is not set{where}"
            raise refusal(cluster, message, "Set the variable, or write the path out.", setting) from None
        except ValueError:
            hint = "Write $NAME or ${NAME} for a variable, and $$ for a dollar sign."
            raise refusal(cluster, f"cannot read the mount '{setting}'", hint, setting) from None

    for setting in cluster.common.mounts:
        for entry in setting.split(","):
            source, *rest = (expanded(part, setting) for part in entry.split(":", 2))
            if source not in ("tmpfs", "umount") and source[:1] != "$":  # which is left only in a dry run
                source = os.path.normpath(os.path.join(root, source))
            yield Mount(source, *rest or [source])


def check_script_setup(cluster: Cluster, script: str, env: Mapping[str, str]) -> None:
    """Refuse a set-up that deletes a mounted folder, as one does that clones the code afresh."""
    for mount in configured_mounts(cluster, "/", AsWritten() if cluster.common.host else env):
        if re.search(rf"\brm\b[^\n;&|]*\s{re.escape(mount.target.rstrip('/'))}(?![\w-])", script):
            message = f"the recipe's script_setup would delete what is mounted at {mount.target}"
            raise refusal(cluster, message, "Remove that mount, or 'run_script_setup'.")


def is_image_file(image: str) -> bool:
    return image.startswith(("/", "./", "../")) or image.endswith((".sif", ".sqsh"))


def refused_start(host: Host, job: ClusterJob, state: State) -> State:
    """A container that could not start for want of its image, a mount or a GPU is bad input, not a crash."""
    if state.cause is not Cause.APPLICATION_ERROR or host.exists(job.output / "logs"):
        return state
    log = (host.read(job.log, _LOG_BYTES) or b"").decode(errors="replace")
    line = next(filter(_NOT_THERE.search, log.splitlines()), None)
    return State(JobPhase.REJECTED, " ".join(line.split())) if line else state


def _artifacts(cluster: Cluster, order: SubmitRequest) -> Iterator[Mount]:
    store = cluster.common.artifact_root
    for target, source in order.resources.artifacts.items():
        if not store and not posixpath.isabs(source):
            hint = "Set 'artifact_root' to the folder that holds it."
            raise refusal(cluster, f"the recipe's artifact '{source}' has no place here", hint)
        yield Mount(posixpath.join(store or "/", source), target)
