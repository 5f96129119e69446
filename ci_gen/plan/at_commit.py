"""The project as it was at a commit."""

from __future__ import annotations

import contextlib
import re
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.errors import InputError, Position, Problem
from ci_gen.base.export import export_definitions
from ci_gen.plan.config import CONFIG_NAMES, Config, read_config
from ci_gen.plan.layers import YAML_SUFFIXES
from ci_gen.plan.project import Project, read_project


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
