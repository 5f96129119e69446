"""Unpacks the output archive that a pod sent through its log."""

from __future__ import annotations

import filecmp
import gzip
import tarfile
import tempfile
import zlib
from pathlib import Path
from typing import IO

_BLOCK_BYTES = 1024 * 1024


def unpack_output(archive: IO[bytes], output: Path, task: int = 0) -> bool:
    """Add the files of one task's .tar.gz to the output folder. Return False if the archive is damaged.

    The workload made the archive, so only plain files that lie inside `output` are written.
    """
    try:
        _verify_checksum(archive)
        output.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".unpacking-", dir=output.parent) as temporary:
            archive.seek(0)
            with tarfile.open(fileobj=archive, mode="r|gz") as tar:
                tar.extractall(temporary, filter=_keep_plain_file_inside)
            files = [path for path in Path(temporary).rglob("*") if path.is_file()]
            for file in files:
                _move_without_overwriting(file, output / file.relative_to(temporary), task)
    except (OSError, EOFError, tarfile.TarError, zlib.error):
        return False
    return True


def _verify_checksum(archive: IO[bytes]) -> None:
    """Read a gzip file to its very end, where the checksum is. gzip raises if it does not match."""
    archive.seek(0)
    with gzip.GzipFile(fileobj=archive, mode="rb") as stream:
        while stream.read(_BLOCK_BYTES):
            pass


def _move_without_overwriting(file: Path, target: Path, task: int) -> None:
    """Move a task's file into the output, losing nothing that another task wrote under the same name.

    The first file keeps the name. A different one gets the suffix ".task-N", except that JSON lines
    are appended.
    """
    if target.exists() and target.stat().st_size > 0:
        if file.stat().st_size == 0 or filecmp.cmp(file, target, shallow=False):
            return
        if target.suffix == ".jsonl":
            # A shared folder would hold the lines of both too, and then the verdict says where they differ.
            earlier_lines = target.read_bytes().rstrip(b"\n") + b"\n"
            file.write_bytes(earlier_lines + file.read_bytes())
        else:
            target = target.with_name(f"{target.name}.task-{task}")
    target.parent.mkdir(parents=True, exist_ok=True)
    file.replace(target)


def _keep_plain_file_inside(member: tarfile.TarInfo, destination: str) -> tarfile.TarInfo | None:
    """An extraction filter that skips all but the plain files whose paths stay inside the destination."""
    if not member.isfile() or member.name.startswith("/"):
        return None
    try:
        return tarfile.data_filter(member, destination)
    except tarfile.FilterError:
        return None
