"""What is particular to Megatron-LM's runner, the script that its recipes call.

The runner reads the model config for itself, makes the repeats, and compares each with a golden.
The rest of ci-gen knows only that a recipe's script may do those things.
"""

from __future__ import annotations

import functools
import io
import logging
import re
from collections.abc import Mapping
from pathlib import Path
from string import Template

from ci_gen.base.errors import InputError, shown
from ci_gen.base.files import decode, read_text, write_atomic
from ci_gen.base.scalars import INTEGER, is_true
from ci_gen.base.yamlfile import Map, parse_yaml
from ci_gen.clusters.settings import Cluster
from ci_gen.metrics.json_forms import BASELINES_FILE
from ci_gen.metrics.json_series import MEGATRON_DECIMALS
from ci_gen.plan.extends import section
from ci_gen.plan.job import Job
from ci_gen.plan.placeholders import fill_placeholders

logger = logging.getLogger(__name__)

# Variables. The first two stand under ENV_VARS in a model config.
SKIP_VARIABLE = "SKIP_PYTEST"  # the runner trains, and compares nothing
_REPEATS_VARIABLE = "N_REPEAT"  # it overrides the count that the runner is given
_SKIP_PERFORMANCE_VARIABLE = "SKIP_COMPARE"  # like SKIP_PYTEST, for the runner of the performance tests
_CLUSTER_VARIABLE = "CLUSTER"  # Megatron-LM's launchers set it, and some recipes name their golden by it

# Where a repeat's metrics lie, below its own folder. A resume test has two runs.
RUN_FOLDERS = (".", "perf_results")
FIRST_RUN_FOLDERS = ("tensorboard/run_1", "run_1")
RESUMED_RUN_FOLDERS = ("tensorboard/run_2", "run_2")

# What the runner prints when the trainer crashed.
CRASH_MESSAGES = (r"^Training failed\. Aborting",)
# What it prints when training went well, but it rejects the values or lacks a golden.
COMPARISON_MESSAGES = (
    r"FAILED\S* \S*test_(pretraining_regular_pipeline|inference_regular_pipeline|grpo_training_loop"
    r"|ci_pipeline)\.py::",
    r"^REGRESSION: one or more metrics",
    r"(No such file or directory: |[Ee]rror: no |ERROR: no |^[Nn]o |[Mm]issing )\S*(golden|baseline)",
    r"(golden_values\S*|baseline_values)\.json'?:? (No such file|not found|does not exist)",
)


def compares_for_itself(job: Job) -> bool:
    """Return whether the recipe's script compares the run with a golden."""
    return golden_name(job, None) is not None


def golden_name(job: Job, cluster: Cluster | None) -> str | None:
    """Return the name of the golden that the recipe's script compares with, if it names one.

    With no cluster, return a glob that matches the name on every cluster.
    """
    template = _golden_template(job.recipe.script or "")
    if template is None:
        return None
    cluster_name = "*"
    if cluster:
        cluster_name = cluster.common.env.get(_CLUSTER_VARIABLE) or cluster.name
    name = fill_placeholders(template, job.placeholders())
    name = Template(name).safe_substitute({_CLUSTER_VARIABLE: cluster_name})
    if "$" in name or "/" in name:
        return None  # It depends on another variable, or is not a plain file name.
    return name


@functools.cache
def _golden_template(script: str) -> str | None:
    """Return the golden's name as the script writes it, with its placeholders and variables."""
    match = re.search(r"""GOLDEN_VALUES_PATH=\S*?(golden_values[^\s/"']*\.json)""", script)
    if match:
        return match[1]
    is_performance_test = re.search(rf"run_perf_test\.sh|/perf_results\b|{BASELINES_FILE}", script)
    if is_performance_test:
        return BASELINES_FILE
    return None


def default_checks(job: Job) -> dict[str, dict[str, int]]:
    """Return the rules that the runner implies: it rounds a run's values, and wants the golden to match."""
    if compares_for_itself(job):
        return {"*": {"precision": MEGATRON_DECIMALS}}
    return {}


def launcher_variables(job: Job, cluster: Cluster, *, without_golden: bool) -> dict[str, str]:
    """Return the variables that the job's script expects from its launcher."""
    variables = {}
    reads_cluster = re.search(rf"\$\{{*{_CLUSTER_VARIABLE}\b", job.recipe.script or "")
    if reads_cluster:
        variables[_CLUSTER_VARIABLE] = cluster.name
    if without_golden and compares_for_itself(job):
        variables[_SKIP_PERFORMANCE_VARIABLE] = "1"
    return variables


def skips_comparison(env_vars: Mapping[str, object]) -> bool:
    """Return whether a model config's ENV_VARS switch the comparison off."""
    return is_true(env_vars.get(SKIP_VARIABLE))


def own_repeats(env_vars: Mapping[str, object]) -> int | None:
    """Return the number of repeats that a model config's ENV_VARS make the runner do."""
    value = env_vars.get(_REPEATS_VARIABLE)
    if isinstance(value, str) and INTEGER.fullmatch(value) and int(value) > 0:
        return int(value)
    return None


def lightweight_settings(settings: Map, resumes: bool) -> Map:
    """Return what the runner's lightweight mode changes: four steps, with a checkpoint after two."""
    arguments = "{--exit-interval: 4}"
    if resumes:
        arguments = "{--exit-interval: 4, --save-interval: 2}"
    lines = [f"{key}: {arguments}" for key in ("MODEL_ARGS", "MODEL_ARGS_2") if section(settings, key)]
    lines += ["TRAIN_STEPS: 4", "RESUME_STEP: 2"]
    # Parsed as YAML, so that `show` gives "lightweight mode" as the origin of these values.
    return parse_yaml("\n".join(lines), "lightweight mode")


def restore_comparison(model_config: Path, before: bytes) -> None:
    """Put a model config's earlier content back, if a run has added SKIP_PYTEST to it.

    A lightweight run makes that edit. If it reached the checkout, it would switch off later checks.
    """
    try:
        old_variables = _env_vars(decode(before, model_config), model_config)
        new_variables = _env_vars(decode(model_config.read_bytes(), model_config), model_config)
    except (InputError, OSError):
        return
    if skips_comparison(new_variables) and not skips_comparison(old_variables):
        logger.debug("restoring %s, since the run added %s to it", model_config, SKIP_VARIABLE)
        write_atomic(model_config.resolve(), before)


def switch_comparison_off(job: Job, copy: Path) -> None:
    """Edit the job's model config in a copy of the code, so that the runner reads no golden there."""
    from ruamel.yaml import YAML

    if not compares_for_itself(job):
        return
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.allow_duplicate_keys = True
    yaml.width = 10_000
    for path in copy.glob(f"**/{job.model}/{job.test_case}/model_config.y*ml"):
        text = read_text(path)
        is_in_copy = path.resolve().is_relative_to(copy.resolve())  # A link may lead out of it.
        if not is_in_copy or not _env_vars(text, path):
            continue
        document = yaml.load(text)
        document["ENV_VARS"][SKIP_VARIABLE] = 1
        edited = io.StringIO()
        yaml.dump(document, edited)
        write_atomic(path, edited.getvalue())


def _env_vars(text: str, path: Path) -> Map:
    """Return the ENV_VARS section of a model config's text. Repeated keys are allowed."""
    document = parse_yaml(text, shown(path), repeated=[])
    return section(document, "ENV_VARS")
