"""Finds the reference job that a model config's SAME_AS names."""

from __future__ import annotations

import contextlib

from ci_gen.base.errors import InputError, ProblemCode, bad_input, suggest
from ci_gen.base.message import Message
from ci_gen.base.yamlfile import Map, position_of
from ci_gen.plan.case_loader import CaseLoader
from ci_gen.plan.config import Config
from ci_gen.plan.extends import merge, section
from ci_gen.plan.job import Job
from ci_gen.plan.project import Project


def reference_of(job: Job, project: Project, cases: CaseLoader) -> Job | None:
    """Return the job that this one is compared with, or None if SAME_AS names no other job.

    It is the row in the job's own scope, or else in any.
    Raise if there is no such row, if it cannot run, or if references form a cycle.
    """
    chain = _follow_references(job, project, cases)
    if len(chain) == 1:
        _check_not_own_reference(job, project, cases)
        return None

    reference = chain[1]
    if reference.fault:
        raise InputError(reference.fault)
    if reference.skip and not job.skip:
        message = f"SAME_AS names {reference.id}, which is skipped: it {reference.skip}"
        raise _same_as_error(cases.of(job).same_as, message, f"Give {job.id} the same 'requires'.")
    return reference


def _follow_references(job: Job, project: Project, cases: CaseLoader) -> list[Job]:
    """Return the job, its reference, that job's reference, and so on. Raise if they form a cycle."""
    chain = [job]
    while True:
        axes = cases.of(chain[-1]).same_as
        if not axes:
            return chain
        reference = _find_reference(chain[-1], axes, project, cases)
        ids = [link.id for link in chain]
        if reference.id in ids:
            cycle = " -> ".join([*ids[ids.index(reference.id) :], reference.id])
            message = f"SAME_AS goes round in a circle: {cycle}"
            raise _same_as_error(axes, message, "Take it out of one of them.")
        chain.append(reference)


def _find_reference(job: Job, axes: Map, project: Project, cases: CaseLoader) -> Job:
    """Return the row that has the values in `axes`, and the job's own values on all other axes."""
    model = axes.get("model", job.model)
    test_case = axes.get("test_case", job.test_case)
    candidates = cases.rows(project).get((model, test_case), [])
    other_axes = _other_axes(job, axes)
    rows = [row for row in candidates if row.has_axes(axes) and _other_axes(row, axes) == other_axes]
    if not rows:
        raise _no_such_job_error(job, axes, project)

    first, *others = _in_nearest_scope(rows, job.scope, project.config)
    for other in others:
        has_same_size = (other.tasks, other.nodes, other.gpus) == (first.tasks, first.nodes, first.gpus)
        if not has_same_size or other.recipe is not first.recipe:
            message = Message.of(
                ProblemCode.UNCLEAR_SAME_AS,
                "SAME_AS fits rows of {id} that differ: at {first} and at {other}",
                id=first.id,
                first=first.source,
                other=other.source,
            )
            raise _same_as_error(axes, message, f"Give it a row in scope '{job.scope}'.")
    return first


def _in_nearest_scope(rows: list[Job], scope: str, config: Config) -> list[Job]:
    """Return the rows in this scope, or else those in an alias of it, or else all."""
    in_scope = [row for row in rows if row.scope == scope]
    if in_scope:
        return in_scope
    canonical = config.scope(scope).canonical
    in_alias = [row for row in rows if config.scope(row.scope).canonical == canonical]
    return in_alias or rows


def _other_axes(job: Job, axes: Map) -> dict[str, str]:
    """Return the values in the job's id, except those of the axes that SAME_AS names."""
    named = set(axes)
    if "platform" in named:
        named.add("platforms")  # the axis's name in a recipe
    return {axis: value for axis, value in job.id_values.items() if axis not in named}


def _no_such_job_error(job: Job, axes: Map, project: Project) -> InputError:
    """Return the error for a SAME_AS that fits no row. It points to an unknown axis or value if it can."""
    for axis, value in axes.items():
        known_values = _values_of_axis(axis, project)
        if not known_values:
            known_axes = {"platform"}
            for row in project.jobs:
                known_axes.update(row.id_values)
            return bad_input(f"SAME_AS names no axis '{axis}'", suggest(axis, known_axes), position_of(axis))
        if value is not None and value not in known_values:
            message = f"SAME_AS names no job: no row has the {axis} '{value}'"
            return bad_input(message, suggest(value, known_values), position_of(value))

    wanted = ", ".join(f"{axis} {value or '(none)'}" for axis, value in axes.items())
    message = f"SAME_AS names no job: none is like {job.id} but for {wanted}"
    similar_ids = [row.id for row in project.jobs if row.has_axes(axes)]
    hint = suggest(job.id, similar_ids, "With these values")
    hint += "\nAdd such a row to any scope, or name each axis that differs; 'AXIS: null' if it has none."
    return _same_as_error(axes, message, hint)


def _values_of_axis(axis: str, project: Project) -> set[str]:
    values = set()
    for row in project.jobs:
        value = row.axis(axis)
        if value:
            values.add(value)
    return values


def _check_not_own_reference(job: Job, project: Project, cases: CaseLoader) -> None:
    """Raise if the job's SAME_AS names the job itself, and no other job has the same setting.

    A reference may share its model config, and so its SAME_AS, with the jobs that name it.
    """
    case = cases.of(job)
    axes = merge(Map(), section(case.judged_step.settings, "SAME_AS"))
    if not axes or case.not_compared:
        return
    for other in project.jobs:
        with contextlib.suppress(InputError):
            if other.id != job.id and cases.of(other).same_as == axes:
                return
    message = f"SAME_AS names {job.id} itself, so nothing would be compared with it"
    hint = "Name the job that it should match, by the axes in which that one differs."
    raise _same_as_error(axes, message, hint)


def _same_as_error(axes: Map, message: str, hint: str) -> InputError:
    """Return an error that points to the first axis under SAME_AS."""
    first_axis = next(iter(axes))
    return bad_input(message, hint, position_of(first_axis))
