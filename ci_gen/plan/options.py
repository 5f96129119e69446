"""Run options: what the command line overrides in the recipes and the config."""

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
from ci_gen.plan.placeholders import fill_placeholders
from ci_gen.plan.project import Project

REPEATS_TO_DECIDE = 3  # A job with fewer repeats is run again before a timing alone fails it.


@dataclass(frozen=True)
class RunOptions:
    """The flags that change how jobs run. Each field is the flag of its name; an empty one was not given."""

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
        """Parse the words that `arguments` returns. Unknown words are ignored."""
        defaults = vars(cls())
        values: dict[str, Any] = {}
        remaining = iter(words)
        for flag in remaining:
            name = flag.removeprefix("--").replace("-", "_")
            if name not in defaults:
                continue
            # A field's default tells its type: False for a switch, and None for a number.
            if defaults[name] is False:
                values[name] = True
                continue
            text = next(remaining, "")
            if defaults[name] is None and text.isdecimal():
                values[name] = int(text)
            else:
                values[name] = text
        return cls(**values)

    def arguments(self) -> list[str]:
        """Return the command-line words that give these options again."""
        words = []
        for name, value in vars(self).items():
            if not value:
                continue
            words.append("--" + name.replace("_", "-"))
            if value is not True:
                words.append(str(value))
        return words


def apply_options(job: Job, options: RunOptions) -> Job:
    """Return the job with the number of repeats and the time limit that the options ask for."""
    if options.n_repeat:
        n_repeat = options.n_repeat
    elif options.enable_lightweight_mode:
        n_repeat = 1
    else:
        n_repeat = job.n_repeat
    time_limit = options.time_limit or job.time_limit

    if n_repeat == job.n_repeat and time_limit == job.time_limit:
        return job
    return dataclasses.replace(job, n_repeat=n_repeat, time_limit=time_limit)


def launch_arguments(job: Job, options: RunOptions) -> list[str]:
    """Return the words that follow `ci-gen launch` to run exactly this job."""
    flags = ["--scope", job.scope, *options.arguments()]
    if job.id.startswith("-"):
        return [*flags, "--", job.id]
    return [job.id, *flags]


def check_clusters(config: Config, options: RunOptions) -> None:
    """Raise if an option names a cluster that ci-gen.yaml does not define."""
    for name in (options.cluster, options.a100_cluster, options.h100_cluster):
        if name and name not in config.clusters:
            hint = f"{suggest(name, config.clusters)} Clusters are defined in ci-gen.yaml."
            raise bad_input(f"unknown cluster '{name}'", hint)


def cluster_of(job: Job, config: Config, options: RunOptions) -> Cluster:
    """Return the job's cluster: that of --cluster, of the flag for its accelerator, or of its platform."""
    if options.cluster:
        return config.clusters[options.cluster]
    accelerator = job.platform.accelerator
    if accelerator:
        if accelerator.name == "a100" and options.a100_cluster:
            return config.clusters[options.a100_cluster]
        if accelerator.name == "h100" and options.h100_cluster:
            return config.clusters[options.h100_cluster]
    return config.clusters[job.platform.cluster]


def cluster_with_overrides(cluster: Cluster, test_options: Mapping[str, Any], options: RunOptions) -> Cluster:
    """Return the cluster with a test's CLUSTER_OPTIONS applied, and then --partition and --account."""
    settings = dict(cluster.settings)
    # A test's options are meant for its platform's scheduler, and must not stop a run on this machine.
    if test_options and not cluster.traits.is_this_machine:
        settings |= test_options
        validate(settings, cluster_schema({cluster.name: settings}))

    flags = {"partition": options.partition, "account": options.account}
    for key, value in flags.items():
        if value and key in cluster.traits.keys:
            settings[key] = value
    return dataclasses.replace(cluster, settings=settings)


def image_of(job: Job, project: Project, options: RunOptions) -> str | None:
    """Return the container image that the job names, after --container-image and --container-tag."""
    image = options.container_image or _configured_image(job, project)
    if image and options.container_tag:
        return _with_tag(image, options.container_tag)
    return image


def _configured_image(job: Job, project: Project) -> str | None:
    """Return the recipe's own image, or else that of its build recipe, or else that of its environment."""
    values = job.placeholders()
    if job.recipe.image:
        own_image = fill_placeholders(job.recipe.image, values)
        if own_image:
            return own_image
    built_image = project.images.get(values.get("build", ""))
    if built_image:
        return built_image
    environment = project.config.environments.get(job.environment)
    if environment:
        return environment.image
    return None


def _with_tag(image: str, tag: str) -> str:
    """Return the image's name with this tag in place of its own tag and digest."""
    without_digest = image.partition("@")[0]
    # Only the last part can have a tag. A colon before it belongs to the registry's port.
    prefix, slash, last_part = without_digest.rpartition("/")
    name = last_part.partition(":")[0]
    return f"{prefix}{slash}{name}:{tag}"
