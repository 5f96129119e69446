"""Where a job's files are: in the results folder, or in a cluster's workdir until they are brought back."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import socket
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base.errors import bad_input
from ci_gen.base.text import short_hash
from ci_gen.base.yamlfile import position_of
from ci_gen.clusters.backend import ClusterJob
from ci_gen.clusters.settings import Cluster
from ci_gen.results.folder import JobFolder
from ci_gen.results.names import LOCAL_RUN, folder_name
from ci_gen.submit.record import Submission


@dataclass(frozen=True)
class Workspace:
    folder: JobFolder  # in the results folder
    home: JobFolder  # what the nodes write to; the same folder, unless the cluster has a workdir

    @classmethod
    def of(cls, folder: JobFolder, cluster: Cluster, run: str, root: Path) -> Workspace:
        folder = JobFolder(Path(os.path.abspath(folder.path)))
        shared = run_folder(cluster, root, folder.path.parent, run)
        return cls(folder, JobFolder(shared / folder.path.name) if shared else folder)

    @classmethod
    def recorded(cls, folder: JobFolder, submission: Submission) -> Workspace:
        home = Path(submission.home)
        # It will be deleted, so the record's word alone is not enough.
        is_ours = home.name == folder.path.name and JobFolder(home).submission_file.is_file()
        return cls(folder, JobFolder(home) if is_ours else folder)

    @property
    def is_staged(self) -> bool:
        return self.home != self.folder

    @property
    def places(self) -> tuple[JobFolder, ...]:
        return (self.folder, self.home) if self.is_staged else (self.folder,)

    @property
    def top_folders(self) -> tuple[Path, ...]:
        """The results folder, and the workdir if there is one."""
        results = self.folder.path.parent
        return (results, self.home.path.parent.parent) if self.is_staged else (results,)

    @property
    def code(self) -> Path:
        return self.home.path / "code"

    def job(self, name: str, number: int, scheduler_id: str = "") -> ClusterJob:
        home = self.home
        return ClusterJob(name, home.attempt(number), home.log(number), home.output(number), scheduler_id)

    @property
    def cancel_mark(self) -> Path:
        """Tells a live launcher that `ci-gen cancel` ended its job, so that it does not try again."""
        return self.home.path / ".cancelled"

    def save(self, submission: Submission) -> None:
        for place in reversed(self.places):
            submission.write(place.submission_file)

    def clear(self) -> None:
        for place in self.places:
            for old in (*place.path.glob("attempt-*"), place.scratch):
                _remove(old)
        _remove(self.code)
        self.cancel_mark.unlink(missing_ok=True)
        if left := next((path for path in (self.home.attempt(1), self.home.scratch) if path.exists()), None):
            raise bad_input(
                f"cannot remove {left}, which an earlier run left", "Delete it, or check its owner."
            )

    def bring_back(self, number: int) -> None:
        if self.is_staged and self.home.attempt(number).is_dir():
            _remove(self.folder.attempt(number))
            # A file that cannot be copied is missed by the judge, which says so.
            with contextlib.suppress(shutil.Error):
                shutil.copytree(self.home.attempt(number), self.folder.attempt(number), symlinks=True)

    def close(self, keep_checkpoints: bool) -> None:
        """Forgets the submission, and removes all that is not a result."""
        for place in self.places:
            place.submission_file.unlink(missing_ok=True)
        self.cancel_mark.unlink(missing_ok=True)
        if not keep_checkpoints:
            _remove(self.home.scratch)
        empty = [self.home.scratch, self.home.scratch.parent]
        if self.is_staged:
            _remove(self.home.path)
            empty.append(self.home.path.parent)
        for path in empty:
            with contextlib.suppress(OSError):
                path.rmdir()


def run_folder(cluster: Cluster, root: Path, results: Path, run: str) -> Path | None:
    """The folder in the cluster's workdir that holds the jobs of one pipeline, or of one checkout."""
    setting = cluster.common.workdir
    if not setting:
        return None
    workdir = os.path.expanduser(os.path.expandvars(setting))
    if unset := re.search(r"\$\{?(\w+)", workdir):
        message = f"the workdir of cluster '{cluster.name}' names ${unset[1]}, which is not set"
        raise bad_input(message, "Set the variable, or write the path out.", position_of(setting))
    if run == LOCAL_RUN:
        run = f"{run}-{short_hash(f'{socket.gethostname()}:{os.path.abspath(results)}')}"
    return Path(os.path.abspath(root / workdir), folder_name(run))


def own_folders(root: Path, results: Path, clusters: Iterable[Cluster]) -> list[Path]:
    """Where ci-gen writes, which is no part of the code."""
    return [
        results,
        *(root / os.path.expandvars(one.common.workdir) for one in clusters if one.common.workdir),
    ]


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
