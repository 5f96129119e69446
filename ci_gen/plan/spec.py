"""A job's settings, resolved once from its recipe, its model config, ci-gen.yaml and the command line."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from ci_gen.base.errors import bad_input
from ci_gen.base.yamlfile import key_of, position_of
from ci_gen.clusters.containers import check_script_setup, is_image_file
from ci_gen.clusters.settings import Cluster, Resources
from ci_gen.golden.read import has_platform
from ci_gen.metrics.places import reads_logs
from ci_gen.plan import megatron
from ci_gen.plan.case import Case, TestType, job_texts, shell_commands
from ci_gen.plan.case_files import find_golden
from ci_gen.plan.case_loader import Cases
from ci_gen.plan.config import Config
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions, apply_options, cluster_of, image_of, with_overrides
from ci_gen.plan.placeholders import fill
from ci_gen.plan.private_copy import CodePaths, PrivateCopy, plan_copy
from ci_gen.plan.project import Project
from ci_gen.plan.python_use import PythonUse, ShellScripts
from ci_gen.plan.same_as import reference_of
from ci_gen.plan.schedule import Action, Schedule, schedule_of

BASE, HEAD = "base", "head"  # the two sides of --against


@dataclass(frozen=True)
class Definition:
    """A job as the files of one commit, or of the working tree, define it."""

    job: Job
    case: Case
    project: Project


@dataclass(frozen=True)
class Tracing:
    """Asks the trainer's Python to record its tensors."""

    last_step: int = 0  # after which it ends the run; 0 for none
    resume_step: int = 0  # from which it also records all state, to compare a resumed run; 0 for none


@dataclass(frozen=True)
class JobSpec:
    """All that is needed to run one job with the code of one commit, or of the working tree."""

    job: Job
    case: Case
    options: RunOptions
    cluster: Cluster
    schedule: Schedule
    image: str | None  # the one that it really runs in
    unused_image: str | None  # one that it names, on a cluster that runs no containers
    env: Mapping[str, str]  # of the cluster and the environment; may hold ${VARIABLES}
    secrets: tuple[str, ...]  # their names
    artifacts: Mapping[str, str]
    runner_setup: Mapping[str, object]  # what ci-gen.yaml installs or starts before the launcher
    python: PythonUse
    trainer_python: PythonUse  # of the recipe's command alone
    golden_path: Path | None
    same_as: JobSpec | None = None  # the job that it is compared with
    base: JobSpec | None = None  # the same job at the commit that it is compared with
    side: str = HEAD
    commit: str | None = None  # None: the working tree
    copy: PrivateCopy | None = None
    borrowed_files: tuple[str, ...] = ()  # the working tree's, for a commit that lacks the test
    shared_change: str | None = None  # what reaches both sides at once, so that only a golden can show it
    changed_requirements: tuple[str, ...] = ()  # files in which the base asks for other packages
    notes: tuple[str, ...] = ()
    tracing: Tracing | None = None

    @property
    def resources(self) -> Resources:
        job, accelerator = self.job, self.job.platform.accelerator
        return Resources(
            nodes=job.nodes,
            gpus=job.gpus,
            tasks_per_node=job.tasks_per_node,
            time_limit=job.time_limit * len(self.sides),
            accelerator=accelerator.name if accelerator else None,
            image=self._image_from_anywhere,
            artifacts=self.artifacts,
            secrets=self.secrets,
        )

    @property
    def _image_from_anywhere(self) -> str | None:
        """An image file lies in the project's folder, not in the copy from which the job starts."""
        if self.copy and self.image and is_image_file(self.image):
            return os.path.normpath(self.copy.code.top / self.copy.code.project / self.image)
        return self.image

    @property
    def constants(self) -> dict[str, str]:
        """The variables that tell the workload about its job. Their values are taken literally."""
        job, options = self.job, self.options
        constants = {
            "CI_GEN_ID": job.id,
            "CI_GEN_MODEL": job.model,
            "CI_GEN_TEST_CASE": job.test_case,
            "CI_GEN_ENVIRONMENT": job.environment,
            "CI_GEN_PLATFORM": job.platform.name,
            "CI_GEN_TIME_LIMIT": str(job.time_limit),
            "ENABLE_LIGHTWEIGHT_MODE": str(self.case.lightweight).lower(),
            "RECORD_CHECKPOINTS": str(options.record_checkpoints).lower(),
            "RUN_NAME": options.run_name,
            "WANDB_EXPERIMENT": options.wandb_experiment,
        }
        return {name: value for name, value in constants.items() if value}

    @property
    def sides(self) -> tuple[JobSpec, ...]:
        """The versions that share its allocation, in the order of their turns."""
        return (self.base, self) if self.base else (self,)

    @property
    def with_reference(self) -> tuple[JobSpec, ...]:
        """The jobs that are submitted for it, in order."""
        return (self.same_as, self) if self.same_as else (self,)

    @property
    def against(self) -> str | None:
        """The commit or the job that takes the golden's place."""
        if self.base:
            return self.base.commit
        return self.same_as.job.id if self.same_as else None

    @property
    def code_name(self) -> str:
        """What a message calls its code."""
        if self.commit is None:
            return "the working tree"
        return f"the base ({self.commit[:10]})" if self.side == BASE else self.commit[:10]

    @property
    def output_folder(self) -> str:
        """Where its files are, below an attempt's output folder."""
        return BASE if self.side == BASE else "."

    @property
    def is_isolated(self) -> bool:
        """Whether it runs one version of the code for a comparison between versions."""
        return self.copy is not None and self.copy.is_isolated

    @property
    def shares_copy(self) -> bool:
        """Whether it runs in the same copies as the command's other jobs, as they would share a checkout."""
        return (
            self.base is not None
            and self.copy is not None
            and not (self.job.recipe.script or self.copy.followed_mounts)
        )

    @property
    def uses_checkout(self) -> bool:
        """Whether it can read the working tree's files, including those that git ignores."""
        return not self.is_isolated and not self.cluster.common.workdir

    @property
    def runs_script_setup(self) -> bool:
        return any(phase.action is Action.SCRIPT_SETUP for phase in self.schedule.once)

    @property
    def endangers_host(self) -> bool:
        """Whether its script was written for a container, and would run on a machine that is none."""
        is_protected = self.cluster.container(self.image) or self.cluster.common.disposable
        return self.job.recipe.is_for_container and not is_protected

    @property
    def uses_wandb(self) -> bool:
        return _uses_wandb(self.job, self.case)

    @property
    def has_scratch_home(self) -> bool:
        """Whether its scripts get a HOME of their own. Apptainer, and often pyxis, mount the user's."""
        container = self.cluster.container(self.image)
        return self.job.recipe.is_for_container and container in (None, "apptainer", "pyxis")

    @property
    def definition_files(self) -> tuple[Path, ...]:
        model_config = self.case.model_config
        return (*self.job.recipe.files, *(model_config.files if model_config else ()))

    @property
    def config_read_by_script(self) -> Path | None:
        """The model config, if the job's script reads it for itself."""
        model_config = self.case.model_config
        return model_config.path if model_config and self.job.recipe.script else None


