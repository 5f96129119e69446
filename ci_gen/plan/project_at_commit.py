"""Reads the project as it was at a commit, and finds how that commit's files differ from today's."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import posixpath
import re
import tempfile
import threading
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.errors import InputError, Position, Problem
from ci_gen.base.export import export_definitions
from ci_gen.base.snapshot import Snapshot
from ci_gen.base.text import list_some
from ci_gen.plan.case_loader import CaseLoader
from ci_gen.plan.config import Config, config_file_in, read_config
from ci_gen.plan.extends import YAML_SUFFIXES
from ci_gen.plan.private_copy import CodePaths
from ci_gen.plan.project import Project, read_project
from ci_gen.plan.shared_changes import changed_files, changed_requirements

logger = logging.getLogger(__name__)

_PACKAGING_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
# How setuptools, Poetry, Hatch, uv and maturin name the folder that holds the packages.
_PACKAGE_FOLDER_SETTING = re.compile(
    r"""(?:\b(?:where|from|python-source|module-root)\s*=|find_\w*packages\(|package[_-]dir\s*=[^\w]*[=:])"""
    r"""[\s\["']*([\w-]+)|packages\s*=\s*\[\s*["']([\w-]+)/"""
)


@dataclass(frozen=True)
class ProjectAtCommit:
    """What all jobs need to know of a commit."""

    hash: str
    today: Project  # as the working tree defines it
    working_tree: Snapshot
    project: Project | None  # None: the commit has no recipes
    cases: CaseLoader | None
    problems: list[Problem]  # with the commit's config and recipes
    code: CodePaths  # of the commit and of the working tree

    @property
    def files(self) -> Mapping[str, str]:
        """The id of each of its files, by the path from the project's root."""
        return self.working_tree.files_at(self.hash) or {}

    @functools.cached_property
    def import_roots(self) -> tuple[str, ...]:
        """The folders, from the top of the code, from which installing it would take its Python packages."""
        changed = changed_files(self.files, self.working_tree.files)
        from_top = {os.path.normpath(f"{self.code.project}/{name}") for name in changed}
        roots: list[str] = []
        for folder in _python_projects(self.code, from_top):
            roots += _import_roots_of(folder, self.code)
        return tuple(dict.fromkeys(roots))

    @functools.cached_property
    def changed_requirements(self) -> tuple[str, ...]:
        """The files in which it asks for other packages than the working tree does."""
        names = changed_requirements(self.today.config, self.hash, self.files, self.working_tree.files, None)
        return tuple(names)

    @functools.cached_property
    def unfetched_submodules(self) -> list[str]:
        """The submodules that have moved since, and that the working tree has not checked out."""
        names = []
        for name, file_id in self.working_tree.files.items():
            # A snapshot lists a submodule itself only if it has none of its files.
            if file_id.startswith(git.SUBMODULE) and self.files.get(name) != file_id:
                names.append(name)
        return names

    @functools.cached_property
    def renamed_since(self) -> set[str]:
        """Today's names of its files that have been renamed."""
        options = ("--find-renames", "--diff-filter=R", "--name-only", "--relative", "-z")
        output = git.output(self.today.config.root, "diff", *options, self.hash, "--")
        return set(output.split("\0"))

    @functools.cached_property
    def notes(self) -> list[str]:
        """A warning if scripts contain the working tree's absolute path, which does not lead to a copy."""
        search = ("grep", "-lF", "-e", f"{self.code.top}/", "--", "*.sh", "*.py")
        names = git.output(self.code.top, *search, check=False).splitlines()
        if not names:
            return []
        return [
            f"the working tree's own path is written in {list_some(names, 3)}, and does not follow the commit"
        ]


@contextlib.contextmanager
def open_commit(
    today: Project, working_tree: Snapshot, commit: str, stop: threading.Event | None = None
) -> Iterator[ProjectAtCommit]:
    """Read the commit's recipes. Its model configs can be read for as long as the context lasts."""
    code = CodePaths.of(working_tree, git.top_level(today.config.root), commit)
    problems: list[Problem] = []
    with project_at(today.config, commit, problems, stop) as project:
        cases = None
        if project:
            cases = CaseLoader(project.config)
        yield ProjectAtCommit(commit, today, working_tree, project, cases, problems, code)


@contextlib.contextmanager
def project_at(
    today: Config, commit: str, problems: list[Problem], stop: threading.Event | None = None
) -> Iterator[Project | None]:
    """Read the commit's project from a temporary copy of its files. Give None if it has no recipes yet.

    Invalid parts are left out and added to `problems`, since the change under test may be what fixes them.
    """
    top = git.top_level(today.root)
    with tempfile.TemporaryDirectory() as temporary_folder:
        copy = Path(temporary_folder)
        export_definitions(top, commit, (*YAML_SUFFIXES, ".json"), copy, stop)
        old_root = copy / today.root.resolve().relative_to(top)

        problems_in_copy: list[Problem] = []
        config = _read_old_config(old_root, today, problems_in_copy)
        project = None
        if any(folder.is_dir() for folder in config.recipes):
            try:
                project = read_project(config, problems_in_copy)
            except InputError as error:
                problems_in_copy += error.problems
        for problem in problems_in_copy:
            problems.append(problem.with_places(lambda place: _position_at_commit(place, copy, commit)))
        yield project


def _read_old_config(old_root: Path, today: Config, problems: list[Problem]) -> Config:
    """Read the commit's ci-gen.yaml, or today's if that is invalid or is needed to find the recipes."""
    file = config_file_in(old_root)
    try:
        config = read_config(old_root, file)
    except InputError as error:
        problems += error.problems
    else:
        # With no config and no recipes in the default folder, the checkout was given its config later.
        if file is not None or config.recipes[0].is_dir():
            return config
    logger.debug("the commit has no usable ci-gen.yaml; reading its recipes with today's")
    return read_config(old_root, today.file)


def _position_at_commit(position: Position, copy: Path, commit: str) -> Position:
    """Return a position in the temporary copy as COMMIT:PATH, and any other as it is."""
    path = Path(os.path.abspath(position.file))
    if not path.is_relative_to(copy):
        return position
    return Position(f"{commit[:10]}:{path.relative_to(copy)}", position.line)


def _python_projects(code: CodePaths, changed: Collection[str]) -> list[str]:
    """Return the folders with a packaging file whose packages must come from the commit under test.

    These are the project's folder and the top. A subfolder counts only if it holds a changed file.
    Otherwise its installed version, which may have compiled parts, serves every commit.
    """
    packaged_folders = set()
    for name in code.names:
        if posixpath.basename(name) in _PACKAGING_FILES:
            packaged_folders.add(posixpath.dirname(name) or ".")

    folders = [folder for folder in (code.project, ".") if folder in packaged_folders]
    for folder in sorted(packaged_folders):
        if any(name.startswith(f"{folder}/") for name in changed):
            folders.append(folder)
    return folders


def _import_roots_of(project_folder: str, code: CodePaths) -> list[str]:
    """Return a project's src/ and the folders that its packaging files name, or else its own folder."""
    roots = []
    for name in ("src", *_declared_package_folders(code.top / project_folder)):
        folder = posixpath.normpath(f"{project_folder}/{name}")
        is_package = f"{folder}/__init__.py" in code.names
        if folder in code.names and not is_package and _holds_python(folder, code):
            roots.append(folder)
    return roots or [project_folder]


def _holds_python(folder: str, code: CodePaths) -> bool:
    return any(name.startswith(f"{folder}/") and name.endswith(".py") for name in code.names)


def _declared_package_folders(project_folder: Path) -> Iterator[str]:
    """Yield each folder that the project's packaging files name as the place of its packages."""
    for file_name in _PACKAGING_FILES:
        try:
            text = (project_folder / file_name).read_text(errors="replace")
        except OSError:
            continue
        for match in _PACKAGE_FOLDER_SETTING.finditer(text):
            yield match[1] or match[2]
