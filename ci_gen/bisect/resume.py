"""Tells which runs of an interrupted bisection still count, because their inputs have not changed."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from ci_gen.base.errors import InputError, shown
from ci_gen.base.snapshot import Snapshot
from ci_gen.bisect.probes import Probe, Prober
from ci_gen.launch.inputs import InputPlanner
from ci_gen.launch.other_files import paths_beyond_code
from ci_gen.launch.resolve import resolve_jobs
from ci_gen.plan.spec import JobSpec, Resolver
from ci_gen.results.inputs import differences

_MOST_DATA_FILES = 50_000  # that are looked at, so that a large data set costs only a moment


class Resumption:
    """Compares the earlier runs of one bisection with what they would be given now."""

    def __init__(self, prober: Prober) -> None:
        self._prober = prober
        self._resolver = Resolver(prober.project)
        self._edited: dict[Path, Path | None] = {}
        # A job may write to its data folders, so only what was written after the last one ended counts.
        job_folders = prober.folder.glob("*/*")
        self._ended = max((folder.stat().st_ctime_ns for folder in job_folders), default=0)
        self._is_over = not prober.live()

    def what_changed(self, probe: Probe) -> str:
        """Describe how the run's inputs differ from those that it would get now; empty if they do not."""
        prober, result = self._prober, probe.result
        commit = prober.commits[probe.at]
        code = Snapshot.of_commit(prober.working_tree.location, commit.hash)
        if result.job_inputs is None or code is None:
            return "its inputs are not known"
        requests = [(prober.job, prober.options)]
        try:
            request = prober.request(commit, probe.folder)
            (resolved,) = resolve_jobs(requests, self._resolver, prober.working_tree, probe=request)
        except InputError as error:
            return error.problems[0].message
        planned = InputPlanner(self._resolver, code, os.environ).plan(resolved.own_spec)
        recorded = result.job_inputs
        if result.environment.is_visible:
            recorded = replace(recorded, environment=result.environment)
        changes = differences(recorded, planned, strict=True)
        return str(changes) if changes else self._edited_file(resolved.spec)

    def _edited_file(self, spec: JobSpec) -> str:
        """Name a file that the job takes from outside its commit, and that was written to meanwhile."""
        assert spec.copy is not None
        root = self._prober.project.config.root
        paths = [root / name for name in spec.borrowed_files]
        if self._is_over:
            paths += [spec.copy.code.top / name for name in spec.copy.linked]
            paths += map(Path, paths_beyond_code(spec, root.resolve()))
        for path in paths:
            if path not in self._edited:
                self._edited[path] = self._first_edited(itertools.islice(_walk(path), _MOST_DATA_FILES))
            edited = self._edited[path]
            if edited:
                return shown(edited)
        return ""

    def _first_edited(self, paths: Iterable[Path]) -> Path | None:
        results = self._prober.project.config.results.resolve()
        for path in paths:
            if path.is_file() and path.stat().st_ctime_ns > self._ended and not path.is_relative_to(results):
                return path
        return None


def _walk(top: Path) -> Iterator[Path]:
    yield top
    for folder, subfolders, files in os.walk(top):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        yield from (Path(folder, name) for name in files)
