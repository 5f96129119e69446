"""--changed-since: which jobs a change can affect. In doubt, all of them."""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.errors import InputError, Problem
from ci_gen.base.text import some
from ci_gen.changes.jobs import job_changes
from ci_gen.plan.at_commit import project_at
from ci_gen.plan.case_files import MODEL_CONFIG_NAMES, find_golden, is_golden_name
from ci_gen.plan.case_loader import Cases
from ci_gen.plan.config import CONFIG_NAMES
from ci_gen.plan.job import Job
from ci_gen.plan.layers import YAML_SUFFIXES
from ci_gen.plan.options import RunOptions, check_clusters, cluster_of
from ci_gen.plan.project import Project

_PIPELINE_SECTIONS = ("install", "gitlab", "github")


@dataclass(frozen=True)
class Decision:
    job: Job
    keep: bool
    reason: str


def decide(project: Project, rows: Sequence[Job], revision: str, options: RunOptions) -> list[Decision]:
    def keep_all(reason: str) -> list[Decision]:
        return [Decision(row, True, reason) for row in rows]

    root = project.config.root
    git.top_level(root)
    if git.resolve(root, revision) is None and git.is_shallow(root):
        return keep_all(f"the clone is too shallow to hold {revision}")
    base = git.merge_base(root, git.require_commit(root, revision))
    if base is None:
        return keep_all(f"the clone holds no common ancestor with {revision}; it may be too shallow")
    changed = [os.path.relpath(path, root.resolve()) for path in git.changed_files(root, base)]
    changed = [name for name in changed if not _is_under(name, [project.config.results], root)]
    if unclaimed := [name for name in changed if not _is_claimed(name, project, changed)]:
        return keep_all(f"{some(unclaimed, 1)} changed, and neither 'paths' nor 'untested_paths' has it")
    faults: list[Problem] = []
    try:
        with project_at(project.config, base, faults) as old:
            check_clusters((old or project).config, options)
            changes = job_changes(old, old.jobs if old else (), project, rows, options)
    except InputError as error:
        faults += error.problems
    if faults:
        return keep_all(f"the project cannot be read at {revision}")
    for section in _PIPELINE_SECTIONS if old else ():
        if old and old.config.document.get(section) != project.config.document.get(section):
            return keep_all(f"'{section}' in ci-gen.yaml changed")
    reasons = {
        (change.job.id, change.job.scope): f"{', '.join(list(change.settings)[:3])} changed"
        if change.before
        else "it is new"
        for change in changes
    }
    cases = Cases(project.config)
    decisions = []
    for row in rows:
        reason = reasons.get((row.id, row.scope)) or _changed_file(row, changed, cases, options)
        decisions.append(Decision(row, bool(reason), reason or "none of its settings or files changed"))
    return decisions


def _changed_file(job: Job, changed: Sequence[str], cases: Cases, options: RunOptions) -> str | None:
    root = cases.config.root
    config_file = cases.model_config_path(job)
    golden = config_file and find_golden(job, config_file.parent, cluster_of(job, cases.config, options))
    files = config_file.parent.rglob("*") if config_file else ()
    links = [path.resolve() for path in files if path.is_symlink() and not is_golden_name(path.name)]
    for name in changed:
        path = Path(os.path.normpath(root / name))
        if golden and golden.resolve() == path.resolve():
            return f"its golden {name} changed"
        is_inside = config_file and path.is_relative_to(config_file.parent) and not is_golden_name(path.name)
        if is_inside or any(map(path.resolve().is_relative_to, links)):
            return f"{name} of its test case changed"
        if _matches(name, job.block.paths):
            return f"{name} changed, and its 'paths' claim it"
    return None


def _is_claimed(name: str, project: Project, changed: Sequence[str]) -> bool:
    config = project.config
    local = (folder.parent / "local_recipes" for folder in config.recipes)
    definitions = (*config.recipes, *local, *config.templates.folders)
    if name in CONFIG_NAMES or (name.endswith(YAML_SUFFIXES) and _is_under(name, definitions, config.root)):
        return True  # judged by the settings that result
    if _is_under(name, config.test_cases, config.root):
        # A model config that is among the changes may have been deleted with its folder.
        model_configs = (folder / one for folder in Path(name).parents for one in MODEL_CONFIG_NAMES)
        if any((config.root / path).is_file() or str(path) in changed for path in model_configs):
            return True
    return _matches(name, config.untested_paths) or any(
        _matches(name, block.paths) for block in project.blocks
    )


def _is_under(name: str, folders: Iterable[Path], root: Path) -> bool:
    path = Path(os.path.normpath(root / name))
    return any(path.is_relative_to(folder) for folder in folders)


def _matches(name: str, patterns: Iterable[str]) -> bool:
    """`*` crosses folders, `**/` may stand for none, and a folder's name covers all in it."""
    for pattern in map(os.path.normpath, patterns):
        if pattern == "." or any(
            fnmatch.fnmatchcase(name, form) for form in (pattern, pattern.replace("**/", ""), f"{pattern}/*")
        ):
            return True
    return False
