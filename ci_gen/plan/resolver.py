"""Builds a job's `JobSpec` from its recipe, its model config, ci-gen.yaml and the command line."""

from __future__ import annotations

import logging
import os
from dataclasses import dataclass, replace
from pathlib import Path

from ci_gen.base.errors import bad_input
from ci_gen.base.yamlfile import key_of, position_of
from ci_gen.clusters.containers import check_script_setup
from ci_gen.clusters.settings import Cluster
from ci_gen.golden.read import has_platform
from ci_gen.metrics.places import reads_logs
from ci_gen.plan import megatron
from ci_gen.plan.case import Case, TestType, shell_commands, trainer_texts
from ci_gen.plan.case_files import find_golden
from ci_gen.plan.case_loader import CaseLoader
from ci_gen.plan.config import Config
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions, apply_options, cluster_of, cluster_with_overrides, image_of
from ci_gen.plan.placeholders import fill_placeholders
from ci_gen.plan.private_copy import CodePaths, PrivateCopy, plan_copy
from ci_gen.plan.project import Project
from ci_gen.plan.python_use import ShellScripts
from ci_gen.plan.same_as import reference_of
from ci_gen.plan.schedule import Schedule, schedule_of
from ci_gen.plan.spec import BASE, HEAD, JobSpec, may_use_wandb

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Definition:
    """A job as the files of one commit, or of the working tree, define it."""

    job: Job
    case: Case
    project: Project


class Resolver:
    """Builds the specs of one project's jobs. Bad input is found here, before it costs GPU time."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.cases = CaseLoader(project.config)
        self._scripts = ShellScripts(project.config.root)

    def resolve(self, job: Job, options: RunOptions) -> JobSpec:
        """Return the job's spec for the working tree, with that of the job which SAME_AS names."""
        definition = self._define(job, options)
        reference_job = reference_of(job, self.project, self.cases)
        if reference_job is None or definition.case.not_compared:
            return self.build(definition, options)

        logger.debug("%s is compared with %s, which SAME_AS names", job.id, reference_job.id)
        _check_same_as_compares(definition.case)
        reference = self._define(apply_options(reference_job, options), options)
        # The reference is read from its own source, and judged by this job's rules.
        checks = replace(
            definition.case.checks,
            source=reference.case.checks.source,
            approximate=reference.case.checks.approximate,
        )
        reference = replace(reference, case=replace(reference.case, checks=checks))
        spec = self.build(definition, options)
        return replace(spec, golden_path=None, same_as=self.build(reference, options))

    def build(
        self,
        today: Definition,
        options: RunOptions,
        *,
        at_commit: Definition | None = None,
        commit: str | None = None,
        side: str = HEAD,
        copy: PrivateCopy | None = None,
    ) -> JobSpec:
        """Resolve one job for one version of the code.

        `today` is the job as the working tree defines it, and `at_commit` as `commit` does.
        The cluster, the secrets and the artifacts are always today's.
        """
        definition = at_commit or today
        job = definition.job
        case = definition.case
        cluster = cluster_of(today.job, self.project.config, options)
        cluster = cluster_with_overrides(cluster, today.case.cluster_options, options)
        if copy:
            cluster = _with_mounts_of(copy, cluster)

        # The two sides of --against share one allocation, and so today's image.
        named_image = self._named_image(today if side == BASE else definition, options)
        in_container = cluster.container(named_image) is not None
        # A recipe's set-up treats the machine as its own, so it never runs outside a container.
        runs_setup = cluster.common.run_script_setup and in_container
        if runs_setup:
            check_script_setup(cluster, job.recipe.script_setup or "", os.environ)

        env = megatron.launcher_variables(job, cluster, without_golden=copy is not None)
        env |= _configured_variables(job, definition.project.config, cluster)

        golden_path = None
        if copy:
            schedule = _schedule_with_one_repeat_per_loop(job, case)
        else:
            schedule = schedule_of(job, case, script_setup=runs_setup)
            _check_metric_source(job, case, schedule)
            golden_path = _usable_golden(job, case, cluster)

        logger.debug(
            "%s: cluster %s, container %s, golden %s", job.id, cluster.name, in_container, golden_path
        )
        secrets = (*cluster.common.secrets, *today.job.recipe.secrets)
        return JobSpec(
            job=job,
            case=case,
            options=options,
            cluster=cluster,
            schedule=schedule,
            image=named_image if in_container else None,
            unused_image=None if in_container else named_image,
            env=env,
            secrets=tuple(dict.fromkeys(secrets)),
            artifacts=_artifacts(today.job),
            runner_setup=_runner_setup(definition.project.config),
            python=self._scripts.python_use(shell_commands(job, case)),
            trainer_python=self._scripts.python_use(trainer_texts(job, case)),
            golden_path=golden_path,
            side=side,
            commit=commit,
            copy=copy,
        )

    def _define(self, job: Job, options: RunOptions) -> Definition:
        """Load the job's test case from the working tree."""
        case = self.cases.of(job, lightweight=options.enable_lightweight_mode)
        if case.kind is TestType.RELEASE:
            _check_release_is_named(job, case, options)
        return Definition(job, case, self.project)

    def _named_image(self, definition: Definition, options: RunOptions) -> str | None:
        """Return the image that the job names. One that is a folder with a root file system gets a `./`.

        Without it, a path such as images/rootfs would be taken for a name in a registry.
        """
        image = image_of(definition.job, definition.project, options)
        if image and os.path.isdir(os.path.join(self.project.config.root, image, "bin")):
            return os.path.join(".", image)
        return image