class Resolver:
    """Builds the specs of one project's jobs. Bad input is found here, before it costs GPU time."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.cases = Cases(project.config)
        self._scripts = ShellScripts(project.config.root)

    def resolve(self, job: Job, options: RunOptions) -> JobSpec:
        """Return the job's spec for the working tree, with that of the job which SAME_AS names."""
        own = self._define(job, options)
        reference = reference_of(job, self.project, self.cases)
        if reference is None or own.case.not_compared:
            return self.build(own, options)
        checks = own.case.checks
        if not any(checks.applies_between_jobs(name) and checks.rule(name).golden for name in checks.metrics):
            hint = "Add a loss to METRICS, or give a speed or a memory a rule in CHECKS."
            raise bad_input(
                "SAME_AS would compare nothing", hint, position_of(key_of(own.case.settings, "SAME_AS"))
            )
        other = self._define(apply_options(reference, options), options)
        # The reference is read from its own source, and judged by this job's rules.
        its_checks = other.case.checks
        shared_checks = replace(checks, source=its_checks.source, approximate=its_checks.approximate)
        other = replace(other, case=replace(other.case, checks=shared_checks))
        return replace(self.build(own, options), golden_path=None, same_as=self.build(other, options))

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

        `at_commit` is the job as that commit defines it. The cluster and the secrets are always today's.
        """
        definition = at_commit or today
        job, case, root = definition.job, definition.case, self.project.config.root
        cluster = cluster_of(today.job, self.project.config, options)
        cluster = with_overrides(cluster, today.case.cluster_options, options)
        if copy:
            cluster = replace(cluster, settings={**cluster.settings, "mounts": list(copy.mounts)})

        # The two sides of --against share one allocation, and so today's image.
        image_from = today if side == BASE else definition
        named_image = _located(image_of(image_from.job, image_from.project, options), root)
        in_container = cluster.container(named_image) is not None

        # A recipe's set-up takes the machine for its own, so it never runs on a bare host.
        runs_setup = cluster.common.run_script_setup and in_container
        if runs_setup:
            check_script_setup(cluster, job.recipe.script_setup or "", os.environ)
        env = megatron.variables(job, cluster, without_golden=copy is not None)
        env |= _variables(job, definition.project.config, cluster)
        if copy:
            schedule = _one_repeat_a_turn(job, case)
        else:
            schedule = schedule_of(job, case, script_setup=runs_setup)
            _check_source(job, case, schedule)

        recipe, placeholders = today.job.recipe, today.job.placeholders()
        return JobSpec(
            job=job,
            case=case,
            options=options,
            cluster=cluster,
            schedule=schedule,
            image=named_image if in_container else None,
            unused_image=None if in_container else named_image,
            env=env,
            secrets=tuple(dict.fromkeys((*cluster.common.secrets, *recipe.secrets))),
            artifacts={target: fill(source, placeholders) for target, source in recipe.artifacts.items()},
            runner_setup=_runner_setup(definition.project.config),
            python=self._scripts.python_use(shell_commands(job, case)),
            trainer_python=self._scripts.python_use(_trainer_commands(job, case)),
            golden_path=None if copy or case.not_compared else _golden_path(job, case, cluster),
            side=side,
            commit=commit,
            copy=copy,
        )

    def _define(self, job: Job, options: RunOptions) -> Definition:
        case = self.cases.of(job, lightweight=options.enable_lightweight_mode)
        if case.kind is TestType.RELEASE:
            needs_experiment = _uses_wandb(job, case) and not options.wandb_experiment
            if needs_experiment or not options.run_name:
                hint = "Give --run-name and --wandb-experiment." if needs_experiment else "Give --run-name."
                raise bad_input(f"{job.id} is a release test, whose run needs a name", hint, job.source)
        return Definition(job, case, self.project)


def _variables(job: Job, config: Config, cluster: Cluster) -> dict[str, str]:
    """Return the variables that this version of ci-gen.yaml gives the job."""
    variables = dict(config.clusters.get(cluster.name, cluster).common.env)
    if cluster.assigns_gpus:
        variables.pop("CUDA_VISIBLE_DEVICES", None)  # it says which GPUs there are to share out
    if environment := config.environments.get(job.environment):
        variables |= environment.env
    return variables


def _uses_wandb(job: Job, case: Case) -> bool:
    """Say whether the test's settings name a variable of Weights & Biases."""
    return megatron.compares_for_itself(job) or any("WANDB_" in text for text in job_texts(job, case))


