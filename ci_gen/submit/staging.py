"""The copy of the code for nodes that cannot see the checkout."""

from __future__ import annotations

import contextlib
import shutil
import threading
from collections.abc import Sequence
from pathlib import Path

from ci_gen.base.checkout import listed_files
from ci_gen.base.errors import Position, bad_input


def stage(root: Path, destination: Path, leave_out: Sequence[Path], stop: threading.Event) -> None:
    """Copies all that git does not ignore, edits and submodules included; outside git, everything."""
    destination.mkdir(parents=True, exist_ok=True)
    for path in listed_files(root, leave_out):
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
