"""Reads one recipe file into its blocks, and reports all of its errors at once."""

from __future__ import annotations

import datetime
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ci_gen.base.errors import InputError, Position, Problem, closest, first_problems, suggest
from ci_gen.base.scalars import FALSE_WORDS, as_list, as_texts, is_true, stray_commas
from ci_gen.base.schema import schema_problems
from ci_gen.base.yamlfile import Map, RepeatedKey, key_of, load_yaml, position_of
from ci_gen.plan.extends import Templates, merge, unused_removals, without_removals
from ci_gen.plan.job import NAME_AXES, NUMBER_AXES, REQUIRED_AXES, Block, Quarantine, Recipe
from ci_gen.plan.placeholders import placeholder_problems

# The keys of a block that are not axes.
_ATTRIBUTES = ("cadence", "allow_failure", "quarantine", "requires", "suites", "paths", "exclude", "products")
# The keys of a block that ci-gen knows. They may also stand under `spec`, for all blocks.
_ROW_KEYS = (*NAME_AXES, *NUMBER_AXES, *_ATTRIBUTES)
_SPEC_ONLY_KEYS = ("name", "command", "script", "script_setup", "build", "image", "secrets", "CHECKS")
_FOLDER_PLACEHOLDERS = ("assets_dir", "artifacts_dir")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


@dataclass(frozen=True)
class RecipeFile:
    """What one recipe file defines."""

    blocks: tuple[Block, ...]
    images: Mapping[str, str]  # a build recipe's image, by the recipe's name
    warnings: tuple[Problem, ...]


def load_recipe(path: Path, templates: Templates) -> RecipeFile:
    """Read a recipe, merged over its parents. Raise with all of its problems if it has any."""
    repeated_keys: list[RepeatedKey] = []
    layers = templates.layers(load_yaml(path, repeated_keys))
    merged = functools.reduce(merge, layers)
    document = without_removals(merged)

    problems = [key.problem() for key in repeated_keys]
    problems += unused_removals(merged)
    # This removes invalid settings from the document. They must not be reported again as missing.
    problems += schema_problems(document, "recipe.json", prune=True)
    is_complete = not problems

    spec = document.get("spec") or Map()
    blocks: list[Block] = []
    images = {}
    if document.get("type") == "build":
        images = _built_images(spec)
    else:
        files = tuple(Path(layer.file).absolute() for layer in layers)
        recipe = _read_spec(spec, files)
        blocks = _read_blocks(recipe, spec, document.get("products") or [], problems)
        problems += first_problems(_block_problems(recipe, blocks, is_complete))
        if is_complete:
            problems += first_problems(_missing_parts(document, recipe, blocks))
    if problems:
        raise InputError(*first_problems(problems))

    time_limits: list[str] = []
    for block in blocks:
        time_limits += block.axes.get("time_limit", ())
    return RecipeFile(tuple(blocks), images, warnings=tuple(stray_commas(time_limits)))


def _built_images(spec: Map) -> dict[str, str]:
    """Return a build recipe's image by its name, or nothing if it lacks either."""
    name = spec.get("name")
    if not name:
        return {}
    image = spec.get("source", {}).get("image")
    if not image:
        return {}
    return {name: image}


def _read_spec(spec: Map, files: tuple[Path, ...]) -> Recipe:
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


def _read_blocks(recipe: Recipe, spec: Map, products: list[Map], problems: list[Problem]) -> list[Block]:
    """Return a block for each entry of `products`, or for each entry nested in it. Adds to `problems`."""
    shared = {key: value for key, value in spec.items() if key in _ROW_KEYS}
    blocks = []
    for outer in products:
        nested = outer.get("products")
        if not nested:
            blocks.append(_read_block(recipe, [shared], outer, problems))
            continue
        for inner in nested:
            blocks.append(_read_block(recipe, [shared, outer], inner, problems))
    return blocks


