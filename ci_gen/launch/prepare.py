"""Gathers all that a job needs before anything is submitted, so that bad input costs no GPU time."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base.errors import InputError, Problem, bad_input
from ci_gen.base.yamlfile import position_of
from ci_gen.clusters.containers import check_script_setup
from ci_gen.clusters.settings import Cluster, Resources, Site
from ci_gen.golden.read import Golden, has_platform, load_golden
from ci_gen.judge.log_signatures import Signatures
from ci_gen.metrics.formats.registry import LOG_FORMATS
from ci_gen.plan.case import TestType
from ci_gen.plan.case_files import CLUSTER_VARIABLE, find_golden
from ci_gen.plan.case_loader import Cases
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions, cluster_of, image_of, with_overrides
from ci_gen.plan.placeholders import fill
from ci_gen.plan.project import Project
from ci_gen.runscript.bodies import Work
from ci_gen.runscript.phases import schedule_of
from ci_gen.runscript.render import render
from ci_gen.submit.interface import Workload


@dataclass(frozen=True)
class Prepared:
    work: Work
    options: RunOptions
    cluster: Cluster
    resources: Resources
    golden_path: Path | None
    signatures: Signatures

    @property
    def workload(self) -> Workload:
        return Workload(self.job.id, self.cluster, self.resources, self.script)

    @property
    def job(self) -> Job:
        return self.work.job

    @property
    def definitions(self) -> list[Path]:
        """The files that say what the job checks."""
        model_config = self.work.case.model_config
        files = (*self.job.recipe.files, *(model_config.files if model_config else ()), self.golden_path)
        return [path for path in files if path]

    @property
    def edited_by_script(self) -> Path | None:
        model_config = self.work.case.model_config
        return model_config.path if model_config and self.job.recipe.script else None

    def load_golden(self) -> Golden | None:
        """Raises for whatever would keep a run from being judged."""
        case = self.work.case
        case.check_metrics()
        if self.golden_path is None:
            return None
        golden = load_golden(self.golden_path, self.job.platform.name)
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
        return render(self.work, site)


def prepare(job: Job, project: Project, cases: Cases, options: RunOptions) -> Prepared:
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
    names_cluster = re.search(rf"\$\{{*{CLUSTER_VARIABLE}\b", job.recipe.script or "")
    own = {CLUSTER_VARIABLE: cluster.name} if names_cluster else {}
    environment = project.config.environments.get(job.environment)
    work = Work(
        job=job,
        case=case,
        schedule=schedule_of(job, case, script_setup=script_setup),
        env={**own, **settings.env, **(environment.env if environment else {})},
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
    return Prepared(work, options, cluster, resources, path, Signatures(settings.fault_signatures))


def _located(image: str | None, root: Path) -> str | None:
    """A folder such as images/rootfs would be taken for a name in a registry."""
    is_folder = image and os.path.isdir(os.path.join(root, image, "bin"))
    return os.path.join(".", image) if image and is_folder else image


def _check_source(work: Work) -> None:
    source = work.case.checks.source
    reads_log = source and not source.path and (source.patterns or source.format in LOG_FORMATS)
    if (
        reads_log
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
