"""Identifies a file by its content, as git does, and notices cheaply whether it was written to."""

from __future__ import annotations

import contextlib
import json
import os
import stat
import time
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ci_gen.base.errors import InputError
from ci_gen.base.files import write_atomic
from ci_gen.base.limits import MIB

if TYPE_CHECKING:
    import hashlib

_CHUNK_BYTES = MIB
_MAX_HASHED_BYTES = 2048 * MIB  # a larger file, such as a checkpoint, is identified by its size and time
# A file system may give two writes the same time, so the id of a file that was just written is not cached.
_SETTLED_NANOSECONDS = 2 * 10**9


class Stamp(NamedTuple):
    """What changes whenever a file is written to, even if its old content is put back."""

    size: int
    modified: int  # its mtime, in nanoseconds
    changed: int  # its ctime, in nanoseconds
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
            return _link_id(path)
        return _regular_file_id(path)
    except OSError:
        return f"unreadable {stamp_of(path)}"


def _link_id(path: Path) -> str:
    target = os.fsencode(os.readlink(path))
    blob_hash = _start_blob_hash(len(target))
    blob_hash.update(target)
    return f"120000 {blob_hash.hexdigest()}"


def _regular_file_id(path: Path) -> str:
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        is_executable = status.st_mode & stat.S_IXUSR
        mode = "100755" if is_executable else "100644"
        if status.st_size > _MAX_HASHED_BYTES:
            return f"{mode} {status.st_size} bytes, changed at {status.st_ctime_ns}"
        blob_hash = _start_blob_hash(status.st_size)
        for chunk in iter(lambda: file.read(_CHUNK_BYTES), b""):
            blob_hash.update(chunk)
        return f"{mode} {blob_hash.hexdigest()}"


def _start_blob_hash(size: int) -> hashlib._Hash:
    """Return a hash that holds the header which git puts before a blob's content."""
    import hashlib  # It loads OpenSSL, which takes 4 MiB that most commands do not need.

    return hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False)


class ContentIds:
    """Caches files' content ids from one command to the next, so that an unchanged file is read once."""

    def __init__(self, cache_file: Path | None = None) -> None:
        self._cache_file = cache_file
        # By path. An entry is the content id, followed by the fields of the stamp.
        self._loaded: dict[str, list[object]] = {}
        self._used: dict[str, list[object]] = {}
        if cache_file:
            with contextlib.suppress(OSError, ValueError, TypeError):
                self._loaded = dict(json.loads(cache_file.read_bytes()))

    def of(self, path: Path, stamp: Stamp) -> str:
        """Return the file's content id. The file is read only if its stamp is not the cached one."""
        key = str(path)
        entry = self._used.get(key) or self._loaded.get(key)
        if not isinstance(entry, list) or entry[1:] != list(stamp):
            entry = [content_id(path), *stamp]
        if time.time_ns() - stamp.changed > _SETTLED_NANOSECONDS:
            self._used[key] = entry
        return str(entry[0])

    def save(self) -> None:
        """Write the ids that were asked for. It is only a cache, so a failure is no error."""
        if not self._cache_file or not self._cache_file.parent.is_dir():
            return
        if self._used != self._loaded:
            with contextlib.suppress(InputError):
                write_atomic(self._cache_file, json.dumps(self._used))
