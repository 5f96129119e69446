"""Resolves the jobs of one command, and finds their bad input before any of them is submitted."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.errors import InputError, Problem
from ci_gen.base.export import Exporter
from ci_gen.base.listing import CodeLocation
from ci_gen.base.snapshot import Snapshot
from ci_gen.base.yamlfile import position_of
from ci_gen.golden.read import Golden, load_golden
from ci_gen.judge.log_signatures import Signatures
from ci_gen.launch.checkout import take_snapshot
from ci_gen.launch.measure import workload_of
from ci_gen.launch.versions import CodeVersions
from ci_gen.metrics.series import Measurements
from ci_gen.plan.at_commit import ProjectAtCommit, open_commit
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions
from ci_gen.plan.other_commit import against_commit, at_commit, beside_commit
from ci_gen.plan.private_copy import CodePaths
from ci_gen.plan.project import Project
from ci_gen.plan.spec import JobSpec, Resolver, Tracing, in_own_copy, needs_own_copy
from ci_gen.results.folder import JobFolder
from ci_gen.results.names import run_id
from ci_gen.submit.interface import SubmitContext
from ci_gen.submit.session import ClusterSession


@dataclass(frozen=True)
class ProbeRequest:
    """Asks for a job at another commit, which reads no golden and leaves the job's own records alone."""

    commit: str
    results: Path
    working_tree: Snapshot
    reference: tuple[Measurements, ...]
    reference_name: str
    with_same_as: bool = False  # such a job is compared with its reference at that commit
    as_today: bool = False  # it runs today's definition of the test, even if the commit has its own
    is_of_working_tree: bool = False  # it runs a copy of the working tree, to be compared with the commit
    tracing: Tracing | None = None


@dataclass(frozen=True)
class ResolvedJob:
    spec: JobSpec
    own_spec: JobSpec  # without the other side of --against; it is what the job's inputs are made from
    request: str  # what would be submitted


def dry_run(jobs: Sequence[Job], project: Project, options: RunOptions) -> list[ResolvedJob]:
    """Resolve the jobs as a run would. The code's files are read only if a copy needs their names."""
    config = project.config
    may_need_copy = options.against or any(job.recipe.script for job in jobs)
    snapshot = take_snapshot(config) if may_need_copy else Snapshot(CodeLocation.find(config.root))
    return resolve_jobs(
        [(job, options) for job in jobs], Resolver(project), snapshot, base_commit(project, options)
    )


def base_commit(project: Project, options: RunOptions) -> str | None:
    return git.branch_point(project.config.root, options.against) if options.against else None


def resolve_jobs(
    jobs: Sequence[tuple[Job, RunOptions]],
    resolver: Resolver,
    snapshot: Snapshot,
    base: str | None = None,
    probe: ProbeRequest | None = None,
    stop: threading.Event | None = None,
) -> list[ResolvedJob]:
    """Resolve each job that is not skipped. Raises the problems of all jobs at once."""
    project = resolver.project
    results = probe.results if probe else project.config.results
    context = new_context(project, Exporter(snapshot), threading.Event())
    resolved = []
    problems: list[Problem] = []
    with contextlib.ExitStack() as stack:
        revision = probe.commit if probe else base
        commit = stack.enter_context(open_commit(project, snapshot, revision, stop)) if revision else None
        code_paths = functools.cache(lambda: CodePaths.of(snapshot, snapshot.location.top.resolve()))
        for job, options in jobs:
            if job.skip:
                continue
            try:
                today = resolver.resolve(job, options)
                Signatures(today.cluster.common.fault_signatures)  # raises for a pattern that is invalid
                spec = _with_commit(today, commit, resolver, probe) if commit else today
                if any(map(needs_own_copy, spec.with_reference)):
                    spec = in_own_copy(spec, code_paths())
                request = _request(spec, JobFolder.of(results, job.id), context)
                resolved.append(ResolvedJob(spec, spec if probe else today, request))
            except InputError as error:
                problems += error.problems
    if problems:
        raise InputError(*problems)
    return resolved


def check_hosts(specs: Sequence[JobSpec]) -> None:
    """Refuse the jobs whose script would alter a machine that others use too."""
    problems = []
    for spec in (one for job in specs for one in job.with_reference):
        if spec.endangers_host:
            message = (
                f"the script of {spec.job.id} was written for a container, and would alter this machine: "
                f"{spec.job.recipe.container_sign}"
            )
            hint = (
                f"Give the job an image, and cluster '{spec.cluster.name}' a 'container'. If the machine is "
                "itself a throw-away container, set 'disposable: true' on the cluster."
            )
            problems.append(Problem(message, hint, position_of(spec.job.recipe.script) or spec.job.source))
    if problems:
        raise InputError(*problems)


def golden_of(spec: JobSpec) -> Golden | None:
    """Read the job's golden. Raises for whatever would keep a run from being judged."""
    case = spec.case
    case.check_metrics()
    if spec.golden_path is None:
        return None
    try:
        golden = load_golden(spec.golden_path, spec.job.platform.name, case.checks.wanted)
        golden.reference(case.checks.metrics)
    except InputError:
        if spec.base:
            return None  # --against needs no golden, so one that does not fit counts as none
        raise
    return golden


def new_context(project: Project, exporter: Exporter, stop: threading.Event) -> SubmitContext:
    config = project.config
    return SubmitContext(config.root, exporter, run_id(os.environ), os.environ, stop, results=config.results)


def _with_commit(
    today: JobSpec, commit: ProjectAtCommit, resolver: Resolver, probe: ProbeRequest | None
) -> JobSpec:
    if probe is None:
        return today if today.case.not_compared else against_commit(today, commit, resolver)
    if probe.is_of_working_tree:
        spec = beside_commit(today, commit, resolver)
    else:
        spec = at_commit(today, commit, resolver, probe.as_today)
    spec = replace(spec, tracing=probe.tracing)
    if probe.with_same_as and today.same_as:
        return replace(spec, same_as=at_commit(today.same_as, commit, resolver, probe.as_today))
    return spec


def _request(spec: JobSpec, folder: JobFolder, context: SubmitContext) -> str:
    versions = CodeVersions(context.exporter, [spec], folder.path.parent)
    sessions = (ClusterSession(workload_of(one, versions), folder, context) for one in spec.with_reference)
    return "\n".join(session.dry_run for session in sessions)
