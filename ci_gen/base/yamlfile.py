"""YAML with positions. Every scalar stays text, so `3.10`, `on` and `1e-4` mean what they say."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ci_gen.base import limits
from ci_gen.base.errors import InputError, Position, Problem, bad_input, shown
from ci_gen.base.files import read_text

_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})


class Text(str):
    """A scalar in its source spelling."""

    __slots__ = ("file", "line", "style")
    file: str
    line: int
    style: str | None  # the quote or block indicator that it was written with

    @property
    def plain(self) -> bool:
        return not self.style

    @property
    def block(self) -> bool:
        """Whether its lines are those of the file, from the one below `line`."""
        return self.style == "|"


class Seq(list[Any]):
    __slots__ = ("file", "line")
    file: str
    line: int


class Map(dict[str, Any]):
    """Keys are `Text`; values are `Text`, `Seq`, `Map` or None."""

    __slots__ = ("file", "line")
    file: str
    line: int


@dataclass(frozen=True)
class RepeatedKey:
    first: Text
    again: Text
    first_value: Any
    value: Any

    def problem(self) -> Problem:
        return Problem(
            f"'{self.again}' is given twice (first on line {self.first.line})",
            "Remove one of the two.",
            position_of(self.again),
        )


def position_of(value: object) -> Position | None:
    """Where a loaded value stands; None for one that came from no file."""
    file = getattr(value, "file", None)
    return Position(file, getattr(value, "line", 0)) if file else None


def key_of(mapping: dict[str, Any], name: str) -> str:
    """The mapping's own key object, which knows its position."""
    return next((key for key in mapping if key == name), name)


def text_like(value: str, origin: object) -> Text:
    """New text that keeps the position of `origin`."""
    text = Text(value)
    text.file, text.line, text.style = getattr(origin, "file", ""), getattr(origin, "line", 0), None
    return text


def load_yaml(path: Path, repeated: list[RepeatedKey] | None = None) -> Map:
    """Reads a file that holds one map. Repeated keys are errors, unless a list is given to collect them."""
    return parse_yaml(read_text(path, limits.YAML_BYTES), shown(path), repeated)


def parse_yaml(source: str, file: str, repeated: list[RepeatedKey] | None = None) -> Map:
    builder = _Builder(source, file)
    try:
        document = builder.document()
    except yaml.YAMLError as error:
        raise _syntax_error(error, source, file) from None
    if repeated is not None:
        repeated.extend(builder.repeated)
    elif builder.repeated:
        raise InputError(*(key.problem() for key in builder.repeated))
    if document is None:
        document = Map()
        document.file, document.line = file, 1
    if not isinstance(document, Map):
        raise bad_input("expected a map of settings", "Write 'key: value' lines.", position_of(document))
    return document


