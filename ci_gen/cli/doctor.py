"""`ci-gen doctor`: checks that a cluster is set up to run jobs."""

from __future__ import annotations

import logging
import shutil
import threading
from collections.abc import Collection, Iterable
from dataclasses import replace

import click

from ci_gen.base.errors import InputError
from ci_gen.base.export import Exporter
from ci_gen.cli.output import emit, note
from ci_gen.cli.selection import open_project
from ci_gen.cli.signals import stop_on_signals
from ci_gen.clusters.settings import Cluster, Resources
from ci_gen.launch.checkout import take_snapshot
from ci_gen.launch.measure import workload_of
from ci_gen.launch.resolve import new_context
from ci_gen.plan.hardware import LOCAL
from ci_gen.plan.options import RunOptions, check_clusters
from ci_gen.plan.project import Project
from ci_gen.plan.resolver import Resolver
from ci_gen.plan.schedule import Schedule
from ci_gen.plan.spec import JobSpec
from ci_gen.results.folder import JobFolder, create_results_folder
from ci_gen.runscript.render import render
from ci_gen.submit.cancel import DOCTOR_FOLDER
from ci_gen.submit.doctor.checks import Doctor
from ci_gen.submit.doctor.probe import CheckLevel, DoctorCheck
from ci_gen.submit.interface import Workload

logger = logging.getLogger(__name__)

_NAME_WIDTH = 13
_HINT_INDENT = " " * (_NAME_WIDTH + 10)  # up to the column of a check's text


@click.command()
@click.argument("cluster", required=False)
@click.option("--submit", is_flag=True, help="Also run a tiny job, which reports what it finds on its node.")
def command(cluster: str | None, submit: bool) -> int:
    """Check that a cluster is set up to run jobs, before a real job finds out that it is not.

    Without CLUSTER, it checks each cluster of the project. It exits with 2 if something must be changed, and
    with 75 if a cluster did not answer.

    \b
    Examples:
      ci-gen doctor
      ci-gen doctor h100 --submit
    """
    project = open_project()
    config = project.config
    check_clusters(config, RunOptions(cluster=cluster or ""))
    if cluster:
        cluster_names = [cluster]
    else:
        cluster_names = _clusters_in_use(project)
    create_results_folder(config.results)

    levels: set[CheckLevel] = set()
    with stop_on_signals() as stop:
        for name in cluster_names:
            if stop.event.is_set():
                break
            emit(click.style(f"{name} ({config.clusters[name].type})", bold=True))
            levels |= _check_cluster(project, name, submit, stop.event)

    exit_code = stop.exit_code or _exit_code(levels)
    if not submit and not exit_code:
        emit("Nothing was submitted. To try the nodes too, add --submit.")
    return exit_code


def _clusters_in_use(project: Project) -> list[str]:
    """Return the clusters that ci-gen.yaml defines or a job runs on, or else the local one."""
    config = project.config
    in_use = {job.platform.cluster for job in project.jobs}
    in_use.update(config.document.get("clusters") or ())
    names = [name for name in config.clusters if name in in_use]
    return names or [LOCAL]


def _check_cluster(project: Project, name: str, submit: bool, stop: threading.Event) -> set[CheckLevel]:
    """Run and print the checks of one cluster, and return the levels that they ended with.

    With `submit`, a tiny job follows if those checks pass.
    """
    config = project.config
    specs = _typical_jobs(project, name)
    folder = JobFolder.of(config.results / DOCTOR_FOLDER, name)
    context = new_context(project, Exporter(take_snapshot(config)), stop)
    samples = [_workload_without_runs(spec) for spec in specs]
    if not samples:
        samples = [_empty_workload(config.clusters[name])]

    levels = _print_checks(Doctor(samples, folder, context).checks())
    if submit and not _exit_code(levels):
        accelerator = None
        if specs:
            accelerator = specs[0].job.platform.accelerator
        context = replace(context, on_status=lambda status: note(f"        {status}"))
        levels |= _print_checks(Doctor(samples, folder, context).job(accelerator))

    # The folder stays if its logs can explain a failure, or if `ci-gen cancel` still needs its record.
    if not _exit_code(levels) and not folder.submission_file.exists():
        shutil.rmtree(folder.path, ignore_errors=True)
    return levels


def _exit_code(levels: Collection[CheckLevel]) -> int:
    """Return 2 if a check failed, 75 if a cluster did not answer, and otherwise 0."""
    if CheckLevel.FAILED in levels:
        return 2
    if CheckLevel.UNREACHABLE in levels:
        return 75
    return 0


def _typical_jobs(project: Project, cluster_name: str) -> list[JobSpec]:
    """Return the longest job for each distinct request of resources, those with the most GPUs first.

    A cluster that no platform names is tried with all jobs, as `--cluster` would send them there.
    """
    runnable = [job for job in project.jobs if not job.skip]
    jobs = [job for job in runnable if job.platform.cluster == cluster_name]
    if not jobs:
        jobs = runnable
    jobs.sort(key=lambda job: (-job.gpus, -job.time_limit))

    options = RunOptions(cluster=cluster_name, run_name="doctor", wandb_experiment="doctor")
    resolver = Resolver(project)
    spec_by_request: dict[str, JobSpec] = {}
    for job in jobs:
        try:
            spec = resolver.resolve(job, options)
        except InputError:
            logger.debug("leaving out %s, whose mistakes are for 'ci-gen lint' to report", job.id)
            continue
        request = (job.nodes, job.gpus, job.tasks_per_node, spec.resources.secrets, spec.cluster.settings)
        spec_by_request.setdefault(repr(request), spec)
    return list(spec_by_request.values())


def _workload_without_runs(spec: JobSpec) -> Workload:
    """Return the job's workload with a script that sets everything up but never starts the trainer."""
    idle_spec = replace(spec, schedule=Schedule((), (), 0))
    return replace(workload_of(spec), script=lambda paths: render(idle_spec, paths))


def _empty_workload(cluster: Cluster) -> Workload:
    """Return a workload that does nothing, for a project that has no job to try."""
    resources = Resources(secrets=cluster.common.secrets, time_limit=600)
    return Workload("", cluster, resources, lambda _: "")


def _print_checks(checks: Iterable[DoctorCheck]) -> set[CheckLevel]:
    """Print each check as soon as it ends, and return the levels that they ended with."""
    levels = set()
    for check in checks:
        levels.add(check.level)
        lines = [f"  {_label(check.level)}  {check.name:<{_NAME_WIDTH}}  {check.text}"]
        lines += [_HINT_INDENT + line for line in check.hint.splitlines()]
        emit("\n".join(lines))
    return levels


def _label(level: CheckLevel) -> str:
    """Return a coloured word for a level, four characters wide."""
    if level is CheckLevel.OK:
        return click.style("ok  ", fg="green")
    if level is CheckLevel.WARNING:
        return click.style("warn", fg="yellow")
    return click.style("FAIL", fg="red")
