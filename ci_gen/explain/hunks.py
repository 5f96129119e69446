"""--hunks: splits a diff into hunks, and finds a smallest set of them that causes a difference.

Each set that is tried becomes a commit. These are on no branch, like those of `git stash create`,
and git removes them in time.
"""

from __future__ import annotations

import enum
import itertools
import re
import tempfile
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from ci_gen.base import git
from ci_gen.base.snapshot import Snapshot

H = TypeVar("H", bound=Hashable)

_HUNK_HEADER = re.compile(r"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", re.MULTILINE)
_DIFF_OPTIONS = ("--unified=0", "--inter-hunk-context=0", "--no-color", "--no-ext-diff", "--no-textconv")
_REGULAR_FILE = "100"  # begins the mode of a file that is no link and no submodule
_GIT_IDENTITY = {
    "GIT_AUTHOR_NAME": "ci-gen",
    "GIT_AUTHOR_EMAIL": "ci-gen@example.invalid",
    "GIT_COMMITTER_NAME": "ci-gen",
    "GIT_COMMITTER_EMAIL": "ci-gen@example.invalid",
}
# Limits of the search for hunks that can only be dropped together, beyond which it is not worth its runs.
_MAX_GROUP_SIZE = 3
_MAX_GROUPS_OF_ONE_SIZE = 20


@dataclass(frozen=True)
class Hunk:
    """One run of changed lines, or a file that can only be changed as a whole."""

    file: str  # from the top of the repository
    start: int  # its first line on the new side; for a deletion, the line before it
    lines: int  # how many it has on the new side
    old_start: int = 0
    old_lines: int = 0
    is_whole_file: bool = False  # the file was added or deleted, or is no text
    text: str = ""  # its lines, as a diff shows them


class Diff:
    """The hunks between a good and a bad commit of the repository at `top`."""

    def __init__(self, top: Path, good: str, bad: str) -> None:
        self._top = top
        self._good = good
        self._bad = bad
        # Each file's entry is its mode and its object id, with a space between.
        self._old_entries = git.files_at(top, good)
        self._new_entries = git.files_at(top, bad)

        self.hunks: list[Hunk] = []
        for name in sorted(self._old_entries.keys() | self._new_entries.keys()):
            if self._old_entries.get(name) != self._new_entries.get(name):
                self.hunks += self._hunks_of(name)

    def commit_with(self, hunks: Collection[Hunk]) -> str:
        """Return a commit that has the good version's files with these hunks applied."""
        deletion = "0 " + "0" * len(self._good)  # the entry by which git removes a file
        index_lines = []
        for name in {hunk.file for hunk in hunks}:
            hunks_of_file = [hunk for hunk in self.hunks if hunk.file == name and hunk in hunks]
            if hunks_of_file[0].is_whole_file:
                entry = self._new_entries.get(name, deletion)
            else:
                entry = self._store_patched_file(name, hunks_of_file)
            index_lines.append(f"{entry}\t{name}\0")
        return _create_commit(self._top, self._good, ("--index-info",), "".join(index_lines))

    def _hunks_of(self, name: str) -> list[Hunk]:
        """Return the hunks of a file that differs between the two commits."""
        old_entry = self._old_entries.get(name, "")
        new_entry = self._new_entries.get(name, "")
        if old_entry.startswith(_REGULAR_FILE) and new_entry.startswith(_REGULAR_FILE):
            old_id = old_entry.split()[1]
            new_id = new_entry.split()[1]
            patch = git.output(self._top, "diff", *_DIFF_OPTIONS, old_id, new_id)
            hunks = _parse_patch(name, patch)
            if hunks:
                return hunks

        line_count = len(self._content(self._bad, name).splitlines())
        start = 1 if new_entry else 0
        return [Hunk(name, start, line_count, is_whole_file=True)]

    def _store_patched_file(self, name: str, hunks: Sequence[Hunk]) -> str:
        """Store the good version of the file with these hunks applied, and return its entry."""
        lines = _split_lines(self._content(self._good, name))
        new_lines = _split_lines(self._content(self._bad, name))
        for hunk in reversed(hunks):  # from the end, so that the earlier ones keep their line numbers
            old_index = hunk.old_start - 1
            if hunk.old_lines == 0:
                old_index += 1  # An insertion names the line before it.
            new_index = hunk.start - 1
            lines[old_index : old_index + hunk.old_lines] = new_lines[new_index : new_index + hunk.lines]

        with tempfile.NamedTemporaryFile(prefix="ci-gen-") as file:
            file.write(b"".join(lines))
            file.flush()
            object_id = git.output(self._top, "hash-object", "-w", "--no-filters", file.name)
        mode = self._new_entries[name].split()[0]
        return f"{mode} {object_id}"

    def _content(self, commit: str, name: str) -> bytes:
        return git.file_at(commit, self._top / name, self._top) or b""


