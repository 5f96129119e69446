"""What is particular to Megatron-LM's runner, the script that its recipes call.

The runner reads the model config for itself, makes the repeats, and compares each with a golden.
The rest of ci-gen knows only that a recipe's script may do those things.
"""

from __future__ import annotations

import functools
import io
import re
from collections.abc import Mapping
from pathlib import Path
from string import Template

from ci_gen.base.errors import InputError, shown
from ci_gen.base.files import decode, read_text, write_atomic
from ci_gen.base.scalars import INTEGER, is_true
from ci_gen.base.yamlfile import Map, parse_yaml
from ci_gen.clusters.settings import Cluster
from ci_gen.metrics.json_forms import BASELINES_FILE, MEGATRON_DECIMALS
from ci_gen.plan.job import Job
from ci_gen.plan.layers import section
from ci_gen.plan.placeholders import fill

# Variables. The first two stand under ENV_VARS in a model config.
SKIP_VARIABLE = "SKIP_PYTEST"  # the runner trains, and compares nothing
_REPEATS_VARIABLE = "N_REPEAT"  # it outranks the count that the runner is given
_SKIP_PERFORMANCE_VARIABLE = "SKIP_COMPARE"  # as the first, for the runner of the performance tests
_CLUSTER_VARIABLE = "CLUSTER"  # Megatron-LM's launchers set it, and some recipes name their golden by it

# Where a repeat's metrics lie, below its own folder. A resume test has two runs.
RUN_FOLDERS = (".", "perf_results")
FIRST_RUN_FOLDERS = ("tensorboard/run_1", "run_1")
RESUMED_RUN_FOLDERS = ("tensorboard/run_2", "run_2")

# What the runner prints when the trainer crashed, and when it only rejects the values or lacks a golden.
CRASH_MESSAGES = (r"^Training failed\. Aborting",)
COMPARISON_MESSAGES = (
    r"FAILED\S* \S*test_(pretraining_regular_pipeline|inference_regular_pipeline|grpo_training_loop"
    r"|ci_pipeline)\.py::",
    r"^REGRESSION: one or more metrics",
    r"(No such file or directory: |[Ee]rror: no |ERROR: no |^[Nn]o |[Mm]issing )\S*(golden|baseline)",
    r"(golden_values\S*|baseline_values)\.json'?:? (No such file|not found|does not exist)",
)


def compares_for_itself(job: Job) -> bool:
    """Say whether the recipe's script compares the run with a golden."""
    return golden_name(job, None) is not None


def golden_name(job: Job, cluster: Cluster | None) -> str | None:
    """Return the file that the script compares with. With no cluster, return a glob for all clusters."""
    template = _golden_named_in(job.recipe.script or "")
    if template is None:
        return None
    cluster_name = "*"
    if cluster:
        cluster_name = cluster.common.env.get(_CLUSTER_VARIABLE) or cluster.name
    name = Template(fill(template, job.placeholders())).safe_substitute({_CLUSTER_VARIABLE: cluster_name})
    return None if "$" in name or "/" in name else name


@functools.cache
def _golden_named_in(script: str) -> str | None:
    named = re.search(r"""GOLDEN_VALUES_PATH=\S*?(golden_values[^\s/"']*\.json)""", script)
    if named:
        return named[1]
    is_performance_test = re.search(rf"run_perf_test\.sh|/perf_results\b|{BASELINES_FILE}", script)
    return BASELINES_FILE if is_performance_test else None


def default_checks(job: Job) -> dict[str, dict[str, int]]:
    """Return the rules that the runner implies: it rounds a run's values, and wants the golden to match."""
    return {"*": {"precision": MEGATRON_DECIMALS}} if compares_for_itself(job) else {}


def variables(job: Job, cluster: Cluster, *, without_golden: bool) -> dict[str, str]:
    """Return the variables that the job's script expects from its launcher."""
    found = {}
    if re.search(rf"\$\{{*{_CLUSTER_VARIABLE}\b", job.recipe.script or ""):
        found[_CLUSTER_VARIABLE] = cluster.name
    if without_golden and compares_for_itself(job):
        found[_SKIP_PERFORMANCE_VARIABLE] = "1"
    return found


def skips_comparison(env_vars: Mapping[str, object]) -> bool:
    """Say whether a model config's ENV_VARS switch the comparison off."""
    return is_true(env_vars.get(SKIP_VARIABLE))


def own_repeats(env_vars: Mapping[str, object]) -> int | None:
    """Return the number of repeats that a model config's ENV_VARS make the runner do."""
    value = env_vars.get(_REPEATS_VARIABLE)
    if isinstance(value, str) and INTEGER.fullmatch(value) and int(value) > 0:
        return int(value)
    return None


def lightweight_settings(settings: Map, resumes: bool) -> Map:
    """Return what the runner's lightweight mode changes: four steps, with a checkpoint after two."""
    arguments = "{--exit-interval: 4, --save-interval: 2}" if resumes else "{--exit-interval: 4}"
    blocks = [f"{key}: {arguments}" for key in ("MODEL_ARGS", "MODEL_ARGS_2") if section(settings, key)]
    return parse_yaml("\n".join([*blocks, "TRAIN_STEPS: 4", "RESUME_STEP: 2"]), "lightweight mode")


def restore_comparison(model_config: Path, before: bytes) -> None:
    """Undo a lightweight run's edit that reached the checkout, where it would switch off later checks."""
    try:
        old, new = (
            section(parse_yaml(decode(content, model_config), shown(model_config), []), "ENV_VARS")
            for content in (before, model_config.read_bytes())
        )
    except (InputError, OSError):
        return
    if skips_comparison(new) and not skips_comparison(old):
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
        is_in_copy = path.resolve().is_relative_to(copy.resolve())
        if not is_in_copy or not section(parse_yaml(text, shown(path), []), "ENV_VARS"):
            continue
        document = yaml.load(text)
        document["ENV_VARS"][SKIP_VARIABLE] = 1
        edited = io.StringIO()
        yaml.dump(document, edited)
        write_atomic(path, edited.getvalue())
