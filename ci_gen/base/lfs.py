"""Reads files that Git LFS keeps, of which git itself holds only a pointer."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

from ci_gen.base.process import call

_POINTER_START = b"version https://git-lfs"
_MAX_POINTER_BYTES = 1024  # by the LFS specification
_TIMEOUT_SECONDS = 120


def is_pointer(content: bytes) -> bool:
    """Return whether the content is an LFS pointer, and not the file that it stands for."""
    return len(content) <= _MAX_POINTER_BYTES and content.startswith(_POINTER_START)


def file_at(commit: str, path: Path, top: Path) -> bytes | None:
    """Return the file behind a pointer that the commit has, or None if it cannot be fetched."""
    name = path.relative_to(top).as_posix()
    with tempfile.NamedTemporaryFile("w") as attributes:
        # Git chooses the filter by today's .gitattributes, which may no longer name this file.
        attributes.write("* filter=lfs\n")
        attributes.flush()
        setting = f"core.attributesFile={attributes.name}"
        return _fetch_content(top, "-c", setting, "cat-file", "--filters", f"{commit}:{name}")


def smudge(pointer: bytes, path: Path, top: Path) -> bytes | None:
    """Ask git-lfs itself for the file behind a pointer. This works where its filter is not set up."""
    name = os.path.relpath(path, top)
    return _fetch_content(top, "lfs", "smudge", "--", name, stdin=pointer.decode(errors="replace"))


def _fetch_content(top: Path, *arguments: str, stdin: str = "") -> bytes | None:
    """Run a git command that prints an LFS file, and return the file, or None if it gave no real content."""
    env = {**os.environ, "GIT_LFS_SKIP_SMUDGE": "0", "GIT_TERMINAL_PROMPT": "0"}
    reply = call(["git", *arguments], timeout=_TIMEOUT_SECONDS, cwd=top, env=env, stdin=stdin)
    # Where a filter fails or is missing, git may succeed and give the pointer back.
    if not reply.ok or not reply.output or is_pointer(reply.output):
        return None
    return reply.output
