"""The sbatch command and the batch script."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ci_gen.clusters.backend import SCRIPT_FILE, SubmitCommand, SubmitRequest, refusal, words_of
from ci_gen.clusters.settings import Cluster, Resources
from ci_gen.clusters.slurm.containers import container_words

BATCH_FILE = "job.sbatch"
OWNER_FILE = ".started"  # holds the id of the job that began to run
EXIT_FILE = ".exit-code"
WRITTEN_FILE = ".written"  # lists the output's files with their sizes, as the first node saw them at the end

_PLAIN_OPTIONS = ("partition", "account", "qos", "reservation", "constraint")
# With any of these the launcher would lose the job, its log or its verdict.
_RESERVED = (
    *("job-name", "output", "error", "wait", "quiet", "array", "requeue", "test-only", "clusters", "wrap"),
    *("help", "usage", "version"),
)
_RESERVED_LETTERS = "JoeWQaMhV"
_CHOOSING_CPUS = ("cpus-per-task", "cpus-per-gpu", "exclusive")
_WHOLE_NODE = """\
# Where nodes are given whole, the tasks are not held to the CPUs that were asked for.
((SLURM_CPUS_ON_NODE <= {asked})) || unset SLURM_CPUS_PER_TASK SLURM_TRES_PER_TASK"""
_FREE_PORT = """\
export MASTER_ADDR="$(uname -n)" MASTER_PORT=$((10000 + SLURM_JOB_ID % 20000))
while grep -qs ":$(printf %04X "$MASTER_PORT") " /proc/net/tcp /proc/net/tcp6; do
  MASTER_PORT=$((10000 + (MASTER_PORT + 7919) % 20000))
done"""
# A site's script that a set-up line sources may hold commands that fail and do no harm.
_ON_FAILURE = """trap 'ci_gen_code=$?; ((${#BASH_SOURCE[@]} > 1)) || ci_gen_finish $ci_gen_code' ERR"""
_CALLS_SRUN = re.compile(r"(?:^|[;&|(]|\b(?:exec|time|then|do))\s*(?:\w+=\S*\s+)*srun\s", re.MULTILINE)


@dataclass(frozen=True)
class SlurmSettings:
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


def render(cluster: Cluster, order: SubmitRequest, env: Mapping[str, str]) -> SubmitCommand:
    # Options go on the command line, where they need no second kind of quoting and outrank any variable.
    argv = ("sbatch", *_options(cluster, order), str(order.job.folder / BATCH_FILE))
    files = {BATCH_FILE: _batch_script(cluster, order, env), SCRIPT_FILE: order.script, WRITTEN_FILE: ""}
    if order.resources.nodes * order.resources.tasks_per_node > 1 and _CALLS_SRUN.search(order.script):
        hint = "Take srun out: ci-gen starts the command once for each task. 'srun_args' takes its options."
        raise refusal(cluster, "the job's command calls srun, and each of its tasks would do that", hint)
    return SubmitCommand(argv, files, secrets=order.resources.secrets)


def _options(cluster: Cluster, order: SubmitRequest) -> Iterator[str]:
    settings, resources, job = cluster.typed(SlurmSettings), order.resources, order.job
    if "\\" in str(job.log):
        raise refusal(cluster, f"Slurm cannot write a log to {job.log}", "Use a path with no backslash.")
    yield from ("--parsable", f"--job-name={job.name}")
    plain = {"clusters": settings.slurm_cluster} | {key: getattr(settings, key) for key in _PLAIN_OPTIONS}
    yield from (f"--{option}={value}" for option, value in plain.items() if value)
    yield from (f"--nodes={resources.nodes}", f"--ntasks-per-node={resources.tasks_per_node}")
    gpus = ":".join(filter(None, (settings.gpu_type, str(resources.gpus))))
    if resources.gpus and (style := settings.gpu_request) != "none":
        yield f"--gres=gpu:{gpus}" if style == "gres" else f"--gpus-per-node={gpus}"
    if cpus := _default_cpus(cluster, order):
        yield f"--cpus-per-task={cpus}"
    yield f"--time={-(-resources.time_limit // 60)}"
    if excluded := (*settings.exclude, *order.avoid):
        yield f"--exclude={','.join(excluded)}"
    yield from (f"--chdir={job.folder}", f"--output={str(job.log).replace('%', '%%')}", "--open-mode=append")
    yield from ("--no-requeue", "--export=ALL")
    for word, origin in words_of(cluster, settings.sbatch_args):
        if _is_option(word, _RESERVED, _RESERVED_LETTERS):
            hint = "Remove it. To choose among several clusters, set 'slurm_cluster'."
            raise refusal(cluster, f"ci-gen cannot follow a job submitted with '{word}'", hint, origin)
        yield word


def _default_cpus(cluster: Cluster, order: SubmitRequest) -> int:
    """For each task. Left to itself Slurm gives it one, however many ranks it starts."""
    settings, resources = cluster.typed(SlurmSettings), order.resources
    words = (word for word, _ in words_of(cluster, settings.sbatch_args))
    if settings.gpu_request == "none" or any(_is_option(word, _CHOOSING_CPUS, "c") for word in words):
        return 0
    return -(-resources.gpus * settings.cpus_per_gpu // resources.tasks_per_node)


def _is_option(word: str, names: tuple[str, ...], letters: str) -> bool:
    """sbatch takes the start of a long option's name for the whole, and short options in a bundle."""
    if given := re.match(r"--([\w-]+)", word):
        return any(name.startswith(given[1]) for name in names)
    return bool(re.match(f"-[HOsv]*[{letters}]", word))


