"""Brings an attempt's files to the results folder, and makes them safe to judge and to upload.

The results folder becomes a CI artifact, so it must hold no secret and no link that leads out of it.
"""

from __future__ import annotations

import bz2
import contextlib
import functools
import gzip
import io
import logging
import lzma
import mmap
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from ci_gen.base.errors import InputError
from ci_gen.base.files import write_atomic
from ci_gen.base.limits import MIB
from ci_gen.base.text import list_some
from ci_gen.clusters.hosts.host import Unreachable
from ci_gen.clusters.hosts.local import THIS_MACHINE
from ci_gen.metrics.formats.tensorboard import is_event_file, with_checksums_renewed
from ci_gen.results.folder import JobFolder
from ci_gen.results.names import STOP_REQUESTED_FILE
from ci_gen.submit.secrets import Secrets
from ci_gen.submit.workspace import Workspace

logger = logging.getLogger(__name__)

_TEXT_SAMPLE_BYTES = 8192  # a file with no zero byte in this many counts as text
_NOT_READABLE = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)


def collect_attempt(workspace: Workspace, number: int, secrets: Secrets) -> list[str]:
    """Bring back the files of an attempt that has ended, without secrets. Return what had to be left out."""
    folder = workspace.folder
    problems = []
    try:
        if workspace.is_staged:
            THIS_MACHINE.remove([folder.attempt(number)])
            problems = _copy_back(workspace, folder.attempt(number))
    except FileNotFoundError:
        missing = workspace.host.shown(workspace.home.attempt(number))
        raise Unreachable(f"{missing} has been removed") from None
    finally:
        secrets.scrub(folder.log(number))
        remove_secrets(folder.output(number), secrets)
    _drop_late_exit_codes(folder, number)
    return problems


def output_so_far(workspace: Workspace, number: int) -> Path:
    """Return a folder on this machine with a running attempt's output, copying it back if need be."""
    if not workspace.host.is_remote:
        return workspace.home.output(number)
    local_output = workspace.folder.output(number)
    with contextlib.suppress(FileNotFoundError, InputError):  # that is no reason to end the job
        _copy_back(workspace, local_output)
    return local_output


def discard_attempt(folder: JobFolder, number: int) -> None:
    """Replace an attempt's files by an empty log, where they may be incomplete or an earlier run's."""
    THIS_MACHINE.remove([folder.attempt(number)])
    THIS_MACHINE.write({folder.log(number): ""})


def _copy_back(workspace: Workspace, destination: Path) -> list[str]:
    """Fill a folder in the results from its counterpart in the workdir. Return what had to be left out."""
    relative = destination.relative_to(workspace.folder.path)
    removed_links = []
    try:
        copy_problem = workspace.host.get(workspace.home.path / relative, destination)
    finally:
        links = _links_under(destination)
        _point_links_at_copy(links, f"/{workspace.home.path.name}/{relative}/", destination)
        # Any other link from a remote host would lead to this machine's own files.
        if workspace.host.is_remote:
            removed_links = _remove_links_leaving(destination, links)

    problems = []
    if copy_problem:
        problems.append(copy_problem)
    if removed_links:
        problems.append(f"links that lead out of it: {list_some(removed_links, 4)}")
    return problems


def _drop_late_exit_codes(folder: JobFolder, number: int) -> None:
    """Delete the exit codes that were written after the job was told to stop.

    A trainer that is told to stop may exit 0, and the run script may live just long enough to record it.
    """
    stop_mark = folder.attempt(number) / STOP_REQUESTED_FILE
    if not stop_mark.exists():
        return
    stopped_at = stop_mark.stat().st_mtime_ns
    for start_mark in folder.output(number).glob("**/exit-codes/*.started"):
        code_file = start_mark.with_suffix("")
        if code_file.exists() and code_file.stat().st_mtime_ns >= stopped_at:
            logger.debug("ignoring %s, which was written after the job was told to stop", code_file)
            code_file.unlink()


# Links


def remove_outward_links(folder: Path) -> list[str]:
    """Remove the links that lead out of the folder, and return their names. An upload would follow them.

    The other links are made relative and direct.
    """
    top = Path(os.path.realpath(folder))
    targets = {link: Path(os.path.realpath(link)) for link in _links_under(folder)}
    removed = []
    for link, target in targets.items():
        link.unlink()
        if target.is_relative_to(top):
            link.symlink_to(os.path.relpath(target, os.path.realpath(link.parent)))
        else:
            removed.append(str(link.relative_to(folder)))
    return removed


