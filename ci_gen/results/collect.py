"""Reads a results folder against the list of jobs that were planned."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from ci_gen.base.errors import InputError, Position, bad_input
from ci_gen.results.folder import JobFolder
from ci_gen.results.names import folder_name
from ci_gen.results.result import Result, Status

ARTIFACT_PREFIX = "ci-gen-"  # GitHub unpacks a job's folder under its artifact's name
_ALLOW_FAILURE = "allow_failure"


@dataclass(frozen=True)
class _Found:
    results: list[Result]
    faults: dict[str, str]  # by folder name: why a job's folder gave no result


def parse_plan(text: str, source: str) -> dict[str, bool]:
    """Whether each planned id blocks. A line is an id, or an id, a tab and `allow_failure`."""
    plan: dict[str, bool] = {}
    for number, line in enumerate(text.split("\n"), 1):
        job_id, _, flag = (part.strip() for part in line.strip().partition("\t"))
        if flag not in ("", _ALLOW_FAILURE):
            raise bad_input(
                f"unknown mark '{flag}' after the id",
                f"Give one id a line, followed by nothing or by a tab and '{_ALLOW_FAILURE}'.",
                Position(source, number),
            )
        if job_id:
            plan[job_id] = plan.get(job_id, False) or not flag
    return plan


def planned_results(folder: Path, plan: Mapping[str, bool], run: str) -> list[Result]:
    """One result for each planned job: that of this run, or else one that says why it is missing."""
    found = _scan(folder)
    # Of two results for one id, this run's wins.
    ranked = sorted(found.results, key=lambda result: (result.run == run, *_lateness(result)))
    by_id = {result.id: result for result in ranked}
    results = []
    for job_id, blocking in plan.items():
        result = by_id.get(job_id)
        if result is None or result.run != run:
            result = Result(job_id, Status.MISSING, run, reason=_why_missing(job_id, result, found, run))
        results.append(replace(result, blocking=result.blocking and blocking))
    return results


def all_results(folder: Path) -> list[Result]:
    """Whatever the folder holds. An empty one is an error, so that it cannot pass for a green run."""
    found = _scan(folder)
    if not found.results and not found.faults:
        raise bad_input(
            "the folder holds no results" if folder.is_dir() else "there is no such results folder",
            "Make some with 'ci-gen run', or name another folder with --results.",
            Position.of(folder),
        )
    latest = {result.id: result for result in sorted(found.results, key=_lateness)}
    for name, why in found.faults.items():
        latest[_id_of(name)] = Result(_id_of(name), Status.MISSING, reason=why)
    return sorted(latest.values(), key=lambda result: result.id)


def folder_of(results: Path, job_id: str) -> JobFolder | None:
    """Return the folder with the job's result: its own, or the one that its artifact was unpacked to."""
    own = JobFolder.of(results, job_id).path
    folders = map(JobFolder, (own, own.with_name(ARTIFACT_PREFIX + own.name), results))
    return next((folder for folder in folders if folder.result_file.exists()), None)


def _lateness(result: Result) -> tuple[str, bool]:
    """Of two that ended in the same second, the red one counts."""
    return result.finished_at, result.status.exit_code != 0


def _scan(folder: Path) -> _Found:
    found = _Found([], {})
    # A lone artifact is unpacked straight into the folder.
    for path in [folder, *sorted(folder.glob("[!.]*"))]:
        job, name = JobFolder(path), path.name.replace("=", "@")
        if path is not folder and name != path.name and (folder / name).exists():
            continue  # the first release's folder for a job that has run since
        if job.result_file.exists():
            try:
                found.results.append(job.read_result())
            except InputError as error:
                found.faults[name] = f"its result cannot be read: {error.problems[0].message}"
        elif job.attempt(1).exists() or job.submission_file.exists() or job.set_aside_file.exists():
            found.faults[name] = (
                "its last launch left no result and no job: it was refused, or was stopped"
                if job.is_only_set_aside()
                else "it began but left no result: it is still running, or was killed"
            )
    return found


def _why_missing(job_id: str, stale: Result | None, found: _Found, run: str) -> str:
    name = folder_name(job_id)
    if fault := found.faults.get(name) or found.faults.get(ARTIFACT_PREFIX + name):
        return fault
    if stale:
        return f"its only result is from another run ({stale.run or 'unnamed'}, not {run})"
    return "it left no result: it never started, was killed, or did not upload its folder"


def _id_of(name: str) -> str:
    """The id that a folder was named for, or the folder's name where that cannot be told."""
    name = name.removeprefix(ARTIFACT_PREFIX)
    guess = name.replace(".", "/").replace("@", "=")
    return guess if folder_name(guess) == name else name
