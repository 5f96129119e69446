"""Gathers all that a job needs before anything is submitted, so that bad input costs no GPU time."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from ci_gen.base.errors import InputError, Problem, bad_input
from ci_gen.base.yamlfile import key_of, position_of
from ci_gen.clusters.containers import check_script_setup
from ci_gen.clusters.settings import Cluster, Resources, Site
from ci_gen.compare.verdict import Against
from ci_gen.golden.read import Golden, has_platform, load_golden
from ci_gen.judge.log_signatures import Signatures
from ci_gen.judge.other_runs import OtherRuns
from ci_gen.metrics.places import reads_logs
from ci_gen.plan.case import TestType
from ci_gen.plan.case_files import CLUSTER_VARIABLE, find_golden
from ci_gen.plan.case_loader import Cases
from ci_gen.plan.config import Config
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions, apply_options, cluster_of, image_of, with_overrides
from ci_gen.plan.placeholders import fill
from ci_gen.plan.project import Project
from ci_gen.plan.same_as import reference_of
from ci_gen.runscript.bodies import Work
from ci_gen.runscript.phases import Action, schedule_of
from ci_gen.runscript.render import render
from ci_gen.runscript.sides import Sides, render_sides
from ci_gen.submit.interface import Workload


@dataclass(frozen=True)
class Prepared:
    work: Work
    options: RunOptions
    cluster: Cluster
    resources: Resources
    golden_path: Path | None
    signatures: Signatures
    definitions: tuple[Path, ...]  # the files that say what the job checks
    same_as: Prepared | None = None  # the job that it is held against
    sides: Sides | None = None  # where its code is that of another commit
    others: OtherRuns | None = None  # what it is held against, where that was measured earlier
    notes: tuple[str, ...] = ()

    @property
    def workload(self) -> Workload:
        return Workload(self.job.id, self.cluster, self.resources, self.script)

    @property
    def job(self) -> Job:
        return self.work.job

    @property
    def against(self) -> str | None:
        """What takes the golden's place."""
        base = self.sides and self.sides.base
        return base.commit if base else self.same_as.job.id if self.same_as else None

    @property
    def runs_script_setup(self) -> bool:
        return any(phase.action is Action.SCRIPT_SETUP for phase in self.work.schedule.once)

    @property
    def edited_by_script(self) -> Path | None:
        model_config = self.work.case.model_config
        return model_config.path if model_config and self.job.recipe.script and not self.sides else None

    def load_golden(self) -> Golden | None:
        """Raises for whatever would keep a run from being judged."""
        case = self.work.case
        case.check_metrics()
        if self.golden_path is None:
            return None
        golden = load_golden(self.golden_path, self.job.platform.name, case.checks.wanted)
        golden.reference(case.checks.metrics)
        return golden

    def verdict_problems(self) -> tuple[Problem, ...]:
        try:
            self.load_golden()
        except InputError as error:
            return error.problems
        return ()

    def script(self, site: Site) -> str:
        kind = self.work.case.kind
        if not site.shared and (kind is TestType.RELEASE or (kind.resumes and self.job.nodes > 1)):
            raise bad_input(
                f"{self.job.id} needs its checkpoints, which cluster '{self.cluster.name}' cannot keep",
                "Give the cluster a shared volume and a workdir.",
                self.job.source,
            )
        if self.sides and not site.shared:
            raise bad_input(
                f"cluster '{self.cluster.name}' runs the code in the image, so it cannot run another commit",
                "Give the cluster a shared volume and a workdir.",
                self.job.source,
            )
        return render_sides(self.sides, site) if self.sides else render(self.work, site)


def prepare(job: Job, project: Project, cases: Cases, options: RunOptions) -> Prepared:
    own = _prepare_alone(job, project, cases, options)
    if (reference := reference_of(job, project, cases)) is None or own.work.case.not_compared:
        return own
    checks, others = own.work.case.checks, OtherRuns(Against.REFERENCE_JOB)
    if not any(others.judges(name, checks) and checks.rule(name).golden for name in checks.metrics):
        remedy = "Add a loss to METRICS, or give a speed or a memory a rule in CHECKS."
        position = position_of(key_of(own.work.case.settings, "SAME_AS"))
        raise bad_input("SAME_AS would compare nothing", remedy, position)
    other = _prepare_alone(apply_options(reference, options), project, cases, options)
    case = other.work.case
    case = replace(
        case, checks=replace(checks, source=case.checks.source, approximate=case.checks.approximate)
    )
    return replace(own, golden_path=None, same_as=replace(other, work=replace(other.work, case=case)))


