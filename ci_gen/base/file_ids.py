"""Identifies a file by its content, as git does, and notices cheaply whether it was written to."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import stat
import time
from pathlib import Path
from typing import NamedTuple

from ci_gen.base.errors import InputError
from ci_gen.base.files import write_atomic
from ci_gen.base.limits import MIB

_PIECE_BYTES = MIB
_LARGEST_HASHED = 2048 * MIB  # a larger file, such as a checkpoint, is identified by its stamp
# A file system may give two writes the same time, so a file that was just written is not remembered.
_SETTLED_NANOSECONDS = 2 * 10**9


class Stamp(NamedTuple):
    """What changes whenever a file is written to, even if its old content is put back."""

    size: int
    modified: int  # in nanoseconds
    changed: int
    inode: int


def stamp_of(path: str | Path, *, follow_links: bool = False) -> Stamp | None:
    """Return the stamp of a file or link, or None if the path holds neither."""
    try:
        status = os.stat(path, follow_symlinks=follow_links)
    except OSError:
        return None
    if not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
        return None
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def content_id(path: Path) -> str:
    """Return the file's mode and blob id as git would record them, so that committing it changes no id."""
    try:
        if path.is_symlink():
            target = os.fsencode(os.readlink(path))
            return "120000 " + _blob_hash(len(target), target).hexdigest()
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            mode = "100755" if status.st_mode & stat.S_IXUSR else "100644"
            if status.st_size > _LARGEST_HASHED:
                return f"{mode} {status.st_size} bytes, changed at {status.st_ctime_ns}"
            blob = _blob_hash(status.st_size, b"")
            while piece := file.read(_PIECE_BYTES):
                blob.update(piece)
            return f"{mode} {blob.hexdigest()}"
    except OSError:
        return f"unreadable {stamp_of(path)}"


def _blob_hash(size: int, start: bytes) -> hashlib._Hash:
    return hashlib.sha1(b"blob %d\0%s" % (size, start), usedforsecurity=False)


class ContentIds:
    """Remembers the ids of files from one command to the next, so that an unchanged file is read once."""

    def __init__(self, cache_file: Path | None = None) -> None:
        self._cache_file = cache_file
        self._known: dict[str, list[object]] = {}
        self._used: dict[str, list[object]] = {}
        if cache_file:
            with contextlib.suppress(OSError, ValueError, TypeError):
                self._known = dict(json.loads(cache_file.read_bytes()))

    def of(self, path: Path, stamp: Stamp) -> str:
        key = str(path)
        entry = self._used.get(key) or self._known.get(key)
        if not (isinstance(entry, list) and entry[1:] == list(stamp)):
            entry = [content_id(path), *stamp]
        if time.time_ns() - stamp.changed > _SETTLED_NANOSECONDS:
            self._used[key] = entry
        return str(entry[0])

    def save(self) -> None:
        """Write the ids that were asked for. It is only a cache, so a failure is no error."""
        if self._cache_file and self._cache_file.parent.is_dir() and self._used != self._known:
            with contextlib.suppress(InputError):
                write_atomic(self._cache_file, json.dumps(self._used))
