"""The questions that ci-gen asks git.

`folder` is any folder in a repository, and `top` is its top folder. A file id is a file's mode and object
id, such as "100644 e69de29...".
"""

from __future__ import annotations

import os
import re
import shutil
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from ci_gen.base import lfs
from ci_gen.base.errors import bad_input
from ci_gen.base.process import CommandResult, call, call_until_stopped

# The modes that git gives these.
SUBMODULE = "160000"
LINK = "120000"

_MAX_LINKS = 40  # followed in a row, as in Linux
# With these, a git hook points git at the hook's own repository.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


# Running git


def output(
    folder: Path,
    *arguments: str,
    env: Mapping[str, str] | None = None,
    check: bool = True,
    stdin: str = "",
    stop: threading.Event | None = None,
) -> str:
    """Run git and return what it prints. With `check`, raise InputError if it fails.

    With `stop`, raise Interrupted as soon as that is set. `env` is added to our own variables, from which
    those that a git hook sets are left out.
    """
    full_env = {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}
    full_env.update(env or {})
    argv = ["git", *arguments]
    if stop:
        reply = call_until_stopped(argv, stop=stop, cwd=folder, env=full_env, stdin=stdin)
    else:
        reply = call(argv, timeout=None, cwd=folder, env=full_env, stdin=stdin)
    if check:
        _raise_if_failed(reply)
    return os.fsdecode(reply.output).rstrip("\n")


def version() -> tuple[int, ...]:
    """Return git's major and minor version."""
    numbers = re.findall(r"\d+", output(Path.cwd(), "version"))
    return tuple(map(int, numbers[:2]))


def _run(folder: Path, *arguments: str) -> CommandResult:
    return call(["git", *arguments], timeout=None, cwd=folder)


def _entries(folder: Path, *arguments: str) -> list[str]:
    """Run a git command that has `-z`, and return the entries that it prints. Raise if it fails."""
    reply = _run(folder, *arguments)
    _raise_if_failed(reply)
    return [os.fsdecode(entry) for entry in reply.output.split(b"\0") if entry]


def _raise_if_failed(reply: CommandResult) -> None:
    if not reply.ok:
        raise bad_input(f"git failed: {reply.stderr.strip()}")


# The repository


def find_repository(folder: Path) -> Path | None:
    """Return the top of the repository that the folder lies in; None outside one, or without git.

    Raises if git refuses the repository. Taking it for a plain folder would expose its ignored files.
    """
    if not shutil.which("git"):
        return None
    english_env = {**os.environ, "LC_ALL": "C"}
    reply = call(["git", "rev-parse", "--show-toplevel"], timeout=None, cwd=folder, env=english_env)
    if reply.ok:
        return Path(os.fsdecode(reply.output).rstrip("\n"))
    if "not a git repository (or any" in reply.stderr:
        return None

    reason = reply.stderr.strip().partition("\n")[0].removeprefix("fatal: ")
    hint = "Fix that, so that 'git status' works here."
    trust_command = re.search(r"git config --global --add safe\.directory .*", reply.stderr)
    if trust_command:
        hint = f"It belongs to another user. If you trust its content, run: {trust_command[0]}"
    raise bad_input(f"git refuses to read this checkout: {reason}", hint)


def top_level(folder: Path) -> Path:
    """Return the top of the repository that the folder lies in. Raise outside one, or without git."""
    top = find_repository(folder)
    if top is not None:
        return top
    if not shutil.which("git"):
        raise bad_input("cannot run 'git': it is not on PATH", "Install it, or add it to PATH.")
    raise bad_input(f"{folder} is not in a git repository", "Run this in a checkout.")


def git_dir(top: Path) -> Path:
    """Return the repository's .git folder, which for a submodule or a worktree lies elsewhere."""
    return Path(output(top, "rev-parse", "--absolute-git-dir"))


def is_shallow(folder: Path) -> bool:
    """Return whether the clone lacks the older part of its history."""
    return _run(folder, "rev-parse", "--is-shallow-repository").stdout.strip() == "true"


# Commits and branches


