"""Downloads the results and candidates of a CI run. Any merge request can have written its archives."""

from __future__ import annotations

import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO

from ci_gen.accept.swap import clear_litter, replace_folder
from ci_gen.base import limits
from ci_gen.base.errors import bad_input, suggest
from ci_gen.base.limits import MIB
from ci_gen.base.process import call
from ci_gen.base.scalars import counted
from ci_gen.base.text import matching
from ci_gen.forges import api
from ci_gen.forges.runs import CiRun, find_run
from ci_gen.reports.escaping import one_line
from ci_gen.reports.outcome import is_red
from ci_gen.results.folder import RESULT_FILE, JobFolder, create_results_folder
from ci_gen.results.records import keep_latest
from ci_gen.results.result import Result, parse_result

_OTHER_JOB_BYTES = 100 * MIB  # a larger archive is opened only if its job is named as a test


@dataclass(frozen=True)
class Fetched:
    results: list[Result] = field(default_factory=list)
    lost: dict[str, str] = field(default_factory=dict)  # by name: why a test's result is not among them


def locate(text: str, root: Path, env: Mapping[str, str]) -> CiRun:
    remote = shutil.which("git") and call(["git", "remote", "get-url", "origin"], timeout=30, cwd=root)
    return find_run(text.strip(), env, remote.stdout.strip() if remote and remote.ok else None)


def fetch(
    run: CiRun, ids: Sequence[str], failed_only: bool, results: Path, tell: Callable[[str], None]
) -> Fetched:
    """Everything is downloaded before anything is replaced, so a failure on the way changes nothing."""
    clear_litter(results)
    fetched = Fetched()
    jobs: dict[str, PackedJob] = {}
    with api.connect(run.server, run.project) as forge:
        archives = forge.archives(run.number)
        wanted = _narrowed(archives, {forge.archive_name(job_id) for job_id in ids}, failed_only)
        tell(f"Reading the artifacts of {counted(len(wanted), 'job')} of {run.url}")
        for job in _unpacked(forge, wanted, fetched.lost, tell):
            earlier = jobs.get(job.result.id)
            if earlier is None or earlier.result.finished_at <= job.result.finished_at:
                jobs[job.result.id] = job
    if not jobs and not fetched.lost and not (failed_only and any(each.is_test for each in archives)):
        raise bad_input(f"{run.url} has no results of ci-gen", "Check that its tests ran and have finished.")

    # An id that is not there may be one of those that were lost.
    for job_id in _chosen(list(jobs), ids, strict=not fetched.lost):
        job = jobs[job_id]
        folder = JobFolder.of(results, job_id)
        if failed_only and not is_red(job.result):
            continue
        if folder.submission_file.exists():
            fetched.lost[job_id] = "it is being run from this folder; wait for that, or 'ci-gen cancel'"
        else:
            create_results_folder(results)
            keep_latest(folder)
            replace_folder(folder.path, job.files)
            fetched.results.append(job.result)
    return fetched


def _narrowed(archives: list[api.Archive], names: set[str], failed_only: bool) -> list[api.Archive]:
    """Spares downloads where the listing alone can tell."""
    if names and names <= {archive.name for archive in archives}:
        archives = [archive for archive in archives if archive.name in names]
    elif failed_only and not names:
        archives = [archive for archive in archives if not archive.passed]
    return [archive for archive in archives if archive.is_test or not archive.unavailable]


def _unpacked(
    forge: api.Forge, archives: list[api.Archive], lost: dict[str, str], tell: Callable[[str], None]
) -> Iterator[PackedJob]:
    for archive in archives:
        if not archive.is_test and archive.size > _OTHER_JOB_BYTES:
            tell(f"note: passed over '{one_line(archive.name)}', which is large and is not named as a test")
            continue
        try:
            jobs = _download(forge, archive)
            if archive.is_test and not jobs:
                raise BadArchive("it left no result")
            yield from jobs
        except BadArchive as error:
            lost[archive.name] = str(error)


def _download(forge: api.Forge, archive: api.Archive) -> list[PackedJob]:
    if archive.unavailable:
        raise BadArchive(archive.unavailable)
    with tempfile.TemporaryFile() as file:
        try:
            forge.download(archive, file)
        except api.Denied as error:
            if error.status not in (404, 410):
                raise
            raise BadArchive("its artifacts have expired") from None
        return unpack(file)


def _chosen(known: list[str], patterns: Sequence[str], strict: bool) -> list[str]:
    chosen = set() if patterns else set(known)
    for pattern in patterns:
        matches = matching(pattern, known)
        if strict and not matches:
            raise bad_input(f"that run has no job '{pattern}'", suggest(pattern, known))
        chosen.update(matches)
    return sorted(chosen)


_CANDIDATE = re.compile(r"candidate-[0-9]{1,6}\.json")
_UNPACKED_BYTES = 8 * limits.JSON_BYTES  # of all that is taken from one archive
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


class BadArchive(Exception):
    """Its text reads on from the name of the CI job."""


@dataclass(frozen=True)
class PackedJob:
    result: Result
    files: Mapping[str, bytes]  # by their name in the job's folder


def unpack(file: IO[bytes]) -> list[PackedJob]:
    """Nothing is extracted by the archive's own names; even so, one that leads outside spoils it."""
    try:
        with zipfile.ZipFile(file) as archive:
            return _Reader(archive).jobs()
    except _DAMAGE as error:
        raise BadArchive(f"its archive is damaged: {error}") from None


class _Reader:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        self.room = _UNPACKED_BYTES
        for name in archive.namelist():
            if _leads_outside(name):
                raise BadArchive(f"its archive has a path that leaves the folder: {name!r}")
        self.members = {PurePosixPath(member.filename): member for member in archive.infolist()}

    def jobs(self) -> list[PackedJob]:
        jobs: dict[PurePosixPath, PackedJob] = {}
        for path in sorted(self.members, key=lambda path: len(path.parts)):
            # What lies deeper in a job's folder is its workload's output, whatever it is called.
            is_result = path.name == RESULT_FILE and not jobs.keys() & set(path.parents)
            if is_result and (job := self._job(path)):
                jobs[path.parent] = job
        return list(jobs.values())

    def _job(self, path: PurePosixPath) -> PackedJob | None:
        content = self._read(path)
        if b'"format_version"' not in content:
            return None  # another tool's file of that name
        try:
            result = parse_result(content)
        except ValueError as error:
            raise BadArchive(f"its {RESULT_FILE} cannot be read: {error}") from None
        if result.golden is not None and (
            _leads_outside(result.golden) or not result.golden.endswith(".json")
        ):
            raise BadArchive(
                f"its result names a golden that is no JSON file in the project: {result.golden!r}"
            )
        files = {RESULT_FILE: content}
        for name in result.candidates:
            if not _CANDIDATE.fullmatch(name) or path.parent / name not in self.members:
                raise BadArchive(f"its archive lacks the candidate {name!r}")
            files[name] = self._read(path.parent / name)
        return PackedJob(result, files)

    def _read(self, path: PurePosixPath) -> bytes:
        member = self.members[path]
        self.room -= member.file_size
        if member.file_size > limits.JSON_BYTES or self.room < 0:
            raise BadArchive(f"its archive unpacks to more than a result can hold, at {member.filename!r}")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise BadArchive(f"its archive packs {member.filename!r} in a way that no CI runner does")
        with self.archive.open(member) as file:
            return file.read(member.file_size + 1)


def _leads_outside(name: str) -> bool:
    return bool(re.match(r"[/\\]|[A-Za-z]:", name)) or ".." in re.split(r"[/\\]", name)
