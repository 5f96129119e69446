"""Lists a job's settings as text.

`show` prints them with their origins, `diff` and --changed-since compare them between two commits,
and a report looks among a few of them, the job's traits, for what its failures have in common.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ci_gen.base.errors import InputError
from ci_gen.base.yamlfile import key_of, position_of
from ci_gen.plan.case import Case
from ci_gen.plan.case_files import find_golden
from ci_gen.plan.case_loader import CaseLoader
from ci_gen.plan.config import Config
from ci_gen.plan.job import NUMBER_AXES, Job
from ci_gen.plan.options import RunOptions, cluster_of, image_of
from ci_gen.plan.project import Project
from ci_gen.plan.steps import Step

_MAX_TRAIT_LENGTH = 80
# Declared secrets never get this far, but one may have been written into a model config.
_LOOKS_SECRET = re.compile(r"(token|key|pat|pwd|pass|credentials?|auth)\b|secret|passw|://[^/]*@", re.I)


@dataclass(frozen=True)
class Setting:
    """One setting of a job, and where it comes from."""

    section: str  # the heading that `show` lists it under
    name: str
    value: str
    origin: str  # file:line, a flag, or "default"


def job_settings(job: Job, project: Project, options: RunOptions) -> Iterator[Setting]:
    """Yield the settings that come from the job's recipe, from ci-gen.yaml and from the command line."""
    config = project.config
    yield from _axis_settings(job, config, options)
    for name, value in _attributes(job).items():
        if value:
            yield from _flatten("job", name, value)
    if job.skip:
        yield Setting("job", "skipped", job.skip, _origin(job.block.requires[0]))

    image = image_of(job, project, options)
    if image:
        origin = _origin(job.recipe.image or job.recipe.build or image)
        if options.container_image:
            origin = "--container-image"
        yield Setting("job", "image", image, origin)
    environment = config.environments.get(job.environment)
    if environment:
        yield from _flatten("job", "env", environment.env)

    platforms = config.document.get("platforms") or {}
    yield from _flatten("platform", "", platforms.get(job.platform.name) or {})
    cluster = cluster_of(job, config, options)
    yield from _flatten("cluster", "", {"name": cluster.name, **cluster.settings})
    yield from _flatten("project", "CHECKS", config.checks)
    yield from _flatten("recipe", "CHECKS", job.recipe.checks)


def _axis_settings(job: Job, config: Config, options: RunOptions) -> Iterator[Setting]:
    """Yield the row's names, and then its numbers, including those that it gets by default."""
    for axis, value in job.row.items():
        if axis == "platforms":
            yield from _flatten("job", "platform", value)
        elif axis not in NUMBER_AXES:
            yield from _flatten("job", axis, value)
    for axis in NUMBER_AXES:
        if axis == "tasks_per_node" and job.tasks_per_node <= 1:
            continue
        yield Setting("job", axis, str(getattr(job, axis)), _number_origin(job, axis, config, options))


def _number_origin(job: Job, axis: str, config: Config, options: RunOptions) -> str:
    """Return where one of the job's numbers comes from: a flag, its platform, its row or its scope."""
    if getattr(options, axis, None):
        return "--" + axis.replace("_", "-")
    if axis == "n_repeat" and options.enable_lightweight_mode:
        return "--enable-lightweight-mode"
    if axis == "gpus" and job.gpus and job.platform.whole_node_gpus:
        return _origin(config.document["platforms"][job.platform.name]["whole_node_gpus"])

    candidates = [job.row.get(axis)]
    scopes = config.document.get("scopes") or {}
    for name in (job.scope, config.scope(job.scope).canonical):
        candidates.append(key_of(scopes.get(name) or {}, axis))
    return _origin(*candidates)


def _attributes(job: Job) -> dict[str, Any]:
    """Return the settings of the job's block and recipe that are not axes. Some may be empty."""
    block = job.block
    recipe = job.recipe
    return {
        "cadence": job.cadence,
        "allow_failure": block.allow_failure,
        "quarantine": block.quarantine.reason if block.quarantine else None,
        "requires": block.requires,
        "suites": block.suites,
        "paths": block.paths,
        "name": recipe.name,
        "command": recipe.command,
        "script": recipe.script,
        "script_setup": recipe.script_setup,
        "segment": recipe.segment,
        "artifacts": recipe.artifacts,
        "secrets": recipe.secrets,
    }


