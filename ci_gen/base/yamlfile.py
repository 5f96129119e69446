"""Loads YAML into values that know their file and line.

Every scalar stays text, so that `3.10`, `on` and `1e-4` keep their spelling.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from ci_gen.base import limits
from ci_gen.base.errors import InputError, Position, Problem, ProblemCode, bad_input, shown
from ci_gen.base.files import read_text
from ci_gen.base.message import Message

_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)  # the parser in C is much faster, where it is built
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})


class Text(str):
    """A YAML scalar, spelled as in the source, with its position."""

    __slots__ = ("file", "line", "style")
    file: str
    line: int
    style: str | None  # the quote or block indicator that it was written with

    @property
    def plain(self) -> bool:
        """Whether it was written without quotes, and not as a block."""
        return not self.style

    @property
    def block(self) -> bool:
        """Whether it is a `|` block, whose lines are those of the file from the one below `line`."""
        return self.style == "|"


class Seq(list[Any]):
    """A YAML list with its position."""

    __slots__ = ("file", "line")
    file: str
    line: int


class Map(dict[str, Any]):
    """A YAML map with its position. Keys are `Text`; values are `Text`, `Seq`, `Map` or None."""

    __slots__ = ("file", "line")
    file: str
    line: int


@dataclass(frozen=True)
class RepeatedKey:
    """A key that one map has twice, with both of its values."""

    first: Text
    again: Text
    first_value: Any
    value: Any

    def problem(self) -> Problem:
        message = Message.of(
            ProblemCode.REPEATED_KEY,
            "'{key}' is given twice (first on line {first.line})",
            key=self.again,
            first=position_of(self.first),
        )
        return Problem(message, "Remove one of the two.", position_of(self.again))


def position_of(value: object) -> Position | None:
    """Return the position of a loaded value, or None if it came from no file."""
    file = getattr(value, "file", None)
    if not file:
        return None
    return Position(file, getattr(value, "line", 0))


def key_of(mapping: dict[str, Any], name: str) -> str:
    """Return the mapping's own key object, which knows its position, or `name` if it has no such key."""
    for key in mapping:
        if key == name:
            return key
    return name


def text_like(value: str, origin: object) -> Text:
    """Return `value` as a Text with the position of `origin`."""
    text = Text(value)
    text.file = getattr(origin, "file", "")
    text.line = getattr(origin, "line", 0)
    text.style = None
    return text


def load_yaml(path: Path, repeated: list[RepeatedKey] | None = None) -> Map:
    """Read a file that holds one map. Repeated keys are errors, unless a list is given to collect them."""
    return parse_yaml(read_text(path, limits.YAML_BYTES), shown(path), repeated)


def parse_yaml(source: str, file: str, repeated: list[RepeatedKey] | None = None) -> Map:
    """Parse text as `load_yaml` does. `file` is the name that its positions get."""
    try:
        builder = _DocumentBuilder(source, file)
        document = builder.read_document()
    except yaml.YAMLError as error:
        raise _syntax_error(error, source, file) from None

    if repeated is not None:
        repeated.extend(builder.repeated_keys)
    elif builder.repeated_keys:
        raise InputError(*(key.problem() for key in builder.repeated_keys))

    if document is None:
        document = Map()
        document.file = file
        document.line = 1
    if not isinstance(document, Map):
        raise bad_input("expected a map of settings", "Write 'key: value' lines.", position_of(document))
    return document


class _Anchor(NamedTuple):
    """An anchored value, with what each alias of it counts towards the limits."""

    value: Any
    value_count: int
    height: int  # levels of nesting within it


