"""`JobSpec`: all the settings of one job, resolved once. `plan/resolver.py` builds it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ci_gen.clusters.containers import is_image_file
from ci_gen.clusters.settings import Cluster, Resources
from ci_gen.plan import megatron
from ci_gen.plan.case import Case, job_texts
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions
from ci_gen.plan.private_copy import PrivateCopy
from ci_gen.plan.python_use import PythonUse
from ci_gen.plan.schedule import Action, Schedule

# The two sides of --against: the other commit, and the working tree.
BASE = "base"
HEAD = "head"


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
    trainer_python: PythonUse  # of the judged run's command alone
    golden_path: Path | None
    same_as: JobSpec | None = None  # the job that it is compared with
    base: JobSpec | None = None  # the same job at the commit that it is compared with
    side: str = HEAD
    commit: str | None = None  # None: the working tree
    copy: PrivateCopy | None = None
    borrowed_files: tuple[str, ...] = ()  # the working tree's, for a commit that lacks the test
    shared_change: str | None = None  # a change that affects both sides, so that only a golden can show it
    changed_requirements: tuple[str, ...] = ()  # files in which the base asks for other packages
    expected_in_image: Mapping[str, str] = field(default_factory=dict)  # a digest for each of some files
    notes: tuple[str, ...] = ()
    tracing: Tracing | None = None

    @property
    def resources(self) -> Resources:
        """What the cluster must allocate. The time limit covers both sides of --against."""
        job = self.job
        accelerator = job.platform.accelerator
        return Resources(
            nodes=job.nodes,
            gpus=job.gpus,
            tasks_per_node=job.tasks_per_node,
            time_limit=job.time_limit * len(self.sides),
            accelerator=accelerator.name if accelerator else None,
            image=self._image_for_cluster,
            artifacts=self.artifacts,
            secrets=self.secrets,
        )

    @property
    def _image_for_cluster(self) -> str | None:
        """The image, with an absolute path if it is a file and the job starts from a copy, which lacks it."""
        if self.copy and self.image and is_image_file(self.image):
            return os.path.normpath(self.copy.code.top / self.copy.code.project / self.image)
        return self.image

    @property
    def constants(self) -> dict[str, str]:
        """The variables that tell the workload about its job. Their values are taken literally."""
        job = self.job
        constants = {
            "CI_GEN_ID": job.id,
            "CI_GEN_MODEL": job.model,
            "CI_GEN_TEST_CASE": job.test_case,
            "CI_GEN_ENVIRONMENT": job.environment,
            "CI_GEN_PLATFORM": job.platform.name,
            "CI_GEN_TIME_LIMIT": str(job.time_limit),
            "ENABLE_LIGHTWEIGHT_MODE": str(self.case.lightweight).lower(),
            "RECORD_CHECKPOINTS": str(self.options.record_checkpoints).lower(),
            "RUN_NAME": self.options.run_name,
            "WANDB_EXPERIMENT": self.options.wandb_experiment,
        }
        return {name: value for name, value in constants.items() if value}

    @property
    def sides(self) -> tuple[JobSpec, ...]:
        """The versions that share its allocation, in the order of their turns."""
        if self.base:
            return (self.base, self)
        return (self,)

    @property
    def with_reference(self) -> tuple[JobSpec, ...]:
        """The jobs that are submitted for it, in order: the one that SAME_AS names, and then itself."""
        if self.same_as:
            return (self.same_as, self)
        return (self,)

    @property
    def against(self) -> str | None:
        """The commit, or the id of the job, that takes the golden's place."""
        if self.base:
            return self.base.commit
        if self.same_as:
            return self.same_as.job.id
        return None

    @property
    def code_name(self) -> str:
        """What a message calls its code."""
        if self.commit is None:
            return "the working tree"
        if self.side == BASE:
            return f"the base ({self.commit[:10]})"
        return self.commit[:10]

    @property
    def output_folder(self) -> str:
        """Where its files are, below an attempt's output folder."""
        if self.side == BASE:
            return BASE
        return "."

    @property
    def is_isolated(self) -> bool:
        """Whether it runs one version of the code for a comparison between versions."""
        return self.copy is not None and self.copy.is_isolated

    @property
    def shares_copy(self) -> bool:
        """Whether it runs in the same copies as the command's other jobs, as they would share a checkout."""
        if self.base is None or self.copy is None:
            return False
        # A script may edit its copy, and with mounts the two sides are moved in turn.
        return not self.job.recipe.script and not self.copy.followed_mounts

    @property
    def uses_checkout(self) -> bool:
        """Whether it can read the working tree's files, including those that git ignores."""
        return not self.is_isolated and not self.cluster.common.workdir

    @property
    def runs_script_setup(self) -> bool:
        """Whether its schedule has the recipe's script_setup."""
        return any(phase.action is Action.SCRIPT_SETUP for phase in self.schedule.once)

    @property
    def endangers_host(self) -> bool:
        """Whether its script was written for a container, but would run directly on a machine."""
        is_protected = self.cluster.container(self.image) or self.cluster.common.disposable
        return self.job.recipe.is_for_container and not is_protected

    @property
    def uses_wandb(self) -> bool:
        """Whether the test may log to Weights & Biases."""
        return may_use_wandb(self.job, self.case)

    @property
    def has_scratch_home(self) -> bool:
        """Whether its scripts get a HOME of their own. Apptainer, and often pyxis, mount the user's."""
        container = self.cluster.container(self.image)
        return self.job.recipe.is_for_container and container in (None, "apptainer", "pyxis")

    @property
    def definition_files(self) -> tuple[Path, ...]:
        """Its recipe and its model config, with their parents."""
        files = self.job.recipe.files
        if self.case.model_config:
            files += self.case.model_config.files
        return files

    @property
    def config_read_by_script(self) -> Path | None:
        """The model config, if the job's script reads it for itself."""
        if self.case.model_config and self.job.recipe.script:
            return self.case.model_config.path
        return None


def may_use_wandb(job: Job, case: Case) -> bool:
    """Return whether the job uses Megatron-LM's runner, or names a variable of Weights & Biases."""
    if megatron.compares_for_itself(job):
        return True
    return any("WANDB_" in text for text in job_texts(job, case))
