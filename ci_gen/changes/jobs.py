"""The project as it was at a git revision, and how its jobs differ from today's."""

from __future__ import annotations

import contextlib
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.errors import InputError, Position, Problem
from ci_gen.plan.case_loader import Cases
from ci_gen.plan.config import CONFIG_NAMES, Config, read_config
from ci_gen.plan.job import Job
from ci_gen.plan.layers import YAML_SUFFIXES
from ci_gen.plan.options import RunOptions
from ci_gen.plan.project import Project, read_project
from ci_gen.plan.resolved import comparable_settings


@dataclass(frozen=True)
class JobChange:
    before: Job | None
    after: Job | None
    settings: Mapping[str, tuple[str | None, str | None]]  # those that differ: old value, new value

    @property
    def job(self) -> Job:
        job = self.after or self.before
        assert job
        return job

    @property
    def kind(self) -> str:
        return "added" if self.before is None else "removed" if self.after is None else "changed"

    @property
    def gpu_hours(self) -> float:
        return (self.after.gpu_hours if self.after else 0) - (self.before.gpu_hours if self.before else 0)


@contextlib.contextmanager
def project_at(today: Config, commit: str, problems: list[Problem]) -> Iterator[Project | None]:
    """A copy that lasts as long as the context. None if the commit has no recipes yet.

    What is at fault there is left out and added to `problems`, since the change may be its very mending.
    """
    root = today.root
    top = git.top_level(root)
    with tempfile.TemporaryDirectory() as name:
        git.export_files(top, commit, (*YAML_SUFFIXES, ".json"), Path(name))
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


def job_changes(
    old: Project | None, old_rows: Sequence[Job], new: Project, new_rows: Sequence[Job], options: RunOptions
) -> list[JobChange]:
    before = {(job.id, job.scope): job for job in old_rows}
    old_cases, new_cases = Cases((old or new).config), Cases(new.config)
    changes = []
    for job in new_rows:
        earlier = before.pop((job.id, job.scope), None)
        if old is None or earlier is None:
            changes.append(JobChange(None, job, {}))
            continue
        then, now = (
            comparable_settings(earlier, old, old_cases, options),
            comparable_settings(job, new, new_cases, options),
        )
        names = (name for name in {**now, **then} if then.get(name) != now.get(name))
        if differing := {name: (then.get(name), now.get(name)) for name in names}:
            changes.append(JobChange(earlier, job, differing))
    return changes + [JobChange(job, None, {}) for job in before.values()]


def _at_commit(problem: Problem, copy: str, commit: str) -> Problem:
    def named(text: str) -> str:
        return re.sub(rf"\S*{re.escape(Path(copy).name)}/", f"{commit[:10]}:", text)

    position = problem.position and Position(named(problem.position.file), problem.position.line)
    return Problem(named(problem.message), problem.remedy, position)
