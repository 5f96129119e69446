"""Where a project lies in its repository, at whose top CI jobs start."""

from __future__ import annotations

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ci_gen.base import git
from ci_gen.base.errors import Problem, bad_input
from ci_gen.base.yamlfile import position_of
from ci_gen.plan.config import Config


@dataclass(frozen=True)
class ProjectPaths:
    project: PurePosixPath  # both from the repository's top
    results: PurePosixPath
    reuse: PurePosixPath | None = None  # these two only where they lie in the checkout
    history: PurePosixPath | None = None
    has_submodules: bool = False  # the forges fetch neither of these two unless they are told to
    uses_lfs: bool = False

    @property
    def results_in_project(self) -> PurePosixPath:
        return PurePosixPath(os.path.relpath(self.results, self.project))


def repository_top(folder: Path) -> Path:
    """The folder itself, if it is in no repository."""
    return next((above for above in (folder, *folder.parents) if (above / ".git").exists()), folder)


def layout_of(config: Config) -> ProjectPaths:
    top = repository_top(config.root)
    position = position_of(config.document.get("results"))
    if not config.results.is_relative_to(top):
        hint = "CI keeps artifacts only from inside the checkout. Set 'results' to a folder there."
        raise bad_input("the results folder is outside the repository", hint, position)
    results = PurePosixPath(config.results.relative_to(top))
    if special := re.search(r"[$*?\[\]{}\\\n]|^[!#~]", str(results)):
        message = f"CI would not take the {special[0]!r} in the artifact path '{results}' literally"
        raise bad_input(message, "Rename the folder, or set 'results' in ci-gen.yaml.", position)
    return ProjectPaths(
        PurePosixPath(config.root.relative_to(top)),
        results,
        reuse=_in_checkout(config, "reuse", top),
        history=_in_checkout(config, "history", top),
        has_submodules=(top / ".gitmodules").is_file(),
        uses_lfs=_uses_lfs(top),
    )


def _uses_lfs(top: Path) -> bool:
    if not (top / ".git").exists() or not shutil.which("git"):
        return False
    files = git.unignored_files(top, ".gitattributes", "*/.gitattributes")
    return any(path.is_file() and b"filter=lfs" in path.read_bytes() for path in files)


def lost_with_checkout(config: Config, key: str) -> Problem:
    message = f"the folder of '{key}' is in the checkout, which each CI job gets afresh, so it will be empty"
    hint = "Name a folder that the runners share" + (", or a branch." if key == "history" else ".")
    return Problem(message, hint, position_of(config.document[key]["path"]))


def _in_checkout(config: Config, key: str, top: Path) -> PurePosixPath | None:
    setting = (config.document.get(key) or {}).get("path")
    if not setting or setting.startswith(("~", "$")):
        return None
    path = PurePosixPath(os.path.normpath(config.root / setting))
    return path.relative_to(top) if path.is_relative_to(top) else None
