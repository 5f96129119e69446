"""Run options: what the command line lays over the recipes and the config."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ci_gen.base.errors import bad_input, suggest
from ci_gen.base.schema import validate
from ci_gen.clusters.registry import cluster_schema
from ci_gen.clusters.settings import Cluster
from ci_gen.plan.config import Config
from ci_gen.plan.job import Job
from ci_gen.plan.placeholders import fill
from ci_gen.plan.project import Project


@dataclass(frozen=True)
class RunOptions:
    """Each field is the flag of the same name. An empty value means not given."""

    n_repeat: int | None = None
    time_limit: int | None = None
    cluster: str = ""
    a100_cluster: str = ""
    h100_cluster: str = ""
    partition: str = ""
    account: str = ""
    container_image: str = ""
    container_tag: str = ""
    run_name: str = ""
    wandb_experiment: str = ""
    enable_lightweight_mode: bool = False
    record_checkpoints: bool = False
    against: str = ""
    fail_fast: bool = False
    no_reuse: bool = False

    @classmethod
    def from_arguments(cls, words: Sequence[str]) -> RunOptions:
        """Return the options whose `arguments` are these words."""
        defaults = vars(cls())
        values: dict[str, Any] = {}
        remaining = iter(words)
        for flag in remaining:
            name = flag.removeprefix("--").replace("-", "_")
            if defaults.get(name) is False:
                values[name] = True
            elif name in defaults:
                text = next(remaining, "")
                is_number = defaults[name] is None
                values[name] = int(text) if is_number and text.isdecimal() else text
        return cls(**values)

    def arguments(self) -> list[str]:
        """The flags that give these options again."""
        words = []
        for name, value in vars(self).items():
            flag = "--" + name.replace("_", "-")
            words += [] if not value else [flag] if value is True else [flag, str(value)]
        return words


REPEATS_TO_DECIDE = 3  # a job with fewer is run again before a timing alone fails it


def apply_options(job: Job, options: RunOptions) -> Job:
    n_repeat = options.n_repeat or (1 if options.enable_lightweight_mode else job.n_repeat)
    time_limit = options.time_limit or job.time_limit
    if (n_repeat, time_limit) == (job.n_repeat, job.time_limit):
        return job
    return dataclasses.replace(job, n_repeat=n_repeat, time_limit=time_limit)


def launch_arguments(job: Job, options: RunOptions) -> list[str]:
    """What follows `ci-gen launch` to run exactly this job."""
    if job.id.startswith("-"):
        return ["--scope", job.scope, *options.arguments(), "--", job.id]
    return [job.id, "--scope", job.scope, *options.arguments()]


def check_clusters(config: Config, options: RunOptions) -> None:
    for name in (options.cluster, options.a100_cluster, options.h100_cluster):
        if name and name not in config.clusters:
            hint = f"{suggest(name, config.clusters)} Clusters are defined in ci-gen.yaml."
            raise bad_input(f"unknown cluster '{name}'", hint)


def cluster_of(job: Job, config: Config, options: RunOptions) -> Cluster:
    accelerator = job.platform.accelerator.name if job.platform.accelerator else ""
    by_accelerator = {"a100": options.a100_cluster, "h100": options.h100_cluster}.get(accelerator)
    return config.clusters[options.cluster or by_accelerator or job.platform.cluster]


def with_overrides(cluster: Cluster, of_test: Mapping[str, Any], options: RunOptions) -> Cluster:
    settings = dict(cluster.settings)
    # A test's options are meant for its platform's scheduler, and must not stop a run on this machine.
    if of_test and not cluster.traits.is_this_machine:
        settings |= of_test
        validate(settings, cluster_schema())
    flags = {"partition": options.partition, "account": options.account}
    settings |= {key: value for key, value in flags.items() if value and key in cluster.traits.keys}
    return dataclasses.replace(cluster, settings=settings)


def image_of(job: Job, project: Project, options: RunOptions) -> str | None:
    values = job.placeholders()
    environment = project.config.environments.get(job.environment)
    image = (
        options.container_image
        or (job.recipe.image and fill(job.recipe.image, values))
        or project.images.get(values.get("build", ""))
        or (environment.image if environment else None)
    )
    if not image or not options.container_tag:
        return image
    folder, slash, name = image.partition("@")[0].rpartition("/")
    return f"{folder}{slash}{name.partition(':')[0]}:{options.container_tag}"
