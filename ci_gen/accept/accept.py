"""Turns the candidates in the results folder into goldens, with no second run."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ci_gen.base.errors import CiGenError, Problem, Refusal, shown
from ci_gen.base.files import read_text, write_atomic
from ci_gen.base.git import head_commit
from ci_gen.clusters.settings import Cluster
from ci_gen.compare.verdict import Against, Finding
from ci_gen.golden.refresh import Refreshed, refresh
from ci_gen.metrics.json_forms import BASELINES_FILE
from ci_gen.metrics.read import read_measurements
from ci_gen.metrics.series import Measurements
from ci_gen.plan.case import Case
from ci_gen.plan.case_files import find_golden, golden_name, is_for_any_platform, script_golden
from ci_gen.plan.case_loader import Cases
from ci_gen.plan.job import Job
from ci_gen.plan.project import Project
from ci_gen.results.folder import JobFolder
from ci_gen.results.result import Hardware, Result, Status


@dataclass(frozen=True)
class Offer:
    """A job's last result."""

    job: Job
    result: Result
    folder: JobFolder


@dataclass(frozen=True)
class _Source:
    offer: Offer
    case: Case
    runs: tuple[Measurements, ...]
    golden: Path  # the file that the job reads now, or is to get


@dataclass(frozen=True)
class Change:
    path: Path
    ids: tuple[str, ...]
    is_new: bool
    is_same: bool  # the values are those that it has already
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Acceptance:
    changes: tuple[Change, ...]
    refusals: tuple[tuple[tuple[str, ...], CiGenError], ...]  # with the ids that each concerns


def offers(project: Project, rows: Sequence[Job]) -> list[Offer]:
    """Each id that has a result, as the row of the scope that it ran in."""
    found: dict[str, Offer] = {}
    for row in rows:
        folder = JobFolder.of(project.config.results, row.id)
        if folder.result_file.is_file():
            result = found[row.id].result if row.id in found else folder.read_result()
            if row.id not in found or row.scope == result.scope:
                found[row.id] = Offer(row, result, folder)
    return list(found.values())


def accept(project: Project, offered: Sequence[Offer], *, force: bool, dry_run: bool) -> Acceptance:
    cases = Cases(project.config)
    groups: dict[tuple[Path, str], list[_Source]] = {}
    changes: list[Change] = []
    refusals: list[tuple[tuple[str, ...], CiGenError]] = []
    for offer in offered:
        try:
            source = _source(offer, cases, force)
        except CiGenError as error:
            refusals.append(((offer.job.id,), error))
            continue
        part = offer.job.platform.name if source.golden.name == BASELINES_FILE else ""
        groups.setdefault((source.golden, part), []).append(source)
    reading = list(readers(project, cases))
    for (golden, _), group in groups.items():
        others = {job.id for job, path in reading if path == golden} - {one.offer.job.id for one in group}
        for target, sources in _by_target(group, bool(others), force).items():
            try:
                changes.append(_refresh(target, sources, force, dry_run))
            except CiGenError as error:
                refusals.append((tuple(one.offer.job.id for one in sources), error))
    return Acceptance(tuple(changes), tuple(refusals))


def _by_target(group: list[_Source], has_other_readers: bool, force: bool) -> dict[Path, list[_Source]]:
    """Jobs that share a golden pool their runs if they are all here and agree.

    Otherwise each gets a file of its own where it can have one, and the shared file stays right for the rest.
    """
    golden = group[0].golden
    by_own: dict[Path, list[_Source]] = {}
    for source in group:
        by_own.setdefault(own_golden(source.offer.job, golden, source.offer.result.hardware), []).append(
            source
        )
    if has_other_readers:
        return by_own
    try:
        return by_own if len(by_own) > 1 and _refreshed(group, force).warnings else {golden: group}
    except Refusal:
        return by_own


def left_behind(project: Project, changes: Sequence[Change]) -> Iterator[tuple[Path, str]]:
    """Goldens of the same environments that no result speaks for, each with a scope that would run it."""
    changed = {job_id for change in changes if not (change.is_new or change.is_same) for job_id in change.ids}
    environments = {job.environment for job in project.jobs if job.id in changed}
    scopes: dict[Path, str] = {}
    tried = {change.path for change in changes}
    for job, path in readers(project, Cases(project.config)):
        if job.environment in environments:
            scopes.setdefault(path, job.scope)
        if JobFolder.of(project.config.results, job.id).result_file.is_file():
            tried.add(path)
    return ((path, scope) for path, scope in scopes.items() if path not in tried)


def _check_result(result: Result, force: bool) -> None:
    again = f"Mend that, and run it again: {result.reproduce}"
    if result.status in (Status.PASSED, Status.SKIPPED) and not result.candidates:
        raise Refusal(
            Problem(f"it measured nothing ({result.reason})", "Only a test that compares has a golden.")
        )
    if result.crashed and result.candidates:
        if not force:
            remedy = f"{again}\nTo take the values of its complete runs all the same, use --force."
            raise Refusal(Problem(f"the run did not finish: {result.crashed}", remedy))
    elif result.status not in (Status.PASSED, Status.FAILED):
        raise Refusal(Problem(f"the run did not finish: {result.reason}", again))
    for metric in (metric for verdict in result.verdicts for metric in verdict.failures):
        if metric.finding is Finding.NOT_FINITE:
            raise Refusal(Problem(f"{metric.metric} {metric.summary}", again))
    if not result.candidates:
        raise Refusal(Problem(f"the run left no usable values: {result.reason}", again))
    if any(
        verdict.against is Against.UNINTERRUPTED_RUN and not verdict.passed for verdict in result.verdicts
    ):
        raise Refusal(
            Problem("the resumed run does not match the uninterrupted one; no golden mends that", again)
        )


