"""Makes a copy of the code a git repository, in which `git describe` and `git rev-parse` work anywhere."""

from __future__ import annotations

import os
import threading
from collections.abc import Collection
from pathlib import Path

from ci_gen.base import git

# Through this file, a copy on this machine reads the rest of the history from the user's repository.
ALTERNATES_FILE = ".git/objects/info/alternates"
_MOST_COMMITS = 20_000  # older ones are cut off, as in a shallow clone


class RepositoryCopy:
    """A folder that gets its files or its history from a repository, which is only read."""

    def __init__(self, git_dir: Path, folder: Path, stop: threading.Event) -> None:
        self.git_dir = git_dir
        self.folder = folder
        self._stop = stop

    def ask_source(self, *arguments: str, check: bool = True) -> str:
        """Run git in the source repository, with the copy as its working tree and index."""
        env = {
            "GIT_DIR": str(self.git_dir),
            "GIT_WORK_TREE": str(self.folder),
            "GIT_INDEX_FILE": str(self.folder / ".git/index"),
        }
        return git.output(self.folder, *arguments, env=env, check=check, stop=self._stop)

    def source_path(self, name: str) -> Path:
        """Return the path of a file in the source repository's .git folder."""
        return self.folder / self.ask_source("rev-parse", "--git-path", name)

    def write_history(self, commit: str, file_ids: Collection[str] = ()) -> None:
        """Create a repository at the commit. It holds the commits, their tags and the last one's folders.

        Of the files' contents it holds only `file_ids`, which `git diff` needs for the edited files.
        """
        self.folder.mkdir(parents=True, exist_ok=True)
        hash_format = self.ask_source("rev-parse", "--show-object-format")
        self._ask_copy("init", "--quiet", "--template=", f"--object-format={hash_format}")
        own = self.folder / ".git"
        (self.folder / ALTERNATES_FILE).write_bytes(os.fsencode(self.source_path("objects")) + b"\n")
        (own / "HEAD").write_text(f"{commit}\n")

        parents = self._parents(commit)
        shallow = self._shallow_commits(parents)
        if shallow:
            (own / "shallow").write_text("".join(f"{one}\n" for one in shallow))
        tags = self._tags(parents.keys())
        refs = "".join(f"{tag_id} {name}\n" for name, tag_id in tags.items())
        (own / "packed-refs").write_bytes(os.fsencode(refs))

        objects = {*parents, *tags.values(), *self._trees(commit), *file_ids}
        pack = own / "objects/pack/pack"
        self._ask_copy("pack-objects", "--quiet", "--window=0", str(pack), stdin="\n".join(objects) + "\n")

    def _ask_copy(self, *arguments: str, stdin: str = "") -> str:
        return git.output(self.folder, *arguments, stdin=stdin, stop=self._stop)

    def _parents(self, commit: str) -> dict[str, list[str]]:
        """Return the parents of the commit and of each of its ancestors."""
        lines = self.ask_source("rev-list", "--parents", f"--max-count={_MOST_COMMITS}", commit, "--")
        return {one: parents for one, *parents in map(str.split, lines.splitlines())}

    def _shallow_commits(self, parents: dict[str, list[str]]) -> list[str]:
        """Return the commits whose parents the copy lacks."""
        shallow_file = self.source_path("shallow")
        shallow_in_source = set(shallow_file.read_text().split()) if shallow_file.exists() else set()
        return [
            commit
            for commit, own_parents in parents.items()
            if commit in shallow_in_source or any(parent not in parents for parent in own_parents)
        ]

    def _tags(self, commits: Collection[str]) -> dict[str, str]:
        """Return the id of each tag of these commits, by its full name."""
        lines = self.ask_source(
            "for-each-ref", "--format=%(refname) %(objectname) %(*objectname)", "refs/tags"
        )
        tags = {}
        for line in lines.splitlines():
            name, tag_id, annotated_commit = line.split(" ")
            if (annotated_commit or tag_id) in commits:
                tags[name] = tag_id
        return tags

    def _trees(self, commit: str) -> list[str]:
        trees = [self.ask_source("rev-parse", f"{commit}^{{tree}}")]
        for line in self.ask_source("ls-tree", "-r", "-d", commit).splitlines():
            _, kind, tree_id = line.partition("\t")[0].split()
            if kind == "tree":
                trees.append(tree_id)
        return trees
