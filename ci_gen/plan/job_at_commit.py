"""Builds the specs of a job that runs the code of another commit, for --against, `bisect` and `explain`.

Throughout, `today` is the job as the working tree defines it.
A job whose commands would run the same code at every commit is refused, since it would pass any change.
"""

from __future__ import annotations

import logging
import os
import posixpath
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

from ci_gen.base.errors import InputError, bad_input
from ci_gen.base.scalars import as_texts
from ci_gen.base.text import list_some
from ci_gen.base.yamlfile import position_of
from ci_gen.clusters.containers import CODE_VARIABLE
from ci_gen.plan.case import TestType, shell_commands
from ci_gen.plan.case_files import is_golden_name
from ci_gen.plan.change_impact import named_paths
from ci_gen.plan.digests import IGNORED_CLUSTER_KEYS, RUNNER_SETUP, definition_digests, settings_digests
from ci_gen.plan.job import Job
from ci_gen.plan.options import apply_options, image_of
from ci_gen.plan.private_copy import CodePaths, PrivateCopy, mount_entries, plan_copy
from ci_gen.plan.project import Project
from ci_gen.plan.project_at_commit import ProjectAtCommit
from ci_gen.plan.resolver import Definition, Resolver
from ci_gen.plan.shared_changes import changed_cluster_settings
from ci_gen.plan.spec import BASE, JobSpec

logger = logging.getLogger(__name__)

# An absolute path in a command. The groups are a `cd` before it, if there is one, and the path.
_ABSOLUTE_PATH = re.compile(r"""(?:(\bcd )|^|[\s=(]) *["']?(/[\w./-]+)""")


def at_commit(today: JobSpec, commit: ProjectAtCommit, resolver: Resolver, as_today: bool = False) -> JobSpec:
    """Return the spec of a job that runs the commit's code alone, as a bisection does.

    With `as_today`, it runs today's definition of the test even if the commit has its own.
    """
    copy = _isolated_copy(today, commit)
    definition = None
    notes: list[str] = []
    if not as_today:
        definition = _definition_at(today, commit, notes)
    current = Definition(today.job, today.case, commit.today)
    spec = resolver.build(current, today.options, at_commit=definition, commit=commit.hash, copy=copy)
    _check_code_comes_from_copy(spec, today)

    if definition is None:
        borrowed = _test_files(today, commit)
        if not as_today:
            borrowed = [name for name in borrowed if name not in commit.files]
        spec = replace(spec, borrowed_files=(*borrowed, *_newer_named_files(today, commit)))
    return replace(spec, notes=(*notes, *commit.notes))


def spec_of_working_tree(today: JobSpec, commit: ProjectAtCommit, resolver: Resolver) -> JobSpec:
    """Return the spec of a job that runs the working tree alone, in the same way as the commit's would."""
    current = Definition(today.job, today.case, commit.today)
    spec = resolver.build(current, today.options, copy=_isolated_copy(today, commit))
    _check_code_comes_from_copy(spec, today)
    return spec


def spec_against_commit(today: JobSpec, commit: ProjectAtCommit, resolver: Resolver) -> JobSpec:
    """Return the spec of a job in which the commit, the base, and the working tree take turns."""
    copy = _isolated_copy(today, commit)
    notes: list[str] = []
    definition = _definition_at(today, commit, notes)
    current = Definition(today.job, today.case, commit.today)
    base = resolver.build(
        current, today.options, at_commit=definition, commit=commit.hash, side=BASE, copy=copy
    )
    head = resolver.build(current, today.options, copy=copy)
    if base.resources != head.resources:
        message = f"{today.job.id} has other nodes, GPUs or tasks at {commit.hash[:10]}"
        raise bad_input(message, "Both sides share one allocation. Leave this job out.", today.job.source)
    _check_code_comes_from_copy(base, today)
    _check_code_comes_from_copy(head, today)
    if definition is None:
        borrowed = [name for name in _test_files(today, commit) if name not in commit.files]
        base = replace(base, borrowed_files=tuple(borrowed))

    base_digests = settings_digests(base)
    head_digests = settings_digests(head)
    changed = [name for name in head_digests if head_digests[name] != base_digests[name]]
    # Both sides run after today's set-up, so that is no difference between them.
    differences = [name for name in changed if name != RUNNER_SETUP]
    if differences:
        notes.append(f"the two sides differ in {list_some(differences, 4)}")
    if today.same_as:
        notes.append(f"SAME_AS was not checked: the base took the place of {today.same_as.job.id}")
    return replace(
        head,
        base=base,
        golden_path=today.golden_path,
        shared_change=_shared_change(today, definition, commit, has_other_setup=RUNNER_SETUP in changed),
        changed_requirements=commit.changed_requirements,
        notes=(*notes, *commit.notes),
    )