class _DocumentBuilder:
    """Builds values from parser events, which lets it stop at a limit before the file is read to its end.

    These methods run for every value of every file, so they avoid calls that are not needed.
    """

    def __init__(self, source: str, file: str) -> None:
        self.repeated_keys: list[RepeatedKey] = []
        self._file = file
        self._next_event: Any = _Parser(source).get_event
        self._anchors: dict[str, _Anchor] = {}
        self._value_count = 0  # with aliases expanded
        self._max_depth = 0

    def read_document(self) -> Any:
        """Return the file's one document that is not empty, or None if it has none."""
        self._next_event()  # the start of the stream
        document = None
        while type(self._next_event()) is yaml.DocumentStartEvent:
            event = self._next_event()
            value = self._read_value(event, 0)
            if value is not None:
                if document is not None:
                    message = "a second YAML document starts here"
                    raise self._error(event, message, "Give it a file of its own.")
                document = value
            self._next_event()  # the end of the document
        return document

    def _read_value(self, event: Any, depth: int) -> Any:
        """Return the value that starts with this event, following an alias or recording an anchor."""
        kind = type(event)
        if kind is yaml.AliasEvent:
            return self._resolve_alias(event, depth)
        if event.tag is not None and event.tag.startswith("!") and event.tag != "!":
            raise self._error(event, f"the YAML tag {event.tag} is not supported", "Put the value in quotes.")
        if event.anchor is None:
            return self._build_value(event, kind, depth)

        # Measure the anchored value on its own, since each alias repeats its size and its height.
        count_before = self._value_count
        max_depth_before = self._max_depth
        self._max_depth = depth
        value = self._build_value(event, kind, depth)
        self._anchors[event.anchor] = _Anchor(
            value, value_count=self._value_count - count_before, height=self._max_depth - depth
        )
        self._max_depth = max(self._max_depth, max_depth_before)
        return value

    def _build_value(self, event: Any, kind: type, depth: int) -> Any:
        """Return the scalar, list or map that starts with this event, whose type is `kind`."""
        self._value_count += 1
        value: Text | Seq | Map
        if kind is yaml.ScalarEvent:
            if not event.style and event.value in _NULLS:
                return None
            value = Text(event.value)
            value.style = event.style
        elif kind is yaml.SequenceStartEvent:
            self._check_limits(event, depth + 1)
            value = self._read_sequence(depth + 1)
        else:
            self._check_limits(event, depth + 1)
            value = self._read_mapping(depth + 1)
        value.file = self._file
        value.line = event.start_mark.line + 1
        return value

    def _read_sequence(self, depth: int) -> Seq:
        items = Seq()
        while True:
            event = self._next_event()
            if type(event) is yaml.SequenceEndEvent:
                return items
            items.append(self._read_value(event, depth))
            if self._value_count > limits.YAML_VALUES:
                raise self._too_many_values(event)

    def _read_mapping(self, depth: int) -> Map:
        """Return a map's entries, with those inherited through `<<`. Of repeated keys, the last wins."""
        entries = Map()
        parents: list[Map] = []
        seen_keys: dict[str, Text] = {}
        while True:
            event = self._next_event()
            if type(event) is yaml.MappingEndEvent:
                break
            key = self._read_value(event, depth)
            if not isinstance(key, Text):
                raise self._error(event, "a key must be text", "Put a value that starts with '{' in quotes.")
            value = self._read_value(self._next_event(), depth)
            if self._value_count > limits.YAML_VALUES:
                raise self._too_many_values(event)

            if key == "<<" and key.plain:
                parents += self._maps_to_merge(event, value)
                continue
            if key in seen_keys:
                self.repeated_keys.append(RepeatedKey(seen_keys[key], key, entries.pop(key), value))
            seen_keys[key] = key
            entries[key] = value

        if parents:
            return _merge(parents, entries)
        return entries

    def _maps_to_merge(self, event: Any, value: Any) -> list[Map]:
        """Return the maps that the value of a `<<` key names: one, or a list of them."""
        maps: list[Any] = [value]
        if isinstance(value, Seq):
            maps = value
        if not all(isinstance(item, Map) for item in maps):
            raise self._error(event, "'<<' merges maps only", "Point it at the anchor of a map.")
        return maps

    def _resolve_alias(self, event: Any, depth: int) -> Any:
        """Return the anchored value itself, and count it towards the limits as if it were copied."""
        anchor = self._anchors.get(event.anchor)
        if anchor is None:
            raise self._error(
                event,
                f"'*{event.anchor}' refers to no anchor above it",
                f"Define '&{event.anchor}' first, or put a value that starts with '*' in quotes.",
            )
        self._value_count += anchor.value_count
        self._check_limits(event, depth + anchor.height)
        return anchor.value

    def _check_limits(self, event: Any, depth: int) -> None:
        """Record that this depth was reached, and raise if the file is too deep or has too many values."""
        if depth > self._max_depth:
            self._max_depth = depth
        if depth > limits.NESTING:
            message = f"nested deeper than the limit of {limits.NESTING} levels"
            raise self._error(event, message, "Flatten it.")
        if self._value_count > limits.YAML_VALUES:
            raise self._too_many_values(event)

    def _too_many_values(self, event: Any) -> InputError:
        message = f"more than the limit of {limits.YAML_VALUES:,} values, with aliases expanded"
        return self._error(event, message, "Split the file, or use fewer aliases.")

    def _error(self, event: Any, message: str, hint: str) -> InputError:
        return bad_input(message, hint, Position(self._file, event.start_mark.line + 1))


def _merge(parents: list[Map], own_entries: Map) -> Map:
    """Merge maps as `<<` does: a map's own entries win, and then those of the earliest parent."""
    merged = Map()
    for parent in parents:
        for key, value in parent.items():
            merged.setdefault(key, value)
    merged.update(own_entries)
    return merged


def _syntax_error(error: yaml.YAMLError, source: str, file: str) -> InputError:
    """Turn the parser's error into ours, naming the invisible characters that often cause one."""
    mark = getattr(error, "problem_mark", None)
    if mark is None:
        # Only an error about a forbidden character has no mark. It has an offset instead.
        offset = getattr(error, "position", 0)
        line = source.encode().count(b"\n", 0, offset) + 1
        return bad_input("a control character is not allowed in YAML", "Remove it.", Position(file, line))

    lines = source.split("\n")
    index = min(mark.line, len(lines) - 1)
    position = Position(file, index + 1)
    text = lines[index]
    indent = text[: len(text) - len(text.lstrip())]
    if "\t" in indent:
        return bad_input("a tab is used for indentation", "YAML allows only spaces there.", position)
    # The parser may notice a no-break space only on the next line.
    for near in range(max(0, index - 1), index + 1):
        if re.match(r"[ -]*([\w.-]+:)?\xa0", lines[near]):
            return bad_input("a no-break space stands for a space", "Retype it.", Position(file, near + 1))

    error_text = getattr(error, "problem", error)
    message = f"invalid YAML: {error_text}"
    context = getattr(error, "context", None)
    context_mark = getattr(error, "context_mark", None)
    if context and context_mark:
        message = Message.of(
            ProblemCode.INVALID_YAML,
            "invalid YAML: {error} ({context}, from line {start.line})",
            error=error_text,
            context=context,
            start=Position(file, context_mark.line + 1),
        )
    hint = "Check the indentation and brackets, and quote values that hold ': ' or start with '{'."
    return bad_input(message, hint, position)