def _trainer_commands(job: Job, case: Case) -> list[str]:
    """Return the shell text of the run that is judged."""
    step = case.judged_step
    if step.command:
        return [step.command]
    values = dict.fromkeys(job.recipe.placeholders, "") | job.placeholders()
    return [fill(job.recipe.command or job.recipe.script or "", values), *step.arguments]


def in_own_copy(spec: JobSpec, code: CodePaths) -> JobSpec:
    """Give a job of the working tree a copy of the code, if its script could otherwise edit the checkout."""
    if spec.same_as:
        spec = replace(spec, same_as=in_own_copy(spec.same_as, code))
    if not needs_own_copy(spec):
        return spec
    commands = shell_commands(spec.job, spec.case)
    copy = plan_copy(code, spec.cluster, bool(spec.image), commands, is_isolated=False)
    cluster = replace(spec.cluster, settings={**spec.cluster.settings, "mounts": list(copy.mounts)})
    return replace(spec, copy=copy, cluster=cluster if spec.image else spec.cluster)


def needs_own_copy(spec: JobSpec) -> bool:
    """A workdir gives each job a copy anyway, and a pod without one runs the code in its image."""
    return bool(spec.job.recipe.script) and spec.uses_checkout and not spec.cluster.traits.container


def _runner_setup(config: Config) -> dict[str, object]:
    gitlab = config.document.get("gitlab") or {}
    settings = {key: gitlab[key] for key in ("image", "every_job", "test_jobs") if key in gitlab}
    return {"install": config.install_lines, **settings}


def _one_repeat_a_turn(job: Job, case: Case) -> Schedule:
    """Return a schedule in which each repeat is a loop, also where the recipe's script could make several."""
    once = schedule_of(replace(job, n_repeat=1), case, script_setup=False)
    return replace(once, loops=job.n_repeat, repeats_expected=1)


def _golden_path(job: Job, case: Case, cluster: Cluster) -> Path | None:
    path = find_golden(job, case.folder, cluster)
    if path is None or not has_platform(path, job.platform.name):
        return None
    return Path(os.path.abspath(path))


def _located(image: str | None, root: Path) -> str | None:
    """A folder such as images/rootfs would be taken for a name in a registry."""
    is_folder = image and os.path.isdir(os.path.join(root, image, "bin"))
    return os.path.join(".", image) if image and is_folder else image


def _check_source(job: Job, case: Case, schedule: Schedule) -> None:
    shares_a_log = schedule.repeats_in_script > 1 or case.kind.resumes
    if job.recipe.script and shares_a_log and reads_logs(case.checks.wanted):
        raise bad_input(
            "METRIC_SOURCE reads the log, but the script makes several runs in one log",
            "Have each run write a file in its own folder, and give that as 'path'.",
            position_of(case.settings.get("METRIC_SOURCE")),
        )
