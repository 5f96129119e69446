"""Every setting of a job, with its origin. `show` prints them; `diff` and --changed-since compare them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ci_gen.base.errors import InputError
from ci_gen.base.yamlfile import key_of, position_of
from ci_gen.plan.case import Case
from ci_gen.plan.case_files import find_golden
from ci_gen.plan.case_loader import Cases
from ci_gen.plan.job import NUMBER_AXES, Job
from ci_gen.plan.options import RunOptions, cluster_of, image_of
from ci_gen.plan.project import Project


@dataclass(frozen=True)
class Setting:
    section: str
    name: str
    value: str
    origin: str  # file:line, a flag, or "default"


def job_settings(job: Job, project: Project, options: RunOptions) -> Iterator[Setting]:
    config, block, recipe = project.config, job.block, job.recipe
    for axis, value in job.row.items():
        if axis not in NUMBER_AXES:
            yield from _flatten("job", "platform" if axis == "platforms" else axis, value)
    for axis in (axis for axis in NUMBER_AXES if axis != "tasks_per_node" or job.tasks_per_node > 1):
        yield Setting("job", axis, str(getattr(job, axis)), _number_origin(job, axis, project, options))
    attributes = {
        "cadence": job.cadence,
        "allow_failure": block.allow_failure,
        "quarantine": block.quarantine and block.quarantine.reason,
        "requires": block.requires,
        "suites": block.suites,
        "paths": block.paths,
        **{key: getattr(recipe, key) for key in ("name", "command", "script", "script_setup", "segment")},
        "artifacts": recipe.artifacts,
        "secrets": recipe.secrets,
    }
    for name, attribute in attributes.items():
        if attribute:
            yield from _flatten("job", name, attribute)
    if job.skip:
        yield Setting("job", "skipped", job.skip, _origin(block.requires[0]))
    if image := image_of(job, project, options):
        origin = (
            "--container-image" if options.container_image else _origin(recipe.image or recipe.build or image)
        )
        yield Setting("job", "image", image, origin)
    if environment := config.environments.get(job.environment):
        yield from _flatten("job", "env", environment.env)
    yield from _flatten("platform", "", (config.document.get("platforms") or {}).get(job.platform.name) or {})
    cluster = cluster_of(job, config, options)
    yield from _flatten("cluster", "", {"name": cluster.name, **cluster.settings})
    for section, checks in (("project", config.checks), ("recipe", recipe.checks)):
        yield from _flatten(section, "CHECKS", checks)


def case_settings(job: Job, case: Case, project: Project, options: RunOptions) -> Iterator[Setting]:
    by_step = {step.name: list(_flatten("", "", step.settings)) for step in case.steps}
    common = set.intersection(*map(set, by_step.values()))
    for setting in by_step[case.judged_step.name]:
        if setting in common:
            yield Setting("test", setting.name, setting.value, setting.origin)
    for step in case.steps:
        section = f"step {step.name}"
        yield from (
            Setting(section, s.name, s.value, s.origin) for s in by_step[step.name] if s not in common
        )
        for name in (name for name, value in step.env.items() if value is None):
            yield Setting(
                section if len(by_step) > 1 else "test", f"ENV_VARS.{name}", "(unset)", _origin(name)
            )
    if len(by_step) > 1:
        yield Setting("verdict", "steps", ", ".join(by_step), _origin(case.judged_step.name))
    if case.not_compared:
        yield Setting("verdict", "not compared", case.not_compared, "")
        return
    golden = find_golden(job, case.folder, cluster_of(job, project.config, options))
    yield Setting("verdict", "metrics", ", ".join(case.checks.metrics), "")
    if case.same_as:
        return
    yield Setting("verdict", "golden", os.path.relpath(golden, project.config.root) if golden else "none", "")


def comparable_settings(job: Job, project: Project, cases: Cases, options: RunOptions) -> dict[str, str]:
    """Without origins, so that moving a line changes nothing."""
    settings = list(job_settings(job, project, options))
    try:
        case = cases.of(job, lightweight=options.enable_lightweight_mode)
        settings += case_settings(job, case, project, options)
    except InputError:
        settings.append(Setting("test", "model config", "missing or invalid", ""))
    return {
        s.name if s.section in ("job", "test", "verdict") else f"{s.section}: {s.name}": s.value
        for s in settings
    }


def _flatten(section: str, name: str, value: Any, key: object = None) -> Iterator[Setting]:
    if isinstance(value, Mapping):
        for inner, item in value.items():
            yield from _flatten(section, f"{name}.{inner}" if name else inner, item, inner)
    elif isinstance(value, (list, tuple)):
        yield Setting(section, name, f"[{', '.join(map(str, value))}]", _origin(value, *value[:1], key))
    else:
        yield Setting(section, name, "" if value is None else value, _origin(value, key))


def _origin(*candidates: object) -> str:
    return str(next(filter(None, map(position_of, candidates)), "default"))


def _number_origin(job: Job, axis: str, project: Project, options: RunOptions) -> str:
    if getattr(options, axis, None):
        return "--" + axis.replace("_", "-")
    if axis == "n_repeat" and options.enable_lightweight_mode:
        return "--enable-lightweight-mode"
    if axis == "gpus" and job.gpus and job.platform.whole_node_gpus:
        return _origin(project.config.document["platforms"][job.platform.name]["whole_node_gpus"])
    scopes = project.config.document.get("scopes") or {}
    fallbacks = (scopes.get(name) or {} for name in (job.scope, project.config.scope(job.scope).canonical))
    return _origin(job.row.get(axis), *(key_of(fallback, axis) for fallback in fallbacks))


_LONGEST = 80
# Declared secrets never get this far, but one may have been written into a model config.
_SECRET = re.compile(r"(token|key|pat|pwd|pass|credentials?|auth)\b|secret|passw|://[^/]*@", re.I)


def traits_of(job: Job, case: Case, image: str | None) -> dict[str, str]:
    """Values are as written, with no variable expanded. An empty one says only that the setting is there."""
    traits = {axis: value for axis, value in job.row.items() if axis in job.block.id_axes}
    traits |= {"model": job.model, "environment": job.environment, "platform": job.platform.name}
    traits |= {"nodes": str(job.nodes), "gpus": str(job.gpus), "TEST_TYPE": case.kind.value}
    traits |= {"image": image} if image else {}
    for step in case.steps:
        settings = [step.settings.get("MODEL_ARGS") or {}, step.settings.get("ENV_VARS") or {}]
        settings += (one.get("flags") or {} for one in (step.settings.get("FLAG_SETS") or {}).values() if one)
        for name, value in (item for one in settings for item in one.items()):
            text = " ".join(map(str, value)) if isinstance(value, list) else str(value or "")
            is_hidden = len(text) > _LONGEST or _SECRET.search(f"{name} {text}".replace("_", " "))
            traits[name] = "" if is_hidden or (name.startswith("-") and text == "true") else text
    return {str(name): str(value) for name, value in traits.items()}
