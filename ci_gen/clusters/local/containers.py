"""The Docker or Podman command that runs one task."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ci_gen.clusters.backend import SCRIPT_FILE, Order, command_text, words_of
from ci_gen.clusters.containers import mounts
from ci_gen.clusters.local.tree import LABEL
from ci_gen.clusters.settings import Cluster

_GPUS = {"docker": "--gpus=all", "podman": "--device=nvidia.com/gpu=all"}
# The first process alone gets SIGTERM, so it passes that on. What root wrote goes back to the script's owner.
_FIRST_PROCESS = (
    'trap "kill -TERM -1; wait" TERM; bash "$0" & wait $!; code=$?; '
    'find "$@" -xdev -user 0 -newer "$0" -exec chown -h "$(stat -c %u:%g "$0")" {} + 2>/dev/null; exit $code'
)


@dataclass(frozen=True)
class LocalSettings:
    gpu_request: str = "all"
    container_args: tuple[str, ...] = ()


def task_script(engine: str, cluster: Cluster, order: Order, env: Mapping[str, str]) -> str:
    return f"exec {command_text(_command(engine, cluster, order, env))}\n"


def _command(engine: str, cluster: Cluster, order: Order, env: Mapping[str, str]) -> Iterator[str]:
    settings, resources, site = cluster.typed(LocalSettings), order.resources, order.site
    yield from (engine, "run", "--rm", f"--label={LABEL}={order.job.name}")
    # Tasks meet on the loopback address, and NCCL needs more shared memory than a container's own 64 MB.
    yield from ("--network=host", "--ipc=host")
    if resources.gpus and settings.gpu_request != "none":
        yield _GPUS[engine]
    for mount in mounts(cluster, order, env):
        # Unlike --volume, this does not make a source that is missing.
        flags = f",{mount.flags}" if mount.flags not in ("", "rw") else ""
        yield f"--mount=type=bind,source={mount.source},target={mount.target}{flags}"
    for name in ("CI_GEN_TASK", "MASTER_ADDR", "MASTER_PORT", *resources.secrets):
        yield f"--env={name}"
    yield from (word for word, _ in words_of(cluster, settings.container_args))
    yield from ("--entrypoint=bash", str(resources.image), "-c", _FIRST_PROCESS)
    yield from (str(order.job.folder / SCRIPT_FILE), site.output, site.scratch, order.top or site.root)
