"""Lint's check that a test's parallel sizes fit the ranks that its row gets."""

from __future__ import annotations

import math

from ci_gen.base.errors import Problem
from ci_gen.plan.case import Case
from ci_gen.plan.job import Job

# The product of each group must divide the number of ranks.
# Megatron-LM's performance tests give the short names as settings.
_PARALLEL_SIZE_GROUPS = (
    ("--tensor-model-parallel-size", "--pipeline-model-parallel-size", "--context-parallel-size"),
    ("--expert-tensor-parallel-size", "--expert-model-parallel-size", "--pipeline-model-parallel-size"),
    ("TP", "PP", "DP"),
    ("TP", "PP", "EP"),
)


def ranks_problem(job: Job, case: Case) -> Problem | None:
    """Return a problem if the job's number of ranks is not a multiple of what its parallel sizes need."""
    if not job.gpus or job.skip or job.fault:
        return None
    ranks = job.nodes * max(job.gpus, job.tasks_per_node)
    settings = dict(case.judged_step.settings)
    settings.update(case.judged_step.settings.get("MODEL_ARGS") or {})

    for names in _PARALLEL_SIZE_GROUPS:
        sizes = {name: int(settings[name]) for name in names if str(settings.get(name)).isdecimal()}
        needed = math.prod(sizes.values())
        if needed == 0 or ranks % needed == 0:
            continue
        factors = " x ".join(f"{name} {size}" for name, size in sizes.items() if size > 1)
        return Problem(
            f"{job.id} needs a multiple of {needed} ranks ({factors}), and gets {ranks}",
            "Change its 'nodes' or 'gpus'. Where nodes are given whole, set 'whole_node_gpus'.",
            job.source,
        )
    return None
