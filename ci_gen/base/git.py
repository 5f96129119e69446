"""The few questions that ci-gen asks git."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from ci_gen.base.errors import bad_input
from ci_gen.base.process import Reply, call

_TIMEOUT = 120
SUBMODULE = "160000"  # its mode
_LINK = "120000"
_MOST_LINKS = 40  # in a row, as Linux has it

_POINTERS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


def head_commit(folder: Path) -> str | None:
    """The checked-out commit; None outside a repository or without git."""
    return resolve(folder, "HEAD") if shutil.which("git") else None


def top_level(folder: Path) -> Path:
    reply = _git(folder, "rev-parse", "--show-toplevel")
    if not reply.ok:
        raise bad_input(f"{folder} is not in a git repository", "Run this in a checkout.")
    return Path(reply.stdout.rstrip("\n"))


def resolve(folder: Path, revision: str) -> str | None:
    reply = _git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    return reply.stdout.strip() if reply.ok else None


def require_commit(folder: Path, revision: str) -> str:
    top_level(folder)
    commit = resolve(folder, revision)
    if commit is None:
        raise bad_input(f"git knows no revision '{revision}'", "Check its spelling, or fetch it first.")
    return commit


def is_shallow(folder: Path) -> bool:
    return _git(folder, "rev-parse", "--is-shallow-repository").stdout.strip() == "true"


def merge_base(folder: Path, commit: str) -> str | None:
    reply = _git(folder, "merge-base", commit, "HEAD")
    return reply.stdout.strip() if reply.ok else None


def branch_point(folder: Path, revision: str) -> str:
    """The commit at which the checked-out branch left the revision."""
    if commit := merge_base(folder, require_commit(folder, revision)):
        return commit
    remedy = "The clone is shallow: git fetch --unshallow" if is_shallow(folder) else "Name another one."
    raise bad_input(f"'{revision}' has no commit in common with HEAD", remedy)


def own_folder(top: Path) -> Path:
    """The repository's .git folder."""
    return Path(output(top, "rev-parse", "--absolute-git-dir"))


def output(folder: Path, *arguments: str, env: Mapping[str, str] | None = None, check: bool = True) -> str:
    """For any repository: the variables by which a hook points git at its own are left out."""
    plain = {name: value for name, value in os.environ.items() if name not in _POINTERS}
    reply = call(["git", *arguments], timeout=_TIMEOUT, cwd=folder, env={**plain, **(env or {})})
    return os.fsdecode((_checked(reply) if check else reply).output).rstrip("\n")


def changed_files(folder: Path, commit: str) -> list[Path]:
    """Absolute paths of the files that may differ from the commit, untracked ones included."""
    top = top_level(folder)
    changed = _names(
        top, "diff", "--name-only", "--no-renames", "--ignore-submodules=none", "-z", commit, "--"
    )
    untracked = _names(top, "ls-files", "--others", "--exclude-standard", "-z")
    return sorted({*(top / name for name in changed + untracked), *filter(os.path.lexists, unwatched(top))})


def unignored_files(folder: Path) -> list[Path]:
    """None outside a repository."""
    reply = _git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    names = reply.output.split(b"\0") if reply.ok else []
    return [folder / os.fsdecode(name) for name in dict.fromkeys(names) if name]


def index(top: Path) -> dict[Path, str]:
    """Each tracked file's mode and id."""
    entries = (entry.partition("\t") for entry in _names(top, "ls-files", "-z", "--stage"))
    return {top / name: facts.rpartition(" ")[0] for facts, _, name in entries}


def unwatched(top: Path) -> list[Path]:
    """Tracked files whose edits git was told to overlook."""
    return [top / line[2:] for line in _names(top, "ls-files", "-z", "-v") if line[0] not in "HM"]


def status(top: Path) -> list[tuple[Path, bool]]:
    """The files that differ from HEAD, each with whether git tracks it."""
    options = ("--porcelain", "-z", "--untracked-files=all", "--no-renames", "--ignore-submodules=dirty")
    return [
        (top / line[3:], line[0] != "?") for line in _names(top, "--no-optional-locks", "status", *options)
    ]


def file_at(commit: str, path: Path, top: Path) -> bytes | None:
    """A file's content at a commit, or None if it was not there."""
    reply = _git(top, "cat-file", "blob", f"{commit}:{path.relative_to(top).as_posix()}")
    return reply.output if reply.ok else None


def files_at(top: Path, commit: str) -> dict[str, str]:
    """The mode of each of the commit's files, by its path from the top."""
    entries = (entry.partition("\t") for entry in _names(top, "ls-tree", "-r", "-z", commit))
    return {name: facts[:6] for facts, _, name in entries}


def link_end(commit: str, path: Path, top: Path, modes: Mapping[str, str]) -> Path:
    """Where a path led at a commit, whose `files_at` are `modes`. That may be outside the repository."""
    for _ in range(_MOST_LINKS):
        inside = (one for one in (*reversed(path.parents), path) if one.is_relative_to(top))
        link = next((one for one in inside if modes.get(one.relative_to(top).as_posix()) == _LINK), None)
        if link is None:
            break
        target = os.fsdecode(file_at(commit, link, top) or b"")
        path = Path(os.path.normpath(link.parent / target / path.relative_to(link)))
    return path


def export_files(top: Path, commit: str, suffixes: Sequence[str], destination: Path) -> None:
    """Writes the commit's links, and its files with these endings, under `destination`."""
    env = {**os.environ, "GIT_INDEX_FILE": str(destination / ".git-index")}
    listed, endings = files_at(top, commit).items(), tuple(suffixes)
    wanted = "".join(f"{name}\0" for name, mode in listed if mode == _LINK or name.lower().endswith(endings))
    for arguments in (["read-tree", commit], ["checkout-index", "-z", "--stdin", f"--prefix={destination}/"]):
        _checked(call(["git", *arguments], timeout=_TIMEOUT, cwd=top, env=env, stdin=wanted))


def _names(folder: Path, *arguments: str) -> list[str]:
    return [os.fsdecode(name) for name in _checked(_git(folder, *arguments)).output.split(b"\0") if name]


def _checked(reply: Reply) -> Reply:
    if not reply.ok:
        raise bad_input(f"git failed: {reply.stderr.strip()}")
    return reply


def _git(folder: Path, *arguments: str) -> Reply:
    return call(["git", *arguments], timeout=_TIMEOUT, cwd=folder)
