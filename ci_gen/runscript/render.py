"""A job's whole run script."""

from __future__ import annotations

import functools
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from ci_gen.base.scalars import counted
from ci_gen.base.text import short_hash
from ci_gen.clusters.settings import NodePaths
from ci_gen.plan.schedule import Phase
from ci_gen.plan.spec import JobSpec
from ci_gen.plan.steps import StepRole
from ci_gen.runscript.bodies import body, keep_metrics
from ci_gen.runscript.shell import word

# Loads the observer from a folder of the code that a script has put on PYTHONPATH.
OBSERVER_STUB = """\
# ci-gen put this file into its copy of the code, to see where Python loads the project's modules from.
import os

if "ci_gen_hook" in os.environ:
    with open(os.environ["ci_gen_hook"] + "/sitecustomize.py") as file:
        exec(file.read())
"""


def render(spec: JobSpec, site: NodePaths, one_repeat: bool = False, builds_once: bool = False) -> str:
    """Return the script of a job with one version of the code.

    With `one_repeat`, the script makes only the repeat that its first argument names, and the set-up steps
    with the first. With `builds_once`, a set-up step waits while another job does it for the first time.
    """
    libraries = [shipped_text("library.sh"), observer_library()]
    if spec.case.kind.resumes:
        libraries.append(_checkpoint_library(spec.case.checkpoint_pattern))
    if spec.job.recipe.command:
        libraries.append(shipped_text("metric_files.sh"))
    schedule = spec.schedule
    functions = [
        "\n".join([f"{function_name(phase)}() {{", *body(spec, phase), "}"])
        for phase in (*schedule.once, *schedule.repeated)
    ]
    for phase in schedule.repeated:
        if phase.judged and spec.job.recipe.command:
            functions.append(
                "\n".join([f"after:{function_name(phase)}() {{", *keep_metrics(spec, phase), "}"])
            )
    variables = [f"export {name}={word(value)}" for name, value in spec.env.items()]
    parts = [
        "\n".join(_header(spec, site)),
        *libraries,
        "\n".join(variables),
        *functions,
        "\n".join(_main(spec, one_repeat, builds_once)),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _checkpoint_library(pattern: str | None) -> str:
    glob = regex = ""
    if pattern:
        before, after = pattern.split("{step}")
        glob = f"{before}[0-9]*{after}"
        # What stands before the step ends in no digit, so that a wildcard there leaves the whole number.
        start = _as_regex(before.rstrip("*")) + ("([^/]*[^/0-9])?" if before.endswith("*") else "")
        regex = f"/{start}([0-9]+){_as_regex(after)}$"
    settings = f"ci_gen_checkpoint_glob={shlex.quote(glob)} ci_gen_checkpoint_regex={shlex.quote(regex)}"
    return f"{settings}\n\n{shipped_text('checkpoints.sh')}"


def _as_regex(glob: str) -> str:
    escaped = re.sub(r"[.+(){}^$|\\]", lambda match: "\\" + match[0], glob)
    return escaped.replace("*", "[^/]*").replace("?", "[^/]")


def observer_library() -> str:
    """Return the bash that looks at a job's environment."""
    return f"ci_gen_observer={shlex.quote(shipped_text('observer.py.txt'))}\n\n{shipped_text('observe.sh')}"


@functools.cache
def shipped_text(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8").rstrip()


def _header(spec: JobSpec, site: NodePaths) -> Iterator[str]:
    job = spec.job
    yield "#!/usr/bin/env bash"
    yield f"# {job.id}: {counted(spec.schedule.n_repeat, 'repeat')} on {counted(job.nodes, 'node')}."
    yield "# Written by ci-gen. Each task runs it once."
    yield f"ci_gen_root={shlex.quote(site.root)}"
    yield f"ci_gen_output={shlex.quote(site.output)}"
    yield f"ci_gen_scratch={shlex.quote(site.scratch)}"
    yield f"ci_gen_shared={int(site.shared)}"
    yield f"ci_gen_secrets=({' '.join(map(shlex.quote, spec.secrets))})"
    yield f"ci_gen_pythons=({shlex.join(spec.python.interpreters)})"
    yield f"ci_gen_reads_pythonpath={int(spec.python.reads_path)}"
    yield f"export NNODES={job.nodes} GPUS_PER_NODE={job.gpus} TASKS_PER_NODE={job.tasks_per_node}"
    for name, value in spec.constants.items():
        yield f"export {name}={shlex.quote(value)}"


def _main(spec: JobSpec, one_repeat: bool, builds_once: bool) -> Iterator[str]:
    schedule = spec.schedule
    first, last = ("$1", "$1") if one_repeat else (1, schedule.loops)
    if one_repeat:
        yield 'ci_gen_begin_side "$1"'
    if schedule.once:
        yield "ci_gen_group=once"
    for phase in schedule.once:
        call, step = _call(phase), phase.step
        if builds_once and phase.runs_program and step and step.role is StepRole.SETUP:
            call = f"ci_gen_first_alone {short_hash(repr((step.command, step.arguments)))} {call}"
        yield f"(($1 > 1)) || {call}" if one_repeat else call
    yield f"for ((ci_gen_repeat = {first}; ci_gen_repeat <= {last}; ci_gen_repeat++)); do"
    yield "  export REPEAT=$ci_gen_repeat"
    yield "  ci_gen_group=repeat-$REPEAT"
    yield from (f"  {_call(phase)}" for phase in schedule.repeated)
    yield "done"


def _call(phase: Phase) -> str:
    mode = " may-fail" if phase.may_fail else " first-task" if phase.first_task_only else ""
    return f'ci_gen_run "$ci_gen_group.{phase.name}" {function_name(phase)}{mode}'


def function_name(phase: Phase) -> str:
    return f"step:{phase.name}" if phase.step else f"ci_gen{phase.name}"
