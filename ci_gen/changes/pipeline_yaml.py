"""Reads the CI files of a commit or of the working tree, with anchors filled in and comments left out."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import yaml

from ci_gen.base import git, limits
from ci_gen.base.scalars import as_list
from ci_gen.changes.ci_keywords import with_plain_scripts
from ci_gen.changes.edits import as_text
from ci_gen.changes.findings import Effect, ReviewFinding

Document = dict[str, Any]

_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NULLS = ("", "~", "null", "Null", "NULL")
_BOOLEANS = ("true", "false")
_CI_GEN = re.compile(r"ci-gen|\bci_gen\b|\bCI_GEN_")


class UnreadableFile(Exception):
    """A CI file is not a map in valid YAML."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name


class PipelineFiles:
    """The files of one revision, by their path from the top of the repository."""

    def __init__(self, names: Collection[str], read: Callable[[str], bytes]) -> None:
        self.names = dict.fromkeys(names)
        self._read = read
        self._documents: dict[str, Document] = {}

    @classmethod
    def at_commit(cls, top: Path, commit: str) -> PipelineFiles:
        stored = git.files_at(top, commit)

        def read(name: str) -> bytes:
            end = git.link_end(commit, top / name, top, stored)
            if not end.is_relative_to(top):
                return b""
            return git.file_at(commit, end, top) or b""

        return cls(_yaml_names(stored), read)

    @classmethod
    def in_working_tree(cls, top: Path) -> PipelineFiles:
        names = _yaml_names([path.relative_to(top).as_posix() for path in git.unignored_files(top)])
        present = [name for name in names if (top / name).is_file()]
        return cls(present, lambda name: (top / name).read_bytes())

    def content(self, name: str) -> bytes:
        """Return a file's bytes; none if there is no such file."""
        return self._read(name) if name in self.names else b""

    def document(self, name: str) -> Document:
        """Return a file's settings; none if there is no such file. Raises UnreadableFile."""
        if name not in self.names:
            return {}
        if name not in self._documents:
            try:
                self._documents[name] = with_plain_scripts(_parse(self._read(name)))
            except (yaml.YAMLError, RecursionError, OSError):
                raise UnreadableFile(name) from None
        return self._documents[name]


def unreadable(name: str) -> ReviewFinding:
    return ReviewFinding(
        name, "one of its versions is not valid YAML, so the pipeline was not compared", Effect.UNKNOWN
    )


def mentions_ci_gen(value: Any) -> bool:
    return bool(_CI_GEN.search(as_text(value)))


def as_map(value: Any) -> Document:
    """Return a map as it is, and an empty one for anything else."""
    return value if isinstance(value, dict) else {}


def _yaml_names(names: Collection[str]) -> list[str]:
    return sorted(name for name in names if name.endswith((".yml", ".yaml")))


def _parse(content: bytes) -> Document:
    """Join the file's documents. GitLab puts a `spec` header in one of its own."""
    document: Document = {}
    events = yaml.parse(content, _Loader)
    for event in events:
        if not isinstance(event, yaml.DocumentStartEvent):
            continue
        value = _Builder(events).value(next(events))
        if value != "" and not isinstance(value, dict):
            raise yaml.YAMLError("expected a map")
        document |= as_map(value)
    return document


class _Builder:
    """Builds values in which every scalar is text. A tagged one, such as `!reference`, becomes a map.

    PyYAML's own loaders refuse an anchor that is defined twice, which the forges accept.
    """

    def __init__(self, events: Iterator[Any]) -> None:
        self.events = events
        self.anchors: dict[str, tuple[Any, int]] = {}  # each value, and how many it consists of
        self.count = 0

    def value(self, event: Any) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor))
        count_before = self.count
        self.count += 1
        value: Any
        if isinstance(event, yaml.MappingStartEvent):
            value = self._mapping()
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._items()
        else:
            value = _scalar(event)
        if event.tag and event.tag.startswith("!"):
            value = {event.tag: value}
        if event.anchor:
            self.anchors[event.anchor] = (value, self.count - count_before)
        return value

    def _alias(self, anchor: str) -> Any:
        if anchor not in self.anchors:
            raise yaml.YAMLError("unknown anchor")
        value, size = self.anchors[anchor]
        self.count += size
        if self.count > limits.YAML_VALUES:
            raise yaml.YAMLError("too many values, with aliases expanded")
        return value

    def _items(self) -> list[Any]:
        """Read the values up to the end of the current list or map."""
        items = []
        for event in self.events:
            if isinstance(event, yaml.CollectionEndEvent):
                break
            items.append(self.value(event))
        return items

    def _mapping(self) -> Document:
        items = self._items()
        mapping: Document = {}
        for key, value in zip(items[::2], items[1::2], strict=True):
            if key != "<<":
                mapping[as_text(key)] = value
                continue
            # As in GitLab's parser, a merge also replaces the keys above it.
            for parent in reversed(as_list(value)):
                mapping |= as_map(parent)
        return mapping


def _scalar(event: Any) -> str:
    text: str = event.value
    if not event.style and text in _NULLS:
        return ""
    if text.lower() in _BOOLEANS:
        return text.lower()
    return text.strip()
