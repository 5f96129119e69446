"""Runs ci-gen's jobs on Grid Engine, through qsub, qstat and qdel.

qstat lists a job only until it ends, and accounting lags behind. So each job writes its id and its exit code
to its own folder.
"""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from ci_gen.api.clusters import (
    SCRIPT_FILE,
    Backend,
    Cause,
    ClusterJob,
    ClusterType,
    CommandResult,
    JobPhase,
    QueueFull,
    State,
    SubmitCommand,
    SubmitRequest,
    Unreachable,
    error_output,
    rejected,
    settings_error,
    split_arguments,
    standard_settings,
)

_TEXT_OR_LIST = {"type": ["array", "string"], "items": {"type": "string"}}

CLUSTER_TYPE = ClusterType(
    backend="ci_gen_example_plugin.gridengine:GridEngineBackend",
    schema={
        "queue": {"type": "string", "description": "qsub -q."},
        "project": {"type": "string", "description": "qsub -P."},
        "gpu_resource": {"type": "string", "description": "The resource that counts GPUs. Default: gpu."},
        "qsub_args": {**_TEXT_OR_LIST, "description": "Further options for qsub."},
        "setup": {**_TEXT_OR_LIST, "description": "Shell lines that run before the workload."},
        **standard_settings("host", "workdir"),
    },
    defaults={"poll_interval": "10s"},
)

_BATCH_FILE = "job.sh"
_ID_FILE = ".job-id"
_EXIT_FILE = ".exit-code"
_SUBMIT_LOCK_FILE = ".submitting"

# ci-gen enforces the time limit. Grid Engine's own comes this much later, for when the launcher is gone.
_TIME_LIMIT_MARGIN_SECONDS = 120
_OUTAGE_MESSAGES = (
    "commlib error",
    "unable to contact qmaster",
    "unable to send message",
    "failed receiving",
)

_BATCH_SCRIPT = """\
folder={folder}
cd "$folder" || exit
exec >> {log} 2>&1
# If the job was submitted twice, only the first to start may run.
(set -C; echo "$JOB_ID" > {id_file}) || exit 1
trap 'echo $? > "$folder/{exit_file}"' EXIT

set -e
{setup}
set +e

export MASTER_ADDR=127.0.0.1 MASTER_PORT=$((20000 + JOB_ID % 10000)) CI_GEN_NODE=$HOSTNAME
tasks=()
for ((task = 0; task < {tasks}; task++)); do
  CI_GEN_TASK=$task bash {run_script} &
  tasks[task]=$!
done
# Exit at the first failure. Grid Engine then kills what is left of the job.
while ((${{#tasks[@]}})); do
  sleep 0.2
  for task in "${{!tasks[@]}}"; do
    kill -0 "${{tasks[task]}}" 2> /dev/null && continue
    wait "${{tasks[task]}}" || exit
    unset "tasks[task]"
  done
done
"""


@dataclass(frozen=True)
class GridEngineSettings:
    """The cluster's own settings, with their defaults. `Cluster.typed` fills this in."""

    queue: str = ""
    project: str = ""
    gpu_resource: str = "gpu"
    qsub_args: tuple[str, ...] = ()
    setup: tuple[str, ...] = ()


@dataclass(frozen=True)
class QstatEntry:
    """A job that qstat lists."""

    id: str
    state: str  # Letters such as "qw" or "r". `man qstat` explains them.
    node: str  # Empty until it runs.


