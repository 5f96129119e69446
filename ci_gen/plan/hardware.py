"""Accelerators, and the platforms that have them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ci_gen.base.scalars import as_texts
from ci_gen.base.yamlfile import Map, load_yaml
from ci_gen.plan.expressions import Value, as_value
from ci_gen.plan.extends import merge

LOCAL = "local"  # the cluster that stands for this machine


@dataclass(frozen=True)
class Accelerator:
    """A model of GPU or TPU."""

    name: str
    compute_capability: float = 0.0
    features: frozenset[str] = frozenset()
    smi_name: str | None = None  # None where nvidia-smi cannot see it

    def is_named_by(self, gpu_name: str) -> bool:
        """Return whether a name that nvidia-smi prints is this accelerator's.

        Only complete words match: an L4 is not an L40S, and a GB200 is not a B200.
        """
        words = re.sub("[^A-Za-z0-9]", " ", gpu_name)
        return f" {self.smi_name} " in f" {words} "


@dataclass(frozen=True)
class Platform:
    """A kind of machine that recipes can name, and the cluster that has it."""

    name: str
    cluster: str = LOCAL
    accelerator: Accelerator | None = None
    facts: Mapping[str, Value] = field(default_factory=dict)  # the names that conditions may use
    whole_node_gpus: int | None = None  # set where a job gets all of a node's GPUs, whatever it asks for


def load_accelerators(additions: Map | None) -> dict[str, Accelerator]:
    """Return the built-in accelerators by name, with those of ci-gen.yaml merged over them."""
    built_in = load_yaml(Path(__file__).with_name("accelerators.yaml"))
    table = merge(built_in, additions or Map())
    return {name: _make_accelerator(name, entry or {}) for name, entry in table.items()}


def _make_accelerator(name: str, entry: Mapping[str, Any]) -> Accelerator:
    return Accelerator(
        name=name,
        compute_capability=float(entry.get("compute_capability", 0)),
        features=frozenset(as_texts(entry.get("features"))),
        smi_name=entry.get("smi_name"),
    )


def make_platform(name: str, entry: Mapping[str, Any], accelerators: Mapping[str, Accelerator]) -> Platform:
    """Build a platform from its entry in ci-gen.yaml, which may be empty."""
    accelerator = _find_accelerator(name, entry, accelerators)
    facts: dict[str, Value] = {}
    if accelerator:
        facts = _accelerator_facts(accelerator, accelerators)
    stated_facts = entry.get("facts") or {}
    for key, text in stated_facts.items():
        facts[key] = as_value(text)

    whole_node_gpus = None
    if "whole_node_gpus" in entry:
        whole_node_gpus = int(entry["whole_node_gpus"])
    return Platform(name, entry.get("cluster", LOCAL), accelerator, facts, whole_node_gpus)


def _find_accelerator(
    platform_name: str, entry: Mapping[str, Any], accelerators: Mapping[str, Accelerator]
) -> Accelerator | None:
    """Return the accelerator that the entry names, or else one in the platform's name, as in dgx_h100."""
    if "accelerator" in entry:
        return accelerators.get(entry["accelerator"])
    for word in re.split("[^a-z0-9]", platform_name.lower()):
        if word in accelerators:
            return accelerators[word]
    return None


def _accelerator_facts(accelerator: Accelerator, known: Mapping[str, Accelerator]) -> dict[str, Value]:
    """Return what conditions may ask about the accelerator. A feature that only others have is false."""
    all_features: set[str] = set()
    for other in known.values():
        all_features |= other.features
    facts: dict[str, Value] = {feature: feature in accelerator.features for feature in sorted(all_features)}
    facts["accelerator"] = accelerator.name
    facts["compute_capability"] = accelerator.compute_capability
    return facts
