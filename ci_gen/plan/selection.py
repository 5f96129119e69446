"""Chooses the rows that the command line asks for.

A value that appears nowhere in the project is an error. Known values that together select nothing are not.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from ci_gen.base.errors import InputError, Problem, bad_input, suggest
from ci_gen.base.text import matching
from ci_gen.plan.config import Config
from ci_gen.plan.job import Job
from ci_gen.plan.project import Project

logger = logging.getLogger(__name__)

_MAX_CONFLICTS_SHOWN = 3


@dataclass(frozen=True)
class Selection:
    """The command line's ids and selection flags. An empty value means not given."""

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


@dataclass(frozen=True)
class _Filter:
    """A flag that keeps the rows which have one of the values that it names."""

    kind: str  # what a message calls its values
    given: str
    values_of: Callable[[Job], Iterable[str | None]]
    configured: Iterable[str] = ()  # values that ci-gen.yaml defines, valid even if no row has them


def select(project: Project, selection: Selection, also_known: Project | None = None) -> list[Job]:
    """Return the matching rows, one for each scope. `changed_since` and `shard` are left to the caller.

    A value that only the rows of `also_known` have is not an error.
    """
    known_rows = project.jobs
    if also_known:
        known_rows += also_known.jobs

    jobs = list(project.jobs)
    for row_filter in _filters(selection, project.config):
        jobs = _apply_filter(row_filter, jobs, known_rows)
    if selection.scope:
        scopes = _scopes_with_aliases(selection.scope, project.config, known_rows)
        jobs = [job for job in jobs if job.scope in scopes]
    if selection.ids:
        ids = _match_any("id", selection.ids, {job.id for job in known_rows})
        jobs = [job for job in jobs if job.id in ids]

    disabled = _disabled_suites(selection, project.config, known_rows)
    if disabled:
        logger.debug("leaving out the suites %s", ", ".join(sorted(disabled)))
        # A job that is named by its exact id runs even if its suite is off.
        exact_ids = set(selection.ids)
        jobs = [job for job in jobs if job.id in exact_ids or disabled.isdisjoint(job.block.suites)]
    logger.debug("selected %d of %d rows", len(jobs), len(project.jobs))
    return jobs


def one_row_per_id(jobs: Sequence[Job], scope: str = "") -> list[Job]:
    """Return one row for each id, preferring the row whose scope is `scope`.

    Rows that differ only in their scope run once. Raise if they differ in more, and `scope` does not decide.
    """
    rows_by_id: dict[str, list[Job]] = {}
    for job in jobs:
        rows_by_id.setdefault(job.id, []).append(job)

    chosen = []
    problems = []
    for rows in rows_by_id.values():
        rows_in_scope = [job for job in rows if job.scope == scope]
        first, *others = rows_in_scope or rows
        chosen.append(first)
        for other in others:
            setting = _first_difference(first, other)
            if setting:
                message = f"{first.id} has another {setting} in scope '{first.scope}' than in '{other.scope}'"
                problems.append(Problem(message, "Choose one with --scope.", other.source))
                break
    if problems:
        raise InputError(*problems[:_MAX_CONFLICTS_SHOWN])
    return chosen


def take_shard(jobs: Sequence[Job], shard: tuple[int, int] | None) -> list[Job]:
    """Return the jobs of shard K of N, counted from 1. The sorted ids are dealt to the shards in turn."""
    if shard is None:
        return list(jobs)
    index, count = shard
    all_ids = sorted({job.id for job in jobs})
    shard_ids = set(all_ids[index - 1 :: count])
    return [job for job in jobs if job.id in shard_ids]


def check_jobs_can_run(jobs: Iterable[Job]) -> None:
    """Raise if one of the jobs has a problem, such as an unknown platform, that keeps it from running."""
    problems = [job.fault for job in jobs if job.fault]
    if problems:
        raise InputError(*problems)


def _filters(selection: Selection, config: Config) -> list[_Filter]:
    cadences = set(config.default_cadence)
    for scope in config.scopes.values():
        cadences.update(scope.cadence)
    return [
        _Filter("environment", selection.environment, lambda job: [job.environment], config.environments),
        _Filter("platform", selection.platform, lambda job: [job.platform.name], config.platforms),
        _Filter("model", selection.model, lambda job: [job.model]),
        _Filter("test case", selection.test_case, lambda job: [job.test_case]),
        _Filter("test case", selection.test_cases, lambda job: [job.test_case]),
        _Filter("tag", selection.tag, lambda job: [job.tag]),
        _Filter("cadence", selection.cadence, lambda job: job.cadence, cadences),
        _Filter("suite", selection.suite, lambda job: job.block.suites),
    ]


def _apply_filter(row_filter: _Filter, jobs: list[Job], known_rows: Iterable[Job]) -> list[Job]:
    """Return the jobs that pass the filter. Raise if it names a value that is not known."""
    if not row_filter.given or row_filter.given == "all":
        return jobs
    known = set(row_filter.configured)
    for row in known_rows:
        for value in row_filter.values_of(row):
            if value:
                known.add(value)
    wanted = _match_flag(row_filter.kind, row_filter.given, known)
    return [job for job in jobs if not wanted.isdisjoint(row_filter.values_of(job))]


def _scopes_with_aliases(given: str, config: Config, known_rows: Iterable[Job]) -> set[str]:
    """Return the scopes that --scope names, with every other name for the same scopes."""
    known = {job.scope for job in known_rows} | config.scopes.keys()
    named = _match_flag("scope", given, known)
    canonical = {config.scope(name).canonical for name in named}
    return {name for name in known if config.scope(name).canonical in canonical}


def _disabled_suites(selection: Selection, config: Config, known_rows: Iterable[Job]) -> set[str]:
    """Return the suites that --skip-suite names, and those that are off unless --suite names them."""
    known: set[str] = set()
    for job in known_rows:
        known.update(job.block.suites)
    disabled = {name for name, is_on in config.suites.items() if not is_on}
    if selection.suite:
        disabled -= _match_flag("suite", selection.suite, known)
    if selection.skip_suite:
        disabled |= _match_flag("suite", selection.skip_suite, known)
    return disabled


def _match_flag(kind: str, given: str, known: Collection[str]) -> set[str]:
    """Return the known values that a flag names: by an exact name, 'all', or globs separated by commas."""
    # An exact name comes first, so that one with a comma or a star can be selected.
    if given in known:
        return {given}
    if given == "all":
        return set(known)
    patterns = [part.strip() for part in given.split(",") if part.strip()]
    return _match_any(kind, patterns or [given], known)


def _match_any(kind: str, patterns: Iterable[str], known: Collection[str]) -> set[str]:
    """Return the known values that match one of the globs. Raise for a glob that matches none."""
    matched: set[str] = set()
    for pattern in patterns:
        matches = matching(pattern, known)
        if not matches:
            raise bad_input(f"unknown {kind} '{pattern}'", suggest(pattern, known))
        matched.update(matches)
    return matched


def _first_difference(first: Job, second: Job) -> str | None:
    """Name a setting in which two rows of one job differ, or return None if they would run the same."""
    for setting in ("n_repeat", "time_limit", "nodes", "gpus", "tasks_per_node", "skip"):
        if getattr(first, setting) != getattr(second, setting):
            return setting
    if first.blocking != second.blocking:
        return "allow_failure or quarantine"
    if first.recipe is not second.recipe:
        return "recipe"
    if "scope" in first.recipe.placeholders:
        return "value of {scope}"
    return None
