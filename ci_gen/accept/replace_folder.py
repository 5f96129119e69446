"""Replaces a job's results folder so that, wherever the process is killed, the old or the new one survives.

The new folder is built as `new` in a staging folder. Where the two cannot be exchanged atomically, the old
one is first moved to `aside` in the staging folder, from where the next clean-up restores it if necessary.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from ci_gen.base.files import file_error
from ci_gen.golden.previous import lock_folder

_STAGING_PREFIX = ".fetch-"
# Linux's constants for renameat2().
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


def replace_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """Replace the folder, if it exists, with one that holds exactly these files."""
    with lock_folder(folder.parent):
        try:
            staging = Path(tempfile.mkdtemp(prefix=_STAGING_PREFIX, dir=folder.parent))
            new = staging / "new"
            new.mkdir()
            for name, content in files.items():
                (new / name).write_bytes(content)

            if not _exchange(new, folder):
                if os.path.lexists(folder):
                    aside = staging / "aside"
                    aside.mkdir()
                    folder.rename(aside / folder.name)
                new.rename(folder)
        except OSError as error:
            raise file_error("write", folder, error) from None
        finally:
            _remove_staging_folders(folder.parent)


def clean_up_killed_fetch(results: Path) -> None:
    """Clean up after a fetch that was killed: restore any folder that it moved aside, and delete the rest."""
    if any(results.glob(_STAGING_PREFIX + "*")):
        with lock_folder(results):
            _remove_staging_folders(results)


def _remove_staging_folders(results: Path) -> None:
    """Delete all staging folders, after undoing any replacement that stopped halfway. Needs the lock."""
    for staging in results.glob(_STAGING_PREFIX + "*"):
        with contextlib.suppress(OSError):  # The next fetch tries again.
            is_unfinished = (staging / "new").exists()
            if is_unfinished:
                for old in staging.glob("aside/*"):
                    if not os.path.lexists(results / old.name):
                        old.rename(results / old.name)
            shutil.rmtree(staging)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two paths atomically, and return whether that worked. It needs Linux, and does not work on NFS."""
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
    if renameat2 is None:
        return False
    status: int = renameat2(_AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second), _RENAME_EXCHANGE)
    return status == 0
