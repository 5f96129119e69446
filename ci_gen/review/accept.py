"""Turns the candidates in the results folder into goldens, with no second run."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ci_gen.base.errors import CiGenError, Problem, Refusal, shown
from ci_gen.base.files import read_text, write_atomic
from ci_gen.base.series import Measurements
from ci_gen.base.verdict import Against
from ci_gen.golden.refresh import refresh
from ci_gen.metrics.read import read_measurements
from ci_gen.plan.case import Case
from ci_gen.plan.cases import Cases
from ci_gen.plan.goldens import find_golden, golden_name, is_for_any_platform
from ci_gen.plan.job import Job
from ci_gen.plan.project import Project
from ci_gen.results.folder import JobFolder
from ci_gen.results.result import Result, Status


@dataclass(frozen=True)
class Offer:
    """A job's last result."""

    job: Job
    result: Result
    folder: JobFolder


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
    """Jobs that share a golden pool their runs, so that the new file suits them all."""
    cases = Cases(project.config)
    groups: dict[tuple[Path, str], list[tuple[Offer, Case]]] = {}
    refusals: list[tuple[tuple[str, ...], CiGenError]] = []
    for offer in offered:
        try:
            case = cases.of(offer.job)
            _check_result(offer.result)
            path = _target(offer, case, force)
        except CiGenError as error:
            refusals.append(((offer.job.id,), error))
            continue
        is_shared = is_for_any_platform(offer.job, path)
        groups.setdefault((path, "" if is_shared else offer.job.platform.name), []).append((offer, case))
    changes = []
    for (path, _), group in groups.items():
        ids = tuple(offer.job.id for offer, _ in group)
        try:
            changes.append(_refresh(path, group, force, dry_run))
        except CiGenError as error:
            refusals.append((ids, error))
    return Acceptance(tuple(changes), tuple(refusals))


def left_behind(project: Project, changes: Sequence[Change]) -> Iterator[tuple[Path, str]]:
    """Goldens of the same environments that no result speaks for, each with a scope that would run it."""
    changed = {job_id for change in changes if not (change.is_new or change.is_same) for job_id in change.ids}
    environments = {job.environment for job in project.jobs if job.id in changed}
    cases = Cases(project.config)
    scopes: dict[Path, str] = {}
    tried = {change.path for change in changes}
    for job in (job for job in project.jobs if job.environment in environments and not job.skip):
        config_file = cases.model_config_path(job)
        if path := config_file and find_golden(job, config_file.parent):
            scopes.setdefault(path, job.scope)
            if JobFolder.of(project.config.results, job.id).result_file.is_file():
                tried.add(path)
    return ((path, scope) for path, scope in scopes.items() if path not in tried)


def _check_result(result: Result) -> None:
    again = f"Mend that, and run it again: {result.reproduce}"
    if result.status in (Status.PASSED, Status.SKIPPED) and not result.candidates:
        raise Refusal(
            Problem(f"it measured nothing ({result.reason})", "Only a test that compares has a golden.")
        )
    if result.status not in (Status.PASSED, Status.FAILED):
        raise Refusal(Problem(f"the run did not finish: {result.reason}", again))
    if not result.candidates:
        raise Refusal(Problem(f"the run left no usable values: {result.reason}", again))
    if any(
        verdict.against is Against.UNINTERRUPTED_RUN and not verdict.passed for verdict in result.verdicts
    ):
        raise Refusal(
            Problem("the resumed run does not match the uninterrupted one; no golden mends that", again)
        )


def _target(offer: Offer, case: Case, force: bool) -> Path:
    job, hardware = offer.job, offer.result.hardware
    if case.folder is None:
        raise Refusal(Problem("the test has no folder for a golden", "Give it a model config."))
    path = find_golden(job, case.folder)
    if path is None:
        is_specific = hardware.is_platform and job.platform.accelerator is not None
        return case.folder / golden_name(job, of_platform=is_specific)
    if not (is_for_any_platform(job, path) or hardware.is_platform or force):
        found = ", ".join(hardware.detected) or "no GPU that nvidia-smi saw"
        message = f"{shown(path)} is for {job.platform.name}, but the run had {found} (on {hardware.cluster})"
        raise Refusal(
            Problem(message, "Run it on that platform. If the hardware is equivalent, use --force.")
        )
    return path


def _refresh(path: Path, group: list[tuple[Offer, Case]], force: bool, dry_run: bool) -> Change:
    first, case = group[0]
    runs: list[Measurements] = []
    names = []
    for offer, _ in group:
        for number in range(1, len(offer.result.candidates) + 1):
            runs.append(read_measurements(offer.folder.candidate(number), case.checks))
            names.append(f"repeat {number}" + (f" of {offer.job.id}" if len(group) > 1 else ""))
    origin, platform = _origin(first.result), first.job.platform.name
    refreshed = refresh(path, runs, case.checks, origin, platform, force=force, names=names)
    ids = tuple(offer.job.id for offer, _ in group)
    change = Change(path, ids, not path.exists(), _has_same_values(path, refreshed.text), refreshed.notes)
    if not (dry_run or change.is_same):
        write_atomic(path, refreshed.text)
    return change


def _origin(result: Result) -> dict[str, str]:
    hardware = result.hardware
    promised = hardware.accelerator if hardware.is_platform else None
    origin = {
        "commit": result.commit,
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
