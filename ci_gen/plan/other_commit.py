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
from ci_gen.base.errors import InputError, Problem, bad_input
from ci_gen.base.scalars import as_texts
from ci_gen.base.snapshot import Snapshot
from ci_gen.base.text import some
from ci_gen.base.yamlfile import position_of
from ci_gen.clusters.containers import CODE_VARIABLE, Mount, configured_mounts
from ci_gen.plan.at_commit import project_at
from ci_gen.plan.case import TestType
from ci_gen.plan.case_loader import Cases
from ci_gen.plan.digests import RUNNER_SETUP, settings_digests
from ci_gen.plan.options import apply_options, image_of
from ci_gen.plan.project import Project
from ci_gen.plan.reach import named_paths
from ci_gen.plan.spec import BASE, Definition, JobSpec, PrivateCopy, Resolver

_ABSOLUTE_PATH = re.compile(r"""(?:(\bcd )|^|[\s=(]) *["']?(/[\w./-]+)""")


@dataclass(frozen=True)
class ProjectAtCommit:
    """What all jobs need to know of a commit."""

    hash: str
    today: Project
    project: Project | None  # None: it has no recipes
    cases: Cases | None
    problems: list[Problem]
    top: Path
    paths: frozenset[str]  # the files and folders of its code and of the working tree's
    newer: ProjectAtCommit | None = None  # its definitions stand in for those that this one lacks

    @functools.cached_property
    def spellings(self) -> tuple[tuple[str, str], ...]:
        """The variables that lead to a folder above the working tree, each with the way on from there."""
        found = []
        for name, value in os.environ.items():
            folder = Path(os.path.realpath(value)) if value.startswith("/") and name != "PWD" else None
            if folder in self.top.parents:
                found.append((name, os.path.relpath(self.top, folder)))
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
def open_commit(
    today: Project, snapshot: Snapshot, commit: str, newer: ProjectAtCommit | None = None
) -> Iterator[ProjectAtCommit]:
    config = today.config
    top = git.top_level(config.root)
    way_in = os.path.relpath(config.root.resolve(), top)
    files = {
        os.path.normpath(f"{way_in}/{name}")
        for name in (*(snapshot.files_at(commit) or ()), *snapshot.stamps)
    }
    folders = {str(part) for name in set(map(os.path.dirname, files)) for part in _with_parents(name)}
    problems: list[Problem] = []
    with project_at(config, commit, problems) as project:
        cases = Cases(project.config) if project else None
        yield ProjectAtCommit(commit, today, project, cases, problems, top, frozenset(files | folders), newer)


def at_commit(today: JobSpec, commit: ProjectAtCommit, resolver: Resolver) -> JobSpec:
    """Return the spec of a job that runs the commit's code alone, as a bisection does."""
    copy = _private_copy(today, commit)
    definition, notes = _definition_at(today, commit)
    spec = resolver.build(
        _defined_today(today, commit), today.options, at_commit=definition, commit=commit.hash, copy=copy
    )
    _check_code_can_follow(spec, today, commit)
    is_borrowed = definition is None or commit.newer is not None
    borrowed = today.definition_files if is_borrowed else ()
    return replace(spec, borrowed_files=borrowed, notes=(*notes, *commit.notes))


def against_commit(today: JobSpec, commit: ProjectAtCommit, resolver: Resolver) -> JobSpec:
    """Return the spec of a job in which the commit and the working tree take turns."""
    job, options, own = today.job, today.options, _defined_today(today, commit)
    copy = _private_copy(today, commit)
    definition, notes = _definition_at(today, commit)
    base = resolver.build(own, options, at_commit=definition, commit=commit.hash, side=BASE, copy=copy)
    head = resolver.build(own, options, copy=copy)
    if base.resources != head.resources:
        message = f"{job.id} has other nodes, GPUs or tasks at {commit.hash[:10]}"
        raise bad_input(message, "Both sides share one allocation. Leave this job out.", job.source)
    for side in (base, head):
        _check_code_can_follow(side, today, commit)

    theirs, ours = settings_digests(base), settings_digests(head)
    changed = [name for name in ours if ours[name] != theirs[name]]
    if own_changes := [name for name in changed if name != RUNNER_SETUP]:
        notes.append(f"the two sides differ in {some(own_changes, 4)}")
    shared = _shared_change(today, definition, commit, RUNNER_SETUP in changed)
    if shared:
        outcome = (
            "the golden is compared too" if today.golden_path else "there is no golden to show its effect"
        )
        notes.append(f"{shared}; {outcome}")
    if today.same_as:
        notes.append(f"SAME_AS was not checked: the base took the place of {today.same_as.job.id}")
    return replace(
        head,
        base=replace(base, borrowed_files=() if definition else today.definition_files),
        golden_path=today.golden_path if shared else None,
        shared_change=shared,
        notes=(*notes, *commit.notes),
    )


def _shared_change(
    today: JobSpec, base: Definition | None, commit: ProjectAtCommit, has_other_setup: bool
) -> str | None:
    """Describe a change that would reach both sides at once, so that comparing them cannot show it."""
    if has_other_setup:
        return (
            f"both sides ran after today's {RUNNER_SETUP.removeprefix('the ')}, which differs from the base's"
        )
    if not today.image:
        return None
    base_image = image_of(base.job, base.project, today.options) if base else None
    if base and base_image != image_of(today.job, commit.today, today.options):
        return f"both sides ran in today's image, although the base names {base_image or 'none'}"
    way_in = os.path.relpath(commit.today.config.root.resolve(), commit.top)
    names = set(named_paths(today.job, today.case))
    if commit.paths.isdisjoint(names | {os.path.normpath(f"{way_in}/{name}") for name in names}):
        return "its command names no file of the project, so both sides may have run the image's own code"
    return None