class _Builder:
    """Builds values from parser events, which lets it stop at a limit before the file is read to its end."""

    def __init__(self, source: str, file: str) -> None:
        self.source = source
        self.file = file
        self.anchors: dict[str, tuple[Any, int, int]] = {}  # value, its size, its height
        self.values = 0
        self.deepest = 0
        self.repeated: list[RepeatedKey] = []

    def document(self) -> Any:
        self.next: Any = _Parser(self.source).get_event
        self.next()
        found = None
        while type(self.next()) is yaml.DocumentStartEvent:
            event = self.next()
            value = self.value(event, 0)
            if value is not None and found is not None:
                raise self.error(event, "a second YAML document starts here", "Give it a file of its own.")
            found = found if value is None else value
            self.next()
        return found

    def value(self, event: Any, depth: int) -> Any:
        kind = type(event)
        if kind is yaml.AliasEvent:
            return self.alias(event, depth)
        if event.tag is not None and event.tag.startswith("!") and event.tag != "!":
            raise self.error(event, f"the YAML tag {event.tag} is not supported", "Put the value in quotes.")
        if event.anchor is None:
            return self.build(event, kind, depth)
        values_before, deepest_before, self.deepest = self.values, self.deepest, depth
        value = self.build(event, kind, depth)
        self.anchors[event.anchor] = (value, self.values - values_before, self.deepest - depth)
        self.deepest = max(self.deepest, deepest_before)
        return value

    def build(self, event: Any, kind: type, depth: int) -> Any:
        self.values += 1
        value: Text | Seq | Map
        if kind is yaml.ScalarEvent:
            if not event.style and event.value in _NULLS:
                return None
            value = Text(event.value)
            value.style = event.style
        elif kind is yaml.SequenceStartEvent:
            self.check_limits(event, depth + 1)
            value = Seq()
            while type(item := self.next()) is not yaml.SequenceEndEvent:
                value.append(self.value(item, depth + 1))
                if self.values > limits.YAML_VALUES:
                    self.check_limits(item, depth)
        else:
            self.check_limits(event, depth + 1)
            value = self.mapping(depth + 1)
        value.file = self.file
        value.line = event.start_mark.line + 1
        return value

    def mapping(self, depth: int) -> Map:
        own = Map()
        inherited: list[Map] = []
        keys: dict[str, Text] = {}
        while type(event := self.next()) is not yaml.MappingEndEvent:
            key = self.value(event, depth)
            if not isinstance(key, Text):
                raise self.error(event, "a key must be text", "Put a value that starts with '{' in quotes.")
            value = self.value(self.next(), depth)
            if self.values > limits.YAML_VALUES:
                self.check_limits(event, depth)
            if key == "<<" and key.plain:
                parents = value if isinstance(value, Seq) else [value]
                if not all(isinstance(parent, Map) for parent in parents):
                    raise self.error(event, "'<<' merges maps only", "Point it at the anchor of a map.")
                inherited.extend(parents)
                continue
            if key in keys:
                self.repeated.append(RepeatedKey(keys[key], key, own.pop(key), value))
            keys[key] = key
            own[key] = value
        if not inherited:
            return own
        merged = Map()
        for parent in inherited:
            merged.update((key, value) for key, value in parent.items() if key not in merged)
        merged.update(own)
        return merged

    def alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self.anchors:
            raise self.error(
                event,
                f"'*{event.anchor}' refers to no anchor above it",
                f"Define '&{event.anchor}' first, or put a value that starts with '*' in quotes.",
            )
        value, size, height = self.anchors[event.anchor]
        self.values += size
        self.check_limits(event, depth + height)
        return value

    def check_limits(self, event: Any, depth: int) -> None:
        if depth > self.deepest:
            self.deepest = depth
        if depth > limits.NESTING:
            raise self.error(event, f"nested deeper than the limit of {limits.NESTING} levels", "Flatten it.")
        if self.values > limits.YAML_VALUES:
            raise self.error(
                event,
                f"more than the limit of {limits.YAML_VALUES:,} values, with aliases expanded",
                "Split the file, or use fewer aliases.",
            )

    def error(self, event: Any, message: str, hint: str) -> InputError:
        return bad_input(message, hint, Position(self.file, event.start_mark.line + 1))


def _syntax_error(error: yaml.YAMLError, source: str, file: str) -> InputError:
    lines = source.split("\n")
    mark = getattr(error, "problem_mark", None)
    if mark is None:
        line = source.encode().count(b"\n", 0, getattr(error, "position", 0)) + 1
        return bad_input("a control character is not allowed in YAML", "Remove it.", Position(file, line))
    index = min(mark.line, len(lines) - 1)
    text, position = lines[index], Position(file, index + 1)
    indent = text[: len(text) - len(text.lstrip())]
    if "\t" in indent:
        return bad_input("a tab is used for indentation", "YAML allows only spaces there.", position)
    for near in range(max(0, index - 1), index + 1):
        if re.match(r"[ -]*([\w.-]+:)?\xa0", lines[near]):
            return bad_input("a no-break space stands for a space", "Retype it.", Position(file, near + 1))
    context, start = getattr(error, "context", None), getattr(error, "context_mark", None)
    where = f" ({context}, from line {start.line + 1})" if context and start else ""
    return bad_input(
        f"invalid YAML: {getattr(error, 'problem', error)}{where}",
        "Check the indentation and brackets, and quote values that hold ': ' or start with '{'.",
        position,
    )
