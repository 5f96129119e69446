"""The `slurm` cluster type."""

from __future__ import annotations

import dataclasses
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from ci_gen.base.process import Reply
from ci_gen.base.text import some
from ci_gen.clusters.backend import (
    FORGOTTEN,
    Backend,
    ClusterJob,
    JobPhase,
    QueueFull,
    Rejected,
    State,
    SubmitCommand,
    SubmitRequest,
    error_output,
    rejected,
)
from ci_gen.clusters.containers import refused_start
from ci_gen.clusters.hosts.host import Unreachable
from ci_gen.clusters.slurm import request as requests
from ci_gen.clusters.slurm.states import (
    CANCELLED_BY_ANOTHER,
    NOT_LAUNCHED,
    SACCT_FIELDS,
    SQUEUE_FIELDS,
    Row,
    fits,
    last_words,
    log_tail,
    rows,
    state_from_traces,
    state_of,
)
from ci_gen.results.names import TOLD_FILE
from ci_gen.results.result import Cause

# A runner may itself be a Slurm job. Its variables would change requests, filter queries and bind CPUs.
_INHERITED = re.compile(
    r"(SLURMD?|SRUN|SBATCH|SALLOC|SQUEUE|SCANCEL|SACCT|SINFO|PMIX?)_.*"
    r"|MASTER_(ADDR|PORT)|(LOCAL_|NODE_|GROUP_)?(RANK|WORLD_SIZE)|CUDA_VISIBLE_DEVICES"
)
_NEEDED = frozenset({"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT"})
_PASSING_TROUBLE = re.compile(
    r"timed out|Unable to contact|Connection (refused|reset)|Transport endpoint|Zero Bytes|Communication|"
    r"temporarily|try again|standby mode|Unexpected message|I/O error|rate limit",
    re.IGNORECASE,
)
_QUEUE_FULL = re.compile(r"MaxSubmit|GrpSubmit|unable to accept job, sleeping|job queue full", re.IGNORECASE)
# Prints the files of the list $2 that the folder $1 does not show in full. Listing it renews NFS's cache.
_LATE_FILES = """\
find "$1" -type f -printf '%s %P\\n' | awk '{ name = substr($0, index($0, " ") + 1) }
  is_list { if (!(name in size) || size[name] < $1) print name; next } { size[name] = $1 }' - is_list=1 "$2"
"""
_LATEST_FILES = 90  # seconds; by default NFS takes a file for absent for up to 60
_NO_CONFIGURATION = "DNS SRV lookup failed"  # this machine is no client of any Slurm
_PROLOG = re.compile(r"Error running slurm prolog|Prolog (error|failure|not responding)")
_REMEDIES = {
    "invalid account": "Set 'account' to one that may use this partition; 'sshare -U' lists yours.",
    "partition": "Set 'partition' to one that 'sinfo' lists, and that has the job's nodes and time.",
    "invalid qos": "Set 'qos' to one that 'sacctmgr show qos' lists.",
    "node configuration": "Hold the job's nodes and GPUs, 'gpu_type' and 'cpus_per_gpu' against 'sinfo -N'.",
}
_TURN_FILE = ".submitting"  # a look-up waits for an sbatch that a dropped connection left running


