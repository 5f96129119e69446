"""model_config.yaml: its parents, its conditions and its computed values."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ci_gen.base.checks import Checks, read_checks
from ci_gen.base.errors import InputError, bad_input, closest
from ci_gen.base.schema import load_schema, schema_problems
from ci_gen.base.yamlfile import Map, RepeatedKey, load_yaml, position_of, text_like
from ci_gen.plan.config import load_config
from ci_gen.plan.expressions import Value, as_text, as_value, check_names, evaluate, names_in
from ci_gen.plan.layers import Templates, is_computed, merge, without_removals


@dataclass(frozen=True)
class ModelConfig:
    path: Path
    layers: tuple[Map, ...]  # its parents, and then the file itself
    repeated: tuple[RepeatedKey, ...]  # Megatron-LM's files have some; the last one wins

    @property
    def files(self) -> tuple[Path, ...]:
        return tuple(Path(layer.file).absolute() for layer in self.layers)

    def settings(self, facts: Mapping[str, Value] | None) -> Map:
        """All layers merged, each followed by those of its conditions that hold; by none without facts."""
        applied = []
        for layer in self.layers:
            applied.append(layer)
            if facts is not None:
                applied += [entry for entry in layer.get("WHEN") or () if evaluate(entry["if"], facts)]
        merged = functools.reduce(merge, applied[1:], merge(Map(), applied[0]))
        for key in ("extends", "WHEN", "if"):
            merged.pop(key, None)
        return merged

    def check_expressions(self, facts: Mapping[str, Value]) -> None:
        """Also those under conditions that are false, so that a typing mistake shows on every platform."""
        if not (expressions := [text for layer in self.layers for text in _expressions(layer)]):
            return
        known = {*facts, *(name for layer in self.layers for name in _variable_names(layer))}
        for expression in expressions:
            check_names(expression, known)


def load_model_config(path: Path, templates: Templates, *, read_by_script: bool = False) -> ModelConfig:
    repeated: list[RepeatedKey] = []
    layers = templates.layers(load_yaml(path, repeated))
    problems = []
    for layer in layers:
        checked = without_removals(layer)
        for key in _foreign_keys(checked) if read_by_script else ():
            del checked[key]
        problems += schema_problems(checked, "model_config.json")
    if problems:
        raise InputError(*problems)
    return ModelConfig(path, tuple(layers), tuple(repeated))


def checks_from_file(path: Path) -> Checks:
    """The checks of a model config on its own, with those of the project that it lies in."""
    config = load_config(path.parent)
    settings = load_model_config(path, config.templates, read_by_script=True).settings(None)
    return read_checks(without_removals(settings), [config.checks])


def computed(settings: Map, facts: Mapping[str, Value]) -> Map:
    """The settings with each `{compute: ...}` replaced. An expression sees the facts and ENV_VARS."""
    variables = without_removals(settings.get("ENV_VARS")) or {}

    def value_of(expression: str, pending: tuple[str, ...]) -> Value:
        names = dict(facts)
        for name in names_in(expression):
            if name in pending:
                cycle = " -> ".join((*pending, name))
                raise bad_input(
                    f"computed values form a cycle: {cycle}", "Cut one link.", position_of(expression)
                )
            if is_computed(variables.get(name)):
                names[name] = value_of(variables[name]["compute"], (*pending, name))
            elif isinstance(variables.get(name), str):
                names[name] = as_value(variables[name])
        return evaluate(expression, names)

    def resolve(value: Any) -> Any:
        if is_computed(value):
            return text_like(as_text(value_of(value["compute"], ())), value["compute"])
        if not isinstance(value, Map) or not any(_expressions(value)):
            return value
        resolved = merge(Map(), value)
        resolved.update((key, resolve(item)) for key, item in value.items())
        return resolved

    resolved_settings: Map = resolve(settings)
    return resolved_settings


def _foreign_keys(layer: Map) -> list[str]:
    """Keys that a script may read for itself. One that is close to ours is more likely a typing mistake."""
    schema = load_schema("model_config.json")
    ours = schema["properties"]
    others = (key for key in layer if key not in ours)
    unknown = (key for key in others if not any(re.search(p, key) for p in schema["patternProperties"]))
    return [key for key in unknown if not closest(key, ours, cutoff=0.8)]


def _expressions(value: Any) -> Iterator[str]:
    if is_computed(value):
        yield value["compute"]
        return
    for item in value.values() if isinstance(value, dict) else value:
        if isinstance(item, (dict, list)):
            yield from _expressions(item)


def _variable_names(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value.get("ENV_VARS") or ()
    for item in value.values() if isinstance(value, dict) else value:
        if isinstance(item, (dict, list)):
            yield from _variable_names(item)
