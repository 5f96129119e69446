"""Unpacks the output that a pod sent through its log."""

from __future__ import annotations

import gzip
import os
import shutil
import tarfile
import zlib
from pathlib import Path, PurePosixPath
from typing import IO

_BLOCK = 1024 * 1024


def unpack(parcel: IO[bytes], output: Path) -> bool:
    """Whether it was whole. The workload made it, so only plain files inside `output` are written."""
    try:
        parcel.seek(0)
        with gzip.GzipFile(fileobj=parcel, mode="rb") as whole:
            while whole.read(_BLOCK):  # the checksum is at the very end
                pass
        parcel.seek(0)
        with tarfile.open(fileobj=parcel, mode="r|gz") as archive:
            for member in archive:
                name = PurePosixPath(member.name)
                if member.isfile() and not name.is_absolute() and ".." not in name.parts:
                    _write(archive, member, output / name)
    except (OSError, EOFError, tarfile.TarError, zlib.error):
        return False
    return True


def _write(archive: tarfile.TarFile, member: tarfile.TarInfo, target: Path) -> None:
    source = archive.extractfile(member)
    assert source
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("wb") as file:
        shutil.copyfileobj(source, file)
    os.utime(target, (member.mtime, member.mtime))
