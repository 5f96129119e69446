"""Assembles the run script for one version of the code: settings, libraries, phases, and the main loop."""

from __future__ import annotations

import functools
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from ci_gen.base.scalars import counted
from ci_gen.base.text import short_hash
from ci_gen.clusters.settings import NodePaths
from ci_gen.plan.schedule import Phase
from ci_gen.plan.spec import JobSpec
from ci_gen.plan.steps import StepRole
from ci_gen.runscript.phases import keep_metrics_body, phase_body
from ci_gen.runscript.quoting import quote_word

# A sitecustomize.py that loads the observer from a folder of the code that a script has put on PYTHONPATH.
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
    sections = ["\n".join(_header(spec, site)), *_libraries(spec)]
    if spec.env:
        exports = [f"export {name}={quote_word(value)}" for name, value in spec.env.items()]
        sections.append("\n".join(exports))
    sections += _phase_functions(spec)
    sections.append("\n".join(_main_loop(spec, one_repeat, builds_once)))
    return "\n\n".join(sections) + "\n"


def function_name(phase: Phase) -> str:
    """Return the name of the phase's bash function. The library knows a step's by its prefix."""
    if phase.step:
        return f"step:{phase.name}"
    return f"ci_gen{phase.name}"


def observer_library() -> str:
    """Return the bash that records a job's environment, with the observer's source in a variable."""
    observer_source = shlex.quote(shipped_text("observer.py.txt"))
    return f"ci_gen_observer={observer_source}\n\n{shipped_text('observe.sh')}"


@functools.cache
def shipped_text(name: str) -> str:
    """Return the text of one of this package's .sh or .py.txt files."""
    return Path(__file__).with_name(name).read_text(encoding="utf-8").rstrip()


def _header(spec: JobSpec, site: NodePaths) -> Iterator[str]:
    """Yield the script's first lines, which set the variables that the libraries read."""
    job = spec.job
    yield "#!/usr/bin/env bash"
    yield f"# {job.id}: {counted(spec.schedule.n_repeat, 'repeat')} on {counted(job.nodes, 'node')}."
    yield "# Written by ci-gen. Each task runs it once."
    yield f"ci_gen_root={shlex.quote(site.root)}"
    yield f"ci_gen_output={shlex.quote(site.output)}"
    yield f"ci_gen_scratch={shlex.quote(site.scratch)}"
    yield f"ci_gen_shared={int(site.shared)}"
    yield f"ci_gen_secrets=({shlex.join(spec.secrets)})"
    yield f"ci_gen_pythons=({shlex.join(spec.python.interpreters)})"
    yield f"ci_gen_reads_pythonpath={int(spec.python.reads_path)}"
    yield f"export NNODES={job.nodes} GPUS_PER_NODE={job.gpus} TASKS_PER_NODE={job.tasks_per_node}"
    for name, value in spec.constants.items():
        yield f"export {name}={shlex.quote(value)}"


def _libraries(spec: JobSpec) -> Iterator[str]:
    """Yield the shipped bash that this job needs."""
    yield shipped_text("library.sh")
    yield observer_library()
    if spec.case.kind.resumes:
        yield _checkpoint_settings(spec.case.checkpoint_pattern)
        yield shipped_text("checkpoints.sh")
    if spec.job.recipe.command:
        yield shipped_text("metric_files.sh")
    if spec.expected_in_image:
        pairs = [shlex.join([digest, name]) for name, digest in spec.expected_in_image.items()]
        yield "\n".join(["ci_gen_expected=(", *pairs, ")"])
        yield shipped_text("image_code.sh")
    if spec.job.recipe.command:
        yield f"ci_gen_installed_copy_check={shlex.quote(shipped_text('installed_copy.py.txt'))}"
        if spec.python.interpreters:  # The command may set PYTHONPATH anew.
            yield f"ci_gen_python_shim={shlex.quote(shipped_text('python_shim.sh'))}"


def _checkpoint_settings(pattern: str | None) -> str:
    """Return the line that gives bash CHECKPOINT_PATTERN as a glob, and as a regex that captures the step."""
    glob = ""
    regex = ""
    if pattern:
        before, after = pattern.split("{step}")
        glob = f"{before}[0-9]*{after}"
        regex_before = _glob_to_regex(before.rstrip("*"))
        if before.endswith("*"):
            # A wildcard just before the step must not end in a digit, or it would take part of the number.
            regex_before += "([^/]*[^/0-9])?"
        regex = f"/{regex_before}([0-9]+){_glob_to_regex(after)}$"
    return f"ci_gen_checkpoint_glob={shlex.quote(glob)} ci_gen_checkpoint_regex={shlex.quote(regex)}"


def _glob_to_regex(glob: str) -> str:
    """Return a glob as a regular expression for bash. Brackets mean the same in both, and so they stay."""
    escaped = re.sub(r"[.+(){}^$|\\]", lambda match: "\\" + match[0], glob)
    return escaped.replace("*", "[^/]*").replace("?", "[^/]")


def _phase_functions(spec: JobSpec) -> Iterator[str]:
    """Yield a bash function for each phase, and for each judged run one that saves its metric files."""
    schedule = spec.schedule
    for phase in (*schedule.once, *schedule.repeated):
        yield _bash_function(function_name(phase), phase_body(spec, phase))
    for phase in schedule.repeated:
        if phase.judged and spec.job.recipe.command:
            yield _bash_function(f"after:{function_name(phase)}", keep_metrics_body(spec, phase))


def _bash_function(name: str, lines: Iterable[str]) -> str:
    return "\n".join([f"{name}() {{", *lines, "}"])


def _main_loop(spec: JobSpec, one_repeat: bool, builds_once: bool) -> Iterator[str]:
    """Yield the lines that call the one-time phases, and then the others in each repeat. See `render`."""
    schedule = spec.schedule
    first = "1"
    last = str(schedule.loops)
    if one_repeat:
        first = last = "$1"
        yield 'ci_gen_begin_side "$1"'

    if schedule.once:
        yield "ci_gen_group=once"
    for phase in schedule.once:
        call = _call_phase(phase)
        step = phase.step
        if builds_once and phase.runs_program and step and step.role is StepRole.SETUP:
            step_id = short_hash(repr((step.command, step.arguments)))
            call = f"ci_gen_first_alone {step_id} {call}"
        if one_repeat:
            call = f"(($1 > 1)) || {call}"
        yield call

    yield f"for ((ci_gen_repeat = {first}; ci_gen_repeat <= {last}; ci_gen_repeat++)); do"
    yield "  export REPEAT=$ci_gen_repeat"
    yield "  ci_gen_group=repeat-$REPEAT"
    for phase in schedule.repeated:
        yield f"  {_call_phase(phase)}"
    yield "done"


def _call_phase(phase: Phase) -> str:
    """Return the command that runs the phase's function through the library's `ci_gen_run`."""
    call = f'ci_gen_run "$ci_gen_group.{phase.name}" {function_name(phase)}'
    if phase.may_fail:
        return f"{call} may-fail"
    if phase.first_task_only:
        return f"{call} first-task"
    return call
