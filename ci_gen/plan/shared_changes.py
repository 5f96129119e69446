"""Finds the changes that affect both sides of --against at once, so that comparing the sides misses them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from ci_gen.base import git
from ci_gen.plan.change_impact import untested_filter
from ci_gen.plan.config import Config

# Files that say only what is installed, so that every word in them counts.
_REQUIREMENTS_FILE = re.compile(
    r"(.*[-_.])?(requirements|constraints)([-_.].*)?\.(txt|in)|(uv|poetry|pdm|pixi|Pipfile)\.lock|pylock.*\.toml"
    r"|(environment|conda)([-_.].*)?\.ya?ml|(.*\.)?(Docker|Container)file(\..*)?"
)
# Files that also hold other settings, so that only the versions that they ask for count.
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "pixi.toml", "Pipfile")
_VERSION_SPECIFIER = re.compile(
    r"""[\w.\]-]+ ?(?:[=~!]=|[<>]=?) ?\d[^"'\s;]*|[\w.\]-]+ ?@ ?\w+[+:][^"'\s]*"""
)
_COMMENT = re.compile(r"(^|\s)#.*", re.MULTILINE)


def changed_files(old: Mapping[str, str], new: Mapping[str, str]) -> set[str]:
    """Return the files that were added, removed or changed, given two maps from name to content id."""
    return {name for name, _ in old.items() ^ new.items()}


def changed_requirements(
    config: Config, old_commit: str, old: Mapping[str, str], new: Mapping[str, str], new_commit: str | None
) -> list[str]:
    """Return the files whose requirements differ between two versions of the code.

    `old` and `new` are the files of their snapshots. With no `new_commit`, the second is the working tree.
    """
    is_untested = untested_filter(config)
    top = git.top_level(config.root)
    changed = []
    for name in sorted(changed_files(old, new)):
        if not _lists_requirements(PurePosixPath(name)) or is_untested(name):
            continue
        path = Path(os.path.normpath(config.root.resolve() / name))
        before = _read_requirements(path, old_commit, top)
        after = _read_requirements(path, new_commit, top)
        if before != after:
            changed.append(name)
    return changed


def _lists_requirements(path: PurePosixPath) -> bool:
    """Return whether the file's name shows that it says what to install. Those of the docs do not count."""
    if "doc" in path.parts or "docs" in path.parts:
        return False
    if path.parent.name == "requirements" and path.suffix in (".txt", ".in"):
        return True
    return path.name in _PROJECT_FILES or bool(_REQUIREMENTS_FILE.fullmatch(path.name))


def _read_requirements(path: Path, commit: str | None, top: Path) -> list[str]:
    """Return the words that say what to install, from the file at the commit or in the working tree."""
    content = None
    if commit:
        content = git.file_at(commit, path, top)
    elif path.is_file():
        content = path.read_bytes()
    if not content:
        return []

    text = _COMMENT.sub("", content.decode(errors="replace"))
    if path.name in _PROJECT_FILES:
        return _VERSION_SPECIFIER.findall(text)
    return text.split()


def changed_cluster_settings(name: str, old: Config, new: Config, keys_to_ignore: Iterable[str]) -> list[str]:
    """Return the keys in which the cluster of this name differs between two versions of ci-gen.yaml."""
    before = _cluster_settings(name, old)
    after = _cluster_settings(name, new)
    keys = {*before, *after} - {"type", *keys_to_ignore}
    return sorted(key for key in keys if before.get(key) != after.get(key))


def _cluster_settings(name: str, config: Config) -> Mapping[str, Any]:
    if name not in config.clusters:
        return {}
    return config.clusters[name].settings
