"""Renders the sbatch command and the batch script for a job."""

from __future__ import annotations

import math
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass

from ci_gen.clusters.backend import SCRIPT_FILE, SubmitCommand, SubmitRequest, settings_error, split_arguments
from ci_gen.clusters.settings import Cluster, Resources
from ci_gen.clusters.slurm.containers import container_arguments

# Files in the job's folder. The batch script writes all but the first.
_BATCH_FILE = "job.sbatch"
STARTED_FILE = ".started"  # Holds the id of the job that began to run.
EXIT_FILE = ".exit-code"
WRITTEN_FILE = ".written"  # Lists the output's files with their sizes, as the first node saw them at the end.

# With any of these options of sbatch, the launcher would lose the job, its log or its verdict.
_RESERVED_OPTIONS = (
    "job-name",
    "output",
    "error",
    "wait",
    "quiet",
    "array",
    "requeue",
    "test-only",
    "clusters",
    "wrap",
    "help",
    "usage",
    "version",
)
_RESERVED_LETTERS = "JoeWQaMhV"
_CPU_OPTIONS = ("cpus-per-task", "cpus-per-gpu", "exclusive")

_CALLS_SRUN = re.compile(r"(?:^|[;&|(]|\b(?:exec|time|then|do))\s*(?:\w+=\S*\s+)*srun\s", re.MULTILINE)

# Parts of the batch script.
_USE_SPARE_CPUS = """\
# Where nodes are given whole, the tasks are not held to the CPUs that were asked for.
((SLURM_CPUS_ON_NODE <= {asked})) || unset SLURM_CPUS_PER_TASK SLURM_TRES_PER_TASK"""
_CHOOSE_FREE_PORT = """\
export MASTER_ADDR="$(uname -n)" MASTER_PORT=$((10000 + SLURM_JOB_ID % 20000))
while grep -qs ":$(printf %04X "$MASTER_PORT") " /proc/net/tcp /proc/net/tcp6; do
  MASTER_PORT=$((10000 + (MASTER_PORT + 7919) % 20000))
done"""
# A failing line of 'setup' ends the job. A failure inside a file that it sources does not,
# since a site's scripts may hold commands that fail and do no harm.
_FINISH_ON_ERROR = """trap 'ci_gen_code=$?; ((${#BASH_SOURCE[@]} > 1)) || ci_gen_finish $ci_gen_code' ERR"""


@dataclass(frozen=True)
class SlurmSettings:
    """The settings that only a `slurm` cluster has. schemas/cluster.json describes them."""

    slurm_cluster: str = ""
    partition: str = ""
    account: str = ""
    qos: str = ""
    reservation: str = ""
    constraint: str = ""
    gpu_type: str = ""
    gpu_request: str = "gres"
    cpus_per_gpu: int = 2
    exclude: tuple[str, ...] = ()
    sbatch_args: tuple[str, ...] = ()
    srun_args: tuple[str, ...] = ()
    setup: tuple[str, ...] = ()


def render_sbatch(cluster: Cluster, request: SubmitRequest, env: Mapping[str, str]) -> SubmitCommand:
    """Return the sbatch command with its files. `env` holds the variables that mounts may name."""
    # Options go on the command line, where they need no second kind of quoting and outrank any variable.
    argv = ("sbatch", *_sbatch_options(cluster, request), str(request.job.folder / _BATCH_FILE))
    files = {
        _BATCH_FILE: _batch_script(cluster, request, env),
        SCRIPT_FILE: request.script,
        WRITTEN_FILE: "",
    }
    if _count_tasks(request.resources) > 1 and _CALLS_SRUN.search(request.script):
        hint = "Take srun out: ci-gen starts the command once for each task. 'srun_args' takes its options."
        raise settings_error(
            cluster, "the job's command calls srun, and each of its tasks would do that", hint
        )
    return SubmitCommand(argv, files, secrets=request.resources.secrets)


def _sbatch_options(cluster: Cluster, request: SubmitRequest) -> list[str]:
    settings = cluster.typed(SlurmSettings)
    job = request.job
    if "\\" in str(job.log):
        raise settings_error(
            cluster, f"Slurm cannot write a log to {job.log}", "Use a path with no backslash."
        )

    options = ["--parsable", f"--job-name={job.name}"]
    optional_values = {
        "clusters": settings.slurm_cluster,
        "partition": settings.partition,
        "account": settings.account,
        "qos": settings.qos,
        "reservation": settings.reservation,
        "constraint": settings.constraint,
    }
    for option, value in optional_values.items():
        if value:
            options.append(f"--{option}={value}")

    options += _resource_options(cluster, request.resources)
    excluded_nodes = (*settings.exclude, *request.avoid)
    if excluded_nodes:
        options.append(f"--exclude={','.join(excluded_nodes)}")

    log_pattern = str(job.log).replace("%", "%%")  # sbatch expands %j and the like.
    options += [f"--chdir={job.folder}", f"--output={log_pattern}", "--open-mode=append"]
    options += ["--no-requeue", "--export=ALL"]
    return options + _user_options(cluster)


def _resource_options(cluster: Cluster, resources: Resources) -> list[str]:
    """Return the options that ask for nodes, tasks, GPUs, CPUs and time."""
    settings = cluster.typed(SlurmSettings)
    options = [f"--nodes={resources.nodes}", f"--ntasks-per-node={resources.tasks_per_node}"]

    if resources.gpus and settings.gpu_request != "none":
        gpus = str(resources.gpus)
        if settings.gpu_type:
            gpus = f"{settings.gpu_type}:{gpus}"
        if settings.gpu_request == "gres":
            options.append(f"--gres=gpu:{gpus}")
        else:
            options.append(f"--gpus-per-node={gpus}")

    cpus = _cpus_per_task(cluster, resources)
    if cpus:
        options.append(f"--cpus-per-task={cpus}")

    minutes = math.ceil(resources.time_limit / 60)
    options.append(f"--time={minutes}")
    return options


