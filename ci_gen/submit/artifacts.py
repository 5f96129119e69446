"""Makes an attempt's files safe to leave as a CI artifact: without secrets, and with no link out."""

from __future__ import annotations

import contextlib
import gzip
import io
import mmap
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from ci_gen.base.files import write_atomic
from ci_gen.base.limits import MIB
from ci_gen.metrics.formats.tensorboard import is_event_file, with_checksums_renewed
from ci_gen.submit.secrets import Secrets

_TEXT_SAMPLE = 8192


def remove_secrets(folder: Path, secrets: Secrets) -> None:
    """Overwrite each secret in the folder's files. An archive that holds one is replaced by a note."""
    forms = secrets.forms_in_files
    if not forms:
        return
    for path in _entries(folder):
        if path.is_symlink() or not path.is_file() or not path.stat().st_size:
            continue
        if _archive_holds(path, forms):
            path.unlink()
            write_atomic(
                path.with_name(f"{path.name}.removed"), "ci-gen removed this archive: it held a secret.\n"
            )
        elif _holds(path, forms):
            _rewrite(path, forms)
        if path.exists() and is_event_file(path):
            _repair_events(path, forms)


def remove_outward_links(folder: Path) -> list[str]:
    """Remove the links that lead out of the folder, and return their names. An upload would follow them."""
    top = Path(os.path.realpath(folder))
    targets = {path: Path(os.path.realpath(path)) for path in _entries(folder) if path.is_symlink()}
    removed = []
    for link, target in targets.items():
        link.unlink()
        if target.is_relative_to(top):
            link.symlink_to(os.path.relpath(target, os.path.realpath(link.parent)))
        else:
            removed.append(str(link.relative_to(folder)))
    return removed


def _entries(folder: Path) -> Iterator[Path]:
    for parent, subfolders, files in os.walk(folder):
        yield from (Path(parent, name) for name in subfolders + files)


def _holds(path: Path, forms: list[bytes]) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return any(content.find(form) >= 0 for form in forms)


def _rewrite(path: Path, forms: list[bytes]) -> None:
    """Write the file anew, since it may be a hard link to one of the user's."""
    content = path.read_bytes()
    is_text = b"\0" not in content[:_TEXT_SAMPLE]
    for form in forms:
        # In a binary format, a change of length would move all that follows.
        content = content.replace(form, b"***" if is_text else b"*" * len(form))
    times = path.stat()
    write_atomic(path, content)
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))


def _repair_events(path: Path, forms: list[bytes]) -> None:
    """A record in which a secret was overwritten, here or in a pod, no longer matches its checksum."""
    stars = b"*" * min(map(len, forms))
    if _holds(path, [stars]):
        write_atomic(path, with_checksums_renewed(path.read_bytes(), stars))


def _archive_holds(path: Path, forms: list[bytes]) -> bool:
    """Look into what a zip or gzip file has compressed."""
    with contextlib.suppress(OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error):
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                packed = [one for one in archive.infolist() if one.compress_type != zipfile.ZIP_STORED]
                return any(_stream_holds(archive.open(member), forms) for member in packed)
        with gzip.open(path) as stream:
            return _stream_holds(stream, forms)
    return False


def _stream_holds(stream: IO[bytes] | io.BufferedIOBase, forms: list[bytes]) -> bool:
    search = re.compile(b"|".join(map(re.escape, forms))).search
    overlap, carried = max(map(len, forms)), b""
    while block := stream.read(MIB):
        if search(carried + block):
            return True
        carried = block[-overlap:]
    return False
