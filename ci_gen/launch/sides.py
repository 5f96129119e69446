"""A job at another commit: its definition there, the mounts that follow it, and what cannot follow."""

from __future__ import annotations

import contextlib
import functools
import os
import posixpath
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from ci_gen.base import git
from ci_gen.base.checkout import listed_files
from ci_gen.base.errors import InputError, Problem, bad_input
from ci_gen.base.scalars import as_texts
from ci_gen.base.text import some
from ci_gen.base.yamlfile import position_of
from ci_gen.clusters.containers import CODE_VARIABLE, Mount, configured_mounts, is_image_file
from ci_gen.launch.prepare import Prepared, environment_variables
from ci_gen.plan.at_commit import project_at
from ci_gen.plan.case import TestType
from ci_gen.plan.case_files import script_golden
from ci_gen.plan.case_loader import Cases
from ci_gen.plan.options import apply_options, image_of
from ci_gen.plan.project import Project
from ci_gen.runscript.bodies import Work
from ci_gen.runscript.phases import schedule_of
from ci_gen.runscript.shell import word
from ci_gen.runscript.sides import BASE, HEAD, Side, Sides
from ci_gen.submit.workspace import own_folders

_ABSOLUTE_PATH = re.compile(r"""(?:(\bcd )|^|[\s=(]) *["']?(/[\w./-]+)""")


@dataclass(frozen=True)
class Commit:
    """What all jobs need to know of it."""

    hash: str
    today: Project
    project: Project | None  # None: it has no recipes
    cases: Cases | None
    problems: list[Problem]
    top: Path
    own_folders: tuple[Path, ...]
    paths: frozenset[str]  # the files and folders of its code and of the working tree's
    newer: Commit | None = None  # its definitions stand in for those that this one lacks

    @functools.cached_property
    def spellings(self) -> tuple[str, ...]:
        """How a command may write the top of the working tree."""
        found = [str(self.top)]
        for name, value in os.environ.items():
            if value.startswith("/") and name != "PWD" and Path(os.path.realpath(value)) in self.top.parents:
                starts = (f"${name}", f"${{{name}}}", word(f"${name}"), *["~"] * (name == "HOME"))
                found += (f"{start}/{os.path.relpath(self.top, os.path.realpath(value))}" for start in starts)
        return tuple(found)

    @functools.cached_property
    def notes(self) -> list[str]:
        search = ("grep", "-lF", "-e", f"{self.top}/", "--", "*.sh", "*.py")
        names = git.output(self.top, *search, check=False).splitlines()
        warning = (
            f"the working tree's own path is written in {some(names, 3)}, and does not follow the commit"
        )
        return [warning] if names else []


@contextlib.contextmanager
def open_commit(today: Project, commit: str, newer: Commit | None = None) -> Iterator[Commit]:
    config = today.config
    top = git.top_level(config.root)
    own = [path.resolve() for path in own_folders(config.root, config.results, config.clusters.values())]
    files = [*git.files_at(top, commit), *(str(path.relative_to(top)) for path in listed_files(top, own))]
    paths = frozenset(str(part) for name in map(PurePosixPath, files) for part in (name, *name.parents))
    problems: list[Problem] = []
    with project_at(config, commit, problems) as project:
        yield Commit(
            commit,
            today,
            project,
            Cases(project.config) if project else None,
            problems,
            top,
            tuple(own),
            paths,
            newer,
        )


