"""What surrounds a job's attempts: the connection, the lock, the code, the record, and the clean-up."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import logging
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ci_gen.base.errors import Interrupted
from ci_gen.base.text import list_some, short_hash
from ci_gen.clusters.backend import ClusterJob, SubmitRequest, open_backend
from ci_gen.clusters.hosts.host import CodeToCopy, Unreachable
from ci_gen.clusters.settings import NodePaths
from ci_gen.results.folder import JobFolder
from ci_gen.results.names import LOCAL_RUN
from ci_gen.submit.attach import attach_or_cancel
from ci_gen.submit.collect import remove_outward_links
from ci_gen.submit.copies import copies_folder
from ci_gen.submit.interface import SubmitContext, Workload
from ci_gen.submit.record import Submission, find_orphans, job_name, origin_of
from ci_gen.submit.secrets import Secrets, without_own_tokens
from ci_gen.submit.watch import StatusLine, try_cancel
from ci_gen.submit.workspace import Workspace, run_folder_in_workdir

logger = logging.getLogger(__name__)

# A sample request has these in place of its random parts, so that the same work always reads the same.
_SAMPLE_NAME_TOKEN = "x" * 64
_SAMPLE_COPIES_TOKEN = "x" * 12


class ClusterSession:
    """One launcher's use of a cluster for one job.

    Creating a session touches nothing, and raises if the job's request cannot be rendered.
    """

    # `_plan` sets these.
    workspace: Workspace
    record: Submission  # the content of submission.json

    def __init__(self, workload: Workload, folder: JobFolder, context: SubmitContext) -> None:
        self.workload = workload
        self.context = context
        self.folder = JobFolder(Path(os.path.abspath(folder.path)))
        self.secrets = Secrets.of(context.env, workload.resources.secrets)

        env = context.env
        if not workload.cluster.traits.container:  # such a job inherits the launcher's variables
            env = without_own_tokens(env, workload.resources.secrets)
        self.backend = open_backend(workload.cluster, env, context.stop)
        self.host = self.backend.host
        self.status = StatusLine(self._print_status, self.backend.timeouts.heartbeat)
        self.cancel_has_failed = False  # then the job's fate is unknown, and its record must stay
        self._plan()

    @property
    def job(self) -> ClusterJob:
        """The job that the record names."""
        return self.workspace.job_of(self.record)

    def connect(self, wait_out_outages: bool = True) -> None:
        """Connect to the cluster's host."""
        on_wait = self.report_outage if wait_out_outages else None
        self.host.connect(on_wait)
        if self.host.is_remote:
            self._plan()  # the workdir may name the host's variables, which are known only now

    @contextlib.contextmanager
    def opened(self) -> Iterator[ClusterSession]:
        """Lock the job's folders, and attach to an earlier launcher's job or else put the code in place.

        However the context ends, it leaves no job behind, or at least the record of one.
        """
        self.connect()
        self.backend.check_programs()
        self.backend.check_secrets(self.workload.resources.secrets)
        self._move_to_matching_orphan()
        with self.workspace.locked():
            is_attached = self._attach()
            if not is_attached:
                self.workspace.clear()
            try:
                if not is_attached:
                    with contextlib.suppress(Interrupted):  # then the attempt finds that it is cancelled
                        self._put_code_in_place()
                yield self
            finally:
                self._clean_up()

    def build_request(
        self, job: ClusterJob, avoid: tuple[str, ...] = (), copies_token: str = _SAMPLE_COPIES_TOKEN
    ) -> SubmitRequest:
        """Return what to submit for an attempt. `copies_token` names the folder of the private copies."""
        workload = self.workload
        code_top, _ = self._code_folders(copies_token)
        paths = self.node_paths(job, copies_token)
        return SubmitRequest(job, workload.resources, paths, workload.script(paths), avoid, str(code_top))

    def node_paths(self, job: ClusterJob, copies_token: str) -> NodePaths:
        """Return where an attempt finds its code and writes its files, as its nodes see them."""
        _, project_root = self._code_folders(copies_token)
        return self.backend.site(project_root, job.output, self.workspace.home.scratch)

    def sample_request(self) -> SubmitRequest:
        """Return what the first attempt would submit, but for the random parts of names."""
        sample_name = job_name(self.workload.job_id, self.backend.name_length, _SAMPLE_NAME_TOKEN)
        return self.build_request(self.workspace.job(sample_name, number=1))

    def dry_run(self) -> str:
        """Return the sample request as text. It is not kept, since a run may have hundreds of sessions."""
        request = self.sample_request()
        command = self.backend.render(request)
        return command.describe(request.job.folder, self.workload.cluster.common.host)

    def update_record(self, **changes: Any) -> None:
        """Change these fields of the record, and write it to submission.json."""
        self.record = dataclasses.replace(self.record, **changes)
        self.workspace.save(self.record)

    def may_be_on_cluster(self, number: int) -> bool:
        """Return whether this attempt is on record as submitted, and not yet as gone."""
        return bool(self.record.name) and self.record.number == number

    def report_outage(self, reason: str) -> None:
        self.status.set(f"waiting for the scheduler: {reason}")
        self.status.beat()

    def _print_status(self, text: str) -> None:
        self.context.on_status(self.secrets.hide_in(text))

    def _code_folders(self, copies_token: str) -> tuple[Path, Path]:
        """Return the top folder of the code that the job runs, and the project's root in it."""
        snapshot = self.context.snapshot
        if self.workload.copy:
            copy = copies_folder(self.workspace, copies_token) / self.workload.copy.name
            return copy, copy
        if self.workspace.is_staged:
            root_from_top = snapshot.root.resolve().relative_to(snapshot.location.top.resolve())
            return self.workspace.code, self.workspace.code / root_from_top
        return snapshot.location.top, snapshot.root

    def _plan(self, run_folder: Path | None = None) -> None:
        """Work out where the job's files go and what it would submit, without touching the cluster.

        `run_folder` replaces this run's own folder in the workdir.
        """
        context = self.context
        cluster = self.workload.cluster
        parent = self.folder.path.parent
        results = Path(os.path.abspath(context.results or parent))
        within = "."
        if parent.is_relative_to(results):
            within = str(parent.relative_to(results))
        if run_folder is None:
            run_folder = run_folder_in_workdir(cluster, self.host, context.project, results, context.run)
        self.workspace = Workspace.of(self.folder, within, run_folder, self.host)
        self.record = self._new_record(within)

    def _new_record(self, within: str) -> Submission:
        """Return the record of a job that has not been submitted yet. `within` is as in Submission."""
        workload = self.workload
        cluster = workload.cluster
        context = self.context

        home = ""
        if self.workspace.is_staged:
            home = str(self.workspace.home.path)
        inputs = None
        if workload.attaching:
            inputs = workload.attaching.planned.inputs.for_sharing()

        in_checkout_since = 0
        in_checkout_until = 0
        has_isolated_copy = workload.copy is not None and workload.copy.is_isolated
        if not self.workspace.is_staged and not has_isolated_copy:
            longest_seconds = cluster.worst_case_seconds(workload.resources.time_limit)
            in_checkout_since = context.snapshot.last_change
            in_checkout_until = time.time_ns() + longest_seconds * 10**9

        return Submission(
            job_id=workload.job_id,
            run=context.run,
            cluster=cluster.name,
            type=cluster.type,
            fingerprint=short_hash(f"{cluster.name} {workload.resources} {self.dry_run()}", 16),
            address=self.backend.address,
            home=home,
            within=within,
            origin=origin_of(context.snapshot),
            keep_checkpoints=context.keep_checkpoints,
            secrets=workload.resources.secrets,
            inputs=inputs,
            in_checkout_since=in_checkout_since,
            in_checkout_until=in_checkout_until,
        )

    def _move_to_matching_orphan(self) -> None:
        """Use the folder of a job that another checkout's killed launcher left for the same work, if any.

        Outside CI no pipeline names the run, so a fresh checkout has to look for its job on the host.
        """
        if not self.host.is_remote or self.context.run != LOCAL_RUN:
            return
        home = self.workspace.home
        orphans = find_orphans(self.host, self.workspace.workdir, home.path.name, lambda: self.record.origin)
        if not orphans or self.host.exists(home.submission_file):
            return
        for record_file, orphan in orphans.items():
            # A fingerprint covers the job's paths, so ours must be taken as if the job were in that folder.
            self._plan(run_folder=record_file.parent.parent)
            if self.record.fingerprint == orphan.fingerprint:
                logger.debug("%s was left by another checkout, and is the same work", record_file)
                return
        self._plan()

    def _attach(self) -> bool:
        """Take over the job that an earlier launcher left for the same work, and return whether one had."""
        earlier = attach_or_cancel(
            self.workspace, self.record, self.workload.attaching, self.context, self.status.set
        )
        if earlier is None:
            return False
        self.record = earlier
        self.workspace.save(earlier)
        if earlier.copies:
            self.context.copies.adopt(self.workspace, earlier.copies)
        return True

    def _put_code_in_place(self) -> None:
        """Make the job's private copy of the code, or copy the project to the workdir, if it needs either."""
        context = self.context
        workspace = self.workspace
        copy_request = self.workload.copy
        if copy_request:
            self.status.set(f"copying {copy_request.description}")
            # A pipeline's folder in a workdir is shared with launchers on other machines.
            remove_old = not workspace.is_staged or context.run == LOCAL_RUN
            context.copies.provide(copy_request, workspace, remove_old)
            self.record = dataclasses.replace(self.record, copies=context.copies.token)
        elif workspace.is_staged:
            self.status.set(f"copying the project to {self.host.shown(workspace.code)}")
            snapshot = context.snapshot
            version = f"{snapshot.root} {snapshot.commit} {snapshot.id}"
            export = functools.partial(context.exporter.export, snapshot.location.top.resolve())
            workspace.put_code(CodeToCopy(version, export, context.exporter), workspace.code)

    def _clean_up(self) -> None:
        """Cancel a job that is still submitted, and then remove its record and all that is not a result."""
        links = remove_outward_links(self.folder.path)
        if links:
            self.status.set(f"removed links that lead out of the results: {list_some(links, 3)}")

        if self.record.name:
            is_gone = not self.cancel_has_failed and try_cancel(self.backend, self.job)
            if not is_gone:
                name = self.record.name
                self.status.set(f"{name} may still be on the cluster; 'ci-gen cancel' will end it")
                return

        home = self.workspace.home
        keep_checkpoints = self.context.keep_checkpoints
        try:
            if self.workload.copy:
                self.context.copies.release(self.workload.copy, self.workspace)
            self.workspace.close(keep_checkpoints)
            if keep_checkpoints and self.host.list(home.scratch, "*"):
                self.status.set(f"checkpoints are kept in {self.host.shown(home.scratch)}")
        except Unreachable:
            self.status.set(f"{self.host.shown(home.path)} is left; 'ci-gen cancel' will remove it")