def _parse_patch(name: str, patch: str) -> list[Hunk]:
    """Return the hunks in git's diff of one file. There are none for a binary file or a new mode."""
    headers = list(_HUNK_HEADER.finditer(patch))
    hunks = []
    for index, header in enumerate(headers):
        # Git leaves out a count of 1.
        old_start, old_lines, start, lines = (int(group or 1) for group in header.groups())
        end = len(patch)
        if index + 1 < len(headers):
            end = headers[index + 1].start()
        _rest_of_header, _, text = patch[header.end() : end].partition("\n")
        hunks.append(Hunk(name, start, lines, old_start, old_lines, text=text.rstrip("\n")))
    return hunks


def _split_lines(content: bytes) -> list[bytes]:
    """Return the lines with their endings. Like git, this ends a line only at a line feed."""
    return re.findall(rb"[^\n]*\n|[^\n]+", content)


def commit_working_tree(working_tree: Snapshot) -> str:
    """Return a commit that has the working tree's files, with its edits and untracked files.

    It lacks the edits inside submodules, which git cannot store here.
    """
    root = working_tree.root
    submodules = working_tree.listing.repositories[1:] if working_tree.listing else []
    paths = []
    for name in (*working_tree.edits, *working_tree.untracked):
        # The file itself may be a link, so only its folder is resolved.
        folder = (root.resolve() / name).parent.resolve()
        path = folder / Path(name).name
        if not any(path.is_relative_to(submodule) for submodule in submodules):
            paths.append(f"{path}\0")
    options = ("--add", "--remove", "--replace", "--stdin")
    return _create_commit(git.top_level(root), str(working_tree.commit), options, "".join(paths))


def _create_commit(top: Path, parent: str, update_options: Sequence[str], update_input: str) -> str:
    """Return a new commit: `parent`, changed by `git update-index` with these options and this input.

    It uses an index of its own, so the user's stays as it is.
    """
    with tempfile.TemporaryDirectory(prefix="ci-gen-") as folder:
        env = {"GIT_INDEX_FILE": f"{folder}/index", **_GIT_IDENTITY}
        plain_index = ("-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false")
        git.output(top, *plain_index, "read-tree", parent, env=env)
        git.output(top, *plain_index, "update-index", "-z", *update_options, env=env, stdin=update_input)
        tree = git.output(top, *plain_index, "write-tree", env=env)
        return git.output(
            top, "commit-tree", "--no-gpg-sign", "-p", parent, "-m", "ci-gen explain", tree, env=env
        )


class HunkOutcome(enum.Enum):
    """How a run with some of the hunks went. The values are shown to the user."""

    DIFFERS = "shows the difference"
    SAME = "does not show it"
    BROKEN = "does not run"


def smallest_set(hunks: Sequence[H], run: Callable[[list[H]], HunkOutcome]) -> list[H]:
    """Return hunks that show the difference, and none of which can be left out, in few calls of `run`.

    All of the hunks together must show it. Each round finds, by binary search, the shortest prefix of the
    remaining hunks that shows it together with those already kept. The last hunk of that prefix is needed.
    """
    outcomes: dict[frozenset[H], HunkOutcome] = {
        frozenset(hunks): HunkOutcome.DIFFERS,
        frozenset(): HunkOutcome.SAME,
    }

    def shows_difference(chosen: Sequence[H]) -> bool:
        key = frozenset(chosen)
        if key not in outcomes:
            outcomes[key] = run([hunk for hunk in hunks if hunk in key])
        return outcomes[key] is HunkOutcome.DIFFERS

    needed: list[H] = []
    remaining = list(hunks)
    while not shows_difference(needed):
        too_few = 0
        enough = len(remaining)
        while enough - too_few > 1:
            middle = (too_few + enough) // 2
            if shows_difference(needed + remaining[:middle]):
                enough = middle
            else:
                too_few = middle
        needed.insert(0, remaining[enough - 1])
        remaining = remaining[: enough - 1]

    if HunkOutcome.BROKEN in outcomes.values():
        return _drop_unneeded(needed, shows_difference)
    return needed


def _drop_unneeded(hunks: list[H], shows_difference: Callable[[Sequence[H]], bool]) -> list[H]:
    """Return the hunks without those that were kept only because harmless ones do not run without them."""
    # A single hunk is the most likely to be enough. Next comes dropping one, and then a few together.
    subsets = [[hunk] for hunk in hunks]
    max_dropped = min(_MAX_GROUP_SIZE, len(hunks) - 1)
    for size in range(1, max_dropped + 1):
        groups = list(itertools.combinations(hunks, size))
        if size > 1 and len(groups) > _MAX_GROUPS_OF_ONE_SIZE:
            continue
        for dropped in groups:
            subsets.append([hunk for hunk in hunks if hunk not in dropped])

    for subset in subsets:
        if len(subset) < len(hunks) and shows_difference(subset):
            return _drop_unneeded(subset, shows_difference)
    return hunks
