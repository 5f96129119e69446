"""The project as it was at a commit."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import tempfile
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.errors import InputError, Position, Problem
from ci_gen.base.export import export_definitions
from ci_gen.base.snapshot import Snapshot
from ci_gen.base.text import some
from ci_gen.plan.case_loader import Cases
from ci_gen.plan.config import CONFIG_NAMES, Config, read_config
from ci_gen.plan.import_roots import import_roots
from ci_gen.plan.layers import YAML_SUFFIXES
from ci_gen.plan.private_copy import CodePaths
from ci_gen.plan.project import Project, read_project
from ci_gen.plan.shared_changes import changed_requirements


@contextlib.contextmanager
def project_at(
    today: Config, commit: str, problems: list[Problem], stop: threading.Event | None = None
) -> Iterator[Project | None]:
    """A copy that lasts as long as the context. None if the commit has no recipes yet.

    What is at fault there is left out and added to `problems`, since the change may be its very mending.
    """
    root = today.root
    top = git.top_level(root)
    with tempfile.TemporaryDirectory() as name:
        export_definitions(top, commit, (*YAML_SUFFIXES, ".json"), Path(name), stop)
        old_root = Path(name) / root.resolve().relative_to(top)
        file = next((old_root / one for one in CONFIG_NAMES if (old_root / one).is_file()), None)
        found: list[Problem] = []
        config = project = None
        try:
            config = read_config(old_root, file)
        except InputError as error:
            found += error.problems
        if config is None or (file is None and not config.recipes[0].is_dir()):
            config = read_config(old_root, today.file)  # as in a checkout that was given a config later
        try:
            if any(folder.is_dir() for folder in config.recipes):
                project = read_project(config, found)
        except InputError as error:
            found += error.problems
        problems += (_at_commit(problem, name, commit) for problem in found)
        yield project


def _at_commit(problem: Problem, copy: str, commit: str) -> Problem:
    def named(text: str) -> str:
        return re.sub(rf"\S*{re.escape(Path(copy).name)}/", f"{commit[:10]}:", text)

    position = problem.position and Position(named(problem.position.file), problem.position.line)
    return Problem(named(problem.message), problem.hint, position)


@dataclass(frozen=True)
class ProjectAtCommit:
    """What all jobs need to know of a commit."""

    hash: str
    today: Project
    working_tree: Snapshot
    project: Project | None  # None: it has no recipes
    cases: Cases | None
    problems: list[Problem]
    code: CodePaths  # of the commit and of the working tree

    @property
    def files(self) -> Mapping[str, str]:
        """The id of each of its files, by the path from the project's root."""
        return self.working_tree.files_at(self.hash) or {}

    @functools.cached_property
    def import_roots(self) -> tuple[str, ...]:
        changed = {name for name, _ in self.files.items() ^ self.working_tree.files.items()}
        return import_roots(self.code, {os.path.normpath(f"{self.code.project}/{name}") for name in changed})

    @functools.cached_property
    def changed_requirements(self) -> tuple[str, ...]:
        """The files in which it asks for other packages than the working tree does."""
        return tuple(
            changed_requirements(self.today.config, self.hash, self.files, self.working_tree.files, None)
        )

    @functools.cached_property
    def unfetched_submodules(self) -> list[str]:
        """The submodules that have moved since, and that the working tree has not checked out."""
        today = self.working_tree.files
        unfetched = [name for name, file_id in today.items() if file_id.startswith(git.SUBMODULE)]
        return [name for name in unfetched if self.files.get(name) != today[name]]

    @functools.cached_property
    def renamed_since(self) -> set[str]:
        """Today's names of its files that have been renamed."""
        options = ("--find-renames", "--diff-filter=R", "--name-only", "--relative", "-z")
        return set(git.output(self.today.config.root, "diff", *options, self.hash, "--").split("\0"))

    @functools.cached_property
    def notes(self) -> list[str]:
        search = ("grep", "-lF", "-e", f"{self.code.top}/", "--", "*.sh", "*.py")
        names = git.output(self.code.top, *search, check=False).splitlines()
        if not names:
            return []
        return [f"the working tree's own path is written in {some(names, 3)}, and does not follow the commit"]


@contextlib.contextmanager
def open_commit(
    today: Project, working_tree: Snapshot, commit: str, stop: threading.Event | None = None
) -> Iterator[ProjectAtCommit]:
    """Read the commit's recipes. Its model configs can be read for as long as the context lasts."""
    code = CodePaths.of(working_tree, git.top_level(today.config.root), commit)
    problems: list[Problem] = []
    with project_at(today.config, commit, problems, stop) as project:
        cases = Cases(project.config) if project else None
        yield ProjectAtCommit(commit, today, working_tree, project, cases, problems, code)
