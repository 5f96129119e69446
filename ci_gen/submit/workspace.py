"""Where a job's files are: in the results folder, or in a cluster's workdir until they are brought back.

In a workdir, a job's folder is WORKDIR/RUN/JOB. That is its home, and such a job is called staged.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base.errors import bad_input
from ci_gen.base.text import short_hash
from ci_gen.base.yamlfile import position_of
from ci_gen.clusters.backend import ClusterJob, settings_error
from ci_gen.clusters.hosts.host import CodeToCopy, Host, Unreachable
from ci_gen.clusters.hosts.local import THIS_MACHINE
from ci_gen.clusters.settings import Cluster
from ci_gen.results.folder import JobFolder
from ci_gen.results.names import LOCAL_RUN, file_name
from ci_gen.submit.record import Submission

_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)\}")


@dataclass(frozen=True)
class Workspace:
    """A job's folder in the results, and the folder that its nodes write to."""

    folder: JobFolder  # in the results folder
    home: JobFolder  # what the nodes write to; the same folder, unless the cluster has a workdir
    host: Host  # the machine that has the home

    @classmethod
    def of(cls, folder: JobFolder, within: str, run_folder: Path | None, host: Host) -> Workspace:
        """Return the workspace of a new job, whose home is in `run_folder` if the cluster has a workdir.

        `within` is the path from the results folder to the folder that holds the job's.
        """
        if run_folder is None:
            return cls(folder, folder, host)
        name = folder.path.name
        if within != ".":
            name += f"~{short_hash(within)}"  # one job may have several folders, as in a bisection
        return cls(folder, JobFolder(run_folder / name), host)

    @classmethod
    def from_record(cls, folder: JobFolder, submission: Submission, host: Host) -> Workspace:
        """Return the workspace that a record describes, or just the results folder if its home is gone."""
        home = JobFolder(Path(submission.home))
        # The home will be deleted, so the record's word alone is not enough.
        if job_folder_name(home.path) == folder.path.name and host.exists(home.submission_file):
            return cls(folder, home, host)
        return cls(folder, folder, THIS_MACHINE)

    @property
    def is_staged(self) -> bool:
        """Whether the job runs in a workdir, from which its files have to be brought back."""
        return self.home != self.folder or self.host.is_remote

    @property
    def places(self) -> list[tuple[Host, JobFolder]]:
        """The job's folders with their hosts: that in the results, and then the home if it is another."""
        places: list[tuple[Host, JobFolder]] = [(THIS_MACHINE, self.folder)]
        if self.is_staged:
            places.append((self.host, self.home))
        return places

    @property
    def workdir(self) -> Path:
        """The cluster's workdir, if the job is staged."""
        return self.home.path.parent.parent

    @property
    def code(self) -> Path:
        """Where a staged job's copy of the project goes."""
        return self.home.path / "code"

    @functools.cached_property
    def cancel_mark(self) -> Path:
        """The file that tells a launcher that `ci-gen cancel` ended its job, so that it does not retry."""
        return self.home.path / ".cancelled"

    def job(self, name: str, number: int, scheduler_id: str = "") -> ClusterJob:
        """Return the cluster's job for an attempt, with its paths in this workspace."""
        home = self.home
        return ClusterJob(name, home.attempt(number), home.log(number), home.output(number), scheduler_id)

    def job_of(self, submission: Submission) -> ClusterJob:
        """Return the cluster's job that a record names."""
        return self.job(submission.name, submission.number, submission.scheduler_id)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other launchers out of the job's folders. Afterwards, remove those that are left empty."""
        with contextlib.ExitStack() as locks:
            for host, folder in self.places:
                locks.enter_context(host.lock(folder.path))
            try:
                yield
            finally:
                locks.close()  # first, since a lock is a file in the folder
                with contextlib.suppress(Unreachable):
                    self.host.remove([], if_empty=self._temporary_folders())

    def save(self, submission: Submission) -> None:
        """Write the record to the home first, and then to the results folder."""
        for host, folder in reversed(self.places):
            submission.write(host, folder.submission_file)

    def clear(self) -> None:
        """Remove what an earlier run of the job left. Raise InputError if anything stays."""
        for host, folder in self.places:
            paths = [folder.path / "attempt-*", folder.scratch]
            if folder is self.home:
                paths += [self.code, self.cancel_mark]
            remaining = host.remove(paths)
            if remaining:
                message = f"cannot remove {host.shown(remaining[0])}, which an earlier run left"
                raise bad_input(message, "Delete it, or check its owner.")

    def put_code(self, code: CodeToCopy, destination: Path) -> None:
        """Copy a version of the code to a folder on the host."""
        user = self.host.variables.get("USER", "")
        cache = self.workdir / f".code-{user}"
        self.host.put(code, destination, cache)

    def close(self, keep_checkpoints: bool) -> None:
        """Remove the submission's record, and all else that is not a result."""
        paths = [self.home.submission_file, self.cancel_mark]
        if self.is_staged:
            paths.append(self.home.path / "*")
        if not keep_checkpoints:
            paths.append(self.home.scratch)
        self.host.remove(paths, if_empty=self._temporary_folders())
        self.folder.submission_file.unlink(missing_ok=True)

    def _temporary_folders(self) -> list[Path]:
        """Return the folders on the host that should go once they are empty, the inner ones first."""
        folders = [self.home.scratch, self.home.scratch.parent]
        if self.is_staged:
            folders += [self.home.path, self.home.path.parent]
        return folders


def job_folder_name(home: Path) -> str:
    """Return the name that a job's folder has in the results, given its home."""
    return home.name.partition("~")[0]


def run_folder_in_workdir(cluster: Cluster, host: Host, root: Path, results: Path, run: str) -> Path | None:
    """Return the folder in the cluster's workdir for the jobs of one pipeline, or outside CI of one checkout.

    Returns None if the cluster has no workdir. `root` is the project's folder.
    """
    setting = cluster.common.workdir
    if not setting:
        if host.is_remote:
            hint = "Set it to a folder that the login node and the nodes share, such as /scratch/$USER/ci."
            raise settings_error(
                cluster, "a cluster with a 'host' needs a 'workdir'", hint, cluster.common.host
            )
        return None

    try:
        workdir = _expand_workdir(setting, host, root)
    except KeyError as error:
        message = f"the workdir of cluster '{cluster.name}' names ${error.args[0]}, which is not set"
        if host.is_remote:
            message += f" on {cluster.common.host}"
        raise bad_input(message, "Set the variable, or write the path out.", position_of(setting)) from None

    if run == LOCAL_RUN:
        checkout = f"{socket.gethostname()}:{os.path.abspath(results)}"
        run = f"{run}-{short_hash(checkout)}"
    return workdir / file_name(run)


def _expand_workdir(setting: str, host: Host, root: Path) -> Path:
    """Expand `~` and the host's variables in a workdir. Raise KeyError for a variable that is not set.

    A relative path starts from the home folder on a remote host, and from `root` on this machine.
    """
    if host.is_remote:
        variables = host.variables
        path = re.sub("^~(?=/|$)", "$HOME", setting)
    else:
        variables = os.environ
        path = os.path.expanduser(setting)
    path = _VARIABLE.sub(lambda match: variables[match[1] or match[2]], path)

    start = variables["HOME"] if host.is_remote else os.path.abspath(root)
    # Before the host is connected to, as in a dry run, each of its variables stands for itself.
    if not path.startswith("$"):
        path = os.path.join(start, path)
    return Path(os.path.normpath(path))
