"""A recipe's parts, and the jobs that they expand to."""

from __future__ import annotations

import datetime
import functools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base.errors import Position, Problem
from ci_gen.base.yamlfile import Map
from ci_gen.plan.expressions import Value, as_value
from ci_gen.plan.hardware import Platform
from ci_gen.plan.placeholders import fill, names_used

REQUIRED_AXES = ("model", "test_case", "environment", "scope", "platforms")
NAME_AXES = (*REQUIRED_AXES, "tag")
NUMBER_AXES = ("n_repeat", "time_limit", "nodes", "gpus", "tasks_per_node")

_ALTERS_SYSTEM = re.compile(
    r"\b(apt|apt-get|yum|dnf|apk|zypper)\s+(-\S+\s+)*(install|remove|purge|add)\b"
    r"|(\b(rm|mkdir|mv|touch|tee|chmod|chown|git clone)\s([^\n;&|]*\s)?|>>?\s*)[\"']?/opt\b\S*"
    r"|\b(cp|ln|rsync)\s[^\n;&|]*\s[\"']?/opt\b\S*(?=\s*($|[;&|]))",
    re.MULTILINE,
)
_INSTALLS_PYTHON_PACKAGES = re.compile(
    r"\b(pip[\d.]*|conda|mamba|micromamba)\s+(-\S+\s+)*(install|uninstall|remove)\b(?![^\n;&|]*--(target|prefix))"
)
_OWN_ENVIRONMENT = re.compile(r"(-m venv|\buv venv|\bvirtualenv)\b")


@dataclass(frozen=True)
class Recipe:
    """What all rows of a recipe file share. The texts still hold their placeholders."""

    files: tuple[Path, ...]  # its parents, and then the recipe itself
    name: str | None
    command: str | None
    script: str | None
    script_setup: str | None
    build: str | None
    image: str | None
    segment: str | None
    artifacts: Mapping[str, str]
    secrets: tuple[str, ...]
    checks: Map

    @property
    def is_for_container(self) -> bool:
        """Whether its script was written to have a machine to itself."""
        return self.container_sign is not None

    @functools.cached_property
    def container_sign(self) -> str | None:
        """What shows that its script was written for a container, if anything does."""
        if not self.script:
            return None
        if self.build or self.script_setup:
            return "its recipe has a 'build'" if self.build else "its recipe has a 'script_setup'"
        commands = re.sub(r"(?m)^\s*#.*", "", self.script)
        found = _ALTERS_SYSTEM.search(commands)
        if not (found or _OWN_ENVIRONMENT.search(commands)):
            found = _INSTALLS_PYTHON_PACKAGES.search(commands)
        return f"it runs '{found[0].strip()}'" if found else None

    @functools.cached_property
    def placeholders(self) -> set[str]:
        """The names that its texts use."""
        texts = (self.name, self.command, self.script, self.script_setup, self.build, self.image)
        return {name for text in (*texts, *self.artifacts.values()) if text for name in names_used(text)}


@dataclass(frozen=True)
class Quarantine:
    reason: str
    until: datetime.date | None

    def __str__(self) -> str:
        return f"{self.reason} (until {self.until})" if self.until else str(self.reason)


@dataclass(frozen=True)
class Block:
    """One product: its axes, and the attributes of all its rows."""

    recipe: Recipe
    position: Position
    axes: Mapping[str, tuple[str, ...]]
    exclude: tuple[Mapping[str, tuple[str, ...]], ...]
    cadence: tuple[str, ...]
    allow_failure: str | None  # as written
    quarantine: Quarantine | None
    requires: tuple[str, ...]
    suites: tuple[str, ...]
    paths: tuple[str, ...]

    @property
    def size(self) -> int:
        return math.prod(map(len, self.axes.values()))

    @functools.cached_property
    def id_axes(self) -> list[str]:
        """Those that follow the platform in an id. A number joins only where the block lists several."""
        further = (axis for axis in self.axes if axis not in REQUIRED_AXES)
        return sorted(axis for axis in further if axis not in NUMBER_AXES or len(self.axes[axis]) > 1)


@dataclass(frozen=True, slots=True)
class Job:
    id: str
    model: str
    test_case: str
    environment: str
    scope: str  # as written
    platform: Platform
    tag: str | None
    n_repeat: int
    time_limit: int
    nodes: int
    gpus: int  # on each node
    tasks_per_node: int
    cadence: tuple[str, ...]
    blocking: bool  # False under allow_failure or quarantine
    row: Mapping[str, str]  # each axis as written, with its position
    block: Block
    source: Position
    skip: str | None = None  # why the platform cannot run it
    fault: Problem | None = None  # why it can be neither generated nor run

    @property
    def recipe(self) -> Recipe:
        return self.block.recipe

    @property
    def variant(self) -> str:
        """The part of the id that comes from further axes and can change the numbers."""
        axes = (axis for axis in self.block.id_axes if axis not in ("n_repeat", "time_limit"))
        return "/".join(f"{axis}={self.row[axis]}" for axis in axes)

    @property
    def id_values(self) -> dict[str, str]:
        """The axes that its id is made of."""
        axes = (*REQUIRED_AXES, *self.block.id_axes)
        return {axis: self.row[axis] for axis in axes if axis != "scope"}

    def axis(self, name: str) -> str | None:
        """As written, or the number that the row gets by default."""
        default = str(getattr(self, name)) if name in NUMBER_AXES else None
        return self.row.get("platforms" if name == "platform" else name, default)

    @property
    def tasks(self) -> int:
        return self.nodes * self.tasks_per_node

    @property
    def gpu_hours(self) -> float:
        """The most that one attempt can cost."""
        return 0.0 if self.skip else self.nodes * self.gpus * self.time_limit / 3600

    def has_axes(self, axes: Mapping[str, str | None]) -> bool:
        return all(self.axis(axis) == value for axis, value in axes.items())

    def placeholders(self) -> dict[str, str]:
        values = dict(self.row) | {key: str(value) for key, value in self._numbers().items()}
        values["gpus"] = str(int(self.row.get("gpus", self.gpus)))  # as asked for, also on a whole node
        values["platform"] = self.platform.name
        if self.recipe.segment:
            values["segment"] = self.recipe.segment
        templates = {"name": self.recipe.name, "build": self.recipe.build}
        return values | {key: fill(template, values) for key, template in templates.items() if template}

    def facts(self) -> dict[str, Value]:
        """The names that expressions may use. The scope is none: rows that differ only in it run once."""
        further = {key: as_value(text) for key, text in self.row.items() if key not in NAME_AXES}
        names = {key: str(self.row.get(key, "")) for key in NAME_AXES if key not in ("platforms", "scope")}
        own = {"platform": str(self.platform.name)}
        return {**self.platform.facts, **further, **names, **own, **self._numbers()}

    def _numbers(self) -> dict[str, int]:
        return {key: getattr(self, key) for key in NUMBER_AXES}
