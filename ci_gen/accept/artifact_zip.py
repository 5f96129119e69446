"""Reads the results and candidates out of a CI job's zip archive.

The archive is not trusted, since any merge request can have written it. Nothing is extracted under the
archive's own names, and only a limited amount is read.
"""

from __future__ import annotations

import re
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO

from ci_gen.base import limits
from ci_gen.results.folder import RESULT_FILE
from ci_gen.results.result import Result, parse_result

_CANDIDATE_NAME = re.compile(r"candidate-[0-9]{1,6}\.json")
_MAX_UNPACKED_BYTES = 8 * limits.JSON_BYTES  # Of all files that are read from one archive.
_DAMAGED_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


class BadArchive(Exception):
    """A CI job's archive cannot be used. The message is written to follow the name of that job."""


@dataclass(frozen=True)
class PackedJob:
    """A job's result and candidates, as an archive had them."""

    result: Result
    files: Mapping[str, bytes]  # By their names in the job's results folder.


def unpack_jobs(file: IO[bytes]) -> list[PackedJob]:
    """Return the jobs whose results are in a zip archive. Raise BadArchive if it is damaged or suspicious."""
    try:
        with zipfile.ZipFile(file) as archive:
            return _ArchiveReader(archive).read_jobs()
    except _DAMAGED_ARCHIVE_ERRORS as error:
        raise BadArchive(f"its archive is damaged: {error}") from None


class _ArchiveReader:
    """Reads files from one archive, up to a limit on their total size."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        # Such a path could do no harm here, but no honest archive has one.
        for name in archive.namelist():
            if _escapes_folder(name):
                raise BadArchive(f"its archive has a path that leaves the folder: {name!r}")
        self._archive = archive
        self._members = {PurePosixPath(member.filename): member for member in archive.infolist()}
        self._bytes_left = _MAX_UNPACKED_BYTES

    def read_jobs(self) -> list[PackedJob]:
        """Return a job for each result file that does not lie inside another job's folder."""
        jobs: dict[PurePosixPath, PackedJob] = {}  # By folder.
        for path in sorted(self._members, key=lambda path: len(path.parts)):
            if path.name != RESULT_FILE:
                continue
            if any(folder in jobs for folder in path.parents):
                # What lies deeper in a job's folder is its workload's output, whatever it is called.
                continue
            job = self._read_job(path)
            if job:
                jobs[path.parent] = job
        return list(jobs.values())

    def _read_job(self, result_path: PurePosixPath) -> PackedJob | None:
        """Read a result file and the candidates that it names. Return None for another tool's result file."""
        content = self._read_file(result_path)
        if b'"format_version"' not in content:
            return None
        try:
            result = parse_result(content)
        except ValueError as error:
            raise BadArchive(f"its {RESULT_FILE} cannot be read: {error}") from None

        golden = result.golden
        if golden is not None and (_escapes_folder(golden) or not golden.endswith(".json")):
            raise BadArchive(f"its result names a golden that is no JSON file in the project: {golden!r}")

        files = {RESULT_FILE: content}
        for name in result.candidates:
            path = result_path.parent / name
            if not _CANDIDATE_NAME.fullmatch(name) or path not in self._members:
                raise BadArchive(f"its archive lacks the candidate {name!r}")
            files[name] = self._read_file(path)
        return PackedJob(result, files)

    def _read_file(self, path: PurePosixPath) -> bytes:
        """Return a member's content. Raise if it is too large, or compressed by an unusual method."""
        member = self._members[path]
        self._bytes_left -= member.file_size
        if member.file_size > limits.JSON_BYTES or self._bytes_left < 0:
            raise BadArchive(f"its archive unpacks to more than a result can hold, at {member.filename!r}")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise BadArchive(f"its archive packs {member.filename!r} in a way that no CI runner does")
        with self._archive.open(member) as file:
            return file.read(member.file_size + 1)


def _escapes_folder(path: str) -> bool:
    """Return whether a path is absolute or has a '..' part, on POSIX or on Windows."""
    is_absolute = re.match(r"[/\\]|[A-Za-z]:", path) is not None
    return is_absolute or ".." in re.split(r"[/\\]", path)