def _read_block(
    recipe: Recipe, inherited: Sequence[Mapping[str, Any]], entry: Map, problems: list[Problem]
) -> Block:
    """Build a block from its entry, over the levels that it inherits from. Adds to `problems`.

    A later level replaces a setting of an earlier one, except that their `exclude` rules add up.
    """
    settings = {}
    exclude = []
    for level in (*inherited, entry):
        for key, value in level.items():
            if value is not None:
                settings[key] = value
        for rule in as_list(level.get("exclude")):
            exclude.append({axis: as_texts(values) for axis, values in rule.items()})

    allow_failure = as_texts(settings.get("allow_failure"))
    return Block(
        recipe=recipe,
        position=Position(entry.file, entry.line),
        axes={key: as_texts(value) for key, value in settings.items() if key not in _ATTRIBUTES},
        exclude=tuple(exclude),
        cadence=as_texts(settings.get("cadence")),
        allow_failure=allow_failure[0] if allow_failure else None,
        quarantine=_read_quarantine(settings.get("quarantine"), problems),
        requires=as_texts(settings.get("requires")),
        suites=as_texts(settings.get("suites")),
        paths=as_texts(settings.get("paths")),
    )


def _read_quarantine(setting: Any, problems: list[Problem]) -> Quarantine | None:
    """Read `quarantine`, which is false, a reason, or a map of `reason` and `until`. Adds to `problems`."""
    if setting is None or str(setting).lower() in FALSE_WORDS:
        return None
    if isinstance(setting, str):
        if is_true(setting):
            hint = "Write it in place of this."
            problems.append(Problem("a quarantine needs a reason", hint, position_of(setting)))
        return Quarantine(setting, None)

    reason = setting.get("reason", "")
    until = setting.get("until")
    if not until:
        return Quarantine(reason, None)
    try:
        return Quarantine(reason, datetime.date.fromisoformat(until))
    except ValueError:
        problems.append(Problem(f"there is no such day as {until}", "Write YYYY-MM-DD.", position_of(until)))
        return None


def _block_problems(recipe: Recipe, blocks: list[Block], is_complete: bool) -> Iterator[Problem]:
    """Yield the problems with the blocks' `exclude` rules and axes, and with the recipe's placeholders."""
    yield from _exclude_problems(blocks)
    for block in blocks:
        for axis, values in block.axes.items():
            yield from _axis_name_problems(axis, recipe.placeholders)
            yield from _axis_value_problems(axis, values)
    yield from _recipe_placeholder_problems(recipe, blocks, is_complete)


class _Exclusion(NamedTuple):
    """One axis of one `exclude` rule."""

    position: Position | None
    axis: str
    values: tuple[str, ...]


def _exclude_problems(blocks: list[Block]) -> Iterator[Problem]:
    """Yield a problem for each axis or value that `exclude` names in vain.

    A rule that several blocks inherit has to fit only one of them.
    """
    blocks_by_exclusion: dict[_Exclusion, list[Block]] = {}
    for block in blocks:
        for rule in block.exclude:
            for axis, values in rule.items():
                exclusion = _Exclusion(position_of(axis), axis, values)
                blocks_by_exclusion.setdefault(exclusion, []).append(block)

    for exclusion, affected in blocks_by_exclusion.items():
        axis = exclusion.axis
        if not any(axis in block.axes for block in affected):
            hint = suggest(axis, affected[0].axes)
            yield Problem(f"'exclude' names no axis '{axis}'", hint, exclusion.position)
            continue
        known: set[str] = set()
        for block in affected:
            known.update(block.axes.get(axis, ()))
        for value in exclusion.values:
            if value not in known:
                message = f"'exclude' names '{value}', which is no value of '{axis}' here"
                yield Problem(message, suggest(value, known), position_of(value))


def _axis_name_problems(axis: str, placeholders: set[str]) -> Iterator[Problem]:
    """Yield a problem if the axis's name is reserved, looks like a misspelled key, or has odd characters."""
    if axis in _SPEC_ONLY_KEYS or axis in _FOLDER_PLACEHOLDERS:
        yield Problem(f"'{axis}' cannot be an axis", "Set it under 'spec', or rename it.", position_of(axis))

    # An axis that the recipe uses as a placeholder is intended. But `{platform}` is always there.
    is_intended = axis in _ROW_KEYS or (axis in placeholders and axis != "platform")
    if not is_intended:
        similar_key = closest(axis, _ROW_KEYS, cutoff=0.8)
        if similar_key:
            hint = f"Did you mean '{similar_key}'? A further axis needs a less similar name."
            yield Problem(f"unknown key '{axis}'", hint, position_of(axis))

    if not re.fullmatch(r"[\w-]+", axis):
        yield Problem(f"{axis!r} cannot name an axis", "Use letters, digits, '_' and '-'.", position_of(axis))


