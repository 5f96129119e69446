"""Lists what two runs were given differently, apart from their code."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping, Sequence

from ci_gen.explain.runs import TracedRun
from ci_gen.plan.digests import RUNNER_SETUP, settings_digests
from ci_gen.plan.spec import JobSpec
from ci_gen.results.environment import environment_changes


def changed_inputs(good: TracedRun, bad: TracedRun) -> list[str]:
    """Describe each difference, as in "--lr: 0.1 -> 0.2"."""
    changes = list(_changes(_settings(good.spec), _settings(bad.spec)))
    if not changes:
        before, after = settings_digests(good.spec), settings_digests(bad.spec)
        changes = [name for name in after if before.get(name) != after[name] and name != RUNNER_SETUP]
    return changes + environment_changes(good.result.environment, bad.result.environment)


def _settings(spec: JobSpec) -> dict[str, str | None]:
    job, step = spec.job, spec.case.judged_step
    variables = {f"${name}": value for name, value in {**spec.env, **step.env}.items()}
    return {
        "command": step.command or job.recipe.command,
        **_arguments(step.arguments),
        **variables,
        "image": spec.image,
        "nodes": str(job.nodes),
        "GPUs": str(job.gpus),
        "tasks on each node": str(job.tasks_per_node),
    }


def _arguments(words: Sequence[str]) -> dict[str, str]:
    """Return each option with the words that follow it."""
    values: dict[str, list[str]] = {}
    option = "arguments"
    for word in words:
        is_option = word.startswith("--") or (word.startswith("-") and word[1:2].isalpha())
        if is_option or "=" in word:
            option, has_value, value = word.partition("=")
            values[option] = [value] if has_value else []
        else:
            values.setdefault(option, []).append(word)
    return {option: shlex.join(words) or "set" for option, words in values.items()}


def _changes(before: Mapping[str, str | None], after: Mapping[str, str | None]) -> Iterator[str]:
    for name in {**before, **after}:
        old, new = before.get(name), after.get(name)
        if old != new:
            yield f"{name}: {'not set' if old is None else old} -> {'not set' if new is None else new}"
