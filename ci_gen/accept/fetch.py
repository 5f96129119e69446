"""Downloads the results and candidates of a CI run into the results folder, for `ci-gen golden fetch`."""

from __future__ import annotations

import logging
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ci_gen.accept.artifact_zip import BadArchive, PackedJob, unpack_jobs
from ci_gen.accept.replace_folder import clean_up_killed_fetch, replace_folder
from ci_gen.base.errors import bad_input, suggest
from ci_gen.base.limits import MIB
from ci_gen.base.process import call
from ci_gen.base.scalars import counted
from ci_gen.base.text import matching
from ci_gen.forges import api
from ci_gen.forges.runs import CiRun, find_run
from ci_gen.reports.escaping import one_line
from ci_gen.reports.outcome import is_red
from ci_gen.results.folder import JobFolder, create_results_folder
from ci_gen.results.records import keep_latest
from ci_gen.results.result import Result

logger = logging.getLogger(__name__)

_MAX_OTHER_JOB_BYTES = 100 * MIB  # A larger archive is downloaded only if its CI job is named like a test.


@dataclass(frozen=True)
class Fetched:
    """The result of `golden fetch`."""

    results: list[Result]  # Those that are now in the results folder.
    lost: dict[str, str]  # For each test whose result is not among them, why, by the test's name.


def locate_ci_run(text: str, root: Path, env: Mapping[str, str]) -> CiRun:
    """Return the CI run that an address names, or that an id names in the project of the remote 'origin'."""
    remote_url = None
    if shutil.which("git"):
        remote = call(["git", "remote", "get-url", "origin"], timeout=30, cwd=root)
        if remote.ok:
            remote_url = remote.stdout.strip()
    return find_run(text.strip(), env, remote_url)


def fetch(
    run: CiRun, ids: Sequence[str], failed_only: bool, results: Path, tell: Callable[[str], None]
) -> Fetched:
    """Download the run's results, and put each in its job's folder under `results`.

    `ids` are job ids or globs; with none, all jobs are fetched. `tell` prints progress. Everything is
    downloaded before anything is replaced, so a failure on the way changes nothing.
    """
    clean_up_killed_fetch(results)
    with api.connect(run.server, run.project) as forge:
        archives = forge.archives(run.number)
        archive_names = {forge.archive_name(job_id) for job_id in ids}
        wanted = _archives_to_download(archives, archive_names, failed_only)
        tell(f"Reading the artifacts of {counted(len(wanted), 'job')} of {run.url}")
        jobs, lost = _download_all(forge, wanted, tell)

    all_tests_may_have_passed = failed_only and any(archive.is_test for archive in archives)
    if not jobs and not lost and not all_tests_may_have_passed:
        raise bad_input(f"{run.url} has no results of ci-gen", "Check that its tests ran and have finished.")

    fetched = []
    # An id that matches no job may be one of those that were lost.
    for job_id in _matching_ids(list(jobs), ids, must_match=not lost):
        job = jobs[job_id]
        if failed_only and not is_red(job.result):
            continue
        folder = JobFolder.of(results, job_id)
        if folder.submission_file.exists():
            lost[job_id] = "it is being run from this folder; wait for that, or 'ci-gen cancel'"
            continue
        create_results_folder(results)
        keep_latest(folder)
        replace_folder(folder.path, job.files)
        fetched.append(job.result)
    return Fetched(fetched, lost)


def _archives_to_download(
    archives: list[api.Archive], names: set[str], failed_only: bool
) -> list[api.Archive]:
    """Return the archives that may be needed, judging by the listing. `names` are those of the named jobs."""
    if names:
        # A name that is not listed may be a glob, or a job inside an archive of another name.
        listed_names = {archive.name for archive in archives}
        if names <= listed_names:
            archives = [archive for archive in archives if archive.name in names]
    elif failed_only:
        archives = [archive for archive in archives if not archive.passed]
    # A test's unavailable archive stays in the list, to be reported as lost.
    return [archive for archive in archives if archive.is_test or not archive.unavailable]


def _download_all(
    forge: api.Forge, archives: Sequence[api.Archive], tell: Callable[[str], None]
) -> tuple[dict[str, PackedJob], dict[str, str]]:
    """Return the newest result of each job by its id, and why each unusable archive is so by its name."""
    jobs: dict[str, PackedJob] = {}
    lost = {}
    for archive in archives:
        if not archive.is_test and archive.size > _MAX_OTHER_JOB_BYTES:
            tell(f"note: skipped '{one_line(archive.name)}', which is large and is not named as a test")
            continue
        try:
            packed_jobs = _download(forge, archive)
        except BadArchive as error:
            lost[archive.name] = str(error)
            continue

        logger.debug("the archive %r holds %d results", archive.name, len(packed_jobs))
        for job in packed_jobs:
            earlier = jobs.get(job.result.id)
            if earlier is None or earlier.result.finished_at <= job.result.finished_at:
                jobs[job.result.id] = job
    return jobs, lost


def _download(forge: api.Forge, archive: api.Archive) -> list[PackedJob]:
    """Return the jobs in one archive. Raise BadArchive if it is unavailable, or a test left no result."""
    if archive.unavailable:
        raise BadArchive(archive.unavailable)
    with tempfile.TemporaryFile() as file:
        try:
            forge.download(archive, file)
        except api.RequestDenied as error:
            if error.status not in (404, 410):
                raise
            raise BadArchive("its artifacts have expired") from None
        jobs = unpack_jobs(file)
    if archive.is_test and not jobs:
        raise BadArchive("it left no result")
    return jobs


def _matching_ids(known: list[str], patterns: Sequence[str], must_match: bool) -> list[str]:
    """Return the known ids that match a pattern, sorted, or all of them if there is no pattern."""
    if not patterns:
        return sorted(known)
    chosen: set[str] = set()
    for pattern in patterns:
        matches = matching(pattern, known)
        if must_match and not matches:
            raise bad_input(f"that run has no job '{pattern}'", suggest(pattern, known))
        chosen.update(matches)
    return sorted(chosen)
