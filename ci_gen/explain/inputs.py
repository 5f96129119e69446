"""Lists how the inputs of two runs differ, apart from their code."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from ci_gen.explain.runs import TracedRun
from ci_gen.plan.digests import RUNNER_SETUP, settings_digests
from ci_gen.plan.spec import JobSpec
from ci_gen.results.environment import environment_changes


def changed_inputs(good: TracedRun, bad: TracedRun) -> list[str]:
    """Describe each difference in the runs' settings and environments, as in "--lr: 0.1 -> 0.2"."""
    changes = _changed_settings(good.spec, bad.spec)
    if not changes:
        changes = _changed_digests(good.spec, bad.spec)
    return changes + environment_changes(good.result.environment, bad.result.environment)


def _changed_settings(good: JobSpec, bad: JobSpec) -> list[str]:
    """Describe each setting that differs, with its two values."""
    before = _readable_settings(good)
    after = _readable_settings(bad)
    changes = []
    for name in {**before, **after}:
        old = before.get(name)
        new = after.get(name)
        if old != new:
            changes.append(f"{name}: {_describe_value(old)} -> {_describe_value(new)}")
    return changes


def _describe_value(value: str | None) -> str:
    if value is None:
        return "not set"
    return value


def _changed_digests(good: JobSpec, bad: JobSpec) -> list[str]:
    """Name the groups of settings that differ. This also covers those whose values cannot be shown."""
    before = settings_digests(good)
    after = settings_digests(bad)
    # The runner's set-up is left out, since both runs are launched from the same machine.
    return [name for name in after if name != RUNNER_SETUP and before.get(name) != after[name]]


def _readable_settings(spec: JobSpec) -> dict[str, str | None]:
    """Return the job's command, options, variables, image and size, by the names that a message uses."""
    job = spec.job
    step = spec.case.judged_step
    env = {**spec.env, **step.env}
    variables = {f"${name}": value for name, value in env.items()}
    return {
        "command": step.command or job.recipe.command,
        **_options_of(step.arguments),
        **variables,
        "image": spec.image,
        "nodes": str(job.nodes),
        "GPUs": str(job.gpus),
        "tasks on each node": str(job.tasks_per_node),
    }


def _options_of(arguments: Sequence[str]) -> dict[str, str]:
    """Return each option or `key=value` setting with the words that follow it, or "set" for a flag."""
    values: dict[str, list[str]] = {}
    option = "arguments"  # for the words before the first option
    for word in arguments:
        is_option = word.startswith("--") or (word.startswith("-") and word[1:2].isalpha())
        if "=" in word:
            option, _, value = word.partition("=")
            values[option] = [value]
        elif is_option:
            option = word
            values[option] = []
        else:
            values.setdefault(option, []).append(word)
    return {option: shlex.join(words) or "set" for option, words in values.items()}
