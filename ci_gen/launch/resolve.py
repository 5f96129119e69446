"""Resolves the jobs of one command, and finds their bad input before any of them is submitted."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import threading
from collections.abc import Callable, Sequence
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
from ci_gen.launch.code_versions import CodeVersions
from ci_gen.launch.measure import workload_of
from ci_gen.metrics.series import Measurements
from ci_gen.plan.image_code import must_check_image, runs_code_of_image, source_digests, with_image_check
from ci_gen.plan.job import Job
from ci_gen.plan.job_at_commit import at_commit, spec_against_commit, spec_of_working_tree
from ci_gen.plan.options import RunOptions, cluster_of
from ci_gen.plan.private_copy import CodePaths
from ci_gen.plan.project import Project
from ci_gen.plan.project_at_commit import ProjectAtCommit, open_commit
from ci_gen.plan.resolver import Resolver, in_own_copy, needs_own_copy
from ci_gen.plan.spec import JobSpec, Tracing
from ci_gen.results.folder import JobFolder
from ci_gen.results.names import run_id
from ci_gen.submit.interface import SubmitContext
from ci_gen.submit.session import ClusterSession

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ProbeRequest:
    """Asks for a job to be run at another commit, as `bisect` and `explain` do.

    Such a probe reads no golden, and leaves the job's own records alone.
    """

    commit: str
    results: Path  # takes the place of the project's results folder
    working_tree: Snapshot
    reference: tuple[Measurements, ...]  # the runs that it is compared with
    reference_name: str
    with_same_as: bool = False  # a job with SAME_AS is compared with its reference at that commit
    as_today: bool = False  # it runs today's definition of the test, even if the commit has its own
    is_of_working_tree: bool = False  # it runs a copy of the working tree, to be compared with the commit
    tracing: Tracing | None = None


@dataclass(frozen=True)
class ResolvedJob:
    """A job whose settings are resolved and checked."""

    spec: JobSpec
    own_spec: JobSpec  # without the other side of --against; it is what the job's inputs are made from
    describe_request: Callable[[], str]  # returns what would be submitted, as a dry run prints it


def dry_run(jobs: Sequence[Job], project: Project, options: RunOptions) -> list[ResolvedJob]:
    """Resolve the jobs as a run would. The code's files are listed only if a request depends on them."""
    config = project.config
    may_need_copy = options.against or any(job.recipe.script for job in jobs)
    may_check_image = any(runs_code_of_image(cluster_of(job, config, options)) for job in jobs)
    if may_need_copy or may_check_image:
        snapshot = take_snapshot(config)
    else:
        snapshot = Snapshot(CodeLocation.find(config.root))
    requests = [(job, options) for job in jobs]
    return resolve_jobs(requests, Resolver(project), snapshot, base_commit(project, options))


def base_commit(project: Project, options: RunOptions) -> str | None:
    """Return the commit that --against compares with, or None without that option."""
    if not options.against:
        return None
    return git.branch_point(project.config.root, options.against)


def resolve_jobs(
    jobs: Sequence[tuple[Job, RunOptions]],
    resolver: Resolver,
    snapshot: Snapshot,
    base: str | None = None,
    probe: ProbeRequest | None = None,
    stop: threading.Event | None = None,
) -> list[ResolvedJob]:
    """Resolve each job that is not skipped. Raise one InputError with the problems of all jobs.

    `base` is the commit that --against compares with.
    """
    project = resolver.project
    results = probe.results if probe else project.config.results
    revision = probe.commit if probe else base
    context = new_context(project, Exporter(snapshot), threading.Event())

    @functools.cache
    def code_paths() -> CodePaths:
        return CodePaths.of(snapshot, snapshot.location.top.resolve())

    @functools.cache
    def digests() -> dict[str, str]:
        return source_digests(snapshot, project.config)

    def resolve_job(job: Job, options: RunOptions, commit: ProjectAtCommit | None) -> ResolvedJob:
        todays_spec = resolver.resolve(job, options)
        Signatures(todays_spec.cluster.common.fault_signatures)  # This raises for an invalid pattern.

        spec = todays_spec
        if commit and probe:
            spec = _probe_spec(todays_spec, commit, resolver, probe)
        elif commit and not todays_spec.case.not_compared:
            spec = spec_against_commit(todays_spec, commit, resolver)
        if any(needs_own_copy(submitted) for submitted in spec.with_reference):
            spec = in_own_copy(spec, code_paths())
        if any(must_check_image(submitted) for submitted in spec.with_reference):
            spec = with_image_check(spec, digests())

        folder = JobFolder.of(results, job.id)
        _sessions_of(spec, folder, context)  # This raises if the cluster cannot take the job.
        own_spec = spec if probe else todays_spec
        return ResolvedJob(spec, own_spec, functools.partial(_describe_request, spec, folder, context))

    resolved = []
    problems: list[Problem] = []
    with contextlib.ExitStack() as stack:
        commit = None
        if revision:
            commit = stack.enter_context(open_commit(project, snapshot, revision, stop))
        for job, options in jobs:
            if job.skip:
                continue
            try:
                resolved.append(resolve_job(job, options, commit))
            except InputError as error:
                problems += error.problems
    if problems:
        raise InputError(*problems)
    return resolved