def _user_options(cluster: Cluster) -> list[str]:
    """Return the words of 'sbatch_args'. Raise if one is an option that ci-gen must control."""
    options = []
    for entry in cluster.typed(SlurmSettings).sbatch_args:
        for word in split_arguments(cluster, [entry]):
            if _is_option(word, _RESERVED_OPTIONS, _RESERVED_LETTERS):
                hint = "Remove it. To choose among several clusters, set 'slurm_cluster'."
                raise settings_error(
                    cluster, f"ci-gen cannot follow a job submitted with '{word}'", hint, entry
                )
            options.append(word)
    return options


def _cpus_per_task(cluster: Cluster, resources: Resources) -> int:
    """Return the CPUs to ask for with each task, or 0 to leave that to the user and the site.

    By itself Slurm gives a task one CPU, however many ranks the task starts.
    """
    settings = cluster.typed(SlurmSettings)
    if settings.gpu_request == "none":
        return 0
    for word in split_arguments(cluster, settings.sbatch_args):
        if _is_option(word, _CPU_OPTIONS, letters="c"):
            return 0
    return math.ceil(resources.gpus * settings.cpus_per_gpu / resources.tasks_per_node)


def _is_option(word: str, names: tuple[str, ...], letters: str) -> bool:
    """Return whether sbatch would read a word as one of these long or short options.

    It accepts any start of a long option's name, and a short option after the flags -H, -O, -s and -v.
    """
    long_option = re.match(r"--([\w-]+)", word)
    if long_option:
        return any(name.startswith(long_option[1]) for name in names)
    return re.match(f"-[HOsv]*[{letters}]", word) is not None


def _batch_script(cluster: Cluster, request: SubmitRequest, env: Mapping[str, str]) -> str:
    """Return the script that Slurm runs on the first node: the cluster's 'setup', and then srun."""
    folder = request.job.folder
    started_file = shlex.quote(str(folder / STARTED_FILE))
    exit_file = shlex.quote(str(folder / EXIT_FILE))
    written_file = shlex.quote(str(folder / WRITTEN_FILE))
    output = shlex.quote(str(request.job.output))

    lines = [
        "#!/bin/bash",
        "# Should a stalled controller have taken this job twice, only the first to start may run.",
        f'(set -C; echo "$SLURM_JOB_ID" > {started_file}) || exit 1',
        "# The exit code goes on file, for when Slurm has forgotten the job.",
        "ci_gen_finish() {",
        f"  find {output} -type f -printf '%s %P\\n' >> {written_file} 2>/dev/null",
        f'  echo "$1" > {exit_file}',
        '  exit "$1"',
        "}",
        _FINISH_ON_ERROR,
        _CHOOSE_FREE_PORT,
    ]
    cpus_per_node = _cpus_per_task(cluster, request.resources) * request.resources.tasks_per_node
    if cpus_per_node:
        lines.append(_USE_SPARE_CPUS.format(asked=cpus_per_node))
    lines += [
        "# Slurm 22.05 and 23.02 do not pass it on to srun.",
        '[[ -z $SLURM_CPUS_PER_TASK ]] || export SRUN_CPUS_PER_TASK="$SLURM_CPUS_PER_TASK"',
        *cluster.typed(SlurmSettings).setup,
        "set +eu",
        _srun_command(cluster, request, env),
        "ci_gen_finish $?",
    ]
    return "\n".join(lines) + "\n"


def _srun_command(cluster: Cluster, request: SubmitRequest, env: Mapping[str, str]) -> str:
    """Return the shell command that starts the run script once for each task."""
    tasks = _count_tasks(request.resources)
    srun = ["srun", f"--ntasks={tasks}", "--kill-on-bad-exit=1", "--wait=0", "--export=ALL"]
    if tasks > 1:
        srun.append("--label")
    srun += split_arguments(cluster, cluster.typed(SlurmSettings).srun_args)
    lines = [shlex.join(srun)]

    container = container_arguments(cluster, request, env)
    if container:
        lines.append(shlex.join(container))

    run_script = str(request.job.folder / SCRIPT_FILE)
    lines.append(shlex.join(["bash", "-c", _task_wrapper(request.resources), run_script]))
    return " \\\n  ".join(lines)


def _task_wrapper(resources: Resources) -> str:
    """Return the bash that sets a task's variables, and then runs the script in $0."""
    commands = ["export CI_GEN_TASK=$SLURM_PROCID CI_GEN_NODE=$SLURMD_NODENAME"]
    if resources.tasks_per_node == 1:
        # The command starts its own ranks. Under any other name, Lightning expects Slurm to have done that.
        commands.append("export SLURM_JOB_NAME=interactive")

    if _count_tasks(resources) == 1:
        # Without this, an srun in the job's command would wait for ours to end.
        commands.append("export SLURM_OVERLAP=1")
    else:
        message = "ci-gen: srun cannot be used inside a job of several tasks, which each run the command"
        commands.append(f'srun() {{ echo "{message}" >&2; return 1; }}; export -f srun')

    commands.append('exec bash "$0"')
    return "; ".join(commands)


def _count_tasks(resources: Resources) -> int:
    return resources.nodes * resources.tasks_per_node