class Slurm(Backend):
    programs = ("sbatch", "squeue", "scancel")
    address_keys = ("host", "slurm_cluster")

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        return {
            name: value for name, value in env.items() if name in _NEEDED or not _INHERITED.fullmatch(name)
        }

    def render(self, order: SubmitRequest) -> SubmitCommand:
        return requests.render(self.cluster, order, self.host.variables)

    def submit(self, job: ClusterJob, request: SubmitCommand) -> str:
        reply = self.host.run(request.argv, secrets=request.secrets, turn=job.folder / _TURN_FILE)
        if reply.ok and (printed := re.findall(r"^([0-9]+)(?:;\S+)?$", reply.stdout, re.MULTILINE)):
            return str(printed[-1])
        if _QUEUE_FULL.search(reply.stderr):
            raise QueueFull(error_output(reply))
        if reply.code in (None, 0) or _PASSING_TROUBLE.search(reply.stderr):
            raise Unreachable(error_output(reply))
        # Words that we do not know may still hide an accepted job. A refused one stays listed, as FAILED.
        row = None if _NO_CONFIGURATION in reply.stderr else self._own_row(job, self._queue([job]))
        if row and state_of(row).phase is not JobPhase.REJECTED:
            return row.id
        raise self._refusal(reply)

    def find(self, job: ClusterJob) -> str | None:
        row = self._own_row(job, self._queue([job], turn=job.folder / _TURN_FILE))
        return row.id if row else self.host.note(job.folder / requests.OWNER_FILE)

    def poll(self, jobs: Sequence[ClusterJob]) -> Mapping[str, State]:
        queue = self._queue(jobs)
        states = {job.name: state_of(row) for job in jobs if (row := self._own_row(job, queue))}
        # The components of a heterogeneous job share its name, and all must start together.
        for row in (row for row in queue if row.state == "PENDING"):
            is_waiting = states.get(row.name, FORGOTTEN).phase in (JobPhase.QUEUED, JobPhase.REJECTED)
            if is_waiting and (state := state_of(row)).phase is JobPhase.REJECTED:
                is_hopeless = not self._has_other_partition(row.id)
                states[row.name] = state if is_hopeless else State(JobPhase.QUEUED, row.reason)
        return states | self._accounts([job for job in jobs if job.name not in states])

    def observe(self, job: ClusterJob, state: State) -> State:
        return (state == FORGOTTEN and state_from_traces(self.host, job)) or state

    def cancel(self, job: ClusterJob) -> None:
        # By its unique name: its id may not be known yet, or may have gone to another job since.
        reply = self._ask("scancel", f"--name={job.name}", must_finish=True)
        if not reply.ok and not re.search("Invalid job id|already completing", reply.stderr):
            raise Unreachable(error_output(reply))

    def conclude(self, job: ClusterJob, state: State) -> State:
        host = self.host
        if state.cause is Cause.LOST and (traced := state_from_traces(host, job)):
            state = state if traced.cause is Cause.LOST else dataclasses.replace(traced, nodes=state.nodes)
        is_failed = state.cause is Cause.APPLICATION_ERROR or state.detail == NOT_LAUNCHED
        if is_failed and not host.exists(job.folder / requests.OWNER_FILE):
            hint = f"it never wrote to {job.folder}; if the nodes cannot see that folder, set 'workdir'"
            return dataclasses.replace(state, cause=Cause.NODE_FAILURE, detail=f"{state.detail}: {hint}")
        if state.cause in (Cause.TIME_LIMIT, Cause.PREEMPTION, Cause.NODE_FAILURE, Cause.LOST):
            return self._ended_from_outside(job, state)
        if state.cause in (Cause.COMPLETED, Cause.APPLICATION_ERROR):
            late = self._wait_for_files(job)
            if late and state.cause is Cause.COMPLETED:
                cause = Cause.CANCELLED if self.stop.is_set() else Cause.LOST
                detail = f"the job wrote {some(late, 3)}, which did not show here within {_LATEST_FILES} s"
                return dataclasses.replace(state, cause=cause, detail=detail)
        return refused_start(host, job, state)

    def _wait_for_files(self, job: ClusterJob) -> list[str]:
        """Wait until the files that the job wrote can be seen from here. Return those that still cannot."""
        deadline = time.monotonic() + _LATEST_FILES
        command = ("sh", "-c", _LATE_FILES, "sh", str(job.output), str(job.folder / requests.WRITTEN_FILE))
        while True:
            late = self.ask(*command).stdout.splitlines()
            if not late or time.monotonic() > deadline or self.stop.wait(1):
                return late

    def try_out(self, order: SubmitRequest, request: SubmitCommand) -> str:
        program, *options, _ = request.argv
        reply = self.ask(program, "--test-only", *options, "--wrap=true")
        if reply.code is None or (
            not reply.ok and (_PASSING_TROUBLE.search(reply.stderr) or _QUEUE_FULL.search(reply.stderr))
        ):
            raise Unreachable(error_output(reply))
        if not reply.ok:
            raise self._refusal(reply)
        # Slurm accepts a job that asks for too much time, and never starts it.
        resources, found = order.resources, re.search(r"start at (\S+) .* partition (\S+)", reply.stderr)
        partitions = self.cluster.typed(requests.SlurmSettings).partition or (found[2] if found else "")
        is_plain = partitions and not self.cluster.settings.get("qos")  # a QOS may lift the limit
        if is_plain and not self._allows(partitions, f"0:{resources.time_limit}", str(resources.nodes)):
            raise rejected(
                self.cluster, f"it needs more time or nodes than the partition {partitions} allows"
            )
        return f"it could start at {found[1]} in the partition {found[2]}" if found else "sbatch takes it"

    def _refusal(self, reply: Reply) -> Rejected:
        hint = next((text for words, text in _REMEDIES.items() if words in reply.stderr.lower()), "")
        return rejected(self.cluster, error_output(reply), hint)

    def _ended_from_outside(self, job: ClusterJob, state: State) -> State:
        tail, told = log_tail(self.host, job), job.folder / TOLD_FILE
        if (times := [when for _, when in last_words(job, tail)]) and not self.host.exists(told):
            self.ask("env", "-u", "TZ", "touch", "-d", min(times), str(told))
        is_cancelled = state.detail == CANCELLED_BY_ANOTHER
        if is_cancelled or (state.cause is Cause.NODE_FAILURE and len(state.nodes) > 1):
            unwell = self._unwell(state.nodes)
            state = dataclasses.replace(state, suspects=tuple(unwell))
            # When a node's prolog fails, Slurm drains the node and cancels a job that it may not requeue.
            if is_cancelled and _PROLOG.search("\n".join([tail, *unwell.values()])):
                return dataclasses.replace(state, cause=Cause.NODE_FAILURE, detail="a node's prolog failed")
        return state

    def _queue(self, jobs: Sequence[ClusterJob], turn: Path | None = None) -> list[Row]:
        reply = self._ask(
            *("squeue", "--noheader", "--all", "--states=all", "--me"),
            *(f"--name={','.join(job.name for job in jobs)}", f"--Format={SQUEUE_FIELDS}"),
            turn=turn,
        )
        if not reply.ok and "Invalid job id" not in reply.stderr:
            raise Unreachable(error_output(reply))
        return list(rows(reply.stdout))

    def _own_row(self, job: ClusterJob, queue: Sequence[Row]) -> Row | None:
        """Of two jobs with this name, the one that started first, since the other exits at once."""
        named = {row.id: row for row in queue if row.name == job.name}
        if not named or (len(named) == 1 and job.id in ("", *named)):
            return next(iter(named.values()), None)
        owner = self.host.note(job.folder / requests.OWNER_FILE) or job.id
        return named.get(owner or min(named, key=int))

    def _has_other_partition(self, job_id: str) -> bool:
        """For a job with several partitions, Slurm gives only the reason of the one that it tried last."""
        reply = self._ask("squeue", "--noheader", "--all", f"--jobs={job_id}", "--format=%P %l %D")
        if not reply.ok:
            raise Unreachable(error_output(reply))
        lists = re.findall(r"^(\S+,\S+) (\S+) (\S+)$", reply.stdout, re.MULTILINE)
        return any(self._allows(*asked) for asked in lists)

    def _allows(self, partitions: str, time_limit: str, nodes: str) -> bool:
        """Whether one of these partitions has the time and the nodes. In doubt it has."""
        if not self.has("sinfo"):
            return True
        reply = self._ask("sinfo", "--noheader", f"--partition={partitions}", "--format=%R %l %D")
        limits = re.findall(r"^\S+ (\S+) (\S+)$", reply.stdout, re.MULTILINE)
        return not limits or any(fits(time_limit, nodes, *most) for most in limits)

    def _accounts(self, jobs: Sequence[ClusterJob]) -> dict[str, State]:
        """For purged jobs. Accounting may be off, down or stale, so only an ending counts."""
        jobs = [job for job in jobs if job.id]
        if not jobs or not self.has("sacct"):
            return {}
        reply = self._ask(
            *("sacct", "--noheader", "--parsable2", "--allocations", "--duplicates"),
            *(f"--jobs={','.join(job.id for job in jobs)}", f"--format={SACCT_FIELDS}"),
        )
        # A requeued job has a record for each run, the latest last.
        latest = {row.name: state_of(row) for row in rows(reply.stdout if reply.ok else "")}
        return {
            job.name: state
            for job in jobs
            if (state := latest.get(job.name, FORGOTTEN)).phase is JobPhase.ENDED
        }

    def _unwell(self, nodes: tuple[str, ...]) -> dict[str, str]:
        """Each with Slurm's reason."""
        if not nodes or not self.has("sinfo"):
            return {}
        reply = self._ask("sinfo", "--noheader", "--Node", f"--nodes={','.join(nodes)}", "--format=%N %T %E")
        unwell = dict(re.findall(r"^(\S+) (?:down|drain|fail|\w+\*)\S* ?(.*)", reply.stdout, re.MULTILINE))
        return {node: unwell[node] for node in nodes if node in unwell}

    def _ask(self, program: str, *options: str, must_finish: bool = False, turn: Path | None = None) -> Reply:
        where = [f"--clusters={name}"] if (name := self.address.get("slurm_cluster")) else []
        return self.host.run((program, *where, *options), must_finish=must_finish, turn=turn)
