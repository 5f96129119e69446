"""Finds the parents that a YAML file `extends`, and merges one layer of settings over another."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ci_gen.base.errors import Problem, bad_input, shown, suggest
from ci_gen.base.scalars import as_list, is_true
from ci_gen.base.yamlfile import Map, Seq, load_yaml, position_of

_MAX_DEPTH = 16
YAML_SUFFIXES = (".yaml", ".yml")


class _UsedRemoval(Map):
    """A `{remove: true}` that was merged over a parent which sets its key."""


def yaml_files(folder: Path) -> list[Path]:
    """Return the YAML files below the folder, sorted, without the hidden ones that editors leave.

    A link that leads out of the folder is followed. A link to a missing file is kept, to be reported.
    """
    paths: list[Path] = []
    visited = [folder.resolve()]
    for parent, subfolders, files in os.walk(folder, followlinks=True):
        for name in files:
            if not name.startswith(".") and name.lower().endswith(YAML_SUFFIXES):
                paths.append(Path(parent, name))
        to_enter = []
        for name in sorted(subfolders):
            if not name.startswith(".") and _claim_folder(Path(parent, name), visited):
                to_enter.append(name)
        subfolders[:] = to_enter
    return sorted(paths)


def _claim_folder(folder: Path, visited: list[Path]) -> bool:
    """Return whether the folder can be entered without reading any file twice.

    That is true of a plain folder, and of a link whose target overlaps none of `visited`.
    Such a target is added to `visited`.
    """
    if not folder.is_symlink():
        return True
    target = folder.resolve()
    for other in visited:
        if target.is_relative_to(other) or other.is_relative_to(target):
            return False
    visited.append(target)
    return True


class Templates:
    """The parents that `extends` can name. A name is a path in a templates folder, without its suffix."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self.folders = folders
        self.files: dict[str, Path] = {}
        for folder in folders:
            for path in yaml_files(folder):
                name = path.relative_to(folder).with_suffix("").as_posix()
                self.files[name] = path
        self._documents: dict[str, Map] = {}

    def layers(self, document: Map) -> list[Map]:
        """Return the document's ancestors, each once and after its own parents, and then the document."""
        ancestors: dict[str, Map] = {}
        self._collect_ancestors(document, (), ancestors)
        return [*ancestors.values(), document]

    def _collect_ancestors(self, document: Map, chain: tuple[str, ...], ancestors: dict[str, Map]) -> None:
        """Add the document's ancestors to `ancestors`. `chain` has the templates that led to the document."""
        for name in as_list(document.get("extends")):
            if not isinstance(name, str):
                continue  # The schema reports it.
            if name in ancestors:
                continue
            self._check_parent(name, chain)
            if name not in self._documents:
                self._documents[name] = load_yaml(self.files[name])
            parent = self._documents[name]
            self._collect_ancestors(parent, (*chain, name), ancestors)
            ancestors[name] = parent

    def _check_parent(self, name: str, chain: tuple[str, ...]) -> None:
        """Raise if the parent closes a cycle, makes the chain too long, or does not exist."""
        position = position_of(name)
        if name in chain:
            cycle = " -> ".join([*chain[chain.index(name) :], name])
            message = f"templates extend each other in a cycle: {cycle}"
            raise bad_input(message, "Remove one of these 'extends'.", position)
        if len(chain) >= _MAX_DEPTH:
            message = f"'extends' goes deeper than the limit of {_MAX_DEPTH} levels"
            raise bad_input(message, "Merge some of the templates.", position)
        if name not in self.files:
            folders = " or ".join(f"{shown(folder)}/" for folder in self.folders)
            hint = f"{suggest(name, self.files)} A parent is a YAML file in {folders}."
            raise bad_input(f"unknown parent '{name}'", hint, position)


def merge(parent: Map, child: Map) -> Map:
    """Return a new map with the child's settings laid over the parent's.

    Nested maps merge key by key, and any other value is replaced.
    Each `{remove: true}` stays in the result, until `without_removals` drops it.
    """
    merged: Map = _empty_at(Map, child, fallback=parent)
    # Where both have a key, the child's key object is used, since it knows the line that set the value.
    child_keys = {key: key for key in child}
    for key, value in parent.items():
        if key in child_keys:
            merged[child_keys[key]] = _merge_value(value, child[key])
        else:
            merged[key] = value
    for key, value in child.items():
        if key not in parent:
            merged[key] = value
    return merged


def _merge_value(inherited: Any, own: Any) -> Any:
    """Return the value of a key that both the parent and the child set."""
    if is_removal(own):
        removal = _empty_at(_UsedRemoval, own)
        removal.update(own)
        return removal
    if _is_section(inherited):
        if own is None:
            return inherited  # A heading with nothing under it changes nothing.
        if _is_section(own):
            return merge(inherited, own)
    return own


def section(settings: Mapping[str, Any], key: str) -> Map:
    """Return the map under the key, or an empty one if it is not given or was removed."""
    value = settings.get(key)
    if isinstance(value, Map) and not is_removal(value):
        return value
    return Map()


def is_removal(value: Any) -> bool:
    """Return whether the value is `{remove: true}`."""
    return isinstance(value, dict) and len(value) == 1 and is_true(value.get("remove"))


def is_computed(value: Any) -> bool:
    """Return whether the value is `{compute: EXPRESSION}`."""
    return isinstance(value, dict) and len(value) == 1 and isinstance(value.get("compute"), str)


def without_removals(value: Any) -> Any:
    """Return a copy of the value without the keys that are set to `{remove: true}`, at any depth."""
    if isinstance(value, Seq):
        items = _empty_at(Seq, value)
        for item in value:
            if isinstance(item, str):  # Most values are text, which needs no call.
                items.append(item)
            else:
                items.append(without_removals(item))
        return items
    if not isinstance(value, Map):
        return value
    kept = _empty_at(Map, value)
    for key, item in value.items():
        if isinstance(item, str):
            kept[key] = item
        elif not is_removal(item):
            kept[key] = without_removals(item)
    return kept


def unused_removals(settings: Mapping[str, Any]) -> Iterator[Problem]:
    """Yield a problem for each removal of a key that no parent sets. Most are typing mistakes."""
    for key, value in settings.items():
        if isinstance(value, str):
            continue  # Most values are text, which needs no call.
        if is_removal(value) and not isinstance(value, _UsedRemoval):
            other_keys = [other for other in settings if other != key]
            message = f"'{key}' is removed, but no parent sets it"
            yield Problem(message, suggest(key, other_keys), position_of(key))
        elif _is_section(value):
            yield from unused_removals(value)


def _is_section(value: Any) -> bool:
    """Return whether the value is a map of further settings."""
    return isinstance(value, Map) and not is_removal(value) and not is_computed(value)


def _empty_at(container_type: type[Any], origin: Any, fallback: Any = None) -> Any:
    """Return an empty Map or Seq with the file and line of `origin`, or of `fallback` if it has none."""
    if not hasattr(origin, "file"):
        origin = fallback
    container = container_type()
    container.file = getattr(origin, "file", "")
    container.line = getattr(origin, "line", 0)
    return container
