"""SAME_AS: the job that another one is compared with."""

from __future__ import annotations

import contextlib

from ci_gen.base.errors import InputError, bad_input, suggest
from ci_gen.base.yamlfile import Map, key_of, position_of
from ci_gen.plan.case_loader import Cases
from ci_gen.plan.job import Job
from ci_gen.plan.layers import merge, section
from ci_gen.plan.project import Project


def reference_of(job: Job, project: Project, cases: Cases) -> Job | None:
    """Its row in the job's own scope, or else in any. Raises if there is none, or if links form a cycle."""
    chain = [job]
    while axes := cases.of(chain[-1]).same_as:
        reference = _find(chain[-1], axes, project, cases)
        ids = [link.id for link in chain]
        if reference.id in ids:
            cycle = " -> ".join([*ids[ids.index(reference.id) :], reference.id])
            raise _error(axes, f"SAME_AS goes round in a circle: {cycle}", "Take it out of one of them.")
        chain.append(reference)
    if len(chain) == 1:
        _check_not_itself(job, project, cases)
        return None
    if chain[1].fault:
        raise InputError(chain[1].fault)
    if chain[1].skip and not job.skip:
        message = f"SAME_AS names {chain[1].id}, which is skipped: it {chain[1].skip}"
        raise _error(cases.of(job).same_as, message, f"Give {job.id} the same 'requires'.")
    return chain[1]


def _find(job: Job, axes: Map, project: Project, cases: Cases) -> Job:
    name = tuple(axes.get(axis, job.axis(axis)) for axis in ("model", "test_case"))
    others = _other_axes(job, axes)
    rows = [
        row
        for row in cases.rows(project).get(name, ())
        if row.has_axes(axes) and _other_axes(row, axes) == others
    ]
    if not rows:
        raise _no_such_job(job, axes, project)
    scope = project.config.scope
    nearest = (
        [row for row in rows if row.scope == job.scope]
        or [row for row in rows if scope(row.scope).canonical == scope(job.scope).canonical]
        or rows
    )
    first = nearest[0]
    for other in nearest[1:]:
        if (other.tasks, other.nodes, other.gpus) != (first.tasks, first.nodes, first.gpus) or (
            other.recipe is not first.recipe
        ):
            message = f"SAME_AS fits rows of {first.id} that differ: at {first.source} and at {other.source}"
            raise _error(axes, message, f"Give it a row in scope '{job.scope}'.")
    return first


def _no_such_job(job: Job, axes: Map, project: Project) -> InputError:
    for axis, value in axes.items():
        known = {found for row in project.jobs if (found := row.axis(axis))}
        if not known:
            names = {"platform", *(name for row in project.jobs for name in row.id_values)}
            return bad_input(f"SAME_AS names no axis '{axis}'", suggest(axis, names), position_of(axis))
        if value is not None and value not in known:
            message = f"SAME_AS names no job: no row has the {axis} '{value}'"
            return bad_input(message, suggest(value, known), position_of(value))
    wanted = ", ".join(f"{axis} {value or '(none)'}" for axis, value in axes.items())
    return _error(
        axes,
        f"SAME_AS names no job: none is like {job.id} but for {wanted}",
        suggest(job.id, (row.id for row in project.jobs if row.has_axes(axes)), "With these values")
        + "\nAdd such a row to any scope, or name each axis that differs; 'AXIS: null' if it has none.",
    )


def _check_not_itself(job: Job, project: Project, cases: Cases) -> None:
    """A reference may share its SAME_AS with the jobs that name it. With no such job, it is a mistake."""
    case = cases.of(job)
    axes = merge(Map(), section(case.judged_step.settings, "SAME_AS"))
    if not axes or case.not_compared:
        return
    for other in project.jobs:
        with contextlib.suppress(InputError):
            if other.id != job.id and cases.of(other).same_as == axes:
                return
    message = f"SAME_AS names {job.id} itself, so nothing would be compared with it"
    raise _error(axes, message, "Name the job that it should match, by the axes in which that one differs.")


def _other_axes(job: Job, axes: Map) -> dict[str, str]:
    named = {"platforms" if axis == "platform" else axis for axis in axes}
    return {axis: value for axis, value in job.id_values.items() if axis not in named}


def _error(axes: Map, message: str, hint: str) -> InputError:
    return bad_input(message, hint, position_of(key_of(axes, next(iter(axes)))))