def case_settings(job: Job, case: Case, project: Project, options: RunOptions) -> Iterator[Setting]:
    """Yield the settings that come from the job's model config, and then how the job is judged."""
    yield from _step_settings(case)
    if len(case.steps) > 1:
        names = ", ".join(step.name for step in case.steps)
        yield Setting("verdict", "steps", names, _origin(case.judged_step.name))
    if case.not_compared:
        yield Setting("verdict", "not compared", case.not_compared, "")
        return
    yield Setting("verdict", "metrics", ", ".join(case.checks.metrics), "")
    if case.same_as:
        return

    golden = find_golden(job, case.folder, cluster_of(job, project.config, options))
    golden_name = "none"
    if golden:
        golden_name = os.path.relpath(golden, project.config.root)
    yield Setting("verdict", "golden", golden_name, "")


def _step_settings(case: Case) -> Iterator[Setting]:
    """Yield the settings that all steps share under "test", and then each step's own under its name."""
    by_step = {step.name: list(_flatten("test", "", step.settings)) for step in case.steps}
    shared = set.intersection(*[set(settings) for settings in by_step.values()])
    for setting in by_step[case.judged_step.name]:
        if setting in shared:
            yield setting

    for step in case.steps:
        section = "test"
        if len(case.steps) > 1:
            section = f"step {step.name}"
        for setting in by_step[step.name]:
            if setting not in shared:
                yield replace(setting, section=section)
        for name, value in step.env.items():
            if value is None:
                yield Setting(section, f"ENV_VARS.{name}", "(unset)", _origin(name))


def comparable_settings(job: Job, project: Project, cases: CaseLoader, options: RunOptions) -> dict[str, str]:
    """Return all the job's settings by name, without origins, so that moving a line changes nothing."""
    settings = list(job_settings(job, project, options))
    try:
        case = cases.of(job, lightweight=options.enable_lightweight_mode)
        settings += case_settings(job, case, project, options)
    except InputError:
        settings.append(Setting("test", "model config", "missing or invalid", ""))

    values = {}
    for setting in settings:
        if setting.section in ("job", "test", "verdict"):
            values[setting.name] = setting.value
        else:
            values[f"{setting.section}: {setting.name}"] = setting.value
    return values


def _flatten(section: str, name: str, value: Any, key: object = None) -> Iterator[Setting]:
    """Yield the value as a setting, or for a map one setting for each entry, named with dots.

    `key` is the YAML key that the value stands under. It gives the origin if the value has none.
    """
    if isinstance(value, Mapping):
        for inner_key, inner_value in value.items():
            inner_name = f"{name}.{inner_key}" if name else inner_key
            yield from _flatten(section, inner_name, inner_value, inner_key)
    elif isinstance(value, (list, tuple)):
        items = ", ".join(str(item) for item in value)
        yield Setting(section, name, f"[{items}]", _origin(value, *value[:1], key))
    elif value is None:
        yield Setting(section, name, "", _origin(key))
    else:
        yield Setting(section, name, value, _origin(value, key))


def _origin(*candidates: object) -> str:
    """Return the file and line of the first candidate that was read from a file, or else "default"."""
    for candidate in candidates:
        position = position_of(candidate)
        if position:
            return str(position)
    return "default"


def traits_of(job: Job, case: Case, image: str | None) -> dict[str, str]:
    """Return what sets the job apart from others: its axes, its image, its arguments and its variables.

    Values are as written, with no variable expanded. An empty one says only that the setting is there.
    """
    traits = {axis: value for axis, value in job.row.items() if axis in job.block.id_axes}
    traits |= {
        "model": job.model,
        "environment": job.environment,
        "platform": job.platform.name,
        "nodes": str(job.nodes),
        "gpus": str(job.gpus),
        "TEST_TYPE": case.kind.value,
    }
    if image:
        traits["image"] = image
    for step in case.steps:
        for name, value in _arguments_and_variables(step).items():
            traits[name] = _trait_value(name, value)
    # Text from YAML carries its position, which a result must not store.
    return {str(name): str(value) for name, value in traits.items()}


def _arguments_and_variables(step: Step) -> dict[str, Any]:
    """Return the step's MODEL_ARGS, its ENV_VARS and the flags of its FLAG_SETS as one map."""
    values = dict(step.settings.get("MODEL_ARGS") or {})
    values.update(step.settings.get("ENV_VARS") or {})
    flag_sets = step.settings.get("FLAG_SETS") or {}
    for flag_set in flag_sets.values():
        if flag_set:
            values.update(flag_set.get("flags") or {})
    return values


def _trait_value(name: str, value: Any) -> str:
    """Return the value as text, or nothing if it is long, may be a secret, or only switches a flag on."""
    text = str(value or "")
    if isinstance(value, list):
        text = " ".join(str(item) for item in value)
    if len(text) > _MAX_TRAIT_LENGTH:
        return ""
    if _LOOKS_SECRET.search(f"{name} {text}".replace("_", " ")):
        return ""
    if name.startswith("-") and text == "true":
        return ""
    return text
