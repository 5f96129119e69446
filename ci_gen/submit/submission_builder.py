"""Where one job's files go on a cluster, and what is submitted for it."""

from __future__ import annotations

import os
import time
from pathlib import Path

from ci_gen.base.text import short_hash
from ci_gen.clusters.backend import Backend, ClusterJob, SubmitRequest
from ci_gen.results.folder import JobFolder
from ci_gen.results.names import LOCAL_RUN
from ci_gen.submit.copies import copies_folder
from ci_gen.submit.interface import SubmitContext, Workload
from ci_gen.submit.record import Submission, job_name, origin_of, orphans
from ci_gen.submit.workspace import Workspace, run_folder


class SubmissionBuilder:
    """With the host's variables as far as they are known. Raises for a request that cannot be rendered."""

    def __init__(
        self,
        workload: Workload,
        folder: JobFolder,
        context: SubmitContext,
        backend: Backend,
        shared: Path | None = None,
    ) -> None:
        """`shared` replaces the run's own folder in the workdir."""
        self._workload, self._context, self._backend = workload, context, backend
        cluster, parent = workload.cluster, folder.path.parent
        self.results = results = Path(os.path.abspath(context.results or parent))
        within = str(parent.relative_to(results)) if parent.is_relative_to(results) else "."
        shared = shared or run_folder(cluster, backend.host, context.project, results, context.run)
        self.workspace = workspace = Workspace.of(folder, within, shared, backend.host)
        # What the first attempt would submit. Only the random parts of names will differ.
        self.sample = self.order(workspace.job(job_name(workload.job_id, backend.name_length, "x" * 64), 1))
        self.dry_run = backend.render(self.sample).describe(self.sample.job.folder, cluster.common.host)
        work = f"{cluster.name} {workload.resources} {self.dry_run}"
        inputs = workload.attaching.planned.inputs.for_sharing() if workload.attaching else None
        since = until = 0
        if not (workspace.is_staged or (workload.copy and workload.copy.is_isolated)):
            since = context.snapshot.last_change
            until = time.time_ns() + cluster.worst_case_seconds(workload.resources.time_limit) * 10**9
        self.first_record = Submission(
            job_id=workload.job_id,
            run=context.run,
            cluster=cluster.name,
            type=cluster.type,
            fingerprint=short_hash(work, 16),
            address=backend.address,
            home=str(workspace.home.path) if workspace.is_staged else "",
            within=within,
            origin=origin_of(context.snapshot),
            keep_checkpoints=context.keep_checkpoints,
            secrets=workload.resources.secrets,
            inputs=inputs,
            in_checkout_since=since,
            in_checkout_until=until,
        )

    def order(self, job: ClusterJob, avoid: tuple[str, ...] = (), copies: str = "x" * 12) -> SubmitRequest:
        """`copies` names the folder of the command's private copies of the code."""
        workspace, workload, snapshot = self.workspace, self._workload, self._context.snapshot
        top, root = snapshot.location.top, snapshot.root
        if workload.copy:
            top = root = copies_folder(workspace, copies) / workload.copy.name
        elif workspace.is_staged:
            top, root = workspace.code, workspace.code / root.resolve().relative_to(top.resolve())
        site = self._backend.site(root, job.output, workspace.home.scratch)
        return SubmitRequest(job, workload.resources, site, workload.script(site), avoid, str(top))

    def of_an_orphan(self) -> SubmissionBuilder | None:
        """Outside CI no pipeline names the run, so a fresh checkout has to look for its job on the host."""
        own, host = self.workspace, self.workspace.host
        if not host.is_remote or self._context.run != LOCAL_RUN:
            return None
        found = dict(orphans(host, own.workdir, own.home.path.name, lambda: self.first_record.origin))
        if not found or host.exists(own.home.submission_file):
            return None
        for file, record in found.items():
            other = SubmissionBuilder(
                self._workload, own.folder, self._context, self._backend, file.parent.parent
            )
            if other.first_record.fingerprint == record.fingerprint:
                return other
        return None
