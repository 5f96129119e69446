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
_NUMERICAL_PACKAGES = re.compile(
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
    """The software and hardware that a job ran on. Each value is None where it is not known."""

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
        provenance = {}
        for name in ("image_id", "python", "packages", "gpu", "driver", "cpu"):
            value = getattr(self, name)
            if value is not None:
                provenance[name] = to_json(value)
        return provenance

    @classmethod
    def from_provenance(cls, origin: Mapping[str, Any]) -> Environment:
        """Read the `origin` of a golden's metric. A damaged one gives an unknown environment."""
        try:
            return from_json(cls, {"driver": origin.get("driver"), **origin.get("environment", {})})
        except (ValueError, TypeError):
            return cls()

    def digest(self) -> str:
        """Return an id that equal environments share. The CPU counts only where there is no GPU."""
        hardware = (self.gpu, self.driver, self.gpu or self.cpu)
        return short_hash(repr((self.image_id, _python_digests(self), hardware, self.programs)), 16)


def _python_digests(environment: Environment) -> list[str]:
    return [interpreter.digest for interpreter in environment.interpreters]


def environment_changes(old: Environment, new: Environment) -> list[str]:
    """Describe what differs, as in "torch 2.8.0 -> 2.9.1". What either side does not know is left out."""
    changes = []
    if old.image_id and new.image_id and old.image_id != new.image_id:
        changes.append(f"image {_short_image_id(old.image_id)} -> {_short_image_id(new.image_id)}")

    facts = [
        ("Python", old.python, new.python),
        ("GPU", old.gpu, new.gpu),
        ("driver", old.driver, new.driver),
    ]
    if not (old.gpu and new.gpu):
        facts.append(("CPU", old.cpu, new.cpu))
    for name, before, after in facts:
        if before and after and before != after:
            changes.append(f"{name} {before} -> {after}")

    if old.packages is not None and new.packages is not None:
        changes += _package_changes(old.packages, new.packages)
    # The content of a package can change while its version stays the same.
    if not changes and old.interpreters and new.interpreters and _python_digests(old) != _python_digests(new):
        changes.append("the installed packages")

    if old.programs is not None and new.programs is not None:
        for name in {**old.programs, **new.programs}:
            if old.programs.get(name) != new.programs.get(name):
                changes.append(f"the ignored {name}")
    return changes


def _package_changes(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """Describe each package that differs: new versions first, and among those the numerical libraries."""

    def sort_key(name: str) -> tuple[bool, bool, str]:
        is_in_both = name in old and name in new
        is_numerical = _NUMERICAL_PACKAGES.match(name) is not None
        return not is_in_both, not is_numerical, name

    changed = [name for name in old.keys() | new.keys() if old.get(name) != new.get(name)]
    changes = []
    for name in sorted(changed, key=sort_key):
        before = old.get(name, "not installed")
        after = new.get(name, "not installed")
        changes.append(f"{name} {before} -> {after}")
    return changes


def _short_image_id(image_id: str) -> str:
    return image_id.removeprefix("sha256:")[:12]


@dataclass(frozen=True)
class PythonReport:
    """What the run script's observer wrote about one Python."""

    interpreter: Interpreter
    version: str
    packages: Mapping[str, str]

    @classmethod
    def parse(cls, text: str, root: Path, top: Path) -> PythonReport | None:
        """Parse a report, or return None if the text is none. Paths under `top` become relative to `root`.

        Each line has a key, a tab and a value. A package belongs to the folder that was listed last.
        """
        values: dict[str, list[str]] = {"executable": [], "version": [], "folder": [], "editable": []}
        package_folders: list[str] = []
        package_lines: set[str] = set()
        packages: dict[str, str] = {}
        for line in text.splitlines():
            key, _, value = line.partition("\t")
            if key == "package" and values["folder"]:
                name, _, rest = value.partition("\t")
                package_version = rest.partition("\t")[0]
                normalized_name = re.sub(r"[-_.]+", "-", name).lower()
                packages.setdefault(normalized_name, package_version)  # Python imports the first one.
                package_folders.append(values["folder"][-1])
                package_lines.add(value)
            elif key in values and value:
                values[key].append(_portable_path(value, root, top))
        if not values["executable"] or not values["version"]:
            return None

        version = values["version"][0]
        interpreter = Interpreter(
            executable=values["executable"][0],
            digest=short_hash(repr((version, sorted(package_lines))), 16),
            folders=tuple(dict.fromkeys(values["folder"])),
            package_folders=tuple(dict.fromkeys(package_folders)),
            editable=tuple(dict.fromkeys(values["editable"])),
        )
        return cls(interpreter, version, dict(sorted(packages.items())))


def _portable_path(text: str, root: Path, top: Path) -> str:
    """Return an absolute path under `top` relative to `root`. Any other text stays as it is."""
    if not text.startswith("/"):
        return text
    if Path(text).is_relative_to(top):
        return os.path.relpath(text, root)
    if Path(text).is_relative_to(top.resolve()):
        return os.path.relpath(text, root.resolve())
    return text


def with_pythons(environment: Environment, reports: Sequence[PythonReport]) -> Environment:
    """Return the environment with these Pythons. The first is the trainer's, whose packages are shown."""
    if not reports:
        return environment
    trainer = reports[0]
    interpreters = tuple(dict.fromkeys(report.interpreter for report in reports))
    return replace(environment, python=trainer.version, packages=trainer.packages, interpreters=interpreters)
