"""model_config.yaml: its parents, its conditions and its computed values."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base.errors import InputError, Position, Problem, bad_input, closest
from ci_gen.base.schema import load_schema, schema_problems
from ci_gen.base.yamlfile import Map, RepeatedKey, load_yaml, position_of, text_like
from ci_gen.compare.checks import Checks, read_checks
from ci_gen.plan.config import load_config
from ci_gen.plan.expressions import Value, as_text, as_value, check_names, evaluate, names_in
from ci_gen.plan.layers import (
    YAML_SUFFIXES,
    Templates,
    is_computed,
    is_removal,
    merge,
    section,
    without_removals,
)


@dataclass(frozen=True)
class ModelConfig:
    path: Path
    layers: tuple[Map, ...]  # its parents, and then the file itself
    repeated: tuple[RepeatedKey, ...]  # Megatron-LM's files have some; the last one wins

    @property
    def files(self) -> tuple[Path, ...]:
        return tuple(Path(layer.file).absolute() for layer in self.layers)

    @functools.cached_property
    def warnings(self) -> list[Problem]:
        twins = ((file, file.with_suffix(ending)) for file in self.files for ending in YAML_SUFFIXES)
        return [
            Problem(f"it is not read, since there is a {file.name}", "Keep one of them.", Position.of(twin))
            for file, twin in twins
            if twin.suffix != file.suffix.lower() and twin.exists()
        ]

    def settings(self, facts: Mapping[str, Value] | None) -> Map:
        """All layers merged, each followed by those of its conditions that hold; by none without facts."""
        applied = []
        for layer in self.layers:
            applied.append(layer)
            if facts is not None:
                applied += [entry for entry in _conditions(layer) if evaluate(entry["if"], facts)]
        merged = functools.reduce(merge, applied[1:], merge(Map(), applied[0]))
        for key in ("extends", "WHEN", "if"):
            merged.pop(key, None)
        return merged

    def check_expressions(self, facts: Mapping[str, Value]) -> None:
        """Also those under conditions that are false, so that a typing mistake shows on every platform."""
        overlays = [overlay for layer in self.layers for overlay in _overlays(layer)]
        known = {*facts, *(name for overlay in overlays for name in section(overlay, "ENV_VARS"))}
        for values in (values for overlay in overlays for values in _value_maps(overlay)):
            for value in values.values():
                if isinstance(value, Map) and is_computed(value):
                    check_names(value["compute"], known)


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
    variables = section(settings, "ENV_VARS")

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

    targets = {id(values) for values in _value_maps(settings) if any(map(is_computed, values.values()))}

    def resolve(mapping: Map) -> Map:
        resolved = merge(Map(), mapping)
        for key, value in mapping.items():
            if id(mapping) in targets and is_computed(value):
                resolved[key] = text_like(as_text(value_of(value["compute"], ())), value["compute"])
            elif isinstance(value, Map) and not is_removal(value):
                resolved[key] = resolve(value)
        return resolved

    return resolve(settings) if targets else settings


def _foreign_keys(layer: Map) -> list[str]:
    """Keys that a script may read for itself. One that is close to ours is more likely a typing mistake."""
    schema = load_schema("model_config.json")
    ours = schema["properties"]
    others = (key for key in layer if key not in ours)
    unknown = (key for key in others if not any(re.search(p, key) for p in schema["patternProperties"]))
    return [key for key in unknown if not closest(key, ours, cutoff=0.8)]


def _conditions(layer: Map) -> list[Map]:
    entries = layer.get("WHEN")
    return entries if isinstance(entries, list) else []


def _overlays(layer: Map) -> Iterator[Map]:
    """The layer, and every part of it that may be laid over it."""
    yield layer
    steps = section(layer, "STEPS")
    for part in (
        *_conditions(layer),
        section(layer, "LIGHTWEIGHT"),
        *(section(steps, name) for name in steps),
    ):
        yield from _overlays(part) if part else ()


def _value_maps(settings: Map) -> Iterator[Map]:
    """The maps whose values may be computed."""
    flag_sets = section(settings, "FLAG_SETS")
    yield from (section(section(flag_sets, name), "flags") for name in flag_sets)
    for key in settings:
        if key in ("ENV_VARS", "CLUSTER_OPTIONS", "RESUME_ARGS") or key.startswith("MODEL_ARGS"):
            yield section(settings, key)