def _point_links_at_copy(links: list[Path], original: str, copy: Path) -> None:
    """Make the links that lead into the original folder lead into its copy. `original` is its path's end."""
    for link in links:
        _, leads_inside, inner_path = os.readlink(link).partition(original)
        if leads_inside:
            link.unlink()
            link.symlink_to(os.path.relpath(copy / inner_path, link.parent))


def _remove_links_leaving(folder: Path, links: list[Path]) -> list[str]:
    """Remove those of the links that lead out of the folder, and return their names."""
    top = os.path.realpath(folder)
    outward = [link for link in links if not Path(os.path.realpath(link)).is_relative_to(top)]
    for link in outward:
        link.unlink()
    return [str(link.relative_to(folder)) for link in outward]


def _links_under(folder: Path) -> list[Path]:
    return [path for path in _walk(folder) if path.is_symlink()]


def _walk(folder: Path) -> Iterator[Path]:
    """Yield every file, folder and link below the folder, without following links."""
    for parent, subfolders, files in os.walk(folder):
        for name in subfolders + files:
            yield Path(parent, name)


# Secrets. Below, `forms` are the secrets' bytes in each spelling that a file may have.


def remove_secrets(folder: Path, secrets: Secrets) -> None:
    """Overwrite each secret in the folder's files. An archive that holds one is replaced by a note."""
    forms = secrets.forms_in_files
    if not forms:
        return
    for path in _walk(folder):
        if path.is_symlink() or not path.is_file() or path.stat().st_size == 0:
            continue
        if _archive_contains(path, forms):
            path.unlink()
            note = path.with_name(f"{path.name}.removed")
            write_atomic(note, "ci-gen removed this archive: it held a secret.\n")
        elif _file_contains(path, forms):
            _overwrite_with_stars(path, forms)
        if path.exists() and is_event_file(path):
            _repair_event_checksums(path, forms)


def _file_contains(path: Path, forms: list[bytes]) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return any(content.find(form) >= 0 for form in forms)


def _overwrite_with_stars(path: Path, forms: list[bytes]) -> None:
    """Replace the secrets in a file by stars, keeping its times."""
    content = path.read_bytes()
    is_text = b"\0" not in content[:_TEXT_SAMPLE_BYTES]
    for form in forms:
        # In a binary format, a change of length would move all that follows.
        star_count = 3 if is_text else len(form)
        content = content.replace(form, b"*" * star_count)
    status = path.stat()
    write_atomic(path, content)  # as a new file, since this one may be a hard link to one of the user's
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def _repair_event_checksums(path: Path, forms: list[bytes]) -> None:
    """Renew the checksums of TensorBoard records in which a secret was overwritten, here or in a pod."""
    stars = b"*" * min(map(len, forms))
    if _file_contains(path, [stars]):
        write_atomic(path, with_checksums_renewed(path.read_bytes(), stars))


def _archive_contains(path: Path, forms: list[bytes]) -> bool:
    """Return whether the file is an archive with a secret in its compressed content."""
    with contextlib.suppress(*_NOT_READABLE):
        if zipfile.is_zipfile(path):
            return _zip_contains(path, forms)
    open_xz = functools.partial(lzma.LZMAFile, format=lzma.FORMAT_XZ)
    for open_compressed in (gzip.GzipFile, bz2.BZ2File, open_xz):
        with contextlib.suppress(*_NOT_READABLE), open_compressed(path) as stream:
            return _stream_contains(stream, forms)
    return False


def _zip_contains(path: Path, forms: list[bytes]) -> bool:
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            # A member that is not compressed can be searched and overwritten as part of the file.
            is_compressed = member.compress_type != zipfile.ZIP_STORED
            if is_compressed and _stream_contains(archive.open(member), forms):
                return True
    return False


def _stream_contains(stream: IO[bytes] | io.BufferedIOBase, forms: list[bytes]) -> bool:
    pattern = re.compile(b"|".join(map(re.escape, forms)))
    longest = max(map(len, forms))
    previous_end = b""  # a secret may span two blocks
    for block in iter(lambda: stream.read(MIB), b""):
        if pattern.search(previous_end + block):
            return True
        previous_end = block[-longest:]
    return False
