"""Unpacks the output that a pod sent through its log."""

from __future__ import annotations

import gzip
import tarfile
import zlib
from pathlib import Path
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
            archive.extractall(output, filter=_plain_file_inside)
    except (OSError, EOFError, tarfile.TarError, zlib.error):
        return False
    return True


def _plain_file_inside(member: tarfile.TarInfo, output: str) -> tarfile.TarInfo | None:
    try:
        return tarfile.data_filter(member, output) if member.isfile() and member.name[:1] != "/" else None
    except tarfile.FilterError:
        return None