def _defined_today(spec: JobSpec, commit: ProjectAtCommit) -> Definition:
    return Definition(spec.job, spec.case, commit.today)


def _private_copy(today: JobSpec, commit: ProjectAtCommit) -> PrivateCopy:
    job = today.job
    if today.case.kind is TestType.RELEASE:
        hint = "Leave it out of the selection, or shorten it to a regular test."
        raise bad_input(f"{job.id} is a release test, which cannot run at another commit", hint, job.source)
    linked = tuple(_linked(commit))
    mounts, following = _mounts(today, commit, linked)
    mounted = {str(part) for mount in following for part in _with_parents(mount.source)}
    return PrivateCopy(
        tree=commit.top,
        spellings=commit.spellings,
        project=os.path.relpath(commit.today.config.root.resolve(), commit.top),
        paths=commit.paths,
        linked=linked,
        mounts=tuple(mounts),
        mounted=tuple(sorted(mounted - {"."})),
        mount_targets=tuple(mount.target for mount in following),
    )


def _with_parents(name: str) -> tuple[PurePosixPath, ...]:
    path = PurePosixPath(name)
    return (path, *path.parents)


def _definition_at(today: JobSpec, commit: ProjectAtCommit) -> tuple[Definition | None, list[str]]:
    """Return the job as the commit defines it, under today's rules, repeats and time limit, and notes."""
    project = commit.project
    rows = [row for row in project.jobs if row.id == today.job.id] if project else []
    row = next((row for row in rows if row.scope == today.job.scope), rows[0] if rows else None)
    why = f"has a fault ({commit.problems[0].position})" if commit.problems else "does not have this test"
    try:
        if row and project and commit.cases:
            job = replace(
                apply_options(row, today.options),
                n_repeat=today.job.n_repeat,
                time_limit=today.job.time_limit,
                platform=today.job.platform,
            )
            case = commit.cases.of(job, lightweight=today.case.lightweight)
            if case.kind is not TestType.RELEASE:
                checks = replace(today.case.checks, source=case.checks.source)
                case = replace(case, checks=checks, not_compared=today.case.not_compared)
                return Definition(job, case, project), []
    except InputError as error:
        why = f"has a fault in this test ({error.problems[0].message})"
    found = _definition_at(today, commit.newer)[0] if commit.newer else None
    whose = f"the definition of {commit.newer.hash[:10]}" if commit.newer and found else "today's definition"
    return found, [f"{commit.hash[:10]} {why}, so it ran {whose}"]


def _linked(commit: ProjectAtCommit) -> Iterator[str]:
    config = commit.today.config
    for setting in as_texts(config.document.get("linked_paths")):
        name = os.path.relpath(config.root.resolve() / setting, commit.top)
        if name in commit.paths or name.startswith(".."):
            message = f"linked_paths has '{setting}', which is no ignored file of this repository"
            raise bad_input(message, "List only what git ignores, such as data.", position_of(setting))
        if (commit.top / name).exists():
            yield name


def _mounts(spec: JobSpec, commit: ProjectAtCommit, linked: tuple[str, ...]) -> tuple[list[str], list[Mount]]:
    """The cluster's new setting, and those mounts that follow the code, with sources from its top."""
    cluster, root = spec.cluster, commit.today.config.root
    if not spec.image:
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


def _check_code_can_follow(side: JobSpec, today: JobSpec, commit: ProjectAtCommit) -> None:
    """Code that is the same on both sides would pass whatever has changed."""
    job, cluster, copy = side.job, today.cluster, side.copy
    assert copy is not None
    if today.runs_script_setup:
        message = f"{job.id} runs its script_setup, which puts code of its own choice in place"
        raise bad_input(message, f"Mount ${CODE_VARIABLE} there, and remove 'run_script_setup'.", job.source)
    commands = (job.recipe.command, job.recipe.script, *(step.command for step in side.case.steps))
    followed = list(copy.mount_targets)
    mounted = [entry.split(":")[:2][-1] for setting in cluster.common.mounts for entry in setting.split(",")]
    is_contained = job.recipe.is_for_container or today.image
    for text in filter(None, commands):
        if link := next(_links_to_code(text, copy), None):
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


def _links_to_code(command: str, copy: PrivateCopy) -> Iterator[str]:
    """The programs and paths in it that lie outside the working tree, and lead to a file of its code."""
    for name in re.findall(r"[\w~$./{}-]+", command):
        path = os.path.expanduser(os.path.expandvars(name))
        path = path if "/" in path else shutil.which(path) or ""
        if os.path.isabs(path) and os.path.isfile(path) and not _is_below(path, [str(copy.tree)]):
            is_spelt = name.startswith(tuple(copy.written_paths())) or "$" in name or "/" not in name
            follows = is_spelt and not os.path.islink(path)  # by the text of the command, or by its variable
            if not follows and os.path.relpath(os.path.realpath(path), copy.tree) in copy.paths:
                yield path


def _is_below(path: str, folders: list[str]) -> bool:
    return any(PurePosixPath(posixpath.normpath(path)).is_relative_to(folder) for folder in folders)
