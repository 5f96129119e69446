"""Takes results and candidates out of a CI job's archive, which any merge request can have written."""

from __future__ import annotations

import json
import re
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO

from ci_gen.base import limits
from ci_gen.base.records import from_json
from ci_gen.results.folder import RESULT_FILE
from ci_gen.results.result import FORMAT_VERSION, Result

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
            result = from_json(Result, json.loads(content))
        except (ValueError, RecursionError) as error:
            raise BadArchive(f"its {RESULT_FILE} cannot be read: {error}") from None
        if result.format_version > FORMAT_VERSION:
            raise BadArchive("its result was written by a newer ci-gen; upgrade this one")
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
