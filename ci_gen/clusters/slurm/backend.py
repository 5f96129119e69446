"""The back end of the `slurm` cluster type."""

from __future__ import annotations

import dataclasses
import logging
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from ci_gen.base.process import CommandResult
from ci_gen.base.text import list_some
from ci_gen.clusters.backend import (
    FORGOTTEN,
    Backend,
    ClusterJob,
    JobPhase,
    QueueFull,
    Rejected,
    State,
    StateCode,
    SubmitCommand,
    SubmitRequest,
    error_output,
    rejected,
)
from ci_gen.clusters.containers import reject_if_container_did_not_start
from ci_gen.clusters.hosts.host import Unreachable
from ci_gen.clusters.settings import Cluster
from ci_gen.clusters.slurm.sbatch import STARTED_FILE, WRITTEN_FILE, SlurmSettings, render_sbatch
from ci_gen.clusters.slurm.states import (
    SACCT_FIELDS,
    SQUEUE_FIELDS,
    JobRecord,
    fits_limits,
    kill_notices,
    parse_records,
    read_log_tail,
    state_from_files,
    state_of,
)
from ci_gen.results.names import STOP_REQUESTED_FILE
from ci_gen.results.result import Cause

logger = logging.getLogger(__name__)

# A runner may itself be a Slurm job. Its variables would change requests, filter queries and bind CPUs.
_VARIABLES_TO_DROP = re.compile(
    r"(SLURMD?|SRUN|SBATCH|SALLOC|SQUEUE|SCANCEL|SACCT|SINFO|PMIX?)_.*"
    r"|MASTER_(ADDR|PORT)|(LOCAL_|NODE_|GROUP_)?(RANK|WORLD_SIZE)|CUDA_VISIBLE_DEVICES"
)
_VARIABLES_TO_KEEP = frozenset({"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT"})

# What Slurm's commands print when they fail.
_TRANSIENT_ERROR = re.compile(
    r"timed out|Unable to contact|Connection (refused|reset)|Transport endpoint|Zero Bytes|Communication|"
    r"temporarily|try again|standby mode|Unexpected message|I/O error|rate limit",
    re.IGNORECASE,
)
_QUEUE_FULL = re.compile(r"MaxSubmit|GrpSubmit|unable to accept job, sleeping|job queue full", re.IGNORECASE)
_NO_CONFIGURATION = "DNS SRV lookup failed"  # This machine is not a client of any Slurm.
_PROLOG_FAILURE = re.compile(r"Error running slurm prolog|Prolog (error|failure|not responding)")
# Parts of sbatch's reasons for refusing a job, in lower case, each with a hint.
_HINTS = {
    "invalid account": "Set 'account' to one that may use this partition; 'sshare -U' lists yours.",
    "partition": "Set 'partition' to one that 'sinfo' lists, and that has the job's nodes and time.",
    "invalid qos": "Set 'qos' to one that 'sacctmgr show qos' lists.",
    "node configuration": "Compare the job's nodes and GPUs, 'gpu_type' and 'cpus_per_gpu' with 'sinfo -N'.",
}

# Prints the files in the list $2 that are missing or too short in the folder $1.
# Listing the folder also refreshes NFS's cache.
_LIST_MISSING_FILES = """\
find "$1" -type f -printf '%s %P\\n' | awk '{ name = substr($0, index($0, " ") + 1) }
  is_list { if (!(name in size) || size[name] < $1) print name; next } { size[name] = $1 }' - is_list=1 "$2"
"""
_FILE_WAIT_SECONDS = 90  # By default NFS takes a file for absent for up to 60.

# Through this lock, `find` waits for an sbatch that a dropped connection left running.
_SUBMIT_LOCK_FILE = ".submitting"


