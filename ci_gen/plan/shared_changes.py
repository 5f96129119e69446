"""Finds the changes that reach both sides of --against at once, so that comparing the sides misses them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from ci_gen.base import git
from ci_gen.plan.change_impact import untested_filter
from ci_gen.plan.config import Config
from ci_gen.plan.job import Job

# Files that say what is installed. Every line of these counts,
_REQUIREMENT_FILE = re.compile(
    r"(.*[-_.])?(requirements|constraints)([-_.].*)?\.(txt|in)|(uv|poetry|pdm|pixi|Pipfile)\.lock|pylock.*\.toml"
    r"|(environment|conda)([-_.].*)?\.ya?ml|(.*\.)?(Docker|Container)file(\..*)?"
)
# and of these only the versions that they ask for.
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "pixi.toml", "Pipfile")
_VERSION_WANTED = re.compile(r"""[\w.\]-]+ ?(?:[=~!]=|[<>]=?) ?\d[^"'\s;]*|[\w.\]-]+ ?@ ?\w+[+:][^"'\s]*""")
_COMMENT = re.compile(r"(^|\s)#.*", re.MULTILINE)


def changed_requirements(
    config: Config, old_commit: str, old: Mapping[str, str], new: Mapping[str, str], new_commit: str | None
) -> list[str]:
    """Return the files whose requirements differ between two versions of the code.

    `old` and `new` are the files of their snapshots. With no `new_commit`, the second is the working tree.
    """
    is_untested = untested_filter(config)
    top = git.top_level(config.root)
    changed = []
    for name in sorted({name for name, _ in old.items() ^ new.items()}):
        if not _names_requirements(PurePosixPath(name)) or is_untested(name):
            continue
        path = Path(os.path.normpath(config.root.resolve() / name))
        before = _requirements(path, git.file_at(old_commit, path, top))
        after = _requirements(path, _content(path, new_commit, top))
        if before != after:
            changed.append(name)
    return changed


def _names_requirements(path: PurePosixPath) -> bool:
    if {"doc", "docs"} & set(path.parts):
        return False
    in_requirements_folder = path.parent.name == "requirements" and path.suffix in (".txt", ".in")
    return (
        in_requirements_folder or path.name in _PROJECT_FILES or bool(_REQUIREMENT_FILE.fullmatch(path.name))
    )


def _content(path: Path, commit: str | None, top: Path) -> bytes | None:
    if commit:
        return git.file_at(commit, path, top)
    return path.read_bytes() if path.is_file() else None


def _requirements(path: Path, content: bytes | None) -> list[str]:
    text = _COMMENT.sub("", (content or b"").decode(errors="replace"))
    return _VERSION_WANTED.findall(text) if path.name in _PROJECT_FILES else text.split()


def changed_cluster_settings(name: str, old: Config, new: Config, keys_to_ignore: Iterable[str]) -> list[str]:
    """Return the keys in which the cluster of this name differs between two versions of ci-gen.yaml."""
    before, after = (
        config.clusters[name].settings if name in config.clusters else {} for config in (old, new)
    )
    keys = {*before, *after} - {"type", *keys_to_ignore}
    return sorted(key for key in keys if before.get(key) != after.get(key))


def changed_artifacts(old: Job, new: Job) -> bool:
    """Say whether the two versions of a job mount other data. One allocation can mount only today's."""
    return dict(old.recipe.artifacts) != dict(new.recipe.artifacts)
