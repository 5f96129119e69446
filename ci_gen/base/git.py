"""The few questions that ci-gen asks git."""

from __future__ import annotations

import os
import re
import shutil
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from ci_gen.base import lfs
from ci_gen.base.errors import bad_input
from ci_gen.base.process import Reply, call, call_until_stopped

SUBMODULE = "160000"  # its mode
LINK = "120000"
_MOST_LINKS = 40  # in a row, as Linux has it

_POINTERS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


def find_repository(folder: Path) -> Path | None:
    """Return the top of the repository that the folder lies in; None outside one, or without git.

    Raises if git refuses the repository. Taking it for a plain folder would expose its ignored files.
    """
    if not shutil.which("git"):
        return None
    in_english = {**os.environ, "LC_ALL": "C"}
    reply = call(["git", "rev-parse", "--show-toplevel"], timeout=None, cwd=folder, env=in_english)
    if reply.ok:
        return Path(os.fsdecode(reply.output).rstrip("\n"))
    if "not a git repository (or any" in reply.stderr:
        return None
    reason = reply.stderr.strip().partition("\n")[0].removeprefix("fatal: ")
    hint = "Fix that, so that 'git status' works here."
    if command := re.search(r"git config --global --add safe\.directory .*", reply.stderr):
        hint = f"It belongs to another user. If you trust its content, run: {command[0]}"
    raise bad_input(f"git refuses to read this checkout: {reason}", hint)


def head_commit(folder: Path) -> str | None:
    """Return the checked-out commit; None outside a repository, before its first commit or without git."""
    commit = resolve(folder, "HEAD") if shutil.which("git") else None
    if commit is None:
        find_repository(folder)  # raises if git refused
    return commit


def top_level(folder: Path) -> Path:
    top = find_repository(folder)
    if top is None and not shutil.which("git"):
        raise bad_input("cannot run 'git': it is not on PATH", "Install it, or add it to PATH.")
    if top is None:
        raise bad_input(f"{folder} is not in a git repository", "Run this in a checkout.")
    return top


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
    hint = "The clone is shallow: git fetch --unshallow" if is_shallow(folder) else "Name another one."
    raise bad_input(f"'{revision}' has no commit in common with HEAD", hint)


def default_branch(folder: Path) -> str | None:
    """Return the name of the remote's default branch, or else main or master if there is one."""
    named = output(folder, "symbolic-ref", "--quiet", "refs/remotes/origin/HEAD", check=False)
    usual = (
        name for name in ("main", "master") if resolve(folder, name) or resolve(folder, f"origin/{name}")
    )
    return named.removeprefix("refs/remotes/origin/") or next(usual, None)


def own_folder(top: Path) -> Path:
    """The repository's .git folder."""
    return Path(output(top, "rev-parse", "--absolute-git-dir"))


def output(
    folder: Path,
    *arguments: str,
    env: Mapping[str, str] | None = None,
    check: bool = True,
    stdin: str = "",
    stop: threading.Event | None = None,
) -> str:
    """Run git and return what it prints. With `stop`, raises Interrupted as soon as that is set.

    The variables by which a hook points git at its own repository are left out.
    """
    full_env = {name: value for name, value in os.environ.items() if name not in _POINTERS}
    full_env.update(env or {})
    argv = ["git", *arguments]
    if stop:
        reply = call_until_stopped(argv, stop=stop, cwd=folder, env=full_env, stdin=stdin)
    else:
        reply = call(argv, timeout=None, cwd=folder, env=full_env, stdin=stdin)
    if check:
        _checked(reply)
    return os.fsdecode(reply.output).rstrip("\n")


def changed_files(folder: Path, commit: str) -> list[Path]:
    """Absolute paths of the files that may differ from the commit, untracked ones included."""
    top = top_level(folder)
    changed = _names(
        top, "diff", "--name-only", "--no-renames", "--ignore-submodules=none", "-z", commit, "--"
    )
    untracked = _names(top, "ls-files", "--others", "--exclude-standard", "-z")
    return sorted({*(top / name for name in changed + untracked), *filter(os.path.lexists, unwatched(top))})


def unignored_files(folder: Path, *patterns: str) -> list[Path]:
    """None outside a repository."""
    reply = _git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *patterns)
    names = reply.output.split(b"\0") if reply.ok else []
    return [folder / os.fsdecode(name) for name in dict.fromkeys(names) if name]


def untracked_files(folder: Path) -> list[str]:
    """Return the paths, from the folder, of the files that git neither tracks nor ignores."""
    return _names(folder, "ls-files", "-z", "--others", "--exclude-standard")


