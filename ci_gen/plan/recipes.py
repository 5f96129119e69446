"""One recipe file to its blocks, with all of its errors at once."""

from __future__ import annotations

import datetime
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ci_gen.base.errors import InputError, Position, Problem, first_problems
from ci_gen.base.scalars import FALSE_WORDS, as_list, as_texts, is_true, stray_commas
from ci_gen.base.schema import schema_problems
from ci_gen.base.yamlfile import Map, RepeatedKey, load_yaml, position_of
from ci_gen.plan.job import Block, Quarantine, Recipe
from ci_gen.plan.layers import Templates, idle_removals, merge, without_removals
from ci_gen.plan.recipe_checks import ATTRIBUTES, ROW_KEYS, block_problems, missing_parts


@dataclass(frozen=True)
class RecipeFile:
    blocks: tuple[Block, ...]
    images: Mapping[str, str]  # of a build recipe, by its name
    warnings: tuple[Problem, ...]


def load_recipe(path: Path, templates: Templates) -> RecipeFile:
    repeated: list[RepeatedKey] = []
    layers = templates.layers(load_yaml(path, repeated))
    merged = functools.reduce(merge, layers)
    document = without_removals(merged)
    problems = [key.problem() for key in repeated] + list(idle_removals(merged))
    problems += schema_problems(document, "recipe.json", prune=True)
    # What the schema took out is reported already, and must not be reported again as missing.
    is_whole = not problems
    spec = document.get("spec") or Map()
    blocks: list[Block] = []
    images = {}
    if document.get("type") == "build":
        if spec.get("name") and (image := spec.get("source", {}).get("image")):
            images[spec["name"]] = image
    else:
        recipe = _recipe(spec, tuple(Path(layer.file).absolute() for layer in layers))
        blocks = list(_blocks(recipe, spec, document.get("products") or [], problems))
        problems += first_problems(block_problems(recipe, blocks, is_whole))
        if is_whole:
            problems += first_problems(missing_parts(document, recipe, blocks))
    if problems:
        raise InputError(*first_problems(problems))
    limits = (limit for block in blocks for limit in block.axes.get("time_limit", ()))
    return RecipeFile(tuple(blocks), images, tuple(stray_commas(limits)))


def _recipe(spec: Map, files: tuple[Path, ...]) -> Recipe:
    return Recipe(
        files=files,
        name=spec.get("name"),
        command=spec.get("command"),
        script=spec.get("script"),
        script_setup=spec.get("script_setup"),
        build=spec.get("build"),
        image=spec.get("image"),
        segment=spec.get("segment"),
        tasks_per_node=int(spec.get("tasks_per_node", 1)),
        artifacts=spec.get("artifacts") or {},
        secrets=as_texts(spec.get("secrets")),
        checks=spec.get("CHECKS") or Map(),
    )


def _blocks(recipe: Recipe, spec: Map, entries: list[Map], problems: list[Problem]) -> Iterator[Block]:
    shared = {key: value for key, value in spec.items() if key in ROW_KEYS}
    for outer in entries:
        for inner in outer.get("products") or [outer]:
            levels = (shared, outer) if inner is outer else (shared, outer, inner)
            settings = {key: value for level in levels for key, value in level.items() if value is not None}
            axes = {key: as_texts(value) for key, value in settings.items() if key not in ATTRIBUTES}
            rules = [rule for level in levels for rule in as_list(level.get("exclude"))]
            yield Block(
                recipe=recipe,
                position=Position(inner.file, inner.line),
                axes=axes,
                exclude=tuple({axis: as_texts(values) for axis, values in rule.items()} for rule in rules),
                cadence=as_texts(settings.get("cadence")),
                allow_failure=next(iter(as_texts(settings.get("allow_failure"))), None),
                quarantine=_quarantine(settings.get("quarantine"), problems),
                requires=as_texts(settings.get("requires")),
                suites=as_texts(settings.get("suites")),
                paths=as_texts(settings.get("paths")),
            )


def _quarantine(setting: Any, problems: list[Problem]) -> Quarantine | None:
    if setting is None or str(setting).lower() in FALSE_WORDS:
        return None
    if isinstance(setting, str):
        if is_true(setting):
            problems.append(
                Problem("a quarantine needs a reason", "Write it in place of this.", position_of(setting))
            )
        return Quarantine(setting, None)
    until = setting.get("until")
    try:
        return Quarantine(setting.get("reason", ""), datetime.date.fromisoformat(until) if until else None)
    except ValueError:
        problems.append(Problem(f"there is no such day as {until}", "Write YYYY-MM-DD.", position_of(until)))
        return None
