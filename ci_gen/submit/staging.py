"""The project's files, and their copy for nodes that cannot see the checkout."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from ci_gen.base.errors import Position, bad_input
from ci_gen.base.process import call

_NEVER_STAGED = frozenset({".git", ".venv", "__pycache__"})
_CODE = frozenset({".py", ".sh", ".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp"})


def stage(root: Path, destination: Path, leave_out: Sequence[Path], stop: threading.Event) -> None:
    """Copies all that git does not ignore, edits and submodules included; outside git, everything."""
    destination.mkdir(parents=True, exist_ok=True)
    for path in _project_files(root, leave_out):
        if stop.is_set():
            return
        target = destination / path.relative_to(root)
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, target, follow_symlinks=False)
        except OSError as error:
            message = f"cannot copy it to {destination}: {error.strerror or error}"
            raise bad_input(
                message, "Check the workdir's space and permissions.", Position.of(path)
            ) from None


def make_folder(path: Path) -> None:
    """Another job's clean-up may remove an empty parent at the same moment."""
    for _ in range(3):
        with contextlib.suppress(FileNotFoundError):
            return path.mkdir(parents=True, exist_ok=True)
    return path.mkdir(parents=True, exist_ok=True)


def edited_since(root: Path, leave_out: Sequence[Path], moment: float) -> bool:
    """Of the files that git does not track only code counts, since the others may be the job's own output."""
    code = (path for path in _project_files(root, leave_out) if path.suffix in _CODE)
    files = itertools.chain(_listed(root, "--cached"), code)
    try:
        return any(path.is_file() and path.stat().st_mtime > moment for path in files)
    except OSError:  # what cannot be read may have changed
        return True


def _project_files(folder: Path, leave_out: Sequence[Path]) -> Iterator[Path]:
    # A workdir may well lie above the checkout; only folders inside it can be left out.
    leave_out = [other for other in leave_out if folder in other.parents]
    for path in _listed(folder, "--cached", "--others", "--exclude-standard") or _walk(folder, leave_out):
        if any(path.is_relative_to(other) for other in leave_out):
            continue
        if path.is_symlink() or path.is_file():
            yield path
        elif path.is_dir() and path != folder:  # a submodule
            yield from _project_files(path, leave_out)


def _listed(folder: Path, *options: str) -> list[Path]:
    if not shutil.which("git"):
        return []
    reply = call(["git", "ls-files", "-z", *options], cwd=folder, timeout=120)
    names = reply.output.split(b"\0") if reply.ok else []
    return [folder / os.fsdecode(name) for name in dict.fromkeys(names) if name]


def _walk(folder: Path, leave_out: Sequence[Path]) -> Iterator[Path]:
    for path in folder.iterdir():
        if path.name in _NEVER_STAGED or path in leave_out:
            continue
        if path.is_dir() and not path.is_symlink():
            yield from _walk(path, leave_out)
        else:
            yield path
