"""Turns the candidates in the results folder into goldens, with no second run."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ci_gen.accept.offers import Offer
from ci_gen.accept.refusals import check_length, check_result, check_up_to_date
from ci_gen.accept.summary import metric_lines
from ci_gen.accept.targets import current_golden, has_other_platforms, own_golden, platform_golden, readers
from ci_gen.base.errors import CiGenError, Problem, Refusal, bad_input, suggest
from ci_gen.base.files import read_text, write_atomic
from ci_gen.base.git import head_commit
from ci_gen.base.text import matching
from ci_gen.compare.runs import compare_repeats
from ci_gen.golden.diff import metric_changes
from ci_gen.golden.previous import locked
from ci_gen.golden.refresh import Refreshed, refresh
from ci_gen.golden.write import link_warnings
from ci_gen.metrics.json_forms import BASELINES_FILE
from ci_gen.metrics.read import read_measurements
from ci_gen.metrics.series import Measurements, Series
from ci_gen.plan.case import Case
from ci_gen.plan.case_loader import Cases
from ci_gen.plan.project import Project
from ci_gen.results.result import Result


@dataclass(frozen=True)
class _Source:
    offer: Offer
    case: Case
    runs: tuple[Measurements, ...]
    golden: Path  # the file that the job reads now, or is to get
    own_golden: Path  # the most specific file that its run can stand for
    only: tuple[str, ...]  # the metrics that were named
    origin: Mapping[str, Any]


@dataclass(frozen=True)
class GoldenUpdate:
    path: Path
    ids: tuple[str, ...]
    is_new: bool
    is_same: bool  # the values are those that it has already
    notes: tuple[str, ...]
    warnings: tuple[str, ...] = ()
    replaced: bool = False  # some old values are now others
    numerics: Mapping[str, Series] = field(
        default_factory=dict
    )  # those of them that no machine's speed moves


@dataclass(frozen=True)
class Acceptance:
    changes: tuple[GoldenUpdate, ...]
    refusals: tuple[tuple[tuple[str, ...], CiGenError], ...]  # with the ids that each concerns


def accept(
    project: Project,
    offered: Sequence[Offer],
    *,
    force: bool,
    dry_run: bool,
    metrics: Sequence[str] = (),
    reason: str = "",
    bystanders: Sequence[Offer] = (),
) -> Acceptance:
    """`metrics` are the names or globs of the only ones to change. Jobs that judge none are passed over.

    `bystanders` are the records of other jobs of the same test cases, whose goldens must stay right.
    """
    cases = Cases(project.config)
    if metrics:
        offered = _judging(metrics, offered, cases)
    groups: dict[tuple[Path, str], list[_Source]] = {}
    changes: list[GoldenUpdate] = []
    refusals: list[tuple[tuple[str, ...], CiGenError]] = []
    for offer in offered:
        try:
            source = _source(offer, project, cases, force, metrics, reason)
        except CiGenError as error:
            refusals.append(((offer.job.id,), error))
            continue
        part = offer.job.platform.name if source.golden.name == BASELINES_FILE else ""
        groups.setdefault((source.golden, part), []).append(source)
    reading = list(readers(project, cases))
    for (golden, _), group in groups.items():
        others = {job.id for job, path in reading if path == golden} - {one.offer.job.id for one in group}
        try:
            targets = _by_target(group, bool(others), force)
            targets = _apart_by_platform(targets, [one for one in bystanders if one.job.id in others])
        except CiGenError as error:
            refusals.append((tuple(one.offer.job.id for one in group), error))
            continue
        for target, sources in targets.items():
            try:
                with locked(target.parent):
                    changes.append(_refresh(target, sources, force, dry_run))
            except CiGenError as error:
                refusals.append((tuple(one.offer.job.id for one in sources), error))
    return Acceptance(tuple(changes), tuple(refusals))


def _judging(patterns: Sequence[str], offered: Sequence[Offer], cases: Cases) -> list[Offer]:
    known = {name for offer in offered for name in cases.of(offer.job).checks.metrics}
    for pattern in patterns:
        if not matching(pattern, known):
            raise bad_input(f"none of these jobs judges '{pattern}'", suggest(pattern, known))
    return [offer for offer in offered if _named(patterns, cases.of(offer.job))]


def _named(patterns: Sequence[str], case: Case) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for one in patterns for name in matching(one, case.checks.metrics)))


def _by_target(group: list[_Source], has_other_readers: bool, force: bool) -> dict[Path, list[_Source]]:
    """Jobs that share a golden pool their runs if they are all here and agree.

    Otherwise each gets a file of its own where it can have one, and the shared file stays right for the rest.
    """
    golden = group[0].golden
    by_own: dict[Path, list[_Source]] = {}
    for source in group:
        by_own.setdefault(source.own_golden, []).append(source)
    # Runs are pooled under one set of rules.
    if has_other_readers or len({source.case.checks for source in group}) > 1:
        return by_own
    try:
        return by_own if len(by_own) > 1 and not _refreshed(group, force).runs_agree else {golden: group}
    except Refusal:
        return by_own


def _apart_by_platform(
    targets: dict[Path, list[_Source]], other_readers: Sequence[Offer]
) -> dict[Path, list[_Source]]:
    """Give a run its platform's own file, where another platform measured other values for the same one.

    This is for runs on a stand-in, such as this machine, which otherwise keep to the file that all read.
    """
    apart: dict[Path, list[_Source]] = {}
    for target, sources in targets.items():
        others = [*other_readers, *(source.offer for source in sources)]
        for source in sources:
            is_contested = any(_disagrees(source, other) for other in others)
            path = platform_golden(source.offer.job, target) if is_contested else target
            apart.setdefault(path, []).append(source)
    return apart


def _disagrees(source: _Source, other: Offer) -> bool:
    """Say whether another platform ran the same code, and got other values where they should be equal."""
    if other.job.platform == source.offer.job.platform or other.out_of_date or not other.result.has_values:
        return False
    try:
        theirs = read_measurements(other.record.folder.candidate(1), source.case.checks.wanted)
    except CiGenError:
        return False
    verdict = compare_repeats(source.runs[0], theirs, source.case.checks, repeat=2)
    return verdict is not None and not verdict.passed


def _source(
    offer: Offer, project: Project, cases: Cases, force: bool, metrics: Sequence[str], reason: str
) -> _Source:
    job, result, case = offer.job, offer.result, cases.of(offer.job)
    only = _named(metrics, case)
    check_up_to_date(offer, force)
    check_result(result, replace(case.checks, metrics=only or case.checks.metrics), force)
    if case.folder is None:
        raise Refusal(Problem("the test has no folder for a golden", "Give it a model config."))
    candidates = map(offer.record.folder.candidate, range(1, len(result.candidates) + 1))
    runs = tuple(read_measurements(path, case.checks.wanted) for path in candidates)
    if absent := [name for name in only or case.checks.metrics if name not in runs[0].series]:
        hint = (
            "Only what METRICS named at the time is kept. If the run logged it, read its files again: "
            f"{result.reproduce} --judge-again"
        )
        raise Refusal(Problem(f"the result has no values of {', '.join(absent)}", hint))
    clusters = cases.config.clusters
    cluster = clusters.get(result.hardware.cluster) or clusters[job.platform.cluster]
    has_siblings = has_other_platforms(job, cases.rows(project))
    golden = current_golden(job, case.folder, cluster, result.hardware, has_siblings, force)
    own = own_golden(job, golden, result.hardware, has_siblings)
    image = result.image if result.job_inputs or cluster.container(result.image) else None
    return _Source(offer, case, runs, golden, own, only, _origin(result, image, reason))


def _refreshed(sources: list[_Source], force: bool) -> Refreshed:
    first = sources[0]
    names = [
        f"repeat {number}" + (f" of {one.offer.job.id}" if len(sources) > 1 else "")
        for one in sources
        for number in range(1, len(one.runs) + 1)
    ]
    runs = [run for one in sources for run in one.runs]
    origin, platform = first.origin, first.offer.job.platform.name
    checks, only = first.case.checks, first.only
    return refresh(
        first.golden, runs, checks, origin, platform, force=force, names=names, accepting=True, only=only
    )


def _refresh(path: Path, sources: list[_Source], force: bool, dry_run: bool) -> GoldenUpdate:
    refreshed, golden, checks = _refreshed(sources, force), sources[0].golden, sources[0].case.checks
    ids, old = tuple(one.offer.job.id for one in sources), refreshed.old
    changes = metric_changes(old, refreshed.new, checks)
    notes = (*metric_lines(refreshed, changes, checks, sources[0].only), *refreshed.notes)
    # What the readers dropped or doubted is in the result, and not in the candidates.
    results = [one.offer.result for one in sources]
    read = [note for result in results for verdict in result.verdicts for note in verdict.notes]
    read += [note for result in results for note in result.notes]
    short = [
        warning
        for one in sources
        for warning in check_length(one.offer.result, one.runs, one.case.train_steps, force)
    ]
    doubts = [text for one in sources for text in (one.offer.out_of_date, *one.offer.warnings) if text]
    warnings = tuple(dict.fromkeys((*doubts, *refreshed.warnings, *short, *read)))
    if _has_same_values(golden, refreshed.text):
        return GoldenUpdate(golden, ids, False, True, notes, warnings)
    warnings += link_warnings(path)
    if path != golden and golden.exists():
        notes += (f"{golden.name} stays as it is, for the other jobs that read it.",)
    commits, head = {one.offer.result.commit for one in sources}, head_commit(golden.parent)
    notes += tuple(f"Measured at commit {one[:10]}, not at HEAD." for one in commits - {head} if one and head)
    moved = [change.metric for change in changes if change.changed]
    numerics = {name: old.series(name) for name in moved if old and checks.rule(name).kind.is_numerics}
    change = GoldenUpdate(path, ids, not path.exists(), False, notes, warnings, bool(moved), numerics)
    if not dry_run:
        write_atomic(path, refreshed.text)
    return change


def _origin(result: Result, image: str | None, reason: str) -> dict[str, Any]:
    hardware = result.hardware
    promised = hardware.accelerator if hardware.is_platform else None
    origin = {
        "commit": result.commit,
        "dirty": result.dirty,
        "job": result.job_url or result.id,
        "image": image,
        "environment": result.environment.provenance(),
        "reason": reason,
        "driver": hardware.driver,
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
