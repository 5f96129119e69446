"""Turns a workload into requests for its cluster, touching nothing."""

from __future__ import annotations

import os
from pathlib import Path

from ci_gen.base.names import short_hash
from ci_gen.base.scalars import as_texts
from ci_gen.base.workload import Cluster
from ci_gen.clusters.backend import Job, Order, Request
from ci_gen.clusters.table import open_backend
from ci_gen.launch.contract import Context, Workload
from ci_gen.launch.signatures import Signatures
from ci_gen.launch.submitting import job_name
from ci_gen.launch.workspace import Workspace
from ci_gen.results.folder import JobFolder


class Orders:
    def __init__(self, workload: Workload, cluster: Cluster, folder: JobFolder, context: Context) -> None:
        self.workload = workload
        self.root = Path(os.path.abspath(context.root))
        self.backend = open_backend(cluster, context.env, context.stop)
        self.workspace = Workspace.of(folder, cluster, self.root, context.run)
        self.signatures = Signatures(as_texts(cluster.settings.get("fault_signatures")))

    def new_name(self) -> str:
        return job_name(self.workload.job_id, self.backend.name_length)

    def sample_job(self) -> Job:
        return self.workspace.job(job_name(self.workload.job_id, self.backend.name_length, "x" * 64), 1)

    def request(self, job: Job, avoid: tuple[str, ...] = ()) -> Request:
        return self.backend.render(self._order(job, avoid))

    def fingerprint(self) -> str:
        order = self._order(self.sample_job(), ())
        return short_hash(f"{self.backend.cluster.name} {order.resources} {order.script}", 16)

    def _order(self, job: Job, avoid: tuple[str, ...]) -> Order:
        workspace = self.workspace
        root = workspace.code if workspace.is_staged else self.root
        site = self.backend.site(root, job.output, workspace.home.scratch)
        return Order(job, self.workload.resources, site, self.workload.script(site), avoid)
