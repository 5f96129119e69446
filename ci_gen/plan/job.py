"""The data of a recipe, of its blocks, and of the jobs that they expand to."""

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
from ci_gen.plan.placeholders import fill_placeholders, placeholder_names

REQUIRED_AXES = ("model", "test_case", "environment", "scope", "platforms")
NAME_AXES = (*REQUIRED_AXES, "tag")
NUMBER_AXES = ("n_repeat", "time_limit", "nodes", "gpus", "tasks_per_node")

_COMMENT_LINE = re.compile(r"^\s*#.*", re.MULTILINE)
# A system package manager, or a command that writes below /opt.
_ALTERS_SYSTEM = re.compile(
    r"\b(apt|apt-get|yum|dnf|apk|zypper)\s+(-\S+\s+)*(install|remove|purge|add)\b"
    r"|(\b(rm|mkdir|mv|touch|tee|chmod|chown|git clone)\s([^\n;&|]*\s)?|>>?\s*)[\"']?/opt\b\S*"
    r"|\b(cp|ln|rsync)\s[^\n;&|]*\s[\"']?/opt\b\S*(?=\s*($|[;&|]))",
    re.MULTILINE,
)
_INSTALLS_PYTHON_PACKAGES = re.compile(
    r"\b(pip[\d.]*|conda|mamba|micromamba)\s+(-\S+\s+)*(install|uninstall|remove)\b(?![^\n;&|]*--(target|prefix))"
)
_CREATES_VIRTUALENV = re.compile(r"(-m venv|\buv venv|\bvirtualenv)\b")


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
        return self.container_evidence is not None

    @functools.cached_property
    def container_evidence(self) -> str | None:
        """The evidence that its script was written for a container, as part of a message, or None."""
        if not self.script:
            return None
        if self.build:
            return "its recipe has a 'build'"
        if self.script_setup:
            return "its recipe has a 'script_setup'"

        commands = _COMMENT_LINE.sub("", self.script)
        match = _ALTERS_SYSTEM.search(commands)
        if not match and not _CREATES_VIRTUALENV.search(commands):
            match = _INSTALLS_PYTHON_PACKAGES.search(commands)
        if not match:
            return None
        return f"it runs '{match[0].strip()}'"

    @functools.cached_property
    def placeholders(self) -> set[str]:
        """The names of the placeholders that its texts use."""
        texts = (self.name, self.command, self.script, self.script_setup, self.build, self.image)
        names: set[str] = set()
        for text in (*texts, *self.artifacts.values()):
            if text:
                names |= placeholder_names(text)
        return names


@dataclass(frozen=True)
class Quarantine:
    """Why a row's failures do not block, and until which day."""

    reason: str
    until: datetime.date | None

    def __str__(self) -> str:
        if self.until:
            return f"{self.reason} (until {self.until})"
        return str(self.reason)


@dataclass(frozen=True)
class Block:
    """One entry under `products`: its axes, and the attributes that all its rows share."""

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
        """The number of its rows, before any are excluded."""
        return math.prod(len(values) for values in self.axes.values())

    @functools.cached_property
    def id_axes(self) -> list[str]:
        """The axes that follow the platform in a job's id."""
        id_axes = []
        for axis, values in self.axes.items():
            if axis in REQUIRED_AXES:
                continue
            # A number such as `nodes` is part of the id only where it tells rows apart.
            if axis not in NUMBER_AXES or len(values) > 1:
                id_axes.append(axis)
        return sorted(id_axes)


@dataclass(frozen=True, slots=True)
class Job:
    """One row of a recipe: a test case in an environment on a platform, in one scope."""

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
        """The part of the id after the platform, without the axes that cannot change a run's values."""
        parts = []
        for axis in self.block.id_axes:
            if axis not in ("n_repeat", "time_limit"):
                parts.append(f"{axis}={self.row[axis]}")
        return "/".join(parts)

    @property
    def id_values(self) -> dict[str, str]:
        """The value of each axis that its id is made of."""
        axes = (*REQUIRED_AXES, *self.block.id_axes)
        return {axis: self.row[axis] for axis in axes if axis != "scope"}

    @property
    def tasks(self) -> int:
        """The number of tasks on all nodes together."""
        return self.nodes * self.tasks_per_node

    @property
    def gpu_hours(self) -> float:
        """The most that one attempt can cost."""
        if self.skip:
            return 0.0
        return self.nodes * self.gpus * self.time_limit / 3600

    def axis(self, name: str) -> str | None:
        """Return the axis's value as written. For a number that the row leaves out, return its default."""
        if name == "platform":
            name = "platforms"
        if name in self.row:
            return self.row[name]
        if name in NUMBER_AXES:
            return str(getattr(self, name))
        return None

    def has_axes(self, axes: Mapping[str, str | None]) -> bool:
        """Return whether the job has all these values. None stands for an axis that it lacks."""
        return all(self.axis(axis) == value for axis, value in axes.items())

    def placeholders(self) -> dict[str, str]:
        """Return the value of each placeholder that the recipe's texts may use, except those for folders."""
        values = dict(self.row)
        for axis in NUMBER_AXES:
            values[axis] = str(getattr(self, axis))
        # This is the number asked for, even on a platform that gives the job all of a node's GPUs.
        values["gpus"] = str(int(self.row.get("gpus", self.gpus)))
        values["platform"] = self.platform.name

        recipe = self.recipe
        if recipe.segment:
            values["segment"] = recipe.segment
        derived = {}
        if recipe.name:
            derived["name"] = fill_placeholders(recipe.name, values)
        if recipe.build:
            derived["build"] = fill_placeholders(recipe.build, values)
        return values | derived

    def facts(self) -> dict[str, Value]:
        """Return the value of each name that expressions may use.

        The scope is not among them, since rows that differ only in their scope run once.
        """
        facts = dict(self.platform.facts)
        for axis, text in self.row.items():
            if axis not in NAME_AXES:
                facts[axis] = as_value(text)
        for axis in NAME_AXES:
            if axis not in ("platforms", "scope"):
                facts[axis] = str(self.row.get(axis, ""))
        facts["platform"] = str(self.platform.name)
        for axis in NUMBER_AXES:
            facts[axis] = getattr(self, axis)
        return facts
