"""Reads the CI files of a commit or of the working tree, with anchors filled in and comments left out."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ci_gen.base import git, limits
from ci_gen.base.scalars import as_list
from ci_gen.changes.ci_keywords import normalize_keywords
from ci_gen.changes.edits import as_text
from ci_gen.changes.findings import Effect, ReviewFinding

Document = dict[str, Any]  # the top-level map of a CI file

_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)  # The one in C is faster, but may be missing.
_NULLS = ("", "~", "null", "Null", "NULL")
_BOOLEANS = ("true", "false")
_MERGE_KEY = "<<"
_CI_GEN = re.compile(r"ci-gen|\bci_gen\b|\bCI_GEN_")


class UnreadableFile(Exception):
    """The CI file with this name is not a map in valid YAML."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name


class PipelineFiles:
    """The YAML files of one revision, named by their paths from the top of the repository."""

    def __init__(self, names: Collection[str], read: Callable[[str], bytes]) -> None:
        """`read` returns the content of the file with a given name. It is called only when needed."""
        self.names = dict.fromkeys(names)  # an ordered set
        self._read = read
        self._documents: dict[str, Document] = {}

    @classmethod
    def at_commit(cls, top: Path, commit: str) -> PipelineFiles:
        """Return the files of a commit. A symbolic link is followed if it stays in the repository."""
        stored_files = git.files_at(top, commit)

        def read(name: str) -> bytes:
            target = git.resolve_links_at(commit, top / name, top, stored_files)
            if not target.is_relative_to(top):
                return b""
            return git.file_at(commit, target, top) or b""

        return cls(_yaml_names(stored_files), read)

    @classmethod
    def in_working_tree(cls, top: Path) -> PipelineFiles:
        """Return the files of the working tree that git does not ignore."""
        all_names = [path.relative_to(top).as_posix() for path in git.unignored_files(top)]
        existing_names = [name for name in _yaml_names(all_names) if (top / name).is_file()]
        return cls(existing_names, lambda name: (top / name).read_bytes())

    def content(self, name: str) -> bytes:
        """Return a file's bytes, which are empty if there is no such file."""
        if name not in self.names:
            return b""
        return self._read(name)

    def document(self, name: str) -> Document:
        """Return a file's normalized settings, which are empty if there is no such file.

        Raise UnreadableFile if it is not a map in valid YAML.
        """
        if name not in self.names:
            return {}
        if name not in self._documents:
            try:
                self._documents[name] = normalize_keywords(_parse(self._read(name)))
            except (yaml.YAMLError, RecursionError, OSError):
                raise UnreadableFile(name) from None
        return self._documents[name]


def unreadable_finding(name: str) -> ReviewFinding:
    """Return the finding that a pipeline was not compared because of this file."""
    text = "one of its versions is not valid YAML, so the pipeline was not compared"
    return ReviewFinding(name, text, Effect.UNKNOWN)


def mentions_ci_gen(value: Any) -> bool:
    """Return whether any key or value, at any depth, names ci-gen, its package or one of its variables."""
    return bool(_CI_GEN.search(as_text(value)))


def as_map(value: Any) -> Document:
    """Return a map as it is, and an empty one for anything else."""
    if isinstance(value, dict):
        return value
    return {}


def _yaml_names(names: Collection[str]) -> list[str]:
    return sorted(name for name in names if name.endswith((".yml", ".yaml")))


def _parse(content: bytes) -> Document:
    """Parse a CI file, and join its YAML documents. GitLab puts a `spec` header in a document of its own."""
    joined: Document = {}
    events = yaml.parse(content, _Loader)
    for event in events:
        if not isinstance(event, yaml.DocumentStartEvent):
            continue
        value = _ValueBuilder(events).build(next(events))
        if isinstance(value, dict):
            joined.update(value)
        elif value != "":
            raise yaml.YAMLError("expected a map")
    return joined


@dataclass(frozen=True)
class _Anchor:
    """The value that a YAML anchor names."""

    value: Any
    size: int  # how many values it consists of, with aliases expanded


class _ValueBuilder:
    """Builds one YAML document from the parser's events.

    Every scalar becomes text. A tagged value, such as `!reference [a, b]`, becomes a map from the tag to
    the value. PyYAML's own loaders are not used, since they refuse an anchor that is defined twice,
    which the forges accept.
    """

    def __init__(self, events: Iterator[Any]) -> None:
        self.events = events
        self.anchors: dict[str, _Anchor] = {}
        self.value_count = 0  # so far, with aliases expanded

    def build(self, event: Any) -> Any:
        """Return the value that starts with this event, and consume its remaining events."""
        if isinstance(event, yaml.AliasEvent):
            return self._resolve_alias(str(event.anchor))
        count_before = self.value_count
        self.value_count += 1

        value: Any
        if isinstance(event, yaml.MappingStartEvent):
            value = self._build_map()
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._build_items()
        else:
            value = _scalar_text(event)

        if event.tag and event.tag.startswith("!"):
            value = {event.tag: value}
        if event.anchor:
            self.anchors[event.anchor] = _Anchor(value, size=self.value_count - count_before)
        return value

    def _resolve_alias(self, name: str) -> Any:
        """Return an anchor's value. Raise if nested aliases make the document too large to compare."""
        anchor = self.anchors.get(name)
        if anchor is None:
            raise yaml.YAMLError("unknown anchor")
        self.value_count += anchor.size
        if self.value_count > limits.YAML_VALUES:
            raise yaml.YAMLError("too many values, with aliases expanded")
        return anchor.value

    def _build_items(self) -> list[Any]:
        """Return the values up to the end of the current list or map. A map's keys count as values."""
        items = []
        for event in self.events:
            if isinstance(event, yaml.CollectionEndEvent):
                break
            items.append(self.build(event))
        return items

    def _build_map(self) -> Document:
        """Return the current map, with its `<<` merges applied."""
        items = self._build_items()
        keys = items[::2]
        values = items[1::2]
        mapping: Document = {}
        for key, value in zip(keys, values, strict=True):
            if key == _MERGE_KEY:
                # As in GitLab's parser, a merge also replaces the keys above it.
                for merged_map in reversed(as_list(value)):
                    mapping.update(as_map(merged_map))
            else:
                mapping[as_text(key)] = value
        return mapping


def _scalar_text(event: Any) -> str:
    """Return a scalar as normalized text: empty for null, and in lower case for a boolean."""
    text: str = event.value
    is_unquoted = not event.style
    if is_unquoted and text in _NULLS:
        return ""
    if text.lower() in _BOOLEANS:
        return text.lower()
    return text.strip()
