"""A job at another commit: its definition there, and what differs from today's."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ci_gen.base.errors import InputError, bad_input
from ci_gen.base.scalars import as_texts
from ci_gen.base.text import some
from ci_gen.base.yamlfile import position_of
from ci_gen.plan.at_commit import ProjectAtCommit
from ci_gen.plan.case import TestType, shell_commands
from ci_gen.plan.case_files import is_golden_name
from ci_gen.plan.change_impact import named_paths
from ci_gen.plan.digests import NOT_OF_THE_JOB, RUNNER_SETUP, definition_digests, settings_digests
from ci_gen.plan.fixed_code import check_code_can_follow
from ci_gen.plan.options import apply_options, image_of
from ci_gen.plan.private_copy import PrivateCopy, plan_copy
from ci_gen.plan.shared_changes import changed_artifacts, changed_cluster_settings
from ci_gen.plan.spec import BASE, Definition, JobSpec, Resolver


def at_commit(today: JobSpec, commit: ProjectAtCommit, resolver: Resolver, as_today: bool = False) -> JobSpec:
    """Return the spec of a job that runs the commit's code alone, as a bisection does.

    With `as_today`, it runs today's definition of the test even if the commit has its own.
    """
    copy = _isolated_copy(today, commit)
    definition, notes = (None, []) if as_today else definition_at(today, commit)
    own = Definition(today.job, today.case, commit.today)
    spec = resolver.build(own, today.options, at_commit=definition, commit=commit.hash, copy=copy)
    check_code_can_follow(spec, today)
    if definition is None:
        test_files = _test_files(today, commit)
        borrowed = [name for name in test_files if as_today or name not in commit.files]
        spec = replace(spec, borrowed_files=(*borrowed, *_newer_helpers(today, commit)))
    return replace(spec, notes=(*notes, *commit.notes))


def beside_commit(today: JobSpec, commit: ProjectAtCommit, resolver: Resolver) -> JobSpec:
    """Return the spec of a job that runs the working tree alone, in the same way as the commit's would."""
    own = Definition(today.job, today.case, commit.today)
    spec = resolver.build(own, today.options, copy=_isolated_copy(today, commit))
    check_code_can_follow(spec, today)
    return spec


def against_commit(today: JobSpec, commit: ProjectAtCommit, resolver: Resolver) -> JobSpec:
    """Return the spec of a job in which the commit and the working tree take turns."""
    job, options = today.job, today.options
    own = Definition(job, today.case, commit.today)
    copy = _isolated_copy(today, commit)
    definition, notes = definition_at(today, commit)
    base = resolver.build(own, options, at_commit=definition, commit=commit.hash, side=BASE, copy=copy)
    head = resolver.build(own, options, copy=copy)
    if base.resources != head.resources:
        message = f"{job.id} has other nodes, GPUs or tasks at {commit.hash[:10]}"
        raise bad_input(message, "Both sides share one allocation. Leave this job out.", job.source)
    for side in (base, head):
        check_code_can_follow(side, today)
    if definition is None:
        borrowed = [name for name in _test_files(today, commit) if name not in commit.files]
        base = replace(base, borrowed_files=tuple(borrowed))

    base_settings, head_settings = settings_digests(base), settings_digests(head)
    changed = [name for name in head_settings if head_settings[name] != base_settings[name]]
    own_changes = [name for name in changed if name != RUNNER_SETUP]
    if own_changes:
        notes.append(f"the two sides differ in {some(own_changes, 4)}")
    if today.same_as:
        notes.append(f"SAME_AS was not checked: the base took the place of {today.same_as.job.id}")
    return replace(
        head,
        base=base,
        golden_path=today.golden_path,
        shared_change=_shared_change(today, definition, commit, RUNNER_SETUP in changed),
        changed_requirements=commit.changed_requirements,
        notes=(*notes, *commit.notes),
    )


def definition_at(today: JobSpec, commit: ProjectAtCommit) -> tuple[Definition | None, list[str]]:
    """Return the job as the commit defines it, under today's rules, repeats and time limit.

    If the commit has no usable definition, return None and a note that says so.
    """
    project = commit.project
    rows = [row for row in project.jobs if row.id == today.job.id] if project else []
    rows.sort(key=lambda row: row.scope != today.job.scope)
    why = f"has a fault ({commit.problems[0].position})" if commit.problems else "does not have this test"
    if rows and project and commit.cases:
        job = replace(
            apply_options(rows[0], today.options),
            n_repeat=today.job.n_repeat,
            time_limit=today.job.time_limit,
            platform=today.job.platform,
        )
        try:
            case = commit.cases.of(job, lightweight=today.case.lightweight)
        except InputError as error:
            why = f"has a fault in this test ({error.problems[0].message})"
        else:
            if case.kind is not TestType.RELEASE:
                checks = replace(today.case.checks, source=case.checks.source)
                case = replace(case, checks=checks, not_compared=today.case.not_compared)
                return Definition(job, case, project), []
    return None, [f"{commit.hash[:10]} {why}, so it ran today's definition"]