def at_commit(prepared: Prepared, commit: Commit, *, is_base: bool) -> Prepared:
    """With `is_base`, the commit and the working tree take turns. Otherwise the commit runs alone."""
    job, config = prepared.job, commit.today.config
    if prepared.work.case.kind is TestType.RELEASE:
        remedy = "Leave it out of the selection, or shorten it to a regular test."
        raise bad_input(f"{job.id} is a release test, which cannot run at another commit", remedy, job.source)
    old, resources, notes = prepared.work, prepared.resources, list[str]()
    if found := _own_definition(prepared, commit, notes):
        old, image = found
        own = replace(
            resources, nodes=old.job.nodes, gpus=old.job.gpus, tasks_per_node=old.job.tasks_per_node
        )
        if not is_base:
            resources = replace(own, image=image)
        elif own != resources:
            message = f"{job.id} has other nodes, GPUs or tasks at {commit.hash[:10]}"
            raise bad_input(message, "Both sides share one allocation. Leave this job out.", job.source)
        elif image != image_of(job, commit.today, prepared.options):
            notes.append(f"both sides ran in today's image, although the base names {image or 'none'}")
    sides = [Side(BASE if is_base else HEAD, _in_turns(old), commit.hash)]
    if is_base:
        sides.append(Side(HEAD, _in_turns(prepared.work), None))
        if prepared.same_as:
            notes.append(f"SAME_AS was not checked: the base took the place of {prepared.same_as.job.id}")
        resources = replace(resources, time_limit=2 * resources.time_limit)
    if resources.image and is_image_file(resources.image):
        resources = replace(resources, image=os.path.join(config.root, resources.image))
    linked = tuple(_linked(commit))
    mounts, following = _mounts(prepared, commit, linked)
    for side in sides:
        _check_code_can_follow(side.work, prepared, commit, following)
    folders = (PurePosixPath(mount.source) for mount in following)
    mounted = sorted({str(part) for folder in folders for part in (folder, *folder.parents)} - {"."})
    project = os.path.relpath(config.root.resolve(), commit.top)
    return replace(
        prepared,
        work=replace(sides[-1].work, job=replace(sides[-1].work.job, n_repeat=job.n_repeat)),
        cluster=replace(prepared.cluster, settings={**prepared.cluster.settings, "mounts": mounts}),
        resources=resources,
        golden_path=None,
        same_as=None,
        sides=Sides(
            tuple(sides),
            commit.top,
            commit.own_folders,
            commit.spellings,
            project,
            commit.paths,
            linked,
            tuple(mounted),
        ),
        definitions=() if found and not commit.newer else prepared.definitions,
        notes=(*prepared.notes, *notes, *commit.notes),
    )


def _own_definition(prepared: Prepared, commit: Commit, notes: list[str]) -> tuple[Work, str | None] | None:
    """The work and the image as the commit defines them, under today's rules and number of repeats."""
    today, options, project = prepared.work, prepared.options, commit.project
    rows = [row for row in project.jobs if row.id == today.job.id] if project else []
    row = next((row for row in rows if row.scope == today.job.scope), rows[0] if rows else None)
    why = f"has a fault ({commit.problems[0].position})" if commit.problems else "does not have this test"
    try:
        if row and project and commit.cases:
            job = replace(
                apply_options(row, options), n_repeat=today.job.n_repeat, platform=today.job.platform
            )
            case = commit.cases.of(job, lightweight=today.case.lightweight)
            if case.kind is not TestType.RELEASE:
                checks = replace(today.case.checks, source=case.checks.source)
                case = replace(case, checks=checks, not_compared=today.case.not_compared)
                env = environment_variables(job, project.config, prepared.cluster)
                return replace(today, job=job, case=case, env=env), image_of(job, project, options)
    except InputError as error:
        why = f"has a fault in this test ({error.problems[0].message})"
    found = _own_definition(prepared, commit.newer, []) if commit.newer else None
    whose = f"the definition of {commit.newer.hash[:10]}" if commit.newer and found else "today's definition"
    notes.append(f"{commit.hash[:10]} {why}, so it ran {whose}")
    return found


def _in_turns(work: Work) -> Work:
    """Each repeat is a loop of the run script, also where a recipe's script could make several."""
    job = replace(work.job, n_repeat=1)
    once = schedule_of(job, work.case, script_setup=False)
    schedule = replace(once, loops=work.job.n_repeat, repeats_expected=1)
    # Megatron-LM's performance runner would compare with a golden by itself.
    env = {**work.env, "SKIP_COMPARE": "1"} if script_golden(job, None) else work.env
    return replace(work, job=job, schedule=schedule, env=env)


def _linked(commit: Commit) -> Iterator[str]:
    config = commit.today.config
    for setting in as_texts(config.document.get("linked_paths")):
        name = os.path.relpath(config.root.resolve() / setting, commit.top)
        if name in commit.paths or name.startswith(".."):
            message = f"linked_paths has '{setting}', which is no ignored file of this repository"
            raise bad_input(message, "List only what git ignores, such as data.", position_of(setting))
        if (commit.top / name).exists():
            yield name


