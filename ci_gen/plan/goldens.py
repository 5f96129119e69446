"""Which file is a job's golden."""

from __future__ import annotations

import functools
import os
import re
from pathlib import Path
from string import Template

from ci_gen.base.forms import BASELINES_FILE
from ci_gen.base.names import folder_name
from ci_gen.base.workload import Cluster
from ci_gen.plan.job import Job
from ci_gen.plan.placeholders import fill

CLUSTER_VARIABLE = "CLUSTER"  # Megatron-LM's launchers set it, and some of its recipes name goldens by it


def golden_name(job: Job, *, of_platform: bool, of_variant: bool = True) -> str:
    platform = f"_{job.platform.name}" if of_platform else ""
    variant = f"_{folder_name(job.variant)}" if of_variant and job.variant else ""
    return f"golden_values_{job.environment}{platform}{variant}.json"


def script_golden(job: Job, cluster: Cluster | None) -> str | None:
    """The file that the recipe's script compares with by itself. With no cluster, a glob for all of them."""
    template = _named_in(job.recipe.script or "")
    if template is None:
        return None
    name = (cluster.settings.get("env") or {}).get(CLUSTER_VARIABLE) or cluster.name if cluster else "*"
    filled = Template(fill(template, job.placeholders())).safe_substitute({CLUSTER_VARIABLE: name})
    return None if "$" in filled or "/" in filled else filled


def find_golden(job: Job, folder: Path | None, cluster: Cluster) -> Path | None:
    """The most specific one that exists."""
    names = [
        golden_name(job, of_platform=of_platform, of_variant=of_variant)
        for of_variant in ((True, False) if job.variant else (False,))
        for of_platform in (True, False)
    ]
    candidates = filter(None, (script_golden(job, cluster), *names, BASELINES_FILE))
    paths = (folder / name for name in candidates) if folder else ()
    return next((path for path in paths if os.path.isfile(path)), None)


def is_for_any_platform(job: Job, path: Path) -> bool:
    return path.name in (golden_name(job, of_platform=False, of_variant=one) for one in (True, False))


def is_golden_name(name: str) -> bool:
    return name == BASELINES_FILE or (name.startswith("golden_values") and name.endswith(".json"))


@functools.cache
def _named_in(script: str) -> str | None:
    if named := re.search(r"""GOLDEN_VALUES_PATH=\S*?(golden_values[^\s/"']*\.json)""", script):
        return named[1]
    return (
        BASELINES_FILE if re.search(rf"run_perf_test\.sh|/perf_results\b|{BASELINES_FILE}", script) else None
    )
