"""The `slurm` cluster type."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping, Sequence

from ci_gen.base.process import Reply
from ci_gen.clusters.backend import (
    FORGOTTEN,
    Backend,
    ClusterJob,
    JobPhase,
    Order,
    State,
    SubmitCommand,
    Unreachable,
    complaint,
    read_note,
    rejected,
)
from ci_gen.clusters.containers import refused_start
from ci_gen.clusters.slurm import request as requests
from ci_gen.clusters.slurm.states import (
    NOT_LAUNCHED,
    SACCT_FIELDS,
    SQUEUE_FIELDS,
    Row,
    rows,
    state_from_traces,
    state_of,
)
from ci_gen.results.result import Cause

# A runner may itself be a Slurm job. Its variables would change requests, filter queries and bind CPUs.
_INHERITED = re.compile(
    r"(SLURMD?|SRUN|SBATCH|SALLOC|SQUEUE|SCANCEL|SACCT|SINFO|PMIX?)_.*"
    r"|MASTER_(ADDR|PORT)|(LOCAL_|NODE_|GROUP_)?(RANK|WORLD_SIZE)|CUDA_VISIBLE_DEVICES"
)
_NEEDED = frozenset({"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT"})
_PASSING_TROUBLE = re.compile(
    r"timed out|Unable to contact|Connection (refused|reset)|Transport endpoint|Zero Bytes|Communication|"
    r"temporarily|try again|standby mode|Unexpected message|I/O error|MaxSubmit|GrpSubmit|rate limit",
    re.IGNORECASE,
)
_NO_CONFIGURATION = "DNS SRV lookup failed"  # this machine is no client of any Slurm


class Slurm(Backend):
    programs = ("sbatch", "squeue", "scancel")
    address_keys = ("slurm_cluster",)

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        return {
            name: value for name, value in env.items() if name in _NEEDED or not _INHERITED.fullmatch(name)
        }

    def render(self, order: Order) -> SubmitCommand:
        return requests.render(self.cluster, order, self.env)

    def submit(self, job: ClusterJob, request: SubmitCommand) -> str:
        reply = self.ask(*request.argv)
        if reply.ok and (printed := re.findall(r"^([0-9]+)(?:;\S+)?$", reply.stdout, re.MULTILINE)):
            return str(printed[-1])
        if reply.code in (None, 0) or _PASSING_TROUBLE.search(reply.stderr):
            raise Unreachable(complaint(reply))
        # Words that we do not know may still hide an accepted job. A refused one stays listed, as FAILED.
        row = None if _NO_CONFIGURATION in reply.stderr else _own_row(job, self._queue([job]))
        if row and state_of(row).phase is not JobPhase.REJECTED:
            return row.id
        raise rejected(self.cluster, complaint(reply))

    def find(self, job: ClusterJob) -> str | None:
        row = _own_row(job, self._queue([job]))
        return row.id if row else read_note(job.folder / requests.OWNER_FILE)

    def poll(self, jobs: Sequence[ClusterJob]) -> Mapping[str, State]:
        queue = self._queue(jobs)
        states = {job.name: state_of(row) for job in jobs if (row := _own_row(job, queue))}
        return states | self._accounts([job for job in jobs if job.name not in states])

    def observe(self, job: ClusterJob, state: State) -> State:
        return (state == FORGOTTEN and state_from_traces(job)) or state

    def cancel(self, job: ClusterJob) -> None:
        # By name: its id may not be known yet, or may have gone to another job since.
        reply = self._ask("scancel", "--me", f"--name={job.name}", must_finish=True)
        if not reply.ok and not re.search("Invalid job id|already completing", reply.stderr):
            raise Unreachable(complaint(reply))

    def conclude(self, job: ClusterJob, state: State) -> State:
        if (
            state.cause is Cause.LOST
            and (traced := state_from_traces(job))
            and traced.cause is not Cause.LOST
        ):
            state = dataclasses.replace(traced, nodes=state.nodes)
        is_failed = state.cause is Cause.APPLICATION_ERROR or state.detail == NOT_LAUNCHED
        if is_failed and not (job.folder / requests.OWNER_FILE).exists():
            hint = f"it never wrote to {job.folder}; if the nodes cannot see that folder, set 'workdir'"
            return dataclasses.replace(state, cause=Cause.NODE_FAILURE, detail=f"{state.detail}: {hint}")
        if state.cause is Cause.NODE_FAILURE and len(state.nodes) > 1:
            return dataclasses.replace(state, suspects=self._unwell(state.nodes))
        return refused_start(job, state)

    def _queue(self, jobs: Sequence[ClusterJob]) -> list[Row]:
        reply = self._ask(
            *("squeue", "--noheader", "--all", "--states=all", "--me"),
            *(f"--name={','.join(job.name for job in jobs)}", f"--Format={SQUEUE_FIELDS}"),
        )
        if not reply.ok and "Invalid job id" not in reply.stderr:
            raise Unreachable(complaint(reply))
        return list(rows(reply.stdout))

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

    def _unwell(self, nodes: tuple[str, ...]) -> tuple[str, ...]:
        if not self.has("sinfo"):
            return ()
        reply = self._ask("sinfo", "--noheader", "--Node", f"--nodes={','.join(nodes)}", "--format=%N %T")
        unwell = re.findall(r"^(\S+) (?:down|drain|fail|\w+\*)", reply.stdout, re.MULTILINE)
        return tuple(node for node in nodes if node in unwell)

    def _ask(self, program: str, *options: str, must_finish: bool = False) -> Reply:
        where = [f"--clusters={name}" for name in self.address.values()]
        return self.ask(program, *where, *options, must_finish=must_finish)


def _own_row(job: ClusterJob, queue: Sequence[Row]) -> Row | None:
    """Of two jobs with this name, the one that started first, since the other exits at once."""
    named = {row.id: row for row in queue if row.name == job.name}
    if len(named) == 1 and job.id in ("", *named):
        return next(iter(named.values()))
    owner = read_note(job.folder / requests.OWNER_FILE) or job.id
    return named.get(owner or min(named, default=""))