def in_own_copy(spec: JobSpec, code: CodePaths) -> JobSpec:
    """Give a job of the working tree a copy of the code, if its script could otherwise edit the checkout."""
    if spec.same_as:
        spec = replace(spec, same_as=in_own_copy(spec.same_as, code))
    if not needs_own_copy(spec):
        return spec

    logger.debug("%s runs in a copy of the code, since its script may edit files", spec.job.id)
    commands = shell_commands(spec.job, spec.case)
    copy = plan_copy(code, spec.cluster, bool(spec.image), commands, is_isolated=False)
    cluster = spec.cluster
    if spec.image:
        cluster = _with_mounts_of(copy, cluster)
    return replace(spec, copy=copy, cluster=cluster)


def needs_own_copy(spec: JobSpec) -> bool:
    """Return whether the job has a script that would run in the checkout.

    A workdir gives each job a copy anyway, and a pod without one runs the code in its image.
    """
    return bool(spec.job.recipe.script) and spec.uses_checkout and not spec.cluster.traits.container


def _with_mounts_of(copy: PrivateCopy, cluster: Cluster) -> Cluster:
    """Return the cluster with its mounts replaced by those that were planned for the copy."""
    return replace(cluster, settings={**cluster.settings, "mounts": list(copy.mounts)})


def _configured_variables(job: Job, config: Config, cluster: Cluster) -> dict[str, str]:
    """Return the variables that this version of ci-gen.yaml gives the job's cluster and environment."""
    configured_cluster = config.clusters.get(cluster.name, cluster)
    variables = dict(configured_cluster.common.env)
    if cluster.assigns_gpus:
        variables.pop("CUDA_VISIBLE_DEVICES", None)  # There it lists the GPUs that are shared among jobs.
    environment = config.environments.get(job.environment)
    if environment:
        variables |= environment.env
    return variables


def _artifacts(job: Job) -> dict[str, str]:
    """Return the recipe's artifacts, with the placeholders in their sources filled."""
    values = job.placeholders()
    return {target: fill_placeholders(source, values) for target, source in job.recipe.artifacts.items()}


def _runner_setup(config: Config) -> dict[str, object]:
    """Return the settings that shape the CI runner before ci-gen starts on it."""
    setup: dict[str, object] = {"install": config.install_lines}
    gitlab = config.document.get("gitlab") or {}
    for key in ("image", "every_job", "test_jobs"):
        if key in gitlab:
            setup[key] = gitlab[key]
    return setup


def _schedule_with_one_repeat_per_loop(job: Job, case: Case) -> Schedule:
    """Return a schedule in which each repeat is a loop, also where the recipe's script could make several."""
    single_repeat = schedule_of(replace(job, n_repeat=1), case, script_setup=False)
    return replace(single_repeat, loops=job.n_repeat, repeats_expected=1)


def _usable_golden(job: Job, case: Case, cluster: Cluster) -> Path | None:
    """Return the job's golden, unless the test compares nothing or the file lacks the job's platform."""
    if case.not_compared:
        return None
    path = find_golden(job, case.folder, cluster)
    if path is None or not has_platform(path, job.platform.name):
        return None
    return Path(os.path.abspath(path))


def _check_release_is_named(job: Job, case: Case, options: RunOptions) -> None:
    """Raise if a release test lacks --run-name, or needs --wandb-experiment and lacks that."""
    message = f"{job.id} is a release test, whose run needs a name"
    if may_use_wandb(job, case) and not options.wandb_experiment:
        raise bad_input(message, "Give --run-name and --wandb-experiment.", job.source)
    if not options.run_name:
        raise bad_input(message, "Give --run-name.", job.source)


def _check_same_as_compares(case: Case) -> None:
    """Raise if none of the test's metrics would be compared with those of another job."""
    checks = case.checks
    for metric in checks.metrics:
        if checks.applies_between_jobs(metric) and checks.rule(metric).golden:
            return
    hint = "Add a loss to METRICS, or give a speed or a memory a rule in CHECKS."
    raise bad_input("SAME_AS would compare nothing", hint, position_of(key_of(case.settings, "SAME_AS")))


def _check_metric_source(job: Job, case: Case, schedule: Schedule) -> None:
    """Raise if metrics are to be read from a log in which the recipe's script makes several runs."""
    has_several_runs = schedule.repeats_in_script > 1 or case.kind.resumes
    if job.recipe.script and has_several_runs and reads_logs(case.checks.wanted):
        raise bad_input(
            "METRIC_SOURCE reads the log, but the script makes several runs in one log",
            "Have each run write a file in its own folder, and give that as 'path'.",
            position_of(case.settings.get("METRIC_SOURCE")),
        )