def _each_task(resources: Resources) -> str:
    """Return the bash with which srun starts each task."""
    lines = ["export CI_GEN_TASK=$SLURM_PROCID CI_GEN_NODE=$SLURMD_NODENAME"]
    if resources.tasks_per_node == 1:
        # The command starts its own ranks. Under any other name, Lightning expects Slurm to have done that.
        lines.append("export SLURM_JOB_NAME=interactive")
    if resources.nodes * resources.tasks_per_node == 1:
        lines.append("export SLURM_OVERLAP=1")  # or the command's own srun would wait for this one to end
    else:
        message = "ci-gen: srun cannot be used inside a job of several tasks, which each run the command"
        lines.append(f'srun() {{ echo "{message}" >&2; return 1; }}; export -f srun')
    return "; ".join([*lines, 'exec bash "$0"'])


def _batch_script(cluster: Cluster, order: SubmitRequest, env: Mapping[str, str]) -> str:
    settings, resources, folder = cluster.typed(SlurmSettings), order.resources, order.job.folder
    tasks = resources.nodes * resources.tasks_per_node
    srun = [
        *("srun", f"--ntasks={tasks}", "--kill-on-bad-exit=1", "--wait=0", "--export=ALL"),
        *(["--label"] if tasks > 1 else []),
        *(word for word, _ in words_of(cluster, settings.srun_args)),
    ]
    parts = (
        srun,
        container_words(cluster, order, env),
        ["bash", "-c", _each_task(resources), str(folder / SCRIPT_FILE)],
    )
    owner_file, exit_file = (shlex.quote(str(folder / name)) for name in (OWNER_FILE, EXIT_FILE))
    output, written_file = shlex.quote(str(order.job.output)), shlex.quote(str(folder / WRITTEN_FILE))
    asked = _default_cpus(cluster, order) * resources.tasks_per_node
    lines = [
        "#!/bin/bash",
        "# Should a stalled controller have taken this job twice, only the first to start may run.",
        f'(set -C; echo "$SLURM_JOB_ID" > {owner_file}) || exit 1',
        "# The exit code goes on file, for when Slurm has forgotten the job.",
        "ci_gen_finish() {",
        f"  find {output} -type f -printf '%s %P\\n' >> {written_file} 2>/dev/null",
        f'  echo "$1" > {exit_file}',
        '  exit "$1"',
        "}",
        _ON_FAILURE,
        _FREE_PORT,
        *([_WHOLE_NODE.format(asked=asked)] if asked else []),
        "# Slurm 22.05 and 23.02 do not pass it on to srun.",
        '[[ -z $SLURM_CPUS_PER_TASK ]] || export SRUN_CPUS_PER_TASK="$SLURM_CPUS_PER_TASK"',
        *settings.setup,
        "set +eu",
        " \\\n  ".join(shlex.join(part) for part in parts if part),
        "ci_gen_finish $?",
    ]
    return "\n".join(lines) + "\n"
