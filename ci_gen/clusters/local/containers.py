"""Writes the scripts that run a task in Docker or Podman, and that clean up after one that was killed."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ci_gen.clusters.backend import SCRIPT_FILE, SubmitRequest, command_text, split_arguments
from ci_gen.clusters.containers import Mount, all_mounts
from ci_gen.clusters.local.cleanup import CONTAINER_LABEL, RESTORE_OWNERSHIP_FILE
from ci_gen.clusters.settings import Cluster

TASK_FILE = "container.sh"  # The supervisor runs this for each task, in place of the run script.
_ENTRYPOINT_FILE = "entrypoint.sh"
# Each container adds a line to this file once it has made the user the owner of what it wrote.
_RESTORED_FILE = ".given-back"

# For each engine, bash that sets the array `gpus` to the options for the GPUs in $ci_gen_gpus, which the
# supervisor sets. Docker reads its option as CSV, hence the inner quotes.
_SET_GPU_OPTIONS = {
    "docker": """\
gpus=(--gpus="\\"device=$ci_gen_gpus\\"")
[[ $ci_gen_gpus != all ]] || gpus=(--gpus=all)""",
    "podman": """\
gpus=()
for gpu in ${ci_gen_gpus//,/ }; do gpus+=("--device=nvidia.com/gpu=$gpu"); done""",
}
_PASSED_VARIABLES = ("CI_GEN_TASK", "MASTER_ADDR", "MASTER_PORT", "ci_gen_image_user")


@dataclass(frozen=True)
class LocalSettings:
    """The settings that only a `local` cluster has. schemas/cluster.json describes them."""

    gpu_request: str = "all"
    container_args: tuple[str, ...] = ()


def container_files(
    engine: str, cluster: Cluster, request: SubmitRequest, env: Mapping[str, str]
) -> dict[str, str]:
    """Return the files that a job in a container needs in its folder, by their names."""
    entrypoint = Path(__file__).with_name(_ENTRYPOINT_FILE).read_text(encoding="utf-8")
    mounts = all_mounts(cluster, request, env)
    return {
        TASK_FILE: _task_script(engine, cluster, request, mounts),
        _ENTRYPOINT_FILE: entrypoint,
        _RESTORED_FILE: "",
        RESTORE_OWNERSHIP_FILE: _restore_ownership_script(engine, request, mounts),
    }


def _task_script(engine: str, cluster: Cluster, request: SubmitRequest, mounts: Sequence[Mount]) -> str:
    """Return the script that runs one task in a container."""
    settings = cluster.typed(LocalSettings)
    resources = request.resources

    inspect_user = [engine, "image", "inspect", "--format={{.Config.User}}", str(resources.image)]
    lines = [f"ci_gen_image_user=$({shlex.join(inspect_user)} 2>/dev/null)", "export ci_gen_image_user"]

    run = f"exec {engine} run --rm"
    if settings.gpu_request != "none":
        if resources.gpus:
            lines += [_SET_GPU_OPTIONS[engine], "[[ $ci_gen_gpus ]] || gpus=()"]
            run += ' "${gpus[@]}"'
        else:
            # Where NVIDIA's runtime is the default, it would give the container all GPUs.
            run += " --env=NVIDIA_VISIBLE_DEVICES=void"

    arguments = [
        f"--label={CONTAINER_LABEL}={request.job.name}",
        "--network=host",  # The tasks meet on the loopback address.
        "--ipc=host",  # NCCL needs more shared memory than a container's own 64 MB.
    ]
    arguments += [f"--env={name}" for name in (*_PASSED_VARIABLES, *resources.secrets)]
    user_options = split_arguments(cluster, settings.container_args)
    run_script = str(request.job.folder / SCRIPT_FILE)
    arguments += _entrypoint_arguments(request, mounts, user_options, run_script)

    lines.append(f"{run} {command_text(arguments)}")
    return "\n".join(lines) + "\n"


def _restore_ownership_script(engine: str, request: SubmitRequest, mounts: Sequence[Mount]) -> str:
    """Return the script that makes the user the owner of what a killed container wrote as root."""
    tasks = request.resources.nodes * request.resources.tasks_per_node
    command = [engine, "run", "--rm", "--pull=never", "--network=none"]
    command += _entrypoint_arguments(request, mounts, user_options=[], script="")
    lines = [
        f"cd {shlex.quote(str(request.job.folder))} || exit",
        "# Each container does this itself, unless it is killed first or never starts.",
        f"[[ -d output/logs ]] && (($(wc -l <{_RESTORED_FILE}) < {tasks})) || exit 0",
        f"exec {command_text(command)}",
    ]
    return "\n".join(lines) + "\n"


def _entrypoint_arguments(
    request: SubmitRequest, mounts: Sequence[Mount], user_options: Sequence[str], script: str
) -> list[str]:
    """Return the last arguments of `docker run`: the mounts, the image and the call of entrypoint.sh.

    The entrypoint runs `script`, unless that is empty, and then restores ownership in the writable mounts.
    """
    arguments = [_mount_option(mount) for mount in mounts]
    # An image's own user could not write to the job's folders. A --user among the user's options wins.
    arguments += ["--user=0", *user_options]
    arguments += ["--entrypoint=bash", str(request.resources.image)]
    arguments += [str(request.job.folder / _ENTRYPOINT_FILE), script]
    for mount in mounts:
        if "ro" not in mount.flags.split(","):
            arguments.append(mount.target)
    return arguments


def _mount_option(mount: Mount) -> str:
    """Return a --mount option. Unlike --volume, it does not create a source that is missing."""
    option = f"--mount=type=bind,source={mount.source},target={mount.target}"
    if mount.flags not in ("", "rw"):
        option += f",{mount.flags}"
    return option
