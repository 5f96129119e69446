"""Finds the runs of an interrupted bisection that still count, because their inputs have not changed."""

from __future__ import annotations

import itertools
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from ci_gen.base.errors import InputError, shown
from ci_gen.base.scalars import counted
from ci_gen.base.snapshot import Snapshot
from ci_gen.base.text import list_some
from ci_gen.bisect.probes import Probe, Prober
from ci_gen.launch.inputs import InputPlanner
from ci_gen.launch.other_files import paths_beyond_code
from ci_gen.launch.resolve import resolve_jobs
from ci_gen.plan.resolver import Resolver
from ci_gen.plan.spec import JobSpec
from ci_gen.results.inputs import differences

_MAX_FILES_CHECKED = 50_000  # In one data folder, so that a large data set costs only a moment.


def resume_probes(prober: Prober, say: Callable[[str], None]) -> list[Probe]:
    """Return the earlier probes whose inputs have not changed, and delete the others.

    A probe with other inputs would have other values, and a commit would get the blame for that.
    """
    checker = _InputChecker(prober)
    valid = []
    outdated: dict[Probe, str] = {}
    for probe in prober.finished_probes():
        change = checker.describe_change(probe)
        if change:
            outdated[probe] = change
        else:
            valid.append(probe)

    for probe in outdated:
        shutil.rmtree(probe.folder)
    if outdated:
        changes = list(dict.fromkeys(outdated.values()))
        say(f"Dropping {counted(len(outdated), 'earlier run')}; what changed: {list_some(changes, 3)}.")
    return valid


class _InputChecker:
    """Compares the inputs of a bisection's earlier probes with those that they would be given now."""

    def __init__(self, prober: Prober) -> None:
        self._prober = prober
        self._resolver = Resolver(prober.project)
        self._edited_file_under: dict[Path, Path | None] = {}  # A cache.
        # A job may write to its data folders, so only what was written after the last job ended counts.
        job_folders = prober.folder.glob("*/*")
        self._last_job_ended_ns = max((folder.stat().st_ctime_ns for folder in job_folders), default=0)
        self._all_jobs_ended = not prober.commits_on_cluster()

    def describe_change(self, probe: Probe) -> str:
        """Return how the probe's inputs differ from those that it would get now, or "" if they do not."""
        prober = self._prober
        commit = prober.commits[probe.index]
        code = Snapshot.of_commit(prober.working_tree.location, commit.hash)
        recorded = probe.result.job_inputs
        if recorded is None or code is None:
            return "its inputs are not known"
        if probe.result.environment.is_visible:
            recorded = replace(recorded, environment=probe.result.environment)

        jobs = [(prober.job, prober.options)]
        try:
            request = prober.request(commit, probe.folder)
            (resolved,) = resolve_jobs(jobs, self._resolver, prober.working_tree, probe=request)
        except InputError as error:
            return error.problems[0].message

        planned = InputPlanner(self._resolver, code, os.environ).plan(resolved.own_spec)
        changes = differences(recorded, planned, strict=True)
        if changes:
            return str(changes)
        return self._edited_outside_file(resolved.spec)

    def _edited_outside_file(self, spec: JobSpec) -> str:
        """Return a file that the job takes from outside its commit and that was edited since, or ""."""
        assert spec.copy is not None
        root = self._prober.project.config.root
        paths = [root / name for name in spec.borrowed_files]
        if self._all_jobs_ended:
            paths += [spec.copy.code.top / name for name in spec.copy.linked]
            paths += [Path(path) for path in paths_beyond_code(spec, root.resolve())]

        for path in paths:
            if path not in self._edited_file_under:
                self._edited_file_under[path] = self._find_edited_file(path)
            edited = self._edited_file_under[path]
            if edited:
                return shown(edited)
        return ""

    def _find_edited_file(self, top: Path) -> Path | None:
        """Return the first file under `top` that changed after the last job ended, ignoring results."""
        results = self._prober.project.config.results.resolve()
        for path in itertools.islice(_walk(top), _MAX_FILES_CHECKED):
            if not path.is_file():
                continue
            if path.stat().st_ctime_ns > self._last_job_ended_ns and not path.is_relative_to(results):
                return path
        return None


def _walk(top: Path) -> Iterator[Path]:
    """Yield `top` itself and every file under it, except Python's bytecode caches."""
    yield top
    for folder, subfolders, files in os.walk(top):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        for name in files:
            yield Path(folder, name)