class GridEngineBackend(Backend):
    """Submits each job with qsub, and finds it again by its unique name."""

    programs = ("qsub", "qstat", "qdel")

    def render(self, request: SubmitRequest) -> SubmitCommand:
        resources = request.resources
        if resources.nodes > 1:
            message = f"gridengine runs a job on one node, not {resources.nodes}"
            raise settings_error(self.cluster, message, "Write 'nodes: 1' in the recipe.")
        if resources.secrets:
            message = f"qstat would show {resources.secrets[0]} to every user"
            raise settings_error(self.cluster, message, "Read it from a private file in 'setup' instead.")

        argv = ("qsub", *self._qsub_options(request), str(request.job.folder / _BATCH_FILE))
        return SubmitCommand(argv, {_BATCH_FILE: self._batch_script(request), SCRIPT_FILE: request.script})

    def submit(self, job: ClusterJob, command: SubmitCommand) -> str:
        # With this lock, `find` waits for a qsub that a dropped SSH connection left running.
        reply = self.host.run(command.argv, lock_file=job.folder / _SUBMIT_LOCK_FILE)
        self._raise_if_failed(reply)
        job_ids = [line for line in reply.stdout.splitlines() if line.isdigit()]
        if not job_ids:
            raise Unreachable(f"qsub printed no job id: {error_output(reply)}")
        return job_ids[-1]

    def find(self, job: ClusterJob) -> str | None:
        entry = self._qstat(lock_file=job.folder / _SUBMIT_LOCK_FILE).get(job.name)
        if entry is not None:
            return entry.id
        return self.host.note(job.folder / _ID_FILE)

    def poll(self, jobs: Sequence[ClusterJob]) -> Mapping[str, State]:
        entries = self._qstat()
        states = {}
        for job in jobs:
            if job.name in entries:
                states[job.name] = _live_state(entries[job.name])
                continue
            # A job that was killed leaves no exit code. It is left out, and ci-gen retries it as lost.
            exit_code = self.host.note(job.folder / _EXIT_FILE)
            if exit_code == "0":
                states[job.name] = State(JobPhase.ENDED, cause=Cause.COMPLETED)
            elif exit_code:
                states[job.name] = State(JobPhase.ENDED, f"exit code {exit_code}", Cause.APPLICATION_ERROR)
        return states

    def cancel(self, job: ClusterJob) -> None:
        reply = self.host.run(["qdel", job.name], must_finish=True)
        output = reply.stdout + reply.stderr
        if not reply.ok and "does not exist" not in output and "already in deletion" not in output:
            raise Unreachable(error_output(reply))

    def check_request(self, request: SubmitRequest, command: SubmitCommand) -> str:
        # "-w v" only verifies. The job's folder does not exist yet, so `true` stands in for its script.
        reply = self.host.run([*command.argv[:-1], "-w", "v", "-b", "y", "true"])
        self._raise_if_failed(reply)
        return "a queue would take it"

    def _qsub_options(self, request: SubmitRequest) -> list[str]:
        settings = self.cluster.typed(GridEngineSettings)
        resources = request.resources
        options = ["-terse", "-N", request.job.name, "-S", "/bin/bash", "-v", "PATH"]
        options += ["-o", "/dev/null", "-j", "y"]  # The script opens the log, whose path qsub might split.
        options += ["-r", "n"]  # ci-gen does the retries.
        options += ["-w", "e"]  # Refuse a job that no queue could ever run.
        options += ["-l", f"h_rt={resources.time_limit + _TIME_LIMIT_MARGIN_SECONDS}"]
        if resources.gpus:
            options += ["-l", f"{settings.gpu_resource}={resources.gpus}"]
        if request.avoid:
            options += ["-l", f"hostname=!({'|'.join(request.avoid)})"]
        if settings.queue:
            options += ["-q", settings.queue]
        if settings.project:
            options += ["-P", settings.project]
        return options + split_arguments(self.cluster, settings.qsub_args)

    def _batch_script(self, request: SubmitRequest) -> str:
        folder = request.job.folder
        return _BATCH_SCRIPT.format(
            folder=shlex.quote(str(folder)),
            log=shlex.quote(str(request.job.log)),
            id_file=_ID_FILE,
            exit_file=_EXIT_FILE,
            setup="\n".join(self.cluster.typed(GridEngineSettings).setup),
            tasks=request.resources.tasks_per_node,
            run_script=shlex.quote(str(folder / SCRIPT_FILE)),
        )

    def _raise_if_failed(self, qsub_reply: CommandResult) -> None:
        """Raise the error that tells ci-gen whether to try the submission again."""
        if qsub_reply.ok:
            return
        message = error_output(qsub_reply)
        if qsub_reply.code is None or any(words in message for words in _OUTAGE_MESSAGES):
            raise Unreachable(message)
        if "jobs are allowed per" in message:
            raise QueueFull(message)
        raise rejected(self.cluster, message)

    def _qstat(self, lock_file: Path | None = None) -> dict[str, QstatEntry]:
        """Return the user's jobs that wait or run, by name."""
        reply = self.host.run(["qstat", "-xml"], lock_file=lock_file)
        if not reply.ok:
            raise Unreachable(error_output(reply))
        try:
            document = ElementTree.fromstring(reply.output)
        except ElementTree.ParseError as error:
            raise Unreachable(f"qstat printed no valid XML: {error}") from None

        entries = {}
        for element in document.iter("job_list"):
            _queue, _, node = element.findtext("queue_name", "").partition("@")
            entry = QstatEntry(element.findtext("JB_job_number", ""), element.findtext("state", ""), node)
            entries[element.findtext("JB_name", "")] = entry
        return entries


def _live_state(entry: QstatEntry) -> State:
    """Translate the letters that qstat shows into a State."""
    if "E" in entry.state:
        return State(
            JobPhase.REJECTED, f"Grid Engine could not start job {entry.id}, and holds it as an error"
        )
    if "q" in entry.state:
        return State(JobPhase.QUEUED)
    if set(entry.state) & set("sST"):
        return State(JobPhase.PAUSED, "suspended", nodes=(entry.node,))
    return State(JobPhase.RUNNING, nodes=(entry.node,))
