"""Where a job's files are: in the results folder, or in a cluster's workdir until they are brought back."""

from __future__ import annotations

import contextlib
import os
import re
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base.errors import bad_input
from ci_gen.base.text import short_hash
from ci_gen.base.yamlfile import position_of
from ci_gen.clusters.backend import ClusterJob, refusal
from ci_gen.clusters.hosts.host import CodeToCopy, Host, Unreachable
from ci_gen.clusters.hosts.local import HERE
from ci_gen.clusters.settings import Cluster
from ci_gen.results.folder import JobFolder
from ci_gen.results.names import LOCAL_RUN, file_name
from ci_gen.submit.record import Submission


@dataclass(frozen=True)
class Workspace:
    folder: JobFolder  # in the results folder
    home: JobFolder  # what the nodes write to; the same folder, unless the cluster has a workdir
    host: Host  # which has the home

    @classmethod
    def of(cls, folder: JobFolder, within: str, shared: Path | None, host: Host) -> Workspace:
        """`shared` is the run's folder in the workdir. `within` is as in the record."""
        name = folder.path.name + ("" if within == "." else f"~{short_hash(within)}")
        return cls(folder, JobFolder(shared / name) if shared else folder, host)

    @classmethod
    def recorded(cls, folder: JobFolder, submission: Submission, host: Host) -> Workspace:
        home = Path(submission.home)
        # It will be deleted, so the record's word alone is not enough.
        is_ours = job_folder_name(home) == folder.path.name and host.exists(JobFolder(home).submission_file)
        return cls(folder, JobFolder(home), host) if is_ours else cls(folder, folder, HERE)

    @property
    def is_staged(self) -> bool:
        return self.home != self.folder or self.host.is_remote

    @property
    def places(self) -> tuple[tuple[Host, JobFolder], ...]:
        return ((HERE, self.folder), (self.host, self.home))[: 1 + self.is_staged]

    @property
    def workdir(self) -> Path:
        return self.home.path.parent.parent

    @property
    def code(self) -> Path:
        return self.home.path / "code"

    @property
    def cancel_mark(self) -> Path:
        """Tells a live launcher that `ci-gen cancel` ended its job, so that it does not try again."""
        return self.home.path / ".cancelled"

    @property
    def _own_folders(self) -> list[Path]:
        home = self.home
        return [home.scratch, home.scratch.parent, *([home.path, home.path.parent] * self.is_staged)]

    def job(self, name: str, number: int, scheduler_id: str = "") -> ClusterJob:
        home = self.home
        return ClusterJob(name, home.attempt(number), home.log(number), home.output(number), scheduler_id)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """For one launcher. Afterwards, what is empty goes."""
        with contextlib.ExitStack() as stack:
            for host, place in self.places:
                stack.enter_context(host.lock(place.path))
            try:
                yield
            finally:
                stack.close()
                with contextlib.suppress(Unreachable):
                    self.host.remove([], if_empty=self._own_folders)

    def save(self, submission: Submission) -> None:
        for host, place in reversed(self.places):
            submission.write(host, place.submission_file)

    def clear(self) -> None:
        for host, place in self.places:
            own = [self.code, self.cancel_mark] if place is self.home else []
            if left := host.remove([place.path / "attempt-*", place.scratch, *own]):
                message = f"cannot remove {host.shown(left[0])}, which an earlier run left"
                raise bad_input(message, "Delete it, or check its owner.")

    def put(self, code: CodeToCopy, destination: Path) -> None:
        self.host.put(code, destination, self.workdir / f".code-{self.host.variables.get('USER', '')}")

    def close(self, keep_checkpoints: bool) -> None:
        """Forgets the submission, and removes all that is not a result."""
        home = self.home
        rest = [*([home.path / "*"] * self.is_staged), *([] if keep_checkpoints else [home.scratch])]
        self.host.remove([home.submission_file, self.cancel_mark, *rest], if_empty=self._own_folders)
        self.folder.submission_file.unlink(missing_ok=True)


def job_folder_name(home: Path) -> str:
    return home.name.partition("~")[0]


def run_folder(cluster: Cluster, host: Host, root: Path, results: Path, run: str) -> Path | None:
    """The folder in the cluster's workdir that holds the jobs of one pipeline, or of one checkout."""
    setting = cluster.common.workdir
    if not setting and host.is_remote:
        hint = "Set it to a folder that the login node and the nodes share, such as /scratch/$USER/ci."
        raise refusal(cluster, "a cluster with a 'host' needs a 'workdir'", hint, cluster.common.host)
    if not setting:
        return None
    variables = host.variables if host.is_remote else os.environ
    text = re.sub("^~(?=/|$)", "$HOME", setting) if host.is_remote else os.path.expanduser(setting)
    try:
        workdir = re.sub(r"\$(\w+)|\$\{(\w+)\}", lambda match: variables[match[1] or match[2]], text)
        start = variables["HOME"] if host.is_remote else os.path.abspath(root)
    except KeyError as error:
        where = f" on {cluster.common.host}" if host.is_remote else ""
        message = f"the workdir of cluster '{cluster.name}' names ${error.args[0]}, which is not set{where}"
        raise bad_input(message, "Set the variable, or write the path out.", position_of(setting)) from None
    if run == LOCAL_RUN:
        run = f"{run}-{short_hash(f'{socket.gethostname()}:{os.path.abspath(results)}')}"
    # A variable is left only in a dry run.
    return Path(os.path.normpath(os.path.join("" if workdir[:1] == "$" else start, workdir)), file_name(run))
