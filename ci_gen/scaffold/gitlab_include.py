"""Adds one `include` to a user's .gitlab-ci.yml, and leaves the rest of the file as it is.

ruamel.yaml only finds the place, and the new text is inserted there. Writing the file back through
ruamel.yaml would keep the comments, but could change the indentation of every line.
"""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode, SequenceNode

from ci_gen.base import limits
from ci_gen.base.errors import Position, bad_input
from ci_gen.base.files import read_text

_DEFAULT_STAGE = "test"
_END_OF_DOCUMENT = "...\n"


@dataclass(frozen=True)
class _Entry:
    """A top-level key and its value, as nodes of ruamel.yaml."""

    key: Any
    value: Any


@dataclass(frozen=True)
class GitLabCiFile:
    """A user's .gitlab-ci.yml, as text and as a tree of YAML nodes."""

    path: Path
    text: str
    root: Any  # the node of the last document, or None. A document before it is the `spec` header.

    def has(self, keyword: str) -> bool:
        """Return whether the file has this top-level key."""
        return self._find_entry(keyword) is not None

    def stage_for_tests(self) -> str:
        """Return a stage that the pipeline has: `test` if possible, and otherwise its last one."""
        entry = self._find_entry("stages")
        if entry is None or not isinstance(entry.value, SequenceNode):
            return _DEFAULT_STAGE
        stages = []
        for node in entry.value.value:
            if isinstance(node, ScalarNode) and node.value != ".post":
                stages.append(str(node.value))
        if not stages or _DEFAULT_STAGE in stages:
            return _DEFAULT_STAGE
        return stages[-1]

    def includes(self, file_name: str) -> bool:
        """Return whether the file already includes this file of the repository."""
        return any(_names_local_file(node, file_name) for node in self._include_items())

    def with_include(self, file_name: str) -> bytes | None:
        """Return the file's content with an include added, in its own encoding and line endings.

        Return None if the file is written in a way that leaves no safe place for the new line.
        """
        new_text = self._insert_include(f"local: {file_name}")
        try:
            edited = GitLabCiFile(self.path, new_text, _parse_last_document(new_text))
        except YAMLError:
            return None

        # The edit was made to the text, so check that it added the include and changed nothing else.
        if not edited.includes(file_name):
            return None
        if edited._outline(skipped_includes=1) != self._outline(skipped_includes=0):
            return None

        old_content = self.path.read_bytes()
        encoding = json.detect_encoding(old_content)
        if "\r\n" in old_content.decode(encoding):
            new_text = new_text.replace("\n", "\r\n")
        return new_text.encode(encoding)

    def _insert_include(self, item: str) -> str:
        """Return the file's text with `item` as the first item of `include`, however that is written."""
        text = self.text
        if text and not text.endswith("\n"):
            text += "\n"
        entry = self._find_entry("include")
        if entry is None:
            return _append_include_key(text, item)

        value = entry.value
        start = value.start_mark.index
        end = value.end_mark.index
        column = value.start_mark.column
        below_key = text.index("\n", entry.key.end_mark.index) + 1

        if isinstance(value, SequenceNode) and value.flow_style:
            # A list in brackets.
            return _insert(text, start + 1, f"{{{item}}}, ")
        if isinstance(value, SequenceNode):
            # A list with dashes.
            indent = " " * column
            return _insert(text, below_key, f"{indent}- {item}\n")
        if isinstance(value, MappingNode) and not value.flow_style:
            # One include, as a map below the key. A dash replaces the end of its first line's indentation.
            indent = " " * (column - 2)
            text = f"{text[: start - 2]}- {text[start:]}"
            return _insert(text, below_key, f"{indent}- {item}\n")
        if not self._include_items():
            # The key has no value.
            return _insert(text, below_key, f"  - {item}\n")
        # One include, as a name or as a map in braces. It becomes the second item of a list.
        return f"{text[:start].rstrip()}\n  - {item}\n  - {text[start:end]}{text[end:]}"

    def _entries(self) -> list[_Entry]:
        """Return the top-level entries, in the file's order."""
        if not isinstance(self.root, MappingNode):
            return []
        return [_Entry(key, value) for key, value in self.root.value]

    def _find_entry(self, keyword: str) -> _Entry | None:
        """Return the top-level entry with this key. If the key is repeated, the last one counts."""
        for entry in reversed(self._entries()):
            if entry.key.value == keyword:
                return entry
        return None

    def _include_items(self) -> list[Any]:
        """Return a node for each include, whether or not they are written as a list."""
        entry = self._find_entry("include")
        if entry is None or entry.value.value == "":
            return []
        if isinstance(entry.value, SequenceNode):
            return list(entry.value.value)
        return [entry.value]

    def _outline(self, skipped_includes: int) -> dict[str, list[Any]]:
        """Return what the file says as plain data, without the first `skipped_includes` includes."""
        other_entries = []
        for entry in self._entries():
            if entry.key.value != "include":
                other_entries += [_plain_content(entry.key), _plain_content(entry.value)]
        includes = [_plain_content(node) for node in self._include_items()[skipped_includes:]]
        return {"includes": includes, "other entries": other_entries}


def read_gitlab_ci_file(path: Path) -> GitLabCiFile:
    """Read a .gitlab-ci.yml. Raise unless it is empty or a map in valid YAML."""
    text = read_text(path, limits.YAML_BYTES)
    hint = "Fix it first. Nothing was written."
    try:
        root = _parse_last_document(text)
    except (YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = 0
        if mark:
            line = mark.line + 1
        reason = getattr(error, "problem", error)
        raise bad_input(f"invalid YAML: {reason}", hint, Position.of(path, line)) from None

    is_empty = root is None or not root.value
    if not is_empty and not isinstance(root, MappingNode):
        raise bad_input("expected a map of jobs and keywords", hint, Position.of(path, 1))
    return GitLabCiFile(path, text, root)


def _parse_last_document(text: str) -> Any:
    """Return the root node of the text's last YAML document, or None if it has no document."""
    documents = list(YAML(typ="rt").compose_all(text))
    if not documents:
        return None
    return documents[-1]


def _names_local_file(node: Any, file_name: str) -> bool:
    """Return whether an item of `include` names this file, by itself or under `local`."""
    if isinstance(node, MappingNode):
        return any(key.value == "local" and _names_local_file(value, file_name) for key, value in node.value)
    return isinstance(node, ScalarNode) and node.value.lstrip("/") == file_name


def _append_include_key(text: str, item: str) -> str:
    """Return the text with a new `include` list at the end of its last document."""
    end = len(text)
    if text.endswith("\n" + _END_OF_DOCUMENT):
        end -= len(_END_OF_DOCUMENT)
    addition = f"include:\n  - {item}\n"
    if text.strip():
        addition = "\n" + addition
    return _insert(text, end, addition)


def _insert(text: str, index: int, addition: str) -> str:
    return text[:index] + addition + text[index:]


def _plain_content(node: Any, depth: int = 4) -> Any:
    """Return a node's content as nested lists of text, which are equal wherever the node stands.

    Below `depth`, a collection is replaced by its length, so that aliases cannot multiply the work.
    """
    if isinstance(node, ScalarNode):
        return node.value
    if depth == 0:
        return len(node.value)
    if isinstance(node, MappingNode):
        children = []
        for key, value in node.value:
            children += [key, value]
    else:
        children = node.value
    return [_plain_content(child, depth - 1) for child in children]
