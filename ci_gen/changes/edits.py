"""The differences between two versions of nested settings, and the words for each."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from fnmatch import fnmatchcase
from typing import Any

from ci_gen.base.text import more
from ci_gen.reports.escaping import shortened
from ci_gen.reports.settings import value_change

Key = tuple[str, ...]

_SHORT = 60  # characters of a value that is shown in full
_LONGEST_PASSAGE = 120
_PASSAGES = 3  # shown of one long value
_MOST_COMPARED = 3000  # words or items; aligning more takes seconds


@dataclass(frozen=True)
class Edit:
    """One setting that differs. A value is text, a list or a map, or None where it is not set."""

    key: Key
    before: Any
    after: Any
    owner: str = ""  # such as "step warm", where the key alone does not say whose setting it is

    @property
    def name(self) -> str:
        dotted = ".".join(self.key)
        return f"{self.owner}: {dotted}" if self.owner else dotted

    def is_under(self, *patterns: str) -> bool:
        """Say whether the key starts with one of the patterns, such as `clusters/*/retries`."""
        for pattern in patterns:
            parts = pattern.split("/")
            if len(parts) <= len(self.key) and all(map(fnmatchcase, self.key, parts)):
                return True
        return False

    def describe(self) -> str:
        """Give both values if they are short, and otherwise the parts that differ."""
        before, after = as_text(self.before), as_text(self.after)
        is_short = all(len(text) <= _SHORT and "\n" not in text.strip() for text in (before, after))
        is_list = isinstance(self.before, list) or isinstance(self.after, list)
        if is_short and not is_list:
            old = None if self.before is None else before.strip() or "(empty)"
            new = None if self.after is None else after.strip() or "(empty)"
            return value_change(self.name, old, new)
        return f"{self.name} {_changed_passages(_words(self.before), _words(self.after))}"


def differences(old: Any, new: Any, key: Key = ()) -> Iterator[Edit]:
    """Yield an edit for each value that differs. The order of a map's keys does not count."""
    if old == new:
        return
    if _is_map_or_unset(old) and _is_map_or_unset(new) and Mapping in (_shape(old), _shape(new)):
        old_map, new_map = old or {}, new or {}
        for name in {**old_map, **new_map}:
            yield from differences(_entry(old_map, name), _entry(new_map, name), (*key, str(name)))
    elif _is_list_of_maps(old) and _is_list_of_maps(new):
        yield from _item_differences(old, new, key)
    else:
        yield Edit(key, old, new)


def as_text(value: Any) -> str:
    """Write a value as YAML would on one line, without quotes."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {as_text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(as_text, value)) + "]"
    return "" if value is None else str(value)


def lacking(these: Sequence[str], those: Sequence[str]) -> str:
    """Return the items of the first list that the second lacks, as text."""
    return ", ".join(item for item in these if item not in those)


def is_reordered(old: Sequence[str], new: Sequence[str]) -> bool:
    """Say whether the items that both lists have stand in another order."""
    return [item for item in old if item in new] != [item for item in new if item in old]


def _shape(value: Any) -> type:
    return Mapping if isinstance(value, Mapping) else type(value)


def _is_map_or_unset(value: Any) -> bool:
    return isinstance(value, Mapping) or value in (None, "")


def _is_list_of_maps(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, Mapping) for item in value)


def _entry(mapping: Mapping[str, Any], name: str) -> Any:
    """Return a key's value. A key without one, such as a bare flag, is still set."""
    if name in mapping and mapping[name] is None:
        return ""
    return mapping.get(name)


def _item_differences(old: list[Any], new: list[Any], key: Key) -> Iterator[Edit]:
    """Align two lists of maps, such as a job's rules, so that an inserted item is one edit."""
    if len(old) + len(new) > _MOST_COMPARED:
        yield Edit(key, old, new)
        return
    matcher = SequenceMatcher(None, list(map(_sorted_text, old)), list(map(_sorted_text, new)), False)
    for _, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        removed, added = old[old_start:old_end], new[new_start:new_end]
        if len(removed) != len(added):
            yield Edit(key, removed, added)
            continue
        for number, (before, after) in enumerate(zip(removed, added, strict=True), old_start + 1):
            label = before.get("id") or before.get("name") or number
            yield from differences(before, after, (*key, str(label)))


def _sorted_text(item: Mapping[str, Any]) -> str:
    return as_text(dict(sorted(item.items())))


def _words(value: Any) -> tuple[str, ...]:
    items = value if isinstance(value, list) else [value]
    # A comma after each item of a list shows where it ends.
    text = " , ".join(map(as_text, items))
    return tuple(text.split())


@functools.lru_cache(maxsize=256)  # many jobs share one script
def _changed_passages(old: tuple[str, ...], new: tuple[str, ...]) -> str:
    if old == new or len(old) + len(new) > _MOST_COMPARED:
        return "changed"
    passages = []
    for kind, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new, False).get_opcodes():
        removed, added = _quoted(old[old_start:old_end]), _quoted(new[new_start:new_end])
        if kind == "equal":
            continue
        if removed and added:
            passages.append(f"has {added} in place of {removed}")
        elif added:
            passages.append(f"gains {added}")
        elif removed:
            passages.append(f"loses {removed}")
    return "; ".join(passages[:_PASSAGES]) + more(passages, _PASSAGES) or "changed"


def _quoted(words: Sequence[str]) -> str:
    text = re.sub(" ,(?= )", ",", " ".join(words).strip(" ,"))
    return f"'{shortened(text, _LONGEST_PASSAGE)}'" if text else ""
