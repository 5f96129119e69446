"""The project's files, and their copy for nodes that cannot see the checkout."""

from __future__ import annotations

import contextlib
import os
import shutil
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from ci_gen.base.errors import Position, bad_input
from ci_gen.base.process import call

_NEVER_STAGED = frozenset({".git", ".venv", "__pycache__"})


def stage(root: Path, destination: Path, leave_out: Sequence[Path], stop: threading.Event) -> None:
    """Copies all that git does not ignore, edits and submodules included; outside git, everything."""
    destination.mkdir(parents=True, exist_ok=True)
    # A workdir may well lie above the checkout; only folders inside it can be left out.
    inside = [folder for folder in leave_out if root in folder.parents]
    for path in _project_files(root, inside):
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


def edited_since(root: Path, moment: float) -> bool:
    """Whether a file that git tracks has been written since then."""
    return any(path.is_file() and path.stat().st_mtime > moment for path in _listed(root, "--cached"))


def _project_files(folder: Path, leave_out: Sequence[Path]) -> Iterator[Path]:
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
