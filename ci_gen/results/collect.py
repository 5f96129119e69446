"""Collects the results in a results folder, and explains why a planned job has none."""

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
class _FolderContents:
    """What a results folder holds."""

    results: list[Result]
    problems: dict[str, str]  # why a job's folder gave no result, by the folder's name


def parse_plan(text: str, source: str) -> dict[str, bool]:
    """Return each planned job's id, with whether its failure blocks the pipeline.

    A line is an id, or an id, a tab and `allow_failure`. `source` names the file in errors.
    """
    plan: dict[str, bool] = {}
    for number, line in enumerate(text.split("\n"), 1):
        job_id, _, flag = line.strip().partition("\t")
        job_id = job_id.strip()
        flag = flag.strip()
        if flag not in ("", _ALLOW_FAILURE):
            raise bad_input(
                f"unknown mark '{flag}' after the id",
                f"Give one id a line, followed by nothing or by a tab and '{_ALLOW_FAILURE}'.",
                Position(source, number),
            )
        if job_id:
            # A job that is listed twice blocks if either line says so.
            plan[job_id] = plan.get(job_id, False) or flag != _ALLOW_FAILURE
    return plan


def planned_results(folder: Path, plan: Mapping[str, bool], run: str) -> list[Result]:
    """Return one result for each planned job: that of this run, or else one that says why it is missing."""
    contents = _scan(folder)
    # Of several results for one id, this run's wins, and then the latest.
    best_last = sorted(contents.results, key=lambda result: (result.run == run, _finish_order(result)))
    by_id = {result.id: result for result in best_last}

    results = []
    for job_id, blocking in plan.items():
        result = by_id.get(job_id)
        if result is None or result.run != run:
            reason = _explain_missing(job_id, result, contents, run)
            result = Result(job_id, Status.MISSING, run, reason=reason)
        results.append(replace(result, blocking=result.blocking and blocking))
    return results


def all_results(folder: Path) -> list[Result]:
    """Return the latest result of each job in the folder, sorted by id.

    An empty folder raises InputError, so that it cannot be mistaken for a run that passed.
    """
    contents = _scan(folder)
    if not contents.results and not contents.problems:
        message = "the folder holds no results" if folder.is_dir() else "there is no such results folder"
        hint = "Make some with 'ci-gen run', or name another folder with --results."
        raise bad_input(message, hint, Position.of(folder))

    latest = {result.id: result for result in sorted(contents.results, key=_finish_order)}
    for name, problem in contents.problems.items():
        job_id = _guess_job_id(name)
        latest[job_id] = Result(job_id, Status.MISSING, reason=problem)
    return sorted(latest.values(), key=lambda result: result.id)


def folder_of(results: Path, job_id: str) -> JobFolder | None:
    """Return the folder with the job's result: its own, or the one that its artifact was unpacked to."""
    own_folder = JobFolder.of(results, job_id).path
    artifact_folder = own_folder.with_name(ARTIFACT_PREFIX + own_folder.name)
    for path in (own_folder, artifact_folder, results):
        folder = JobFolder(path)
        if folder.result_file.exists():
            return folder
    return None


def _finish_order(result: Result) -> tuple[str, bool]:
    """Return a sort key that puts the latest result last. Within one second, a failure counts as later."""
    return result.finished_at, result.status.exit_code != 0


def _scan(folder: Path) -> _FolderContents:
    """Read the result in each job's folder, and note the jobs that began but have no readable one."""
    results = []
    problems = {}
    # A lone artifact is unpacked straight into the results folder, so that is read as a job's folder too.
    for path in [folder, *sorted(folder.glob("[!.]*"))]:
        name = path.name.replace("=", "@")
        has_old_name = path is not folder and name != path.name
        if has_old_name and (folder / name).exists():
            continue  # It is the first release's folder for a job that has run since.

        job = JobFolder(path)
        if job.result_file.exists():
            try:
                results.append(job.read_result())
            except InputError as error:
                problems[name] = f"its result cannot be read: {error.problems[0].message}"
        elif job.is_only_set_aside():
            problems[name] = "its last launch left no result and no job: it was refused, or was stopped"
        elif job.attempt(1).exists() or job.submission_file.exists():
            problems[name] = "it began but left no result: it is still running, or was killed"
    return _FolderContents(results, problems)


def _explain_missing(job_id: str, stale: Result | None, contents: _FolderContents, run: str) -> str:
    """Return why a planned job has no result of this run. `stale` is its result of another run."""
    name = folder_name(job_id)
    problem = contents.problems.get(name) or contents.problems.get(ARTIFACT_PREFIX + name)
    if problem:
        return problem
    if stale:
        return f"its only result is from another run ({stale.run or 'unnamed'}, not {run})"
    return "it left no result: it never started, was killed, or did not upload its folder"


def _guess_job_id(name: str) -> str:
    """Return the id that a folder was named for, or the folder's name where that cannot be told."""
    name = name.removeprefix(ARTIFACT_PREFIX)
    guess = name.replace(".", "/").replace("@", "=")
    if folder_name(guess) == name:
        return guess
    return name