def _source(offer: Offer, cases: Cases, force: bool) -> _Source:
    job, result, case = offer.job, offer.result, cases.of(offer.job)
    _check_result(result, force)
    if case.folder is None:
        raise Refusal(Problem("the test has no folder for a golden", "Give it a model config."))
    candidates = map(offer.folder.candidate, range(1, len(result.candidates) + 1))
    runs = tuple(read_measurements(path, case.checks.wanted) for path in candidates)
    if absent := [name for name in case.checks.metrics if name not in runs[0].series]:
        remedy = (
            f"Only what METRICS named at the time is kept. Mend that, and run it again: {result.reproduce}"
        )
        raise Refusal(Problem(f"the result has no values of {', '.join(absent)}", remedy))
    clusters = cases.config.clusters
    cluster = clusters.get(result.hardware.cluster) or clusters[job.platform.cluster]
    return _Source(offer, case, runs, current_golden(job, case.folder, cluster, result.hardware, force))


def _refreshed(sources: list[_Source], force: bool) -> Refreshed:
    first = sources[0]
    names = [
        f"repeat {number}" + (f" of {one.offer.job.id}" if len(sources) > 1 else "")
        for one in sources
        for number in range(1, len(one.runs) + 1)
    ]
    runs = [run for one in sources for run in one.runs]
    origin, platform = _origin(first.offer.result), first.offer.job.platform.name
    return refresh(first.golden, runs, first.case.checks, origin, platform, force=force, names=names)


def _refresh(path: Path, sources: list[_Source], force: bool, dry_run: bool) -> Change:
    refreshed, golden = _refreshed(sources, force), sources[0].golden
    ids, notes = tuple(one.offer.job.id for one in sources), refreshed.notes
    if _has_same_values(golden, refreshed.text):
        return Change(golden, ids, is_new=False, is_same=True, notes=notes)
    if path != golden and golden.exists():
        notes += (f"{golden.name} stays as it is, for the other jobs that read it.",)
    commits, head = {one.offer.result.commit for one in sources}, head_commit(golden.parent)
    notes += tuple(f"Measured at commit {one[:10]}, not at HEAD." for one in commits - {head} if one and head)
    change = Change(path, ids, is_new=not path.exists(), is_same=False, notes=notes)
    if not dry_run:
        write_atomic(path, refreshed.text)
    return change


def _origin(result: Result) -> dict[str, Any]:
    hardware = result.hardware
    promised = hardware.accelerator if hardware.is_platform else None
    origin = {
        "commit": result.commit,
        "dirty": result.dirty,
        "job": result.job_url or result.id,
        "hardware": ", ".join(hardware.detected) or promised or "no GPU",
    }
    return {key: value for key, value in origin.items() if value}


def _has_same_values(path: Path, text: str) -> bool:
    def without_origin(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return {key: value for key, value in pairs if key != "origin"}

    try:
        old, new = (json.loads(one, object_pairs_hook=without_origin) for one in (read_text(path), text))
    except (CiGenError, ValueError, RecursionError):
        return False
    return bool(old == new)


def current_golden(job: Job, folder: Path, cluster: Cluster, hardware: Hardware, force: bool) -> Path:
    """The file that the job reads, or else the one that it is to get."""
    path = find_golden(job, folder, cluster)
    if (named := script_golden(job, cluster)) and path != folder / named:
        return folder / named
    if path and not (is_for_any_platform(job, path) or hardware.is_platform or force):
        found = ", ".join(hardware.detected) or "no GPU that nvidia-smi saw"
        message = f"{shown(path)} is for {job.platform.name}, but the run had {found} (on {hardware.cluster})"
        raise Refusal(
            Problem(message, "Run it on that platform. If the hardware is equivalent, use --force.")
        )
    return path or folder / _own_name(job, hardware)


def own_golden(job: Job, current: Path, hardware: Hardware) -> Path:
    """The most specific file that this run can stand for."""
    if current.name == BASELINES_FILE or script_golden(job, None):
        return current
    is_of_platform = not is_for_any_platform(job, current)
    return current.with_name(
        golden_name(job, of_platform=True) if is_of_platform else _own_name(job, hardware)
    )


def readers(project: Project, cases: Cases) -> Iterator[tuple[Job, Path]]:
    """Each row that has a golden, with that file."""
    for job in project.jobs:
        config_file = None if job.skip else cases.model_config_path(job)
        cluster = project.config.clusters[job.platform.cluster]
        if path := config_file and find_golden(job, config_file.parent, cluster):
            yield job, Path(os.path.normpath(path))


def _own_name(job: Job, hardware: Hardware) -> str:
    return golden_name(job, of_platform=hardware.is_platform and job.platform.accelerator is not None)
