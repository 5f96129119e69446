"""Finds where a project and its folders lie in the repository, at whose top every CI job starts."""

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

# In an artifact's path, GitLab or GitHub reads these as a variable, a glob, a comment or the home folder.
_SPECIAL_CHARACTER = re.compile(r"[$*?\[\]{}\\\n]|^[!#~]")


@dataclass(frozen=True)
class ProjectPaths:
    """A project's folders, relative to the top of its repository, and what a checkout of it needs."""

    project: PurePosixPath
    results: PurePosixPath
    # These two are None unless ci-gen.yaml puts them inside the checkout.
    reuse: PurePosixPath | None = None
    history: PurePosixPath | None = None
    # The forges fetch neither submodules nor Git LFS files unless they are told to.
    has_submodules: bool = False
    uses_lfs: bool = False

    @property
    def results_in_project(self) -> PurePosixPath:
        """The results folder, relative to the project's folder."""
        return PurePosixPath(os.path.relpath(self.results, self.project))


def repository_top(folder: Path) -> Path:
    """Return the top of the repository that holds a folder, or the folder itself if there is none."""
    for candidate in (folder, *folder.parents):
        if (candidate / ".git").exists():
            return candidate
    return folder


def project_paths_of(config: Config) -> ProjectPaths:
    """Return a project's paths. Raise if CI could not upload its results folder."""
    top = repository_top(config.root)
    return ProjectPaths(
        project=PurePosixPath(config.root.relative_to(top)),
        results=_results_folder(config, top),
        reuse=_folder_in_checkout(config, "reuse", top),
        history=_folder_in_checkout(config, "history", top),
        has_submodules=(top / ".gitmodules").is_file(),
        uses_lfs=_uses_lfs(top),
    )


def empty_folder_warning(config: Config, section: str) -> Problem:
    """Return the warning that the folder of `reuse` or `history` will not outlast a CI job."""
    message = (
        f"the folder of '{section}' is in the checkout, which each CI job gets afresh, so it will be empty"
    )
    hint = "Name a folder that the runners share."
    if section == "history":
        hint = "Name a folder that the runners share, or a branch."
    return Problem(message, hint, position_of(config.document[section]["path"]))


def _results_folder(config: Config, top: Path) -> PurePosixPath:
    """Return the results folder relative to `top`. Raise if it cannot serve as an artifact's path."""
    position = position_of(config.document.get("results"))
    if not config.results.is_relative_to(top):
        hint = "CI keeps artifacts only from inside the checkout. Set 'results' to a folder there."
        raise bad_input("the results folder is outside the repository", hint, position)

    results = PurePosixPath(config.results.relative_to(top))
    special = _SPECIAL_CHARACTER.search(str(results))
    if special:
        message = f"CI would not take the {special[0]!r} in the artifact path '{results}' literally"
        raise bad_input(message, "Rename the folder, or set 'results' in ci-gen.yaml.", position)
    return results


def _folder_in_checkout(config: Config, section: str, top: Path) -> PurePosixPath | None:
    """Return the `path` of a section of ci-gen.yaml relative to `top`, or None if it is not under `top`."""
    settings = config.document.get(section) or {}
    written_path = settings.get("path")
    if not written_path or written_path.startswith(("~", "$")):
        return None
    path = PurePosixPath(os.path.normpath(config.root / written_path))
    if not path.is_relative_to(top):
        return None
    return path.relative_to(top)


def _uses_lfs(top: Path) -> bool:
    """Return whether any .gitattributes in the repository sends files to Git LFS."""
    if not (top / ".git").exists() or not shutil.which("git"):
        return False
    files = git.unignored_files(top, ".gitattributes", "*/.gitattributes")
    return any(path.is_file() and b"filter=lfs" in path.read_bytes() for path in files)
