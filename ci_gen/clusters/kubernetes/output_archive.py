"""Unpacks the output that a pod sent through its log."""

from __future__ import annotations

import filecmp
import gzip
import tarfile
import tempfile
import zlib
from pathlib import Path
from typing import IO

_BLOCK = 1024 * 1024


def unpack(parcel: IO[bytes], output: Path, task: int = 0) -> bool:
    """Whether it was whole. The workload made it, so only plain files inside `output` are written."""
    try:
        parcel.seek(0)
        with gzip.GzipFile(fileobj=parcel, mode="rb") as whole:
            while whole.read(_BLOCK):  # the checksum is at the very end
                pass
        parcel.seek(0)
        output.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".parcel-", dir=output.parent) as own:
            with tarfile.open(fileobj=parcel, mode="r|gz") as archive:
                archive.extractall(own, filter=_plain_file_inside)
            for file in list(filter(Path.is_file, Path(own).rglob("*"))):
                _add(file, output / file.relative_to(own), task)
    except (OSError, EOFError, tarfile.TarError, zlib.error):
        return False
    return True


def _add(file: Path, target: Path, task: int) -> None:
    """Pods that wrote to the same name lose nothing. The first to be unpacked keeps the name."""
    if target.exists() and target.stat().st_size:
        if not file.stat().st_size or filecmp.cmp(file, target, shallow=False):
            return
        if target.suffix == ".jsonl":  # as in a shared folder, so that the verdict says where they differ
            file.write_bytes(target.read_bytes().rstrip(b"\n") + b"\n" + file.read_bytes())
        else:
            target = target.with_name(f"{target.name}.task-{task}")
    target.parent.mkdir(parents=True, exist_ok=True)
    file.replace(target)


def _plain_file_inside(member: tarfile.TarInfo, output: str) -> tarfile.TarInfo | None:
    try:
        return tarfile.data_filter(member, output) if member.isfile() and member.name[:1] != "/" else None
    except tarfile.FilterError:
        return None
