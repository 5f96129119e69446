"""One recipe file to its blocks, with all of its errors at once."""

from __future__ import annotations

import datetime
import functools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ci_gen.base.errors import InputError, Position, Problem, closest, first_problems, suggest
from ci_gen.base.scalars import FALSE_WORDS, as_list, as_texts, is_true, stray_commas
from ci_gen.base.schema import schema_problems
from ci_gen.base.yamlfile import Map, RepeatedKey, key_of, load_yaml, position_of
from ci_gen.plan.job import NAME_AXES, NUMBER_AXES, REQUIRED_AXES, Block, Quarantine, Recipe
from ci_gen.plan.layers import Templates, idle_removals, merge, without_removals
from ci_gen.plan.placeholders import placeholder_problems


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


ATTRIBUTES = ("cadence", "allow_failure", "quarantine", "requires", "suites", "paths", "exclude", "products")
ROW_KEYS = (*NAME_AXES, *NUMBER_AXES, *ATTRIBUTES)
_FOLDER_PLACEHOLDERS = ("assets_dir", "artifacts_dir")
_SPEC_ONLY = ("name", "command", "script", "script_setup", "build", "image", "secrets")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def _exclude_problems(blocks: list[Block]) -> Iterator[Problem]:
    """A rule that several blocks share has to fit one of them."""
    rules: dict[tuple[Position | None, str, tuple[str, ...]], list[Block]] = {}
    for block in blocks:
        for axis, values in (item for rule in block.exclude for item in rule.items()):
            rules.setdefault((position_of(axis), axis, values), []).append(block)
    for (position, axis, values), users in rules.items():
        if not any(axis in block.axes for block in users):
            yield Problem(f"'exclude' names no axis '{axis}'", suggest(axis, users[0].axes), position)
            continue
        known = {value for block in users for value in block.axes.get(axis, ())}
        for value in (value for value in values if value not in known):
            message = f"'exclude' names '{value}', which is no value of '{axis}' here"
            yield Problem(message, suggest(value, known), position_of(value))


def block_problems(recipe: Recipe, blocks: list[Block], is_whole: bool) -> Iterator[Problem]:
    simple = [text for text in (recipe.name, recipe.build) if text]
    others = [text for text in (recipe.image, *recipe.artifacts.values()) if text]
    bodies = [text for text in (recipe.command, recipe.script, recipe.script_setup) if text]
    yield from _exclude_problems(blocks)
    for block in blocks:
        for axis, values in block.axes.items():
            yield from _axis_problems(axis, values, recipe.placeholders)

    always = {*NUMBER_AXES, *REQUIRED_AXES, "platform"}
    always |= {"segment"} if recipe.segment else set()
    derived = {key for key in ("name", "build") if getattr(recipe, key)}
    everywhere = always.union(*(block.axes for block in blocks))
    if not is_whole:
        everywhere |= {*ROW_KEYS, "name", "build", "segment"}
    for texts, more in ((simple, set()), (others, derived), (bodies, {*derived, *_FOLDER_PLACEHOLDERS})):
        for text in texts:
            yield from placeholder_problems(text, everywhere | more)
    for block in blocks if is_whole else ():
        for name in sorted((recipe.placeholders & everywhere) - always - block.axes.keys()):
            message = f"the recipe uses '{{{name}}}', but this block has no '{name}'"
            yield Problem(message, f"Add '{name}' to the block.", block.position)


def _axis_problems(axis: str, values: tuple[str, ...], placeholders: set[str]) -> Iterator[Problem]:
    if axis in _SPEC_ONLY or axis in _FOLDER_PLACEHOLDERS or axis == "CHECKS":
        yield Problem(f"'{axis}' cannot be an axis", "Set it under 'spec', or rename it.", position_of(axis))
    is_doubtful = axis not in ROW_KEYS and (axis == "platform" or axis not in placeholders)
    if is_doubtful and (meant := closest(axis, ROW_KEYS, cutoff=0.8)):
        hint = f"Did you mean '{meant}'? A further axis needs a less similar name."
        yield Problem(f"unknown key '{axis}'", hint, position_of(axis))
    if not re.fullmatch(r"[\w-]+", axis):
        yield Problem(f"{axis!r} cannot name an axis", "Use letters, digits, '_' and '-'.", position_of(axis))
    for value in values:
        if not value or _CONTROL.search(value):
            yield Problem(f"'{axis}' cannot be {value!r}", "Use one line of text.", position_of(value))
        elif axis in ("model", "test_case") and (value[0] == "/" or ".." in value.split("/")):
            hint = "It names a folder under test_cases/, so it cannot start with '/' or hold '..'."
            yield Problem(f"'{axis}' cannot be '{value}'", hint, position_of(value))
        elif axis in ("environment", "platforms") and "/" in value:
            hint = "It is part of a golden file's name, so it cannot hold '/'."
            yield Problem(f"'{axis}' cannot be '{value}'", hint, position_of(value))


def missing_parts(document: Map, recipe: Recipe, blocks: list[Block]) -> Iterator[Problem]:
    spec = position_of(key_of(document, "spec")) or position_of(document)
    if recipe.command and recipe.script:
        yield Problem(
            "'spec' has both 'command' and 'script'", "Keep one of them.", position_of(recipe.script)
        )
    elif not (recipe.command or recipe.script):
        yield Problem("the recipe says nothing to run", "Add 'command' or 'script' under 'spec'.", spec)
    if "products" not in document:
        hint = "Add 'products'. A file that others extend belongs in the templates folder."
        yield Problem("the recipe has no 'products'", hint, position_of(document))
    for block in blocks:
        for axis in REQUIRED_AXES:
            if axis not in block.axes and not closest(axis, block.axes.keys() - set(ROW_KEYS), cutoff=0.8):
                yield Problem(f"this block has no '{axis}'", "Add it here or under 'spec'.", block.position)
