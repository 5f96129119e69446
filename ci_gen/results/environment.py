"""What a job ran in, as the job itself saw it: the image, Python and its packages, and the hardware."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ci_gen.base.records import from_json, to_json
from ci_gen.base.text import short_hash

IMAGE_FILE = ".image-id"  # in an attempt's folder, where a back end can tell which image it started
# These come first in a list of changes, since they are the usual causes of other numbers.
_NUMERICAL = re.compile(
    r"torch|jax|triton|transformer|flash|nvidia|cuda|nccl|numpy|tensorflow|apex|deepspeed"
)


@dataclass(frozen=True)
class Interpreter:
    """A Python that the job used, with enough to look at it again. Paths in the project are relative."""

    executable: str
    digest: str  # of its version and the content of its packages
    folders: tuple[str, ...] = ()  # its search path, without the standard library
    package_folders: tuple[str, ...] = ()  # those that held packages
    editable: tuple[str, ...] = ()  # the source folders of packages that are installed as editable
    is_from_path: bool = False  # it is the one that the launcher's PATH gave, so another PATH gives another


@dataclass(frozen=True)
class Environment:
    """Each value is None where it is not known."""

    image_id: str | None = None
    python: str | None = None
    packages: Mapping[str, str] | None = None  # the version of each, by name
    gpu: str | None = None
    driver: str | None = None
    cpu: str | None = None
    interpreters: tuple[Interpreter, ...] = ()
    programs: Mapping[str, str] | None = None  # the id of each ignored program that its command names
    is_complete: bool = False  # whether every Python that the job may have used was seen
    is_visible: bool = False  # whether the launcher's machine has the same Pythons, and so sees them change

    def provenance(self) -> dict[str, Any]:
        """Return what a golden keeps of it, which has no paths."""
        names = ("image_id", "python", "packages", "gpu", "driver", "cpu")
        return {name: to_json(getattr(self, name)) for name in names if getattr(self, name) is not None}

    @classmethod
    def from_provenance(cls, origin: Mapping[str, Any]) -> Environment:
        """Read the `origin` of a golden's metric. A damaged one gives an unknown environment."""
        try:
            return from_json(cls, {"driver": origin.get("driver"), **origin.get("environment", {})})
        except (ValueError, TypeError):
            return cls()

    def digest(self) -> str:
        pythons = [interpreter.digest for interpreter in self.interpreters]
        hardware = (self.gpu, self.driver, self.gpu or self.cpu)
        return short_hash(repr((self.image_id, pythons, hardware, self.programs)), 16)


def environment_changes(old: Environment, new: Environment) -> list[str]:
    """Describe what differs, as in "torch 2.8.0 -> 2.9.1". What either side does not know is left out."""
    facts = [
        ("Python", old.python, new.python),
        ("GPU", old.gpu, new.gpu),
        ("driver", old.driver, new.driver),
    ]
    if not (old.gpu and new.gpu):
        facts.append(("CPU", old.cpu, new.cpu))
    changes = [f"{name} {then} -> {now}" for name, then, now in facts if then and now and then != now]
    if old.packages is not None and new.packages is not None:
        changes += _package_changes(old.packages, new.packages)
    if old.image_id and new.image_id and old.image_id != new.image_id:
        changes.insert(0, f"image {_short(old.image_id)} -> {_short(new.image_id)}")
    builds = [[interpreter.digest for interpreter in side.interpreters] for side in (old, new)]
    if not changes and all(builds) and builds[0] != builds[1]:
        changes.append("the installed packages")
    if old.programs is not None and new.programs is not None:
        names = {**old.programs, **new.programs}
        changes += [
            f"the ignored {name}" for name in names if old.programs.get(name) != new.programs.get(name)
        ]
    return changes


def _package_changes(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    def importance(name: str) -> tuple[bool, bool, str]:
        return not (name in old and name in new), not _NUMERICAL.match(name), name

    changed = [name for name in old.keys() | new.keys() if old.get(name) != new.get(name)]
    return [
        f"{name} {old.get(name, 'not installed')} -> {new.get(name, 'not installed')}"
        for name in sorted(changed, key=importance)
    ]


def _short(image_id: str) -> str:
    return image_id.removeprefix("sha256:")[:12]


@dataclass(frozen=True)
class PythonReport:
    """What the run script's observer wrote about one Python."""

    interpreter: Interpreter
    version: str
    packages: Mapping[str, str]

    @classmethod
    def parse(cls, text: str, root: Path, top: Path) -> PythonReport | None:
        """Return None for anything but a report. Paths under `top` become relative to `root`."""

        def portable(path: str) -> str:
            for base, inside in ((root, top), (root.resolve(), top.resolve())):
                if Path(path).is_relative_to(inside):
                    return os.path.relpath(path, base)
            return path

        values: dict[str, list[str]] = {"executable": [], "version": [], "folder": [], "editable": []}
        package_folders: list[str] = []
        packages: dict[str, str] = {}
        builds: list[str] = []
        for key, _, value in (line.partition("\t") for line in text.splitlines()):
            if key == "package" and values["folder"]:
                name, version, *_ = [*value.split("\t"), ""]
                packages.setdefault(
                    re.sub(r"[-_.]+", "-", name).lower(), version
                )  # the first one is imported
                package_folders.append(values["folder"][-1])
                builds.append(value)
            elif key in values and value:
                values[key].append(portable(value) if value.startswith("/") else value)
        if not (values["executable"] and values["version"]):
            return None
        version = values["version"][0]
        interpreter = Interpreter(
            values["executable"][0],
            short_hash(repr((version, sorted(set(builds)))), 16),
            tuple(dict.fromkeys(values["folder"])),
            tuple(dict.fromkeys(package_folders)),
            tuple(dict.fromkeys(values["editable"])),
        )
        return cls(interpreter, version, dict(sorted(packages.items())))


def with_pythons(environment: Environment, reports: Sequence[PythonReport]) -> Environment:
    """Add the reports. The first is the trainer's, whose version and packages are shown."""
    if not reports:
        return environment
    interpreters = tuple(dict.fromkeys(report.interpreter for report in reports))
    return replace(
        environment, python=reports[0].version, packages=reports[0].packages, interpreters=interpreters
    )
