"""Puts a new folder in an old one's place, so that a kill at any moment leaves one of the two."""

from __future__ import annotations

import contextlib
import ctypes
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from ci_gen.base.files import file_error
from ci_gen.golden.previous import locked

_PREFIX = ".fetch-"
_HERE, _EXCHANGE = -100, 2  # AT_FDCWD and RENAME_EXCHANGE


def replace_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    with locked(folder.parent):
        try:
            staging = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=folder.parent))
            new, old = staging / "new", staging / "aside" / folder.name
            new.mkdir()
            for name, content in files.items():
                (new / name).write_bytes(content)
            if not _exchange(new, folder):
                if os.path.lexists(folder):
                    old.parent.mkdir()
                    folder.rename(old)
                new.rename(folder)
        except OSError as error:
            raise file_error("write", folder, error) from None
        finally:
            _clear(folder.parent)


def clear_litter(results: Path) -> None:
    """After a fetch that was killed."""
    if any(results.glob(_PREFIX + "*")):
        with locked(results):
            _clear(results)


def _clear(results: Path) -> None:
    for staging in results.glob(_PREFIX + "*"):
        with contextlib.suppress(OSError):  # the next fetch tries again
            for old in staging.glob("aside/*") if (staging / "new").exists() else ():
                if not os.path.lexists(results / old.name):
                    old.rename(results / old.name)
            shutil.rmtree(staging)


def _exchange(first: Path, second: Path) -> bool:
    """In one step. NFS and systems other than Linux cannot; there `_clear` mends a kill between two steps."""
    exchange = getattr(ctypes.CDLL(None), "renameat2", None)
    return bool(exchange and exchange(_HERE, os.fsencode(first), _HERE, os.fsencode(second), _EXCHANGE) == 0)
