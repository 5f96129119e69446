"""The code in a folder at one moment: its commit, whether it was edited, and a digest of its content."""

from __future__ import annotations

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.text import short_hash

# Of the files that git does not track only these count, since others may be a program's own output.
_SOURCE = frozenset({".py", ".sh", ".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".yaml", ".yml"})
_NEVER_LISTED = frozenset({".git", ".venv", "__pycache__"})


@dataclass(frozen=True)
class Checkout:
    root: Path
    commit: str | None = None
    dirty: bool = False
    files: Mapping[str, str] = field(default_factory=dict)  # the mode and id of each, by its path from `root`

    def digest(self, is_exempt: Callable[[str], bool] = lambda _: False) -> str:
        return short_hash(repr(sorted(item for item in self.files.items() if not is_exempt(item[0]))), 32)

    @classmethod
    def take(cls, root: Path, leave_out: Sequence[Path] = (), *, every_file: bool = False) -> Checkout:
        """It covers the whole repository that `root` lies in, with its submodules.

        With `every_file`, all that git does not ignore counts, and not only sources.
        """

        def counts(path: Path) -> bool:
            is_input = "__pycache__" not in path.parts if every_file else path.suffix in _SOURCE
            return is_input and not any(map(path.is_relative_to, skipped))

        root, commit = Path(os.path.abspath(root)), git.head_commit(root)
        skipped = [path.resolve() for path in leave_out if root in path.parents]
        if commit is None:
            sources = filter(counts, listed_files(root, leave_out))
            return cls(root, files={os.path.relpath(path, root): _id_of(path) for path in sources})
        real, (files, dirty) = root.resolve(), _repository_files(git.top_level(root), counts)
        return cls(root, commit, dirty, {os.path.relpath(path, real): one for path, one in files.items()})


def listed_files(folder: Path, leave_out: Sequence[Path]) -> Iterator[Path]:
    """All that git does not ignore, with the files of submodules; outside git, everything."""
    leave_out = [other for other in leave_out if folder in other.parents]  # one may well lie above it
    known = git.unignored_files(folder) if shutil.which("git") else []
    for path in known or (path for path in folder.iterdir() if path.name not in _NEVER_LISTED):
        if any(path.is_relative_to(other) for other in leave_out):
            continue
        if path.is_symlink() or path.is_file():
            yield path
        elif path.is_dir() and path != folder:
            yield from listed_files(path, leave_out)


def _repository_files(top: Path, counts: Callable[[Path], bool]) -> tuple[dict[Path, str], bool]:
    """Only what git calls changed is read."""
    files, dirty = git.index(top), False
    submodules = [
        path for path, one in files.items() if one.startswith(git.SUBMODULE) and (path / ".git").exists()
    ]
    hidden = [(path, True) for path in git.unwatched(top) if path.is_file() and _id_of(path) != files[path]]
    for path, is_tracked in (*git.status(top), *hidden):
        if (path / ".git").exists() and not is_tracked and counts(path):
            submodules.append(path)  # git lists another repository as one name
        elif is_tracked or counts(path):
            dirty = True
            files.pop(path, None)
            if path.is_symlink() or path.is_file():
                files[path] = _id_of(path)
    for path in submodules:
        own, is_edited = _repository_files(path, counts)
        files.pop(path, None)
        files, dirty = files | own, dirty or is_edited
    return files, dirty


def _id_of(path: Path) -> str:
    """As git would record it, so that committing an edit changes no digest."""
    try:
        content = os.fsencode(os.readlink(path)) if path.is_symlink() else path.read_bytes()
        mode = "120000" if path.is_symlink() else "100755" if path.stat().st_mode & 0o100 else "100644"
    except OSError:
        return f"unreadable {os.urandom(8).hex()}"  # it may have changed
    return (
        mode + " " + hashlib.sha1(b"blob %d\0%s" % (len(content), content), usedforsecurity=False).hexdigest()
    )