def is_defined_as_today(today: JobSpec, commit: ProjectAtCommit) -> bool:
    """Say whether the test runs the same commands with the same files of its own at the commit as today."""
    definition, _ = definition_at(today, commit)
    if definition is None:
        return True
    root = commit.today.config.root.resolve()
    definitions = {os.path.relpath(path.resolve(), root) for path in today.definition_files}
    other_files = set(_test_files(today, commit)) - definitions
    has_same_files = all(
        commit.files.get(name) == commit.working_tree.files.get(name) for name in other_files
    )
    own_digests = definition_digests(definition.job, definition.case)
    return has_same_files and own_digests == definition_digests(today.job, today.case)


def _test_files(today: JobSpec, commit: ProjectAtCommit) -> list[str]:
    """Return the working tree's files that define the test, and the others in its folder."""
    root = commit.today.config.root.resolve()
    definitions = {os.path.relpath(path.resolve(), root) for path in today.definition_files}
    folder = os.path.relpath(today.case.folder.resolve(), root) if today.case.folder else None
    return [
        name
        for name in commit.working_tree.stamps
        if name in definitions or (name.startswith(f"{folder}/") and not is_golden_name(Path(name).name))
    ]


def _newer_helpers(today: JobSpec, commit: ProjectAtCommit) -> list[str]:
    """Return the files that the test names and the commit lacks.

    A renamed file is left out. It may be the trainer, and today's version would hide the commit's.
    """
    named = set(named_paths(today.job, today.case)) & commit.working_tree.stamps.keys()
    return sorted(name for name in named if name not in commit.files and name not in commit.renamed_since)


def _shared_change(
    today: JobSpec, base: Definition | None, commit: ProjectAtCommit, has_other_setup: bool
) -> str | None:
    """Describe a change of settings that reaches both sides at once, so that comparing them misses it."""
    if has_other_setup:
        return "both sides ran after today's runner set-up in ci-gen.yaml, which differs from the base's"
    if commit.unfetched_submodules:
        return f"the submodule {some(commit.unfetched_submodules, 3)} changed, but neither side has its files"
    if commit.project:
        configs = (commit.project.config, commit.today.config)
        keys = changed_cluster_settings(today.cluster.name, *configs, keys_to_ignore=NOT_OF_THE_JOB)
        if keys:
            return f"both sides ran with today's {some(keys, 4)} of the cluster, although the base has others"
    if not today.image:
        return None
    if base:
        base_image = image_of(base.job, base.project, today.options)
        if base_image != image_of(today.job, commit.today, today.options):
            return f"both sides ran in today's image, although the base names {base_image or 'none'}"
        if changed_artifacts(base.job, today.job):
            return "both sides ran with today's artifacts, although the base names others"
    names = set(named_paths(today.job, today.case))
    names |= {os.path.normpath(f"{commit.code.project}/{name}") for name in names}
    if commit.code.names.isdisjoint(names):
        return "its command names no file of the project, so both sides may have run the image's own code"
    return None


def _isolated_copy(today: JobSpec, commit: ProjectAtCommit) -> PrivateCopy:
    job = today.job
    if today.case.kind is TestType.RELEASE:
        hint = "Leave it out of the selection, or shorten it to a regular test."
        raise bad_input(f"{job.id} is a release test, which cannot run at another commit", hint, job.source)
    commands = shell_commands(job, today.case)
    linked = tuple(_linked_paths(commit))
    copy = plan_copy(commit.code, today.cluster, bool(today.image), commands, is_isolated=True, linked=linked)
    return replace(copy, import_roots=commit.import_roots)


def _linked_paths(commit: ProjectAtCommit) -> Iterator[str]:
    config, code = commit.today.config, commit.code
    for setting in as_texts(config.document.get("linked_paths")):
        name = os.path.relpath(config.root.resolve() / setting, code.top)
        if name in code.names or name.startswith(".."):
            message = f"linked_paths has '{setting}', which is no ignored file of this repository"
            raise bad_input(message, "List only what git ignores, such as data.", position_of(setting))
        if (code.top / name).exists():
            yield name
