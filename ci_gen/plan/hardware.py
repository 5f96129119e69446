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
from ci_gen.plan.layers import merge

LOCAL = "local"


@dataclass(frozen=True)
class Accelerator:
    name: str
    compute_capability: float = 0.0
    features: frozenset[str] = frozenset()
    smi_name: str | None = None  # None where nvidia-smi cannot see it

    def is_named_by(self, gpu_name: str) -> bool:
        """Whole words only: an L4 is no L40S, and a GB200 no B200."""
        return f" {self.smi_name} " in f" {re.sub('[^A-Za-z0-9]', ' ', gpu_name)} "


@dataclass(frozen=True)
class Platform:
    name: str
    cluster: str = LOCAL
    accelerator: Accelerator | None = None
    facts: Mapping[str, Value] = field(default_factory=dict)  # what conditions may ask about
    whole_node_gpus: int | None = None  # where a job gets its nodes whole, whatever its row asks for


def load_accelerators(additions: Map | None) -> dict[str, Accelerator]:
    table = merge(load_yaml(Path(__file__).with_name("accelerators.yaml")), additions or Map())
    return {name: _accelerator(name, entry or {}) for name, entry in table.items()}


def make_platform(name: str, entry: Mapping[str, Any], accelerators: Mapping[str, Accelerator]) -> Platform:
    """With no accelerator given, a word of the name may say it, as in dgx_h100."""
    words = [entry["accelerator"]] if "accelerator" in entry else re.split("[^a-z0-9]", name.lower())
    accelerator = next((accelerators[word] for word in words if word in accelerators), None)
    facts: dict[str, Value] = {}
    if accelerator:
        features = sorted({feature for known in accelerators.values() for feature in known.features})
        facts = {feature: feature in accelerator.features for feature in features}
        facts |= {"accelerator": accelerator.name, "compute_capability": accelerator.compute_capability}
    facts |= {key: as_value(text) for key, text in (entry.get("facts") or {}).items()}
    whole = int(entry["whole_node_gpus"]) if "whole_node_gpus" in entry else None
    return Platform(name, entry.get("cluster", LOCAL), accelerator, facts, whole)


def _accelerator(name: str, entry: Mapping[str, Any]) -> Accelerator:
    return Accelerator(
        name,
        float(entry.get("compute_capability", 0)),
        frozenset(as_texts(entry.get("features"))),
        entry.get("smi_name"),
    )