def _axis_value_problems(axis: str, values: tuple[str, ...]) -> Iterator[Problem]:
    """Yield a problem for each value that cannot be part of an id or of a path."""
    for value in values:
        if not value or _CONTROL_CHARACTER.search(value):
            yield Problem(f"'{axis}' cannot be {value!r}", "Use one line of text.", position_of(value))
        elif axis in ("model", "test_case") and (value.startswith("/") or ".." in value.split("/")):
            hint = "It names a folder under test_cases/, so it cannot start with '/' or hold '..'."
            yield Problem(f"'{axis}' cannot be '{value}'", hint, position_of(value))
        elif axis in ("environment", "platforms") and "/" in value:
            hint = "It is part of a golden file's name, so it cannot hold '/'."
            yield Problem(f"'{axis}' cannot be '{value}'", hint, position_of(value))


def _recipe_placeholder_problems(recipe: Recipe, blocks: list[Block], is_complete: bool) -> Iterator[Problem]:
    """Yield a problem for each placeholder that is unknown, or that one of the blocks gives no value.

    If `is_complete` is false, invalid settings were dropped, and a placeholder may refer to one of those.
    """
    in_every_row = {*NUMBER_AXES, *REQUIRED_AXES, "platform"}
    if recipe.segment:
        in_every_row.add("segment")
    in_some_row = set(in_every_row)
    for block in blocks:
        in_some_row.update(block.axes)
    if not is_complete:
        in_some_row |= {*_ROW_KEYS, "name", "build", "segment"}

    for text, known in _texts_with_known_placeholders(recipe, in_some_row):
        if text:
            yield from placeholder_problems(text, known)

    if not is_complete:
        return
    needed_axes = (recipe.placeholders & in_some_row) - in_every_row
    for block in blocks:
        for name in sorted(needed_axes - block.axes.keys()):
            message = f"the recipe uses '{{{name}}}', but this block has no '{name}'"
            yield Problem(message, f"Add '{name}' to the block.", block.position)


def _texts_with_known_placeholders(recipe: Recipe, axes: set[str]) -> Iterator[tuple[str | None, set[str]]]:
    """Yield each of the recipe's texts with the placeholders that it may use."""
    yield recipe.name, axes
    yield recipe.build, axes

    with_names = set(axes)
    if recipe.name:
        with_names.add("name")
    if recipe.build:
        with_names.add("build")
    for text in (recipe.image, *recipe.artifacts.values()):
        yield text, with_names

    with_folders = with_names.union(_FOLDER_PLACEHOLDERS)
    for text in (recipe.command, recipe.script, recipe.script_setup):
        yield text, with_folders


def _missing_parts(document: Map, recipe: Recipe, blocks: list[Block]) -> Iterator[Problem]:
    """Yield a problem unless the recipe has exactly one thing to run, products, and each required axis."""
    if recipe.command and recipe.script:
        message = "'spec' has both 'command' and 'script'"
        yield Problem(message, "Keep one of them.", position_of(recipe.script))
    elif not recipe.command and not recipe.script:
        position = position_of(key_of(document, "spec")) or position_of(document)
        yield Problem("the recipe says nothing to run", "Add 'command' or 'script' under 'spec'.", position)

    if "products" not in document:
        hint = "Add 'products'. A file that others extend belongs in the templates folder."
        yield Problem("the recipe has no 'products'", hint, position_of(document))

    for block in blocks:
        for axis in REQUIRED_AXES:
            if axis in block.axes:
                continue
            unknown_keys = block.axes.keys() - set(_ROW_KEYS)
            # A misspelling of the axis has been reported already.
            if not closest(axis, unknown_keys, cutoff=0.8):
                yield Problem(f"this block has no '{axis}'", "Add it here or under 'spec'.", block.position)
