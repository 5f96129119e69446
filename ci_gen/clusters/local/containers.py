"""The Docker or Podman commands that run one task, and that clear up after one that was killed."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ci_gen.clusters.backend import SCRIPT_FILE, SubmitRequest, command_text, words_of
from ci_gen.clusters.containers import Mount, mounts
from ci_gen.clusters.local.tree import GIVE_BACK_FILE, LABEL
from ci_gen.clusters.settings import Cluster

TASK_FILE = "container.sh"
_ENTRYPOINT_FILE = "entrypoint.sh"
# The supervisor says which GPUs the task has. Docker reads its option as CSV, hence the inner quotes.
_GPU_OPTIONS = {
    "docker": """\
gpus=(--gpus="\\"device=$ci_gen_gpus\\"")
[[ $ci_gen_gpus != all ]] || gpus=(--gpus=all)""",
    "podman": """\
gpus=()
for gpu in ${ci_gen_gpus//,/ }; do gpus+=("--device=nvidia.com/gpu=$gpu"); done""",
}


@dataclass(frozen=True)
class LocalSettings:
    gpu_request: str = "all"
    container_args: tuple[str, ...] = ()


def container_files(
    engine: str, cluster: Cluster, order: SubmitRequest, env: Mapping[str, str]
) -> dict[str, str]:
    """Return the files that the job needs in its folder, by their names."""
    entrypoint = Path(__file__).with_name(_ENTRYPOINT_FILE).read_text(encoding="utf-8")
    return {
        TASK_FILE: _task_script(engine, cluster, order, env),
        _ENTRYPOINT_FILE: entrypoint,
        ".given-back": "",  # gets a line from each container that has given its files back
        GIVE_BACK_FILE: _give_back_script(engine, cluster, order, env),
    }


def _task_script(engine: str, cluster: Cluster, order: SubmitRequest, env: Mapping[str, str]) -> str:
    settings, resources = cluster.typed(LocalSettings), order.resources
    inspect = [engine, "image", "inspect", "--format={{.Config.User}}", str(resources.image)]
    lines = [
        f"ci_gen_image_user=$({shlex.join(inspect)} 2>/dev/null)",
        "export ci_gen_image_user",
    ]
    gpus = ""
    if resources.gpus and settings.gpu_request != "none":
        lines += [_GPU_OPTIONS[engine], "[[ $ci_gen_gpus ]] || gpus=()"]
        gpus = ' "${gpus[@]}"'
    elif settings.gpu_request != "none":
        gpus = (
            " --env=NVIDIA_VISIBLE_DEVICES=void"  # where NVIDIA's runtime is the default, it would give all
        )

    options = [f"--label={LABEL}={order.job.name}"]
    # Tasks meet on the loopback address, and NCCL needs more shared memory than a container's own 64 MB.
    options += ["--network=host", "--ipc=host"]
    names = ("CI_GEN_TASK", "MASTER_ADDR", "MASTER_PORT", "ci_gen_image_user", *resources.secrets)
    options += [f"--env={name}" for name in names]
    own_options = [word for word, _ in words_of(cluster, settings.container_args)]
    rest = _mounts_and_command(cluster, order, env, own_options, str(order.job.folder / SCRIPT_FILE))
    lines.append(f"exec {engine} run --rm{gpus} {command_text([*options, *rest])}")
    return "\n".join(lines) + "\n"


def _give_back_script(engine: str, cluster: Cluster, order: SubmitRequest, env: Mapping[str, str]) -> str:
    tasks = order.resources.nodes * order.resources.tasks_per_node
    command = [engine, "run", "--rm", "--pull=never", "--network=none"]
    command += _mounts_and_command(cluster, order, env, [], "")
    lines = [
        f"cd {shlex.quote(str(order.job.folder))} || exit",
        "# Each container does this itself, unless it is killed first or never starts.",
        f"[[ -d output/logs ]] && (($(wc -l <.given-back) < {tasks})) || exit 0",
        f"exec {command_text(command)}",
    ]
    return "\n".join(lines) + "\n"


def _mounts_and_command(
    cluster: Cluster, order: SubmitRequest, env: Mapping[str, str], own_options: list[str], script: str
) -> Iterator[str]:
    all_mounts = mounts(cluster, order, env)
    yield from map(_mount_option, all_mounts)
    # An image's own user could not write to the job's folders. A --user among the own options wins.
    yield "--user=0"
    yield from own_options
    yield from (
        "--entrypoint=bash",
        str(order.resources.image),
        str(order.job.folder / _ENTRYPOINT_FILE),
        script,
    )
    yield from (mount.target for mount in all_mounts if "ro" not in mount.flags.split(","))


def _mount_option(mount: Mount) -> str:
    """Unlike --volume, this does not create a source that is missing."""
    flags = "" if mount.flags in ("", "rw") else f",{mount.flags}"
    return f"--mount=type=bind,source={mount.source},target={mount.target}{flags}"