def is_defined_as_today(today: JobSpec, commit: ProjectAtCommit) -> bool:
    """Return whether the test has the same commands, and the same files in its folder, at the commit."""
    definition = _definition_at(today, commit, notes=[])
    if definition is None:
        return True  # It would run today's definition.
    other_files = set(_test_files(today, commit)) - _definition_files(today, commit)
    for name in other_files:
        if commit.files.get(name) != commit.working_tree.files.get(name):
            return False
    return definition_digests(definition.job, definition.case) == definition_digests(today.job, today.case)


def _definition_at(today: JobSpec, commit: ProjectAtCommit, notes: list[str]) -> Definition | None:
    """Return the job as the commit defines it, under today's rules, repeats and time limit.

    If the commit has no usable definition, return None, and add a note that says why to `notes`.
    """
    reason = "does not have this test"
    if commit.problems:
        reason = f"has a fault ({commit.problems[0].position})"

    row = _find_row(today.job, commit.project)
    if row and commit.project and commit.cases:
        job = replace(
            apply_options(row, today.options),
            n_repeat=today.job.n_repeat,
            time_limit=today.job.time_limit,
            platform=today.job.platform,
        )
        try:
            case = commit.cases.of(job, lightweight=today.case.lightweight)
        except InputError as error:
            reason = f"has a fault in this test ({error.problems[0].message})"
        else:
            if case.kind is not TestType.RELEASE:
                checks = replace(today.case.checks, source=case.checks.source)
                case = replace(case, checks=checks, not_compared=today.case.not_compared)
                return Definition(job, case, commit.project)

    logger.debug("%s has no usable definition at %s; using today's", today.job.id, commit.hash[:10])
    notes.append(f"{commit.hash[:10]} {reason}, so it ran today's definition")
    return None


def _find_row(job: Job, project: Project | None) -> Job | None:
    """Return the project's row with the job's id, preferring the one in the job's scope."""
    if project is None:
        return None
    rows = [row for row in project.jobs if row.id == job.id]
    if not rows:
        return None
    for row in rows:
        if row.scope == job.scope:
            return row
    return rows[0]


def _definition_files(today: JobSpec, commit: ProjectAtCommit) -> set[str]:
    """Return today's recipe and model config and their parents, as paths from the project's root."""
    root = commit.today.config.root.resolve()
    return {os.path.relpath(path.resolve(), root) for path in today.definition_files}


def _test_files(today: JobSpec, commit: ProjectAtCommit) -> list[str]:
    """Return the working tree's files that define the test, and the others in its folder except goldens."""
    definitions = _definition_files(today, commit)
    folder = None
    if today.case.folder:
        folder = os.path.relpath(today.case.folder.resolve(), commit.today.config.root.resolve())

    names = []
    for name in commit.working_tree.stamps:
        is_in_folder = folder is not None and name.startswith(f"{folder}/")
        if name in definitions or (is_in_folder and not is_golden_name(Path(name).name)):
            names.append(name)
    return names


def _newer_named_files(today: JobSpec, commit: ProjectAtCommit) -> list[str]:
    """Return the working tree's files that the test names and the commit lacks.

    A renamed file is left out. It may be the trainer, and today's version would hide the commit's.
    """
    named = set(named_paths(today.job, today.case)) & commit.working_tree.stamps.keys()
    return sorted(name for name in named if name not in commit.files and name not in commit.renamed_since)


def _shared_change(
    today: JobSpec, base: Definition | None, commit: ProjectAtCommit, has_other_setup: bool
) -> str | None:
    """Describe a change that affects both sides at once, so that comparing them misses it, or return None."""
    if has_other_setup:
        return "both sides ran after today's runner set-up in ci-gen.yaml, which differs from the base's"
    if commit.unfetched_submodules:
        submodules = list_some(commit.unfetched_submodules, 3)
        return f"the submodule {submodules} changed, but neither side has its files"
    if commit.project:
        old_config = commit.project.config
        keys = changed_cluster_settings(
            today.cluster.name, old_config, commit.today.config, IGNORED_CLUSTER_KEYS
        )
        if keys:
            settings = list_some(keys, 4)
            return f"both sides ran with today's {settings} of the cluster, although the base has others"
    if not today.image:
        return None

    # One allocation has only today's image, and can mount only today's artifacts.
    if base:
        base_image = image_of(base.job, base.project, today.options)
        if base_image != image_of(today.job, commit.today, today.options):
            return f"both sides ran in today's image, although the base names {base_image or 'none'}"
        if dict(base.job.recipe.artifacts) != dict(today.job.recipe.artifacts):
            return "both sides ran with today's artifacts, although the base names others"
    names = set(named_paths(today.job, today.case))
    names_from_top = {os.path.normpath(f"{commit.code.project}/{name}") for name in names}
    if commit.code.names.isdisjoint(names | names_from_top):
        return "its command names no file of the project, so both sides may have run the image's own code"
    return None


