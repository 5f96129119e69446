"""Splits the diff between two versions into hunks, and makes a commit of any choice among them.

These commits are on no branch, like those of `git stash create`, and git removes them in time.
"""

from __future__ import annotations

import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.snapshot import Snapshot

_HEADER = re.compile(r"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", re.MULTILINE)
_PLAIN_FILE = "100"  # begins the mode
_IDENTITY = {
    f"GIT_{who}_{key}": value
    for who in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "ci-gen"), ("EMAIL", "ci-gen@example.invalid"))
}


@dataclass(frozen=True)
class Hunk:
    file: str  # from the top of the repository
    start: int  # its first line on the new side; for a deletion, the line before it
    lines: int
    old_start: int = 0
    old_lines: int = 0
    is_whole_file: bool = False  # the file was added or deleted, or is no text
    text: str = ""  # its lines, as a diff shows them


class Diff:
    def __init__(self, top: Path, good: str, bad: str) -> None:
        self._top, self._good, self._bad = top, good, bad
        self._old, self._new = git.files_at(top, good), git.files_at(top, bad)
        changed = sorted({name for name, _ in self._old.items() ^ self._new.items()})
        self.hunks = [hunk for name in changed for hunk in self._hunks_of(name)]

    def commit_with(self, hunks: Collection[Hunk]) -> str:
        """Return a commit that has the good version's files with these hunks applied."""
        entries = []
        for name in {hunk.file for hunk in hunks}:
            own = [hunk for hunk in self.hunks if hunk.file == name and hunk in hunks]
            entry = self._new.get(name) if own[0].is_whole_file else self._patched(name, own)
            entries.append(f"{entry or '0 ' + '0' * len(self._good)}\t{name}\0")
        return _commit(self._top, self._good, ("--index-info",), "".join(entries))

    def _hunks_of(self, name: str) -> Iterator[Hunk]:
        old, new = self._old.get(name, ""), self._new.get(name, "")
        patch = ""
        if old.startswith(_PLAIN_FILE) and new.startswith(_PLAIN_FILE):
            options = (
                "--unified=0",
                "--inter-hunk-context=0",
                "--no-color",
                "--no-ext-diff",
                "--no-textconv",
            )
            patch = git.output(self._top, "diff", *options, old.split()[1], new.split()[1])
        headers = list(_HEADER.finditer(patch))
        if not headers:
            content = git.file_at(self._bad, self._top / name, self._top) or b""
            yield Hunk(name, start=1 if new else 0, lines=len(content.splitlines()), is_whole_file=True)
        for number, header in enumerate(headers):
            old_start, old_lines, start, lines = (int(group or 1) for group in header.groups())
            end = headers[number + 1].start() if number + 1 < len(headers) else len(patch)
            text = patch[header.end() : end].partition("\n")[2].rstrip("\n")
            yield Hunk(name, start, lines, old_start, old_lines, text=text)

    def _patched(self, name: str, hunks: Sequence[Hunk]) -> str:
        """Store the file with only these of its hunks, and return its mode and id."""
        old, new = (self._lines(commit, name) for commit in (self._good, self._bad))
        for hunk in reversed(hunks):  # from the end, so that the earlier ones keep their line numbers
            first = hunk.old_start - 1 if hunk.old_lines else hunk.old_start
            old[first : first + hunk.old_lines] = new[hunk.start - 1 : hunk.start - 1 + hunk.lines]
        with tempfile.NamedTemporaryFile(prefix="ci-gen-") as file:
            file.write(b"".join(old))
            file.flush()
            blob = git.output(self._top, "hash-object", "-w", "--no-filters", file.name)
        return f"{self._new[name].split()[0]} {blob}"

    def _lines(self, commit: str, name: str) -> list[bytes]:
        """Git ends a line only at a line feed."""
        return re.findall(rb"[^\n]*\n|[^\n]+", git.file_at(commit, self._top / name, self._top) or b"")


def commit_working_tree(working_tree: Snapshot) -> str:
    """Return a commit that has the working tree's files, with its edits and untracked files."""
    root = working_tree.root
    names = [*working_tree.edits, *working_tree.untracked]
    # Git cannot store the edits inside a submodule here.
    submodules = working_tree.listing.repositories[1:] if working_tree.listing else []
    paths = [(root.resolve() / name).parent.resolve() / Path(name).name for name in names]
    own_paths = [path for path in paths if not any(map(path.is_relative_to, submodules))]
    listed = "".join(f"{path}\0" for path in own_paths)
    options = ("--add", "--remove", "--replace", "--stdin")
    return _commit(git.top_level(root), str(working_tree.commit), options, listed)


def _commit(top: Path, parent: str, options: Sequence[str], changes: str) -> str:
    with tempfile.TemporaryDirectory(prefix="ci-gen-") as folder:
        env = {"GIT_INDEX_FILE": f"{folder}/index", **_IDENTITY}
        plain = ("-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false")
        git.output(top, *plain, "read-tree", parent, env=env)
        git.output(top, *plain, "update-index", "-z", *options, env=env, stdin=changes)
        tree = git.output(top, *plain, "write-tree", env=env)
        return git.output(
            top, "commit-tree", "--no-gpg-sign", "-p", parent, "-m", "ci-gen explain", tree, env=env
        )