def ignored_paths(folder: Path) -> list[str]:
    """Return the paths, from the folder, of what git ignores. An ignored folder stands for its files."""
    return _names(folder, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")


def ignoring_rules(folder: Path, paths: Sequence[Path]) -> dict[Path, str]:
    """Return those of the files that git ignores and does not track, each with the rule that does it."""
    top = find_repository(folder)
    if top is None or is_ignored(folder):
        return {}
    inside = [path for path in (one.parent.resolve() / one.name for one in paths) if path.is_relative_to(top)]
    names = "".join(f"{path}\0" for path in inside)
    fields = output(top, "check-ignore", "--stdin", "-z", "--verbose", stdin=names, check=False).split("\0")
    rules = {}
    for source, line, pattern, name in zip(*[iter(fields)] * 4, strict=False):
        if not pattern.startswith("!"):
            rules[Path(name)] = f"'{pattern}' in {source}:{line}"
    return rules


def version() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", output(Path.cwd(), "version"))[:2]))


def is_ignored(folder: Path) -> bool:
    """Say whether git ignores the folder, and tracks nothing in it."""
    if (folder / ".git").exists():
        return False
    return _git(folder, "check-ignore", "--quiet", ".").ok and not index(folder)


def index(folder: Path) -> dict[str, str]:
    """Return each tracked file's mode and id, by its path from the folder."""
    entries = (entry.partition("\t") for entry in _names(folder, "ls-files", "-z", "--stage"))
    return {name: facts.rpartition(" ")[0] for facts, _, name in entries}


def edited_files(top: Path) -> list[str]:
    """Return the tracked files that may differ from the index, by their path from the top."""
    options = ("--porcelain", "-z", "--untracked-files=no", "--no-renames", "--ignore-submodules=all")
    lines = _names(top, "--no-optional-locks", "status", *options)
    edited = [line[3:] for line in lines if line[1] != " "]
    overlooked = [os.path.relpath(path, top) for path in unwatched(top) if os.path.lexists(path)]
    return edited + overlooked


def branch_tips(folder: Path) -> dict[str, str]:
    """Return the commit of each local branch, with its parents."""
    lines = output(folder, "for-each-ref", "--format=%(objectname) %(parent)", "refs/heads", check=False)
    return {tip: parents for tip, _, parents in (line.partition(" ") for line in lines.splitlines())}


def is_ancestor(folder: Path, commit: str, other: str) -> bool:
    """Say whether `other` is the commit or descends from it. False if the repository lacks either."""
    return _git(folder, "merge-base", "--is-ancestor", "--", commit, other).ok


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
    """Return what git stores for a file at a commit, or None if it was not there."""
    reply = _git(top, "cat-file", "blob", f"{commit}:{path.relative_to(top).as_posix()}")
    return reply.output if reply.ok else None


def real_file_at(commit: str, path: Path, top: Path) -> bytes:
    """Return the content of one of the commit's files, also if Git LFS keeps it.

    Raises if the content is neither in this clone nor to be fetched.
    """
    stored = file_at(commit, path, top)
    if stored is None:
        raise bad_input(f"this clone lacks its version at {commit[:10]}", "Run 'git fetch'.")
    if not lfs.is_pointer(stored):
        return stored
    content = lfs.file_at(commit, path, top) or lfs.smudge(stored, path, top)
    if content is None:
        message = f"its version at {commit[:10]} is in Git LFS, and could not be fetched"
        raise bad_input(message, f"Run 'git lfs fetch origin {commit[:10]}'.")
    return content


def file_content(repository: Path, name: str, file_id: str) -> bytes | None:
    """Return a stored file as a checkout would write it, or None if git does not have it."""
    mode, _, blob = file_id.partition(" ")
    form = ["blob"] if mode == LINK else ["--filters", f"--path={name}"]
    reply = _git(repository, "cat-file", *form, blob)
    return reply.output if reply.ok else None


def files_at(top: Path, commit: str) -> dict[str, str]:
    """Return the mode and id of each of the commit's files, by its path from the top."""
    entries = (entry.partition("\t") for entry in _names(top, "ls-tree", "-r", "-z", commit))
    return {name: f"{facts[:6]} {facts.rpartition(' ')[2]}" for facts, _, name in entries}


def link_end(commit: str, path: Path, top: Path, modes: Mapping[str, str]) -> Path:
    """Where a path led at a commit, whose `files_at` are `modes`. That may be outside the repository."""
    for _ in range(_MOST_LINKS):
        inside = (one for one in (*reversed(path.parents), path) if one.is_relative_to(top))
        links = (one for one in inside if modes.get(one.relative_to(top).as_posix(), "").startswith(LINK))
        link = next(links, None)
        if link is None:
            break
        target = os.fsdecode(file_at(commit, link, top) or b"")
        path = Path(os.path.normpath(link.parent / target / path.relative_to(link)))
    return path


def _names(folder: Path, *arguments: str) -> list[str]:
    return [os.fsdecode(name) for name in _checked(_git(folder, *arguments)).output.split(b"\0") if name]


def _checked(reply: Reply) -> Reply:
    if not reply.ok:
        raise bad_input(f"git failed: {reply.stderr.strip()}")
    return reply


def _git(folder: Path, *arguments: str) -> Reply:
    return call(["git", *arguments], timeout=None, cwd=folder)
