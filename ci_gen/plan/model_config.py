"""Reads model_config.yaml, with its parents, its conditions and its computed values."""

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
from ci_gen.plan.extends import (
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
    """A model config and its parents as they are written, before they are resolved for a job."""

    path: Path
    layers: tuple[Map, ...]  # its parents, and then the file itself
    repeated: tuple[RepeatedKey, ...]  # keys given twice, as in Megatron-LM's files; the last one wins

    @property
    def files(self) -> tuple[Path, ...]:
        """The files of its layers."""
        return tuple(Path(layer.file).absolute() for layer in self.layers)

    @functools.cached_property
    def warnings(self) -> list[Problem]:
        """A warning for each .yaml or .yml file that is hidden by a layer with the other suffix."""
        warnings = []
        for file in self.files:
            for suffix in YAML_SUFFIXES:
                hidden = file.with_suffix(suffix)
                if suffix != file.suffix.lower() and hidden.exists():
                    message = f"it is not read, since there is a {file.name}"
                    warnings.append(Problem(message, "Keep one of them.", Position.of(hidden)))
        return warnings

    def settings(self, facts: Mapping[str, Value] | None) -> Map:
        """Merge all layers, each followed by those of its WHEN entries that are true for the facts.

        If `facts` is None, no WHEN entry applies.
        """
        merged = Map()
        for layer in self.layers:
            merged = merge(merged, layer)
            if facts is None:
                continue
            for entry in _when_entries(layer):
                if evaluate(entry["if"], facts):
                    merged = merge(merged, entry)
        for key in ("extends", "WHEN", "if"):
            merged.pop(key, None)
        return merged

    def check_expressions(self, facts: Mapping[str, Value]) -> None:
        """Raise if a computed value uses an unknown name.

        Values under a false condition are checked too, so that a typing mistake shows on every platform.
        """
        overlays: list[Map] = []
        for layer in self.layers:
            overlays += _with_overlays(layer)
        known = set(facts)
        for overlay in overlays:
            known.update(section(overlay, "ENV_VARS"))

        for overlay in overlays:
            for values in _computable_maps(overlay):
                for value in values.values():
                    if isinstance(value, Map) and is_computed(value):
                        check_names(value["compute"], known)


def load_model_config(path: Path, templates: Templates, *, read_by_script: bool = False) -> ModelConfig:
    """Read a model config and its parents, and check each against the schema.

    With `read_by_script`, it may have further keys, which the recipe's script reads for itself.
    """
    repeated: list[RepeatedKey] = []
    layers = templates.layers(load_yaml(path, repeated))
    problems: list[Problem] = []
    for layer in layers:
        checked = without_removals(layer)
        if read_by_script:
            for key in _script_only_keys(checked):
                del checked[key]
        problems += schema_problems(checked, "model_config.json")
    if problems:
        raise InputError(*problems)
    return ModelConfig(path, tuple(layers), tuple(repeated))


def checks_from_file(path: Path) -> Checks:
    """Return the checks of a model config without a job, over those of the project that it lies in."""
    config = load_config(path.parent)
    model_config = load_model_config(path, config.templates, read_by_script=True)
    settings = without_removals(model_config.settings(None))
    return read_checks(settings, [config.checks])


def with_computed_values(settings: Map, facts: Mapping[str, Value]) -> Map:
    """Return the settings with each `{compute: ...}` replaced by its value.

    An expression can use the facts and the variables under ENV_VARS.
    """
    ids_to_compute = set()
    for values in _computable_maps(settings):
        if any(map(is_computed, values.values())):
            ids_to_compute.add(id(values))
    if not ids_to_compute:
        return settings
    variables = section(settings, "ENV_VARS")

    def resolve(mapping: Map) -> Map:
        """Return a copy of the map, with the computed values in it and below it replaced."""
        resolved = merge(Map(), mapping)
        for key, value in mapping.items():
            if id(mapping) in ids_to_compute and is_computed(value):
                expression = value["compute"]
                result = _compute(expression, facts, variables, pending=())
                resolved[key] = text_like(as_text(result), expression)
            elif isinstance(value, Map) and not is_removal(value):
                resolved[key] = resolve(value)
        return resolved

    return resolve(settings)


def _compute(expression: str, facts: Mapping[str, Value], variables: Map, pending: tuple[str, ...]) -> Value:
    """Evaluate an expression, after computing the variables that it uses.

    `pending` has the variables that wait for this value. Using one of them would be a cycle.
    """
    names = dict(facts)
    for name in names_in(expression):
        if name in pending:
            cycle = " -> ".join((*pending, name))
            message = f"computed values form a cycle: {cycle}"
            raise bad_input(message, "Give one of them a fixed value.", position_of(expression))
        if is_computed(variables.get(name)):
            names[name] = _compute(variables[name]["compute"], facts, variables, (*pending, name))
        elif isinstance(variables.get(name), str):
            names[name] = as_value(variables[name])
    return evaluate(expression, names)


def _script_only_keys(layer: Map) -> list[str]:
    """Return the keys that ci-gen does not know, and that a script may read for itself.

    A key that is close to a known one is left out, since it is more likely a typing mistake.
    """
    schema = load_schema("model_config.json")
    known = schema["properties"]
    keys = []
    for key in layer:
        if key in known:
            continue
        if any(re.search(pattern, key) for pattern in schema["patternProperties"]):
            continue
        if not closest(key, known, cutoff=0.8):
            keys.append(key)
    return keys


def _when_entries(layer: Map) -> list[Map]:
    entries = layer.get("WHEN")
    if isinstance(entries, list):
        return entries
    return []


def _with_overlays(layer: Map) -> Iterator[Map]:
    """Yield the layer, and each part of it that may be merged over it: WHEN, LIGHTWEIGHT and STEPS."""
    yield layer
    steps = section(layer, "STEPS")
    overlays = [*_when_entries(layer), section(layer, "LIGHTWEIGHT")]
    overlays += [section(steps, name) for name in steps]
    for overlay in overlays:
        if overlay:
            yield from _with_overlays(overlay)


def _computable_maps(settings: Map) -> Iterator[Map]:
    """Yield the maps whose values may be `{compute: ...}`."""
    flag_sets = section(settings, "FLAG_SETS")
    for name in flag_sets:
        flag_set = section(flag_sets, name)
        yield section(flag_set, "flags")
    for key in settings:
        if key in ("ENV_VARS", "CLUSTER_OPTIONS", "RESUME_ARGS") or key.startswith("MODEL_ARGS"):
            yield section(settings, key)
