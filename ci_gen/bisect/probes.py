"""Runs the job at chosen commits. One such run is a probe.

Each probe has a results folder of its own. An interrupted bisection resumes from those folders alone.
"""

from __future__ import annotations

import itertools
import logging
import shutil
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from ci_gen.base.errors import CiGenError, InputError
from ci_gen.base.snapshot import Snapshot
from ci_gen.bisect.commits import Commit
from ci_gen.launch import run_jobs
from ci_gen.launch.resolve import ProbeRequest
from ci_gen.metrics.read import read_measurements
from ci_gen.metrics.series import Measurements
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions
from ci_gen.plan.project import Project
from ci_gen.results.folder import JobFolder
from ci_gen.results.result import Result, Status

logger = logging.getLogger(__name__)

GOOD_COMMIT = "the good commit"  # What messages call the reference that a probe is compared with.


@dataclass(frozen=True, eq=False)
class Probe:
    """One launch of the job at one commit. Probes are compared and hashed by identity."""

    index: int  # Of the commit, where 0 is the good commit.
    folder: Path
    result: Result
    runs: tuple[Measurements, ...] = ()  # The values of its complete repeats.

    @property
    def is_evidence(self) -> bool:
        """Whether it says anything about the commit. A fault of the cluster does not."""
        return self.result.status is not Status.CLUSTER_FAULT

    @property
    def was_stopped_early(self) -> bool:
        """Whether it was stopped at its first wrong value, before any repeat was complete."""
        return self.result.stopped and not self.runs


@dataclass(frozen=True)
class Prober:
    """Launches the probes of one bisection, and finds those that an earlier invocation left."""

    job: Job
    project: Project
    working_tree: Snapshot
    options: RunOptions
    commits: Sequence[Commit]
    folder: Path  # It holds the results folder of each probe, named COMMIT-NUMBER.
    stop: threading.Event
    on_status: Callable[[Commit, str], None]
    with_same_as: bool = False  # Each probe compares the job with its SAME_AS job at the same commit.

    def finished_probes(self) -> list[Probe]:
        """Return the probes that an interrupted bisection finished, oldest first."""
        probes = []
        for index, folder in self._probe_folders():
            try:
                result = JobFolder.of(folder, self.job.id).read_result()
                probe = self._read_probe(index, folder, result)
            except InputError:
                continue
            if result.status is not Status.CANCELLED:
                probes.append(probe)
        return sorted(probes, key=lambda probe: (probe.result.finished_at, probe.result.finished_ms))

    def commits_on_cluster(self) -> list[int]:
        """Return the commits whose jobs a killed bisection left on the cluster."""
        return [index for index, folder in self._probe_folders() if self._is_on_cluster(folder)]

    def delete_probes(self) -> None:
        """Delete the folders of earlier probes.

        A job that is still on the cluster keeps its folder, since the launcher needs its record to end it.
        """
        for _, folder in self._probe_folders():
            if not self._is_on_cluster(folder):
                shutil.rmtree(folder)

    def run(
        self,
        indices: Sequence[int],
        finished: Sequence[Probe],
        parallel: int,
        reference: tuple[Measurements, ...],
    ) -> list[Probe]:
        """Run the job at these commits, `parallel` at a time, and return the probes that were not cancelled.

        The folders of the `finished` probes are left alone. If there is a reference, a run is stopped at its
        first value that differs from it.
        """
        taken = {probe.folder for probe in finished}
        folders = []
        for index in indices:
            folder = self._free_folder(index, taken)
            folders.append(folder)
            taken.add(folder)
        with ThreadPoolExecutor(parallel) as pool:
            probes = pool.map(self._run_probe, indices, folders, itertools.repeat(reference))
            return [probe for probe in probes if probe is not None]

    def request(self, commit: Commit, folder: Path, reference: tuple[Measurements, ...] = ()) -> ProbeRequest:
        """Return the launcher's request for a run of the job at a commit, with its results in `folder`."""
        return ProbeRequest(
            commit.hash, folder, self.working_tree, reference, GOOD_COMMIT, self.with_same_as, commit.as_today
        )

    def _run_probe(self, index: int, folder: Path, reference: tuple[Measurements, ...]) -> Probe | None:
        """Run the job at one commit, and turn an error of that commit alone into a failed probe.

        Returns None if the bisection was interrupted.
        """
        if self.stop.is_set():
            return None
        try:
            result = self._launch(self.commits[index], folder, reference)
            if result is None or result.status is Status.CANCELLED:
                return None
            return self._read_probe(index, folder, result)
        except InputError as error:
            if index in (0, len(self.commits) - 1):
                # What keeps the good or the bad commit from running would keep all commits from it.
                self.stop.set()
                raise
            return self._failed_probe(index, folder, Status.CRASHED, error)
        except CiGenError as error:
            return self._failed_probe(index, folder, Status.CLUSTER_FAULT, error)
        except BaseException:
            self.stop.set()  # No job may outlive the command.
            raise

    def _launch(self, commit: Commit, folder: Path, reference: tuple[Measurements, ...]) -> Result | None:
        """Launch the job at a commit and wait for its result. Raise the error if it could not be launched."""
        options = replace(self.options, fail_fast=bool(reference))
        display = run_jobs.StatusOnly(lambda text: self.on_status(commit, text))
        request = self.request(commit, folder, reference)
        for result in run_jobs.run_jobs([self.job], self.project, options, self.stop, display, probe=request):
            if not isinstance(result, Result):
                raise result
            return result
        return None

    def _failed_probe(self, index: int, folder: Path, status: Status, error: CiGenError) -> Probe:
        logger.debug("%s could not be launched, which counts as %s", self.commits[index].short, status.value)
        return Probe(index, folder, Result(self.job.id, status, reason=error.problems[0].message))

    def _read_probe(self, index: int, folder: Path, result: Result) -> Probe:
        job_folder = JobFolder.of(folder, self.job.id).path
        runs = tuple(read_measurements(job_folder / name) for name in result.candidates)
        return Probe(index, folder, result, runs)

    def _free_folder(self, index: int, taken: Collection[Path]) -> Path:
        """Return the commit's lowest-numbered folder that is not taken.

        It may exist already. That is how the launcher attaches to a job that is still on the cluster.
        """
        prefix = self.commits[index].folder_name
        number = 1
        while self.folder / f"{prefix}-{number}" in taken:
            number += 1
        return self.folder / f"{prefix}-{number}"

    def _probe_folders(self) -> Iterator[tuple[int, Path]]:
        """Yield the commit's index and the folder of each probe that is on disk."""
        indices = {commit.folder_name: index for index, commit in enumerate(self.commits)}
        for folder in sorted(self.folder.glob("*-*")):
            prefix = folder.name.partition("-")[0]
            if prefix in indices:
                yield indices[prefix], folder

    def _is_on_cluster(self, folder: Path) -> bool:
        return JobFolder.of(folder, self.job.id).submission_file.exists()
