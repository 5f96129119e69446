"""Choosing jobs. A value that nothing knows is an error; known values that select nothing are not."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from ci_gen.base.errors import InputError, Problem, bad_input, suggest
from ci_gen.base.text import matching
from ci_gen.plan.job import Job
from ci_gen.plan.project import Project


@dataclass(frozen=True)
class Selection:
    """An empty value means not given."""

    ids: tuple[str, ...] = ()
    scope: str = ""
    environment: str = ""
    platform: str = ""
    model: str = ""
    test_case: str = ""
    test_cases: str = ""
    tag: str = ""
    cadence: str = ""
    suite: str = ""
    skip_suite: str = ""
    changed_since: str = ""
    shard: tuple[int, int] | None = None


def select(project: Project, selection: Selection, also_known: Project | None = None) -> list[Job]:
    """The matching rows, one for each scope. `changed_since` and `shard` are left to the caller."""
    config = project.config
    everything = (*project.jobs, *(also_known.jobs if also_known else ()))
    filters: list[tuple[str, str, Callable[[Job], Iterable[str | None]], Iterable[str]]] = [
        ("environment", selection.environment, lambda job: [job.environment], config.environments),
        ("platform", selection.platform, lambda job: [job.platform.name], config.platforms),
        ("model", selection.model, lambda job: [job.model], ()),
        ("test case", selection.test_case, lambda job: [job.test_case], ()),
        ("test case", selection.test_cases, lambda job: [job.test_case], ()),
        ("tag", selection.tag, lambda job: [job.tag], ()),
        ("cadence", selection.cadence, lambda job: job.cadence, _configured_cadences(project)),
        ("suite", selection.suite, lambda job: job.block.suites, ()),
    ]
    jobs = list(project.jobs)
    for kind, given, values_of, configured in filters:
        if given and given != "all":
            known = {value for job in everything for value in values_of(job) if value} | set(configured)
            wanted = _matches(kind, given, known)
            jobs = [job for job in jobs if not wanted.isdisjoint(values_of(job))]
    if selection.scope:
        known = {job.scope for job in everything} | config.scopes.keys()
        canonical = {config.scope(name).canonical for name in _matches("scope", selection.scope, known)}
        wanted = {name for name in known if config.scope(name).canonical in canonical}
        jobs = [job for job in jobs if job.scope in wanted]
    named: set[str] = set()
    if selection.ids:
        known = {job.id for job in everything}
        named = known.intersection(selection.ids)
        wanted = {match for given in selection.ids for match in _glob("id", given, known)}
        jobs = [job for job in jobs if job.id in wanted]
    off = _suites_off(project, selection, everything)
    return [job for job in jobs if job.id in named or off.isdisjoint(job.block.suites)] if off else jobs


def distinct(jobs: Sequence[Job], scope: str = "") -> list[Job]:
    """One job an id. Rows that differ only in scope run once; rows that differ in more need --scope."""
    rows_by_id: dict[str, list[Job]] = {}
    for job in jobs:
        rows_by_id.setdefault(job.id, []).append(job)
    chosen, problems = [], []
    for rows in rows_by_id.values():
        first, *others = [job for job in rows if job.scope == scope] or rows
        chosen.append(first)
        for other in others:
            if setting := _first_difference(first, other):
                message = f"{first.id} has another {setting} in scope '{first.scope}' than in '{other.scope}'"
                problems.append(Problem(message, "Choose one with --scope.", other.source))
                break
    if problems:
        raise InputError(*problems[:3])
    return chosen


def take_shard(jobs: Sequence[Job], shard: tuple[int, int] | None) -> list[Job]:
    if shard is None:
        return list(jobs)
    index, count = shard
    mine = set(sorted({job.id for job in jobs})[index - 1 :: count])
    return [job for job in jobs if job.id in mine]


def refuse_faulty(jobs: Iterable[Job]) -> None:
    if faults := [job.fault for job in jobs if job.fault]:
        raise InputError(*faults)


def _first_difference(one: Job, other: Job) -> str | None:
    for setting in ("n_repeat", "time_limit", "nodes", "gpus", "tasks_per_node", "skip"):
        if getattr(one, setting) != getattr(other, setting):
            return setting
    if one.blocking != other.blocking:
        return "allow_failure or quarantine"
    if one.recipe is not other.recipe:
        return "recipe"
    return "value of {scope}" if "scope" in one.recipe.placeholders else None


def _suites_off(project: Project, selection: Selection, everything: Iterable[Job]) -> set[str]:
    known = {suite for job in everything for suite in job.block.suites}
    off = {name for name, on in project.config.suites.items() if not on}
    if selection.suite:
        off -= _matches("suite", selection.suite, known)
    return off | (_matches("suite", selection.skip_suite, known) if selection.skip_suite else set())


def _configured_cadences(project: Project) -> set[str]:
    config = project.config
    return {*config.default_cadence, *(name for scope in config.scopes.values() for name in scope.cadence)}


def _matches(kind: str, given: str, known: Collection[str]) -> set[str]:
    """An exact name comes first, so that one with a comma or a star can be selected."""
    if given in known:
        return {given}
    if given == "all":
        return set(known)
    parts = [part.strip() for part in given.split(",") if part.strip()] or [given]
    return {match for part in parts for match in _glob(kind, part, known)}


def _glob(kind: str, pattern: str, known: Collection[str]) -> list[str]:
    if matches := matching(pattern, known):
        return matches
    raise bad_input(f"unknown {kind} '{pattern}'", suggest(pattern, known))
