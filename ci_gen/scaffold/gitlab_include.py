"""Adds one `include` to a user's .gitlab-ci.yml.

ruamel.yaml finds the place, and the new text is put in there. Writing the file back through it would keep the
comments, but could change the indentation of every line.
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


@dataclass(frozen=True)
class ParentFile:
    path: Path
    text: str
    root: Any  # the node of the last document; one before it is the `spec` header

    def has(self, keyword: str) -> bool:
        return self._entry(keyword) is not None

    @property
    def stage(self) -> str:
        """A stage that the pipeline has."""
        entry = self._entry("stages")
        nodes = entry[1].value if entry and isinstance(entry[1], SequenceNode) else []
        stages = [node.value for node in nodes if isinstance(node, ScalarNode) and node.value != ".post"]
        return "test" if "test" in stages or not stages else str(stages[-1])

    def includes(self, name: str) -> bool:
        def is_it(node: Any) -> bool:
            if isinstance(node, MappingNode):
                return any(key.value == "local" and is_it(value) for key, value in node.value)
            return isinstance(node, ScalarNode) and node.value.lstrip("/") == name

        return any(map(is_it, self._included))

    def with_include(self, name: str) -> bytes | None:
        """The file's new content; None if it is written in a way that leaves no safe place for the line."""
        text = self._edited(f"local: {name}")
        try:
            new = ParentFile(self.path, text, _compose(text))
        except YAMLError:
            return None
        if not new.includes(name) or new._shape(skipped_includes=1) != self._shape(skipped_includes=0):
            return None
        old = self.path.read_bytes()
        encoding = json.detect_encoding(old)
        return text.replace("\n", "\r\n" if "\r\n" in old.decode(encoding) else "\n").encode(encoding)

    def _edited(self, item: str) -> str:
        text = self.text if self.text.endswith("\n") or not self.text else self.text + "\n"
        entry = self._entry("include")
        if entry is None:
            end = len(text.removesuffix("...\n")) if text.endswith("\n...\n") else len(text)
            gap = "\n" if text.strip() else ""
            return f"{text[:end]}{gap}include:\n  - {item}\n{text[end:]}"
        key, value = entry
        start, end, column = value.start_mark.index, value.end_mark.index, value.start_mark.column
        below_key = text.index("\n", key.end_mark.index) + 1
        if isinstance(value, SequenceNode) and value.flow_style:
            return f"{text[: start + 1]}{{{item}}}, {text[start + 1 :]}"
        if isinstance(value, SequenceNode):
            return f"{text[:below_key]}{' ' * column}- {item}\n{text[below_key:]}"
        if isinstance(value, MappingNode) and not value.flow_style:
            first = f"{' ' * (column - 2)}- {item}\n"
            return f"{text[:below_key]}{first}{text[below_key : start - 2]}- {text[start:]}"
        if not self._included:
            return f"{text[:below_key]}  - {item}\n{text[below_key:]}"
        return f"{text[:start].rstrip()}\n  - {item}\n  - {text[start:end]}{text[end:]}"

    def _entry(self, keyword: str) -> tuple[Any, Any] | None:
        entries = self.root.value if isinstance(self.root, MappingNode) else ()
        return next(((key, value) for key, value in reversed(entries) if key.value == keyword), None)

    @property
    def _included(self) -> list[Any]:
        entry = self._entry("include")
        if entry is None or entry[1].value == "":
            return []
        return list(entry[1].value) if isinstance(entry[1], SequenceNode) else [entry[1]]

    def _shape(self, skipped_includes: int) -> tuple[Any, ...]:
        entries = self.root.value if isinstance(self.root, MappingNode) else ()
        others = [_content(node) for entry in entries if entry[0].value != "include" for node in entry]
        return others, [_content(node) for node in self._included[skipped_includes:]]


def read_parent(path: Path) -> ParentFile:
    text = read_text(path, limits.YAML_BYTES)
    hint = "Mend it first. Nothing was written."
    try:
        root = _compose(text)
    except (YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        position = Position.of(path, mark.line + 1 if mark else 0)
        raise bad_input(f"invalid YAML: {getattr(error, 'problem', error)}", hint, position) from None
    if root is not None and root.value and not isinstance(root, MappingNode):
        raise bad_input("expected a map of jobs and keywords", hint, Position.of(path, 1))
    return ParentFile(path, text, root)


def _compose(text: str) -> Any:
    documents = list(YAML(typ="rt").compose_all(text))
    return documents[-1] if documents else None


def _content(node: Any, depth: int = 4) -> Any:
    """What a node says, whatever its place. The depth keeps aliases from multiplying."""
    if isinstance(node, ScalarNode) or not depth:
        return node.value if isinstance(node, ScalarNode) else len(node.value)
    children = [part for pair in node.value for part in pair] if isinstance(node, MappingNode) else node.value
    return [_content(child, depth - 1) for child in children]