def _isolated_copy(today: JobSpec, commit: ProjectAtCommit) -> PrivateCopy:
    """Plan the copy in which one version of the code runs. Raise for a release test."""
    job = today.job
    if today.case.kind is TestType.RELEASE:
        hint = "Leave it out of the selection, or shorten it to a regular test."
        raise bad_input(f"{job.id} is a release test, which cannot run at another commit", hint, job.source)
    commands = shell_commands(job, today.case)
    linked = tuple(_linked_paths(commit))
    copy = plan_copy(commit.code, today.cluster, bool(today.image), commands, is_isolated=True, linked=linked)
    return replace(copy, import_roots=commit.import_roots)


def _linked_paths(commit: ProjectAtCommit) -> Iterator[str]:
    """Yield the `linked_paths` that exist, from the top of the code. Raise if git does not ignore one."""
    config = commit.today.config
    code = commit.code
    for setting in as_texts(config.document.get("linked_paths")):
        name = os.path.relpath(config.root.resolve() / setting, code.top)
        if name in code.names or name.startswith(".."):
            message = f"linked_paths has '{setting}', which is no ignored file of this repository"
            raise bad_input(message, "List only what git ignores, such as data.", position_of(setting))
        if (code.top / name).exists():
            yield name


def _check_code_comes_from_copy(side: JobSpec, today: JobSpec) -> None:
    """Raise if one of the side's commands would run code that lies outside its copy."""
    job = side.job
    assert side.copy is not None
    if today.runs_script_setup:
        message = f"{job.id} runs its script_setup, which puts code of its own choice in place"
        raise bad_input(message, f"Mount ${CODE_VARIABLE} there, and remove 'run_script_setup'.", job.source)

    step_commands = [step.command for step in side.case.steps]
    for command in (job.recipe.command, job.recipe.script, *step_commands):
        if command:
            _check_command_uses_copy(command, job, side.copy, today)


def _check_command_uses_copy(command: str, job: Job, copy: PrivateCopy, today: JobSpec) -> None:
    """Raise if the command reaches code through a link to the working tree, or by a fixed absolute path."""
    position = position_of(command) or job.source
    paths_to_copy = [*copy.aliases, *(mount.target for mount in copy.followed_mounts)]
    for link in _links_to_working_tree(command, copy.code):
        if not _is_below(link, paths_to_copy):
            message = f"{job.id} runs {link}, which is a link to the working tree's code at every commit"
            raise bad_input(message, "Give a path from the project's root.", position)

    runs_in_image = job.recipe.is_for_container or today.image
    outside_image = ["/tmp", *(_mount_target(entry) for entry in mount_entries(today.cluster))]
    # The run script redirects the working tree's own path to the copy.
    redirected_command = command.replace(str(copy.code.top), ".")
    for cd, path in _ABSOLUTE_PATH.findall(redirected_command):
        if _is_below(path, paths_to_copy):
            continue
        enters_image_folder = cd and runs_in_image and not _is_below(path, outside_image)
        if enters_image_folder or _looks_like_project_script(path, copy.code):
            message = f"{job.id} takes its code from {path}, which is the same at every commit"
            hint = f"Give a path from the project's root, or mount ${CODE_VARIABLE} there."
            raise bad_input(message, hint, position)


def _mount_target(entry: str) -> str:
    """Return the path in the container of a mount written as SOURCE[:TARGET[:OPTIONS]]."""
    source, *rest = entry.split(":")
    if rest:
        return rest[0]
    return source


def _looks_like_project_script(path: str, code: CodePaths) -> bool:
    """Return whether an absolute path ends like the path of one of the code's scripts."""
    if not path.endswith((".py", ".sh")):
        return False
    parts = path.split("/")
    endings = ["/".join(parts[start:]) for start in range(1, len(parts))]
    return not code.names.isdisjoint(endings)


def _links_to_working_tree(command: str, code: CodePaths) -> Iterator[str]:
    """Yield the command's programs and files that lie outside the working tree and lead to its code."""
    for word in re.findall(r"[\w~$./{}-]+", command):
        path = os.path.expanduser(os.path.expandvars(word))
        if "/" not in path:
            path = shutil.which(path) or ""
        if not os.path.isabs(path) or not os.path.isfile(path):
            continue
        if _is_below(path, [str(code.top)]):
            continue
        # The run script redirects the command's own text, its variables and PATH.
        is_redirected = word.startswith(tuple(code.written_paths())) or "$" in word or "/" not in word
        if is_redirected and not os.path.islink(path):
            continue
        target = os.path.relpath(os.path.realpath(path), code.top)
        if target in code.names:
            yield path


def _is_below(path: str, folders: Iterable[str]) -> bool:
    """Return whether the path is one of the folders, or lies in one."""
    normalized = PurePosixPath(posixpath.normpath(path))
    return any(normalized.is_relative_to(folder) for folder in folders)
