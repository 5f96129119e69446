"""`ci-gen doctor`."""

from __future__ import annotations

import contextlib
import dataclasses
import shutil
import threading
from collections.abc import Iterator

import click

from ci_gen.base.errors import InputError
from ci_gen.base.export import Exporter
from ci_gen.cli.output import emit, note
from ci_gen.cli.selection import open_project
from ci_gen.cli.signals import stop_on_signals
from ci_gen.clusters.settings import Resources
from ci_gen.launch.checkout import take_snapshot
from ci_gen.launch.measure import workload_of
from ci_gen.launch.resolve import new_context
from ci_gen.plan.hardware import LOCAL
from ci_gen.plan.options import RunOptions, check_clusters
from ci_gen.plan.project import Project
from ci_gen.plan.schedule import Schedule
from ci_gen.plan.spec import JobSpec, Resolver
from ci_gen.results.folder import JobFolder, create_results_folder
from ci_gen.runscript.render import render
from ci_gen.submit.cancel import DOCTOR_FOLDER
from ci_gen.submit.doctor.checks import Doctor
from ci_gen.submit.doctor.probe import Check, Level
from ci_gen.submit.interface import Workload

_LABELS = {Level.OK: ("ok", "green"), Level.WARNING: ("warn", "yellow")}
_NAME_WIDTH = 13


@click.command()
@click.argument("cluster", required=False)
@click.option("--submit", is_flag=True, help="Also run a tiny job, which reports what its node gives it.")
def command(cluster: str | None, submit: bool) -> int:
    """Try a cluster's set-up before a real job does; with no name, that of each cluster.

    Exits 2 if something must be changed, and 75 if a cluster did not answer.

    \b
    Examples:
      ci-gen doctor
      ci-gen doctor h100 --submit
    """
    project = open_project()
    config = project.config
    check_clusters(config, RunOptions(cluster=cluster or ""))
    used = {job.platform.cluster for job in project.jobs} | set(config.document.get("clusters") or ())
    names = [cluster] if cluster else [name for name in config.clusters if name in used] or [LOCAL]
    create_results_folder(config.results)
    levels = set()
    with stop_on_signals() as stop:
        for name in (name for name in names if not stop.event.is_set()):
            emit(click.style(f"{name} ({config.clusters[name].type})", bold=True))
            for check in _checks(project, name, submit, stop.event):
                levels.add(check.level)
                emit(_text(check))
    code = 2 if Level.FAILED in levels else 75 if Level.UNREACHABLE in levels else 0
    if not (submit or code or stop.exit_code):
        emit("Nothing was submitted. To try the nodes too, add --submit.")
    return stop.exit_code or code


def _checks(project: Project, name: str, submit: bool, stop: threading.Event) -> Iterator[Check]:
    config, jobs = project.config, _typical_jobs(project, name)
    folder = JobFolder.of(config.results / DOCTOR_FOLDER, name)
    context = new_context(project, Exporter(take_snapshot(config)), stop)
    cluster = config.clusters[name]
    plain = Workload("", cluster, Resources(secrets=cluster.common.secrets, time_limit=600), lambda _: "")
    samples = [_without_runs(one) for one in jobs] or [plain]
    is_well = True
    for check in Doctor(samples, folder, context).checks():
        is_well &= check.level in _LABELS
        yield check
    if submit and is_well:
        telling = dataclasses.replace(context, on_status=lambda text: note(f"        {text}"))
        for check in Doctor(samples, folder, telling).job(jobs[0].job.platform.accelerator if jobs else None):
            is_well &= check.level in _LABELS
            yield check
    if is_well and not folder.submission_file.exists():
        shutil.rmtree(folder.path, ignore_errors=True)


def _typical_jobs(project: Project, name: str) -> list[JobSpec]:
    """The longest job of each shape, those with the most GPUs first.

    A cluster that no platform names is tried with all jobs, as `--cluster` would send them there.
    """
    live = [job for job in project.jobs if not job.skip]
    own = [job for job in live if job.platform.cluster == name] or live
    options = RunOptions(cluster=name, run_name="doctor", wandb_experiment="doctor")
    resolver, shapes = Resolver(project), dict[str, JobSpec]()
    for job in sorted(own, key=lambda job: (-job.gpus, -job.time_limit)):
        with contextlib.suppress(InputError):  # that is for lint
            one = resolver.resolve(job, options)
            shape = (job.nodes, job.gpus, job.tasks_per_node, one.resources.secrets, one.cluster.settings)
            shapes.setdefault(repr(shape), one)
    return list(shapes.values())


def _without_runs(spec: JobSpec) -> Workload:
    idle = dataclasses.replace(spec, schedule=Schedule((), (), 0))
    return dataclasses.replace(workload_of(spec), script=lambda site: render(idle, site))


def _text(check: Check) -> str:
    label, color = _LABELS.get(check.level, ("FAIL", "red"))
    head = f"  {click.style(f'{label:<4}', fg=color)}  {check.name:<{_NAME_WIDTH}}  {check.text}"
    return "\n".join([head, *(" " * (_NAME_WIDTH + 10) + line for line in check.hint.splitlines())])