def environment_variables(job: Job, config: Config, cluster: Cluster) -> dict[str, str]:
    names_cluster = re.search(rf"\$\{{*{CLUSTER_VARIABLE}\b", job.recipe.script or "")
    own = {CLUSTER_VARIABLE: cluster.name} if names_cluster else {}
    environment = config.environments.get(job.environment)
    return {**own, **cluster.common.env, **(environment.env if environment else {})}


def _prepare_alone(job: Job, project: Project, cases: Cases, options: RunOptions) -> Prepared:
    case = cases.of(job, lightweight=options.enable_lightweight_mode)
    if case.kind is TestType.RELEASE and not (options.run_name and options.wandb_experiment):
        message = f"{job.id} is a release test, whose run needs a name"
        raise bad_input(message, "Give --run-name and --wandb-experiment.", job.source)
    cluster = with_overrides(cluster_of(job, project.config, options), case.cluster_options, options)
    settings, values = cluster.common, job.placeholders()
    resources = Resources(
        nodes=job.nodes,
        gpus=job.gpus,
        tasks_per_node=job.tasks_per_node,
        time_limit=job.time_limit,
        accelerator=job.platform.accelerator.name if job.platform.accelerator else None,
        image=_located(image_of(job, project, options), project.config.root),
        artifacts={target: fill(source, values) for target, source in job.recipe.artifacts.items()},
        secrets=tuple(dict.fromkeys((*settings.secrets, *job.recipe.secrets))),
    )
    # Megatron-LM's set-up deletes folders under /opt, so it never runs on a bare host.
    container = cluster.container(resources.image)
    script_setup = settings.run_script_setup and container is not None
    if script_setup:
        check_script_setup(cluster, job.recipe.script_setup or "", os.environ)
    work = Work(
        job=job,
        case=case,
        schedule=schedule_of(job, case, script_setup=script_setup),
        env=environment_variables(job, project.config, cluster),
        constants=_constants(job, options, case.lightweight),
        secrets=resources.secrets,
        check_hardware=settings.check_hardware,
        record_checkpoints=options.record_checkpoints,
        # Apptainer, and pyxis at many sites, mount the user's own home.
        scratch_home=job.recipe.is_for_container and container in (None, "apptainer", "pyxis"),
    )
    _check_source(work)
    golden = None if case.not_compared else find_golden(job, case.folder, cluster)
    if golden and not has_platform(golden, job.platform.name):
        golden = None
    path = golden and Path(os.path.abspath(golden))
    definitions = (*job.recipe.files, *(case.model_config.files if case.model_config else ()))
    return Prepared(
        work, options, cluster, resources, path, Signatures(settings.fault_signatures), definitions
    )


def _located(image: str | None, root: Path) -> str | None:
    """A folder such as images/rootfs would be taken for a name in a registry."""
    is_folder = image and os.path.isdir(os.path.join(root, image, "bin"))
    return os.path.join(".", image) if image and is_folder else image


def _check_source(work: Work) -> None:
    if (
        reads_logs(work.case.checks.wanted)
        and work.job.recipe.script
        and (work.schedule.repeats_in_script > 1 or work.case.kind.resumes)
    ):
        raise bad_input(
            "METRIC_SOURCE reads the log, but the script makes several runs in one log",
            "Have each run write a file in its own folder, and give that as 'path'.",
            position_of(work.case.settings.get("METRIC_SOURCE")),
        )


def _constants(job: Job, options: RunOptions, lightweight: bool) -> dict[str, str]:
    constants = {
        "CI_GEN_ID": job.id,
        "CI_GEN_MODEL": job.model,
        "CI_GEN_TEST_CASE": job.test_case,
        "CI_GEN_ENVIRONMENT": job.environment,
        "CI_GEN_PLATFORM": job.platform.name,
        "CI_GEN_TIME_LIMIT": str(job.time_limit),
        "ENABLE_LIGHTWEIGHT_MODE": str(lightweight).lower(),
        "RECORD_CHECKPOINTS": str(options.record_checkpoints).lower(),
        "RUN_NAME": options.run_name,
        "WANDB_EXPERIMENT": options.wandb_experiment,
    }
    return {name: value for name, value in constants.items() if value}
