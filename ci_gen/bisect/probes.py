"""Runs the job at some commits. Each probe has a results folder, which is all that resuming needs."""

from __future__ import annotations

import itertools
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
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

GOOD_COMMIT = "the good commit"  # what messages call the reference of a probe


@dataclass(frozen=True, eq=False)
class Probe:
    at: int  # the commit's number
    folder: Path
    result: Result
    runs: tuple[Measurements, ...] = ()  # its complete repeats

    @property
    def is_evidence(self) -> bool:
        return self.result.status is not Status.CLUSTER_FAULT


@dataclass(frozen=True)
class Prober:
    job: Job
    project: Project
    working_tree: Snapshot
    options: RunOptions
    commits: Sequence[Commit]
    folder: Path
    stop: threading.Event
    on_status: Callable[[Commit, str], None]
    with_same_as: bool = False

    def earlier(self) -> list[Probe]:
        """Those that an interrupted bisection finished."""
        found = []
        for at, place in self._places():
            try:
                probe = self._read(at, place, JobFolder.of(place, self.job.id).read_result())
            except InputError:
                continue
            if probe.result.status is not Status.CANCELLED:
                found.append(probe)
        return sorted(found, key=lambda probe: (probe.result.finished_at, probe.result.finished_ms))

    def live(self) -> list[int]:
        """The commits of those that it left on the cluster, if it was killed."""
        return [
            at for at, place in self._places() if JobFolder.of(place, self.job.id).submission_file.exists()
        ]

    def forget(self) -> None:
        """One that is still on the cluster keeps its record, by which the launcher ends it."""
        for _, place in self._places():
            if not JobFolder.of(place, self.job.id).submission_file.exists():
                shutil.rmtree(place)

    def run(
        self, wanted: Sequence[int], done: Sequence[Probe], parallel: int, reference: tuple[Measurements, ...]
    ) -> list[Probe]:
        """With a reference, a run ends at its first value that differs."""
        taken, places = {probe.folder for probe in done}, []
        for at in wanted:
            numbered = (
                self.folder / f"{self.commits[at].folder_name}-{number}" for number in itertools.count(1)
            )
            places.append(next(place for place in numbered if place not in taken))
            taken.add(places[-1])
        with ThreadPoolExecutor(parallel) as pool:
            return list(filter(None, pool.map(self._one, wanted, places, itertools.repeat(reference))))

    def request(self, commit: Commit, place: Path, reference: tuple[Measurements, ...] = ()) -> ProbeRequest:
        return ProbeRequest(
            commit.hash, place, self.working_tree, reference, GOOD_COMMIT, self.with_same_as, commit.as_today
        )

    def _one(self, at: int, place: Path, reference: tuple[Measurements, ...]) -> Probe | None:
        if self.stop.is_set():
            return None
        commit, options = self.commits[at], replace(self.options, fail_fast=bool(reference))
        status = run_jobs.StatusOnly(lambda text: self.on_status(commit, text))
        probe = self.request(commit, place, reference)
        try:
            for result in run_jobs.run_jobs(
                [self.job], self.project, options, self.stop, status, probe=probe
            ):
                if not isinstance(result, Result):
                    raise result
                return None if result.status is Status.CANCELLED else self._read(at, place, result)
        except BaseException as error:
            # What keeps an end from running would keep all commits from it.
            is_bad_input = isinstance(error, InputError)
            if not isinstance(error, CiGenError) or (is_bad_input and at in (0, len(self.commits) - 1)):
                self.stop.set()  # so that no job outlives the command
                raise
            ending = Status.CRASHED if is_bad_input else Status.CLUSTER_FAULT
            return Probe(at, place, Result(self.job.id, ending, reason=error.problems[0].message))
        return None

    def _places(self) -> Iterator[tuple[int, Path]]:
        numbers = {commit.folder_name: at for at, commit in enumerate(self.commits)}
        for place in sorted(self.folder.glob("*-*")):
            if (short := place.name.partition("-")[0]) in numbers:
                yield numbers[short], place

    def _read(self, at: int, place: Path, result: Result) -> Probe:
        folder = JobFolder.of(place, self.job.id).path
        return Probe(at, place, result, tuple(read_measurements(folder / name) for name in result.candidates))
