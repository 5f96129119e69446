"""Files that extend named parents, and the merging of one layer over another."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ci_gen.base.errors import Problem, bad_input, shown, suggest
from ci_gen.base.scalars import as_list, is_true
from ci_gen.base.yamlfile import Map, Seq, load_yaml, position_of

_DEEPEST = 16
YAML_SUFFIXES = (".yaml", ".yml")


class Removed(Map):
    """A `{remove: true}` that has met the key that it removes."""


def yaml_files(folder: Path) -> list[Path]:
    """In a stable order, and without the hidden files that editors and archivers leave.

    A link that leads out of the folder is followed, and one to a file that is gone is kept, to be reported.
    """
    found: list[Path] = []
    entered = [folder.resolve()]
    for parent, folders, files in os.walk(folder, followlinks=True):
        found += (Path(parent, n) for n in files if n[0] != "." and n.lower().endswith(YAML_SUFFIXES))
        folders[:] = [n for n in sorted(folders) if n[0] != "." and _is_new(Path(parent, n), entered)]
    return sorted(found)


def _is_new(folder: Path, entered: list[Path]) -> bool:
    if not folder.is_symlink():
        return True
    target = folder.resolve()
    if any(target.is_relative_to(other) or other.is_relative_to(target) for other in entered):
        return False
    entered.append(target)
    return True


class Templates:
    """The parents that `extends` can name: each file's path in a templates folder, less its ending."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self.folders = folders
        self.files = {
            path.relative_to(folder).with_suffix("").as_posix(): path
            for folder in folders
            for path in yaml_files(folder)
        }
        self.loaded: dict[str, Map] = {}

    def layers(self, document: Map) -> list[Map]:
        """The document's ancestors, each once and after its own parents, and then the document."""
        ancestors: dict[str, Map] = {}
        self._collect(document, (), ancestors)
        return [*ancestors.values(), document]

    def _collect(self, document: Map, children: tuple[str, ...], ancestors: dict[str, Map]) -> None:
        for name in as_list(document.get("extends")):
            if not isinstance(name, str) or name in ancestors:
                continue  # the schema reports a name that is not text
            position = position_of(name)
            if name in children:
                cycle = " -> ".join([*children[children.index(name) :], name])
                raise bad_input(f"templates extend each other in a cycle: {cycle}", "Cut one link.", position)
            if len(children) >= _DEEPEST:
                message = f"'extends' goes deeper than the limit of {_DEEPEST} levels"
                raise bad_input(message, "Merge some of the templates.", position)
            if name not in self.files:
                where = " or ".join(f"{shown(folder)}/" for folder in self.folders)
                hint = f"{suggest(name, self.files)} A parent is a YAML file in {where}."
                raise bad_input(f"unknown parent '{name}'", hint, position)
            if name not in self.loaded:
                self.loaded[name] = load_yaml(self.files[name])
            self._collect(self.loaded[name], (*children, name), ancestors)
            ancestors[name] = self.loaded[name]


def merge(parent: Map, child: Map) -> Map:
    """Maps merge key by key; anything else is replaced. Removals stay until `without_removals`."""
    merged: Map = _like(child, Map, parent)
    # The child's key objects are kept, since they know the layer's line.
    keys = {key: key for key in parent} | {key: key for key in child}
    for key in keys.values():
        old, new = parent.get(key), child.get(key, parent.get(key))
        if key in child and key in parent and is_removal(new):
            new = _like(new, Removed)
            new.update(child[key])
        elif key in child and _is_section(old) and (new is None or _is_section(new)):
            new = old if new is None else merge(parent[key], new)
        merged[key] = new
    return merged


def section(settings: Mapping[str, Any], key: str) -> Map:
    """The map under the key; an empty one if it is not given or was removed."""
    value = settings.get(key)
    return value if isinstance(value, Map) and not is_removal(value) else Map()


def is_removal(value: Any) -> bool:
    return isinstance(value, dict) and len(value) == 1 and is_true(value.get("remove"))


def is_computed(value: Any) -> bool:
    return isinstance(value, dict) and len(value) == 1 and isinstance(value.get("compute"), str)


def without_removals(value: Any) -> Any:
    if isinstance(value, Seq):
        items = _like(value, Seq)
        items.extend(item if isinstance(item, str) else without_removals(item) for item in value)
        return items
    if not isinstance(value, Map):
        return value
    kept = _like(value, Map)
    for key, item in value.items():
        if isinstance(item, str):
            kept[key] = item
        elif not is_removal(item):
            kept[key] = without_removals(item)
    return kept


def idle_removals(settings: Mapping[str, Any]) -> Iterator[Problem]:
    """Removals that met nothing, which are mostly typing mistakes."""
    for key, value in settings.items():
        if is_removal(value) and not isinstance(value, Removed):
            hint = suggest(key, (other for other in settings if other != key))
            yield Problem(f"'{key}' is removed, but no parent sets it", hint, position_of(key))
        elif _is_section(value):
            yield from idle_removals(value)


def _is_section(value: Any) -> bool:
    return isinstance(value, Map) and not is_removal(value) and not is_computed(value)


def _like(origin: Any, kind: type[Any], fallback: Any = None) -> Any:
    made = kind()
    source = origin if hasattr(origin, "file") else fallback
    made.file, made.line = getattr(source, "file", ""), getattr(source, "line", 0)
    return made