def _mounts(prepared: Prepared, commit: Commit, linked: tuple[str, ...]) -> tuple[list[str], list[Mount]]:
    """The cluster's new setting, and those mounts that follow the code, with sources from its top."""
    cluster, root = prepared.cluster, commit.today.config.root
    if not cluster.container(prepared.resources.image):
        return list(cluster.common.mounts), []
    settings = [str(commit.top / name).replace("$", "$$") for name in linked if not cluster.common.workdir]
    following = []
    for entry in (entry for setting in cluster.common.mounts for entry in setting.split(",")):
        alone = replace(cluster, settings={"mounts": [entry]})
        try:
            (mount,) = configured_mounts(alone, str(root), os.environ)
        except InputError:
            mount = None  # the back end says what is wrong with it
        name = os.path.relpath(os.path.realpath(mount.source), commit.top) if mount else ".."
        if mount and name in commit.paths:
            if os.path.isfile(mount.source):
                message = f"the mount '{entry}' is one file of the code, which cannot follow a commit"
                raise bad_input(message, "Mount its folder.", position_of(cluster.common.mounts[0]))
            following.append(replace(mount, source=name))
            entry = f"${CODE_VARIABLE}/" + str(following[-1]).replace("$", "$$")
        elif mount and os.path.isabs(mount.source) and not name.startswith(".."):
            entry = str(mount).replace("$", "$$")
        settings.append(entry)
    return settings, following


def _check_code_can_follow(work: Work, prepared: Prepared, commit: Commit, following: list[Mount]) -> None:
    """Code that is the same on both sides would pass whatever has changed."""
    job, cluster = work.job, prepared.cluster
    if prepared.runs_script_setup:
        message = f"{job.id} runs its script_setup, which puts code of its own choice in place"
        raise bad_input(message, f"Mount ${CODE_VARIABLE} there, and remove 'run_script_setup'.", job.source)
    commands = (job.recipe.command, job.recipe.script, *(step.command for step in work.case.steps))
    followed = [mount.target for mount in following]
    mounted = [entry.split(":")[:2][-1] for setting in cluster.common.mounts for entry in setting.split(",")]
    is_contained = job.recipe.is_for_container or cluster.container(prepared.resources.image)
    for text in filter(None, commands):
        if link := next(_links_to_code(text, commit), None):
            message = f"{job.id} runs {link}, which is a link to the working tree's code at every commit"
            raise bad_input(message, "Give a path from the project's root.", position_of(text) or job.source)
        for verb, path in _ABSOLUTE_PATH.findall(text.replace(str(commit.top), ".")):
            parts = path.split("/")
            endings = ("/".join(parts[start:]) for start in range(1, len(parts)))
            is_code = path.endswith((".py", ".sh")) and any(name in commit.paths for name in endings)
            enters_image = verb and is_contained and not _is_below(path, ["/tmp", *mounted])
            if (is_code or enters_image) and not _is_below(path, followed):
                raise bad_input(
                    f"{job.id} takes its code from {path}, which is the same at every commit",
                    f"Give a path from the project's root, or mount ${CODE_VARIABLE} there.",
                    position_of(text) or job.source,
                )


def _links_to_code(command: str, commit: Commit) -> Iterator[str]:
    """The programs and paths in it that lie outside the working tree, and lead to a file of its code."""
    for name in re.findall(r"[\w~$./{}-]+", command):
        path = os.path.expanduser(os.path.expandvars(name))
        path = path if "/" in path else shutil.which(path) or ""
        if os.path.isabs(path) and os.path.isfile(path) and not _is_below(path, [str(commit.top)]):
            is_spelt = name.startswith(commit.spellings) or "$" in name or "/" not in name
            follows = is_spelt and not os.path.islink(path)  # by the text of the command, or by its variable
            if not follows and os.path.relpath(os.path.realpath(path), commit.top) in commit.paths:
                yield path


def _is_below(path: str, folders: list[str]) -> bool:
    return any(PurePosixPath(posixpath.normpath(path)).is_relative_to(folder) for folder in folders)