class SlurmBackend(Backend):
    """Submits each job with sbatch, and finds it again by its unique name."""

    programs = ("sbatch", "squeue", "scancel")
    address_keys = ("slurm_cluster",)

    @classmethod
    def environment(cls, cluster: Cluster, env: Mapping[str, str]) -> dict[str, str]:
        """Return the variables without those of a Slurm job in which the launcher itself may run."""
        variables = {}
        for name, value in env.items():
            if name in _VARIABLES_TO_KEEP or not _VARIABLES_TO_DROP.fullmatch(name):
                variables[name] = value
        return variables

    def render(self, request: SubmitRequest) -> SubmitCommand:
        return render_sbatch(self.cluster, request, self.host.variables)

    def submit(self, job: ClusterJob, command: SubmitCommand) -> str:
        reply = self.host.run(command.argv, secrets=command.secrets, lock_file=job.folder / _SUBMIT_LOCK_FILE)
        # sbatch prints ID or ID;CLUSTER, and a site's wrapper may print other lines.
        job_ids: list[str] = re.findall(r"^([0-9]+)(?:;\S+)?$", reply.stdout, re.MULTILINE)
        if reply.ok and job_ids:
            return job_ids[-1]
        if _QUEUE_FULL.search(reply.stderr):
            raise QueueFull(error_output(reply))
        if reply.code in (None, 0) or _TRANSIENT_ERROR.search(reply.stderr):
            raise Unreachable(error_output(reply))

        if _NO_CONFIGURATION not in reply.stderr:
            # An error that we do not know may hide an accepted job. A refused one is listed too, as FAILED.
            record = self._record_of(job, self._squeue([job]))
            if record is not None and state_of(record).phase is not JobPhase.REJECTED:
                logger.debug("sbatch failed, but Slurm has accepted %s as job %s", job.name, record.id)
                return record.id
        raise self._rejection(reply)

    def find(self, job: ClusterJob) -> str | None:
        records = self._squeue([job], lock_file=job.folder / _SUBMIT_LOCK_FILE)
        record = self._record_of(job, records)
        if record is not None:
            return record.id
        return self.host.note(job.folder / STARTED_FILE)

    def poll(self, jobs: Sequence[ClusterJob]) -> Mapping[str, State]:
        records = self._squeue(jobs)
        states = {}
        for job in jobs:
            record = self._record_of(job, records)
            if record is not None:
                states[job.name] = state_of(record)

        # The components of a heterogeneous job share its name and start together, so any one can block it.
        for record in records:
            job_phase = states.get(record.name, FORGOTTEN).phase
            if record.state != "PENDING" or job_phase not in (JobPhase.QUEUED, JobPhase.REJECTED):
                continue
            state = state_of(record)
            if state.phase is JobPhase.REJECTED:
                if self._fits_another_partition(record.id):
                    state = State(JobPhase.QUEUED, record.reason)
                states[record.name] = state

        unlisted_jobs = [job for job in jobs if job.name not in states]
        return states | self._endings_from_sacct(unlisted_jobs)

    def observe(self, job: ClusterJob, state: State) -> State:
        """For a job that Slurm has forgotten, look for its ending in its own files."""
        if state.code is StateCode.FORGOTTEN:
            return state_from_files(self.host, job) or state
        return state

    def cancel(self, job: ClusterJob) -> None:
        # By name, because the job's id may not be known yet, or may have gone to another job since.
        reply = self._run_slurm("scancel", f"--name={job.name}", must_finish=True)
        if not reply.ok and not re.search("Invalid job id|already completing", reply.stderr):
            raise Unreachable(error_output(reply))

    def conclude(self, job: ClusterJob, state: State) -> State:
        """Correct the cause of a job's end from its files and nodes, and wait for its output to show."""
        if state.cause is Cause.LOST:
            from_files = state_from_files(self.host, job)
            if from_files is not None and from_files.cause is not Cause.LOST:
                state = dataclasses.replace(from_files, nodes=state.nodes)

        has_failed = state.cause is Cause.APPLICATION_ERROR or state.code is StateCode.NOT_LAUNCHED
        if has_failed and not self.host.exists(job.folder / STARTED_FILE):
            hint = f"it never wrote to {job.folder}; if the nodes cannot see that folder, set 'workdir'"
            return dataclasses.replace(state, cause=Cause.NODE_FAILURE, detail=f"{state.detail}: {hint}")

        if state.cause in (Cause.TIME_LIMIT, Cause.PREEMPTION, Cause.NODE_FAILURE, Cause.LOST):
            log_tail = read_log_tail(self.host, job)
            self._record_kill_time(job, log_tail)
            return self._with_failed_nodes(state, log_tail)

        if state.cause in (Cause.COMPLETED, Cause.APPLICATION_ERROR):
            missing_files = self._wait_for_files(job)
            if missing_files and state.cause is Cause.COMPLETED:
                return self._without_output(state, missing_files)
        return reject_if_container_did_not_start(self.host, job, state)

    def check_request(self, request: SubmitRequest, command: SubmitCommand) -> str:
        program, *options, _batch_script = command.argv
        reply = self.ask(program, "--test-only", *options, "--wrap=true")
        if not reply.ok:
            if (
                reply.code is None
                or _TRANSIENT_ERROR.search(reply.stderr)
                or _QUEUE_FULL.search(reply.stderr)
            ):
                raise Unreachable(error_output(reply))
            raise self._rejection(reply)

        answer = "sbatch takes it"
        settings = self.cluster.typed(SlurmSettings)
        partitions = settings.partition
        forecast = re.search(r"start at (?P<time>\S+) .* partition (?P<partition>\S+)", reply.stderr)
        if forecast:
            answer = f"it could start at {forecast['time']} in the partition {forecast['partition']}"
            partitions = partitions or forecast["partition"]

        # Slurm accepts a job that asks for too much time, and never starts it. A QOS may lift the limit.
        if partitions and not settings.qos:
            resources = request.resources
            if not self._fits_a_partition(partitions, f"0:{resources.time_limit}", str(resources.nodes)):
                reason = f"it needs more time or nodes than the partition {partitions} allows"
                raise rejected(self.cluster, reason)
        return answer

    def _rejection(self, reply: CommandResult) -> Rejected:
        """Return the error for a job that sbatch refused, with a hint if the reason is a known one."""
        for reason, hint in _HINTS.items():
            if reason in reply.stderr.lower():
                return rejected(self.cluster, error_output(reply), hint)
        return rejected(self.cluster, error_output(reply))

    def _wait_for_files(self, job: ClusterJob) -> list[str]:
        """Wait until the files that the job wrote can be seen from here. Return those that still cannot."""
        deadline = time.monotonic() + _FILE_WAIT_SECONDS
        command = ("sh", "-c", _LIST_MISSING_FILES, "sh", str(job.output), str(job.folder / WRITTEN_FILE))
        while True:
            missing_files = self.ask(*command).stdout.splitlines()
            if not missing_files or time.monotonic() > deadline or self.stop.wait(1):
                return missing_files

    def _without_output(self, state: State, missing_files: list[str]) -> State:
        """Return the state of a job that completed, but that cannot be judged for lack of its files."""
        cause = Cause.CANCELLED if self.stop.is_set() else Cause.LOST
        names = list_some(missing_files, 3)
        detail = f"the job wrote {names}, which did not show here within {_FILE_WAIT_SECONDS} s"
        return dataclasses.replace(state, cause=cause, detail=detail)

    def _record_kill_time(self, job: ClusterJob, log_tail: str) -> None:
        """Create TOLD_FILE with the time at which Slurm first signalled the job, unless it exists."""
        kill_times = [notice.time for notice in kill_notices(job, log_tail)]
        told_file = job.folder / STOP_REQUESTED_FILE
        if kill_times and not self.host.exists(told_file):
            # Slurm logs in the system's time zone, whatever the user's own is.
            self.ask("env", "-u", "TZ", "touch", "-d", min(kill_times), str(told_file))

    def _with_failed_nodes(self, state: State, log_tail: str) -> State:
        """Return the state with its unhealthy nodes as suspects, where Slurm does not say which failed."""
        is_cancelled = state.code is StateCode.CANCELLED_BY_OTHER
        one_of_many_failed = state.cause is Cause.NODE_FAILURE and len(state.nodes) > 1
        if not is_cancelled and not one_of_many_failed:
            return state

        reason_by_node = self._unhealthy_nodes(state.nodes)
        state = dataclasses.replace(state, suspects=tuple(reason_by_node))
        # When a node's prolog fails, Slurm drains the node and cancels a job that it may not requeue.
        evidence = "\n".join([log_tail, *reason_by_node.values()])
        if is_cancelled and _PROLOG_FAILURE.search(evidence):
            detail = "a node's prolog failed"
            return dataclasses.replace(state, cause=Cause.NODE_FAILURE, detail=detail, code=None)
        return state

    def _squeue(self, jobs: Sequence[ClusterJob], lock_file: Path | None = None) -> list[JobRecord]:
        """Return what squeue lists under the names of these jobs, including those that have just ended."""
        names = ",".join(job.name for job in jobs)
        options = ["--noheader", "--all", "--states=all", "--me"]
        options += [f"--name={names}", f"--Format={SQUEUE_FIELDS}"]
        reply = self._run_slurm("squeue", *options, lock_file=lock_file)
        if not reply.ok and "Invalid job id" not in reply.stderr:
            raise Unreachable(error_output(reply))
        return parse_records(reply.stdout)

    def _record_of(self, job: ClusterJob, records: Sequence[JobRecord]) -> JobRecord | None:
        """Return the job's own record, or None if it is not listed.

        A stalled controller may have accepted it twice. Then the copy that started first is the job,
        since the other exits at once.
        """
        records_by_id = {record.id: record for record in records if record.name == job.name}
        if not records_by_id:
            return None

        oldest_id = min(records_by_id, key=int)
        if len(records_by_id) == 1 and job.id in ("", oldest_id):
            return records_by_id[oldest_id]

        started_id = self.host.note(job.folder / STARTED_FILE)
        return records_by_id.get(started_id or job.id or oldest_id)

    def _fits_another_partition(self, job_id: str) -> bool:
        """Return whether a blocked job names several partitions, of which one allows it.

        For such a job, Slurm gives only the reason of the partition that it tried last.
        """
        reply = self._run_slurm("squeue", "--noheader", "--all", f"--jobs={job_id}", "--format=%P %l %D")
        if not reply.ok:
            raise Unreachable(error_output(reply))
        for partitions, time_limit, nodes in re.findall(
            r"^(\S+,\S+) (\S+) (\S+)$", reply.stdout, re.MULTILINE
        ):
            if self._fits_a_partition(partitions, time_limit, nodes):
                return True
        return False

    def _fits_a_partition(self, partitions: str, time_limit: str, nodes: str) -> bool:
        """Return whether one of these partitions allows the time and the nodes. In doubt, return True."""
        if not self.host.has("sinfo"):
            return True
        reply = self._run_slurm("sinfo", "--noheader", f"--partition={partitions}", "--format=%R %l %D")
        limits = re.findall(r"^\S+ (\S+) (\S+)$", reply.stdout, re.MULTILINE)
        if not limits:
            return True
        return any(fits_limits(time_limit, nodes, max_time, max_nodes) for max_time, max_nodes in limits)

    def _endings_from_sacct(self, jobs: Sequence[ClusterJob]) -> dict[str, State]:
        """Return how jobs ended that squeue no longer lists, by name.

        Accounting may be off, down or stale, so any state but an ending is ignored.
        """
        jobs = [job for job in jobs if job.id]
        if not jobs or not self.host.has("sacct"):
            return {}
        job_ids = ",".join(job.id for job in jobs)
        options = ["--noheader", "--parsable2", "--allocations", "--duplicates"]
        reply = self._run_slurm("sacct", *options, f"--jobs={job_ids}", f"--format={SACCT_FIELDS}")
        if not reply.ok:
            return {}

        # A requeued job has a record for each run, the latest last.
        latest_states = {record.name: state_of(record) for record in parse_records(reply.stdout)}
        endings = {}
        for job in jobs:
            state = latest_states.get(job.name, FORGOTTEN)
            if state.phase is JobPhase.ENDED:
                endings[job.name] = state
        return endings

    def _unhealthy_nodes(self, nodes: tuple[str, ...]) -> dict[str, str]:
        """Return those of these nodes that are down, drained or not responding, each with Slurm's reason."""
        if not nodes or not self.host.has("sinfo"):
            return {}
        node_list = ",".join(nodes)
        reply = self._run_slurm("sinfo", "--noheader", "--Node", f"--nodes={node_list}", "--format=%N %T %E")
        reasons = dict(re.findall(r"^(\S+) (?:down|drain|fail|\w+\*)\S* ?(.*)", reply.stdout, re.MULTILINE))
        return {node: reasons[node] for node in nodes if node in reasons}

    def _run_slurm(
        self, program: str, *options: str, must_finish: bool = False, lock_file: Path | None = None
    ) -> CommandResult:
        """Run one of Slurm's commands, against the cluster that 'slurm_cluster' names if that is set."""
        argv = [program]
        if "slurm_cluster" in self.address:
            argv.append(f"--clusters={self.address['slurm_cluster']}")
        argv += options
        return self.host.run(argv, must_finish=must_finish, lock_file=lock_file)