def _probe_spec(
    todays_spec: JobSpec, commit: ProjectAtCommit, resolver: Resolver, probe: ProbeRequest
) -> JobSpec:
    """Return the spec of the job as the probe asks for it: in a copy of the commit or of the working tree."""
    if probe.is_of_working_tree:
        spec = spec_of_working_tree(todays_spec, commit, resolver)
    else:
        spec = at_commit(todays_spec, commit, resolver, probe.as_today)
    spec = replace(spec, tracing=probe.tracing)
    if probe.with_same_as and todays_spec.same_as:
        same_as = at_commit(todays_spec.same_as, commit, resolver, probe.as_today)
        spec = replace(spec, same_as=same_as)
    return spec


def _sessions_of(spec: JobSpec, folder: JobFolder, context: SubmitContext) -> list[ClusterSession]:
    """Return an unconnected session for the job, after one for its SAME_AS reference."""
    versions = CodeVersions(context.exporter, [spec], folder.path.parent)
    return [ClusterSession(workload_of(each, versions), folder, context) for each in spec.with_reference]


def _describe_request(spec: JobSpec, folder: JobFolder, context: SubmitContext) -> str:
    return "\n".join(session.dry_run() for session in _sessions_of(spec, folder, context))


def check_scripts_have_containers(specs: Sequence[JobSpec]) -> None:
    """Raise if a job's script was written for a container, but would run directly on a machine."""
    problems = []
    for spec in specs:
        for submitted in spec.with_reference:
            if submitted.endangers_host:
                problems.append(_missing_container_problem(submitted))
    if problems:
        raise InputError(*problems)


def _missing_container_problem(spec: JobSpec) -> Problem:
    job = spec.job
    message = (
        f"the script of {job.id} was written for a container, and would alter this machine: "
        f"{job.recipe.container_evidence}"
    )
    hint = (
        f"Give the job an image, and cluster '{spec.cluster.name}' a 'container'. If the machine is "
        "itself a throw-away container, set 'disposable: true' on the cluster."
    )
    return Problem(message, hint, position_of(job.recipe.script) or job.source)


def read_golden_of(spec: JobSpec) -> Golden | None:
    """Return the job's golden, or None if it has none. Raise for whatever would keep it from being judged."""
    case = spec.case
    case.check_metrics()
    if spec.golden_path is None:
        return None
    try:
        golden = load_golden(spec.golden_path, spec.job.platform.name, case.checks.wanted)
        golden.reference(case.checks.metrics)  # This raises if the golden does not fit the test.
    except InputError:
        if not spec.base:
            raise
        logger.debug("%s: its golden is unusable, and --against does without it", spec.job.id)
        return None
    return golden


def new_context(project: Project, exporter: Exporter, stop: threading.Event) -> SubmitContext:
    """Return the context for submitting a project's jobs with this process's variables."""
    config = project.config
    env = dict(os.environ)  # os.environ would decode a new copy of each variable for each job
    return SubmitContext(config.root, exporter, run_id(env), env, stop, results=config.results)
