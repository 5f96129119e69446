"""Lint's check that a test's parallel sizes fit the ranks that its row gets."""

from __future__ import annotations

import math

from ci_gen.base.errors import Problem
from ci_gen.plan.case import Case
from ci_gen.plan.job import Job

# Each product must divide the number of ranks. Megatron-LM's perf tests give the short names as settings.
_PRODUCTS = (
    ("--tensor-model-parallel-size", "--pipeline-model-parallel-size", "--context-parallel-size"),
    ("--expert-tensor-parallel-size", "--expert-model-parallel-size", "--pipeline-model-parallel-size"),
    ("TP", "PP", "DP"),
    ("TP", "PP", "EP"),
)


def ranks_problem(job: Job, case: Case) -> Problem | None:
    ranks = job.nodes * max(job.gpus, job.tasks_per_node)
    settings = case.judged_step.settings
    given = {**settings, **(settings.get("MODEL_ARGS") or {})}
    for names in _PRODUCTS if job.gpus and not (job.skip or job.fault) else ():
        sizes = {name: int(given[name]) for name in names if str(given.get(name)).isdecimal()}
        if (needed := math.prod(sizes.values())) and ranks % needed:
            factors = " x ".join(f"{name} {size}" for name, size in sizes.items() if size > 1)
            return Problem(
                f"{job.id} needs a multiple of {needed} ranks ({factors}), and gets {ranks}",
                "Change its 'nodes' or 'gpus'. Where nodes are given whole, set 'whole_node_gpus'.",
                job.source,
            )
    return None