def resolve(folder: Path, revision: str) -> str | None:
    """Return the commit that a revision names, or None if the repository has no such commit."""
    reply = _run(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    if not reply.ok:
        return None
    return reply.stdout.strip()


def require_commit(folder: Path, revision: str) -> str:
    """Return the commit that a revision names, or raise InputError."""
    top_level(folder)  # raises outside a repository, with a better message
    commit = resolve(folder, revision)
    if commit is None:
        raise bad_input(f"git knows no revision '{revision}'", "Check its spelling, or fetch it first.")
    return commit


def head_commit(folder: Path) -> str | None:
    """Return the checked-out commit; None outside a repository, before its first commit or without git."""
    if not shutil.which("git"):
        return None
    commit = resolve(folder, "HEAD")
    if commit is None:
        find_repository(folder)  # raises if git refused
    return commit


def merge_base(folder: Path, commit: str) -> str | None:
    """Return the newest common ancestor of the commit and HEAD, or None if this clone has none."""
    reply = _run(folder, "merge-base", commit, "HEAD")
    if not reply.ok:
        return None
    return reply.stdout.strip()


def branch_point(folder: Path, revision: str) -> str:
    """Return the commit at which the checked-out branch left the revision, or raise InputError."""
    commit = merge_base(folder, require_commit(folder, revision))
    if commit:
        return commit
    hint = "Name another one."
    if is_shallow(folder):
        hint = "The clone is shallow: git fetch --unshallow"
    raise bad_input(f"'{revision}' has no commit in common with HEAD", hint)


def is_ancestor(folder: Path, commit: str, other: str) -> bool:
    """Return whether `other` is the commit or descends from it. False if the repository lacks either."""
    return _run(folder, "merge-base", "--is-ancestor", "--", commit, other).ok


def default_branch(folder: Path) -> str | None:
    """Return the name of the remote's default branch, or else main or master if there is one."""
    remote_head = output(folder, "symbolic-ref", "--quiet", "refs/remotes/origin/HEAD", check=False)
    if remote_head:
        return remote_head.removeprefix("refs/remotes/origin/")
    for name in ("main", "master"):
        if resolve(folder, name) or resolve(folder, f"origin/{name}"):
            return name
    return None


def branch_tips(folder: Path) -> dict[str, str]:
    """Map the last commit of each local branch to its parents, which spaces separate."""
    listing = output(folder, "for-each-ref", "--format=%(objectname) %(parent)", "refs/heads", check=False)
    tips = {}
    for line in listing.splitlines():
        tip, _, parents = line.partition(" ")
        tips[tip] = parents
    return tips


# The files of the working tree


def index(folder: Path) -> dict[str, str]:
    """Return the id of each tracked file, by its path from the folder."""
    file_ids = {}
    for entry in _entries(folder, "ls-files", "-z", "--stage"):
        fields, _, name = entry.partition("\t")
        file_id, _, _stage = fields.rpartition(" ")
        file_ids[name] = file_id
    return file_ids


def changed_files(folder: Path, commit: str) -> list[Path]:
    """Return the absolute paths of the files that may differ from the commit, untracked ones included."""
    top = top_level(folder)
    options = ("--name-only", "--no-renames", "--ignore-submodules=none", "-z")
    names = _entries(top, "diff", *options, commit, "--") + untracked_files(top)
    paths = {top / name for name in names}
    paths.update(_unwatched_files(top))
    return sorted(paths)


def edited_files(top: Path) -> list[str]:
    """Return the tracked files that may differ from the index, by their path from the top."""
    names = []
    for entry in _status_entries(top, "--untracked-files=no", "--ignore-submodules=all"):
        differs_from_index = entry[1] != " "
        if differs_from_index:
            names.append(entry[3:])
    for path in _unwatched_files(top):
        names.append(os.path.relpath(path, top))
    return names


def status(top: Path) -> list[tuple[Path, bool]]:
    """Return the files that differ from HEAD, each with whether git tracks it."""
    files = []
    for entry in _status_entries(top, "--untracked-files=all", "--ignore-submodules=dirty"):
        is_tracked = entry[0] != "?"
        files.append((top / entry[3:], is_tracked))
    return files


def _status_entries(top: Path, *options: str) -> list[str]:
    """Return the entries of `git status` as "XY path": X is about the index, and Y the working tree."""
    return _entries(top, "--no-optional-locks", "status", "--porcelain", "-z", "--no-renames", *options)


def _unwatched_files(top: Path) -> list[Path]:
    """Return the existing files whose edits git was told to overlook (assume-unchanged, skip-worktree)."""
    paths = []
    for entry in _entries(top, "ls-files", "-z", "-v"):
        is_watched = entry[0] in "HM"
        if not is_watched and os.path.lexists(top / entry[2:]):
            paths.append(top / entry[2:])
    return paths


def unignored_files(folder: Path, *patterns: str) -> list[Path]:
    """Return the files that match and that git does not ignore. Outside a repository the list is empty."""
    reply = _run(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *patterns)
    if not reply.ok:
        return []
    distinct_names = dict.fromkeys(reply.output.split(b"\0"))
    return [folder / os.fsdecode(name) for name in distinct_names if name]


def untracked_files(folder: Path) -> list[str]:
    """Return the paths, from the folder, of the files that git neither tracks nor ignores."""
    return _entries(folder, "ls-files", "-z", "--others", "--exclude-standard")


def ignored_paths(folder: Path) -> list[str]:
    """Return the paths, from the folder, of what git ignores. An ignored folder stands for its files."""
    return _entries(folder, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")


def is_ignored(folder: Path) -> bool:
    """Return whether git ignores the folder, and tracks nothing in it."""
    if (folder / ".git").exists():
        return False
    return _run(folder, "check-ignore", "--quiet", ".").ok and not index(folder)


def ignoring_rules(folder: Path, paths: Sequence[Path]) -> dict[Path, str]:
    """Return those of the files that git ignores and does not track, each with the rule that ignores it."""
    top = find_repository(folder)
    if top is None or is_ignored(folder):
        return {}
    # Git refuses a path that leads through a link, or out of the repository.
    real_paths = [path.parent.resolve() / path.name for path in paths]
    names = "".join(f"{path}\0" for path in real_paths if path.is_relative_to(top))
    answer = output(top, "check-ignore", "--stdin", "-z", "--verbose", stdin=names, check=False)

    rules = {}
    fields = answer.split("\0")
    for start in range(0, len(fields) - 3, 4):
        source, line, pattern, name = fields[start : start + 4]
        is_exception = pattern.startswith("!")
        if not is_exception:
            rules[Path(name)] = f"'{pattern}' in {source}:{line}"
    return rules


# The files of a commit


def files_at(top: Path, commit: str) -> dict[str, str]:
    """Return the id of each of the commit's files, by its path from the top."""
    file_ids = {}
    for entry in _entries(top, "ls-tree", "-r", "-z", commit):
        fields, _, name = entry.partition("\t")
        mode, _kind, object_id = fields.split(" ")
        file_ids[name] = f"{mode} {object_id}"
    return file_ids


def file_at(commit: str, path: Path, top: Path) -> bytes | None:
    """Return what git stores for a file at a commit, or None if it was not there."""
    reply = _run(top, "cat-file", "blob", f"{commit}:{path.relative_to(top).as_posix()}")
    if not reply.ok:
        return None
    return reply.output


def real_file_at(commit: str, path: Path, top: Path) -> bytes:
    """Return the content of one of the commit's files, also if Git LFS keeps it.

    Raises if this clone does not have the content and cannot fetch it.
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
    if mode == LINK:
        reply = _run(repository, "cat-file", "blob", blob)
    else:
        reply = _run(repository, "cat-file", "--filters", f"--path={name}", blob)
    if not reply.ok:
        return None
    return reply.output


def resolve_links_at(commit: str, path: Path, top: Path, modes: Mapping[str, str]) -> Path:
    """Follow the links in a path as they were at a commit. The result may lie outside the repository.

    `modes` is what `files_at` returns for that commit.
    """
    for _ in range(_MAX_LINKS):
        link = _first_link(path, top, modes)
        if link is None:
            break
        target = os.fsdecode(file_at(commit, link, top) or b"")
        path = Path(os.path.normpath(link.parent / target / path.relative_to(link)))
    return path


def _first_link(path: Path, top: Path, file_ids: Mapping[str, str]) -> Path | None:
    """Return the outermost of the path's folders, or the path itself, that `file_ids` lists as a link."""
    for candidate in (*reversed(path.parents), path):
        if not candidate.is_relative_to(top):
            continue
        name = candidate.relative_to(top).as_posix()
        if file_ids.get(name, "").startswith(LINK):
            return candidate
    return None
