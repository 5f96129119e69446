"""Makes a copy of the code a git repository, in which `git describe` and `git rev-parse` work anywhere."""

from __future__ import annotations

import os
import threading
from collections.abc import Collection
from pathlib import Path

from ci_gen.base import git

# Through this file, a copy on this machine reads the rest of the history from the user's repository.
ALTERNATES_FILE = ".git/objects/info/alternates"
_MAX_COMMITS = 20_000  # older ones are left out, as in a shallow clone


class RepositoryCopy:
    """A folder that gets its files or its history from a source repository, which is only read."""

    def __init__(self, source_git_dir: Path, folder: Path, stop: threading.Event) -> None:
        self._source_git_dir = source_git_dir
        self._folder = folder
        self._stop = stop

    def run_in_source(self, *arguments: str, check: bool = True) -> str:
        """Run git in the source repository, with the copy as its working tree and index."""
        env = {
            "GIT_DIR": str(self._source_git_dir),
            "GIT_WORK_TREE": str(self._folder),
            "GIT_INDEX_FILE": str(self._folder / ".git/index"),
        }
        return git.output(self._folder, *arguments, env=env, check=check, stop=self._stop)

    def source_path(self, name: str) -> Path:
        """Return the path of a file in the source repository's .git folder."""
        return self._folder / self.run_in_source("rev-parse", "--git-path", name)

    def write_history(self, commit: str, blob_ids: Collection[str] = ()) -> None:
        """Create a repository at the commit. It holds the commits, their tags and the last one's trees.

        Of the files' contents it holds only `blob_ids`, which `git diff` needs for the edited files.
        """
        self._create_repository(commit)
        git_dir = self._folder / ".git"

        parents = self._parents(commit)
        shallow_commits = self._shallow_commits(parents)
        if shallow_commits:
            (git_dir / "shallow").write_text("\n".join(shallow_commits) + "\n")

        tags = self._tags(parents.keys())
        packed_refs = "".join(f"{tag_id} {name}\n" for name, tag_id in tags.items())
        (git_dir / "packed-refs").write_bytes(os.fsencode(packed_refs))

        objects = {*parents, *tags.values(), *self._trees(commit), *blob_ids}
        pack = git_dir / "objects/pack/pack"
        self._run_in_copy("pack-objects", "--quiet", "--window=0", str(pack), stdin="\n".join(objects) + "\n")

    def _create_repository(self, commit: str) -> None:
        """Create an empty repository that borrows the source's objects, with its HEAD at the commit."""
        self._folder.mkdir(parents=True, exist_ok=True)
        hash_format = self.run_in_source("rev-parse", "--show-object-format")
        self._run_in_copy("init", "--quiet", "--template=", f"--object-format={hash_format}")
        source_objects = os.fsencode(self.source_path("objects"))
        (self._folder / ALTERNATES_FILE).write_bytes(source_objects + b"\n")
        (self._folder / ".git/HEAD").write_text(f"{commit}\n")

    def _run_in_copy(self, *arguments: str, stdin: str = "") -> str:
        return git.output(self._folder, *arguments, stdin=stdin, stop=self._stop)

    def _parents(self, commit: str) -> dict[str, list[str]]:
        """Return the parents of the commit and of each of its ancestors."""
        listing = self.run_in_source("rev-list", "--parents", f"--max-count={_MAX_COMMITS}", commit, "--")
        parents = {}
        for line in listing.splitlines():
            child, *own_parents = line.split()
            parents[child] = own_parents
        return parents

    def _shallow_commits(self, parents: dict[str, list[str]]) -> list[str]:
        """Return the commits whose parents the copy lacks."""
        shallow_in_source = set()
        shallow_file = self.source_path("shallow")
        if shallow_file.exists():
            shallow_in_source = set(shallow_file.read_text().split())

        shallow = []
        for commit, own_parents in parents.items():
            if commit in shallow_in_source or any(parent not in parents for parent in own_parents):
                shallow.append(commit)
        return shallow

    def _tags(self, commits: Collection[str]) -> dict[str, str]:
        """Return the id of each tag of these commits, by its full name."""
        line_format = "%(refname) %(objectname) %(*objectname)"
        listing = self.run_in_source("for-each-ref", f"--format={line_format}", "refs/tags")
        tags = {}
        for line in listing.splitlines():
            name, tag_id, annotated_commit = line.split(" ")
            tagged_commit = annotated_commit or tag_id  # a lightweight tag's id is its commit's
            if tagged_commit in commits:
                tags[name] = tag_id
        return tags

    def _trees(self, commit: str) -> list[str]:
        """Return the ids of the commit's top folder and of all folders below it."""
        trees = [self.run_in_source("rev-parse", f"{commit}^{{tree}}")]
        for line in self.run_in_source("ls-tree", "-r", "-d", commit).splitlines():
            fields, _, _name = line.partition("\t")
            _mode, kind, tree_id = fields.split()
            if kind == "tree":  # submodules are listed too
                trees.append(tree_id)
        return trees
