"""Finds the differences between two versions of nested settings, and describes each in words."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from fnmatch import fnmatchcase
from typing import Any

from ci_gen.base.text import and_n_more
from ci_gen.reports.escaping import shortened
from ci_gen.reports.settings_text import describe_value_change

Key = tuple[str, ...]  # the path to a nested setting, such as ("clusters", "site", "retries")

_MAX_SHORT_LENGTH = 60  # A value of up to this many characters is shown in full.
_MAX_PASSAGE_LENGTH = 120
_MAX_PASSAGES = 3  # how many changed passages of one long value are shown
_MAX_ALIGNED_ITEMS = 3000  # Aligning more words or list items takes seconds.


@dataclass(frozen=True)
class Edit:
    """One setting that differs. A value is text, a list or a map, or None where it is not set."""

    key: Key
    before: Any
    after: Any
    owner: str = ""  # such as "step warm", where the key alone does not say whose setting it is

    @property
    def name(self) -> str:
        """The setting's name for messages, such as `step warm: MODEL_ARGS.--lr`."""
        dotted_key = ".".join(self.key)
        if self.owner:
            return f"{self.owner}: {dotted_key}"
        return dotted_key

    def is_under(self, *patterns: str) -> bool:
        """Return whether the key starts with one of the patterns, such as `clusters/*/retries`."""
        for pattern in patterns:
            globs = pattern.split("/")
            if len(globs) <= len(self.key) and all(map(fnmatchcase, self.key, globs)):
                return True
        return False

    def describe(self) -> str:
        """Return the edit in words: both values if they are short, and otherwise the parts that differ."""
        if _is_short(self.before) and _is_short(self.after):
            return describe_value_change(self.name, _short_text(self.before), _short_text(self.after))
        passages = _describe_changed_passages(_words(self.before), _words(self.after))
        return f"{self.name} {passages}"


def find_edits(old: Any, new: Any, key: Key = ()) -> Iterator[Edit]:
    """Yield an edit for each nested value that differs. The order of a map's keys does not count.

    `key` is the path at which `old` and `new` themselves stand.
    """
    if old == new:
        return
    either_is_map = isinstance(old, Mapping) or isinstance(new, Mapping)
    if either_is_map and _is_map_or_unset(old) and _is_map_or_unset(new):
        yield from _map_edits(old or {}, new or {}, key)
    elif _is_list_of_maps(old) and _is_list_of_maps(new):
        yield from _list_edits(old, new, key)
    else:
        yield Edit(key, old, new)


def as_text(value: Any) -> str:
    """Return a value as YAML would write it on one line, but without quotes. None becomes empty text."""
    if value is None:
        return ""
    if isinstance(value, Mapping):
        entries = [f"{key}: {as_text(item)}" for key, item in value.items()]
        return "{" + ", ".join(entries) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(as_text, value)) + "]"
    return str(value)


def only_in_first(first: Sequence[str], second: Sequence[str]) -> str:
    """Return the items of the first list that the second lacks, joined by commas."""
    return ", ".join(item for item in first if item not in second)


def is_reordered(old: Sequence[str], new: Sequence[str]) -> bool:
    """Return whether the items that both lists have stand in a different order."""
    old_order = [item for item in old if item in new]
    new_order = [item for item in new if item in old]
    return old_order != new_order


def _is_map_or_unset(value: Any) -> bool:
    return isinstance(value, Mapping) or value in (None, "")


def _is_list_of_maps(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, Mapping) for item in value)


def _map_edits(old: Mapping[str, Any], new: Mapping[str, Any], key: Key) -> Iterator[Edit]:
    """Yield the edits under each key that either map has."""
    for name in {**old, **new}:
        yield from find_edits(_value_of(old, name), _value_of(new, name), (*key, str(name)))


def _value_of(mapping: Mapping[str, Any], name: str) -> Any:
    """Return a key's value, or None if it is absent. A key without a value, such as a bare flag, gives ""."""
    if name in mapping and mapping[name] is None:
        return ""
    return mapping.get(name)


def _list_edits(old: list[Any], new: list[Any], key: Key) -> Iterator[Edit]:
    """Yield the edits between two lists of maps, such as a CI job's rules.

    The lists are aligned first, so that an inserted item is one edit and does not shift all later ones.
    """
    if len(old) + len(new) > _MAX_ALIGNED_ITEMS:
        yield Edit(key, old, new)
        return

    old_texts = [_text_with_sorted_keys(item) for item in old]
    new_texts = [_text_with_sorted_keys(item) for item in new]
    matcher = SequenceMatcher(a=old_texts, b=new_texts, autojunk=False)
    for _, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        old_items = old[old_start:old_end]
        new_items = new[new_start:new_end]
        if len(old_items) != len(new_items):
            yield Edit(key, old_items, new_items)
            continue
        pairs = zip(old_items, new_items, strict=True)
        for number, (old_item, new_item) in enumerate(pairs, start=old_start + 1):
            label = old_item.get("id") or old_item.get("name") or number
            yield from find_edits(old_item, new_item, (*key, str(label)))


def _text_with_sorted_keys(item: Mapping[str, Any]) -> str:
    return as_text(dict(sorted(item.items())))


def _is_short(value: Any) -> bool:
    """Return whether a value can be shown in full: it is one short line, and not a list."""
    if isinstance(value, list):
        return False
    text = as_text(value)
    return len(text) <= _MAX_SHORT_LENGTH and "\n" not in text.strip()


def _short_text(value: Any) -> str | None:
    """Return a short value as it is shown, or None if it is not set."""
    if value is None:
        return None
    return as_text(value).strip() or "(empty)"


def _words(value: Any) -> tuple[str, ...]:
    """Split a value into words. Between the items of a list stands a comma, as a word of its own."""
    if isinstance(value, list):
        text = " , ".join(map(as_text, value))
    else:
        text = as_text(value)
    return tuple(text.split())


@functools.lru_cache(maxsize=256)  # Many jobs share one script.
def _describe_changed_passages(old: tuple[str, ...], new: tuple[str, ...]) -> str:
    """Describe how two lists of words differ, as in "gains 'a b'; loses 'c'", or else as "changed"."""
    if old == new or len(old) + len(new) > _MAX_ALIGNED_ITEMS:
        return "changed"

    passages = []
    matcher = SequenceMatcher(a=old, b=new, autojunk=False)
    for operation, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        if operation == "equal":
            continue
        removed = _quote_passage(old[old_start:old_end])
        added = _quote_passage(new[new_start:new_end])
        if removed and added:
            passages.append(f"has {added} in place of {removed}")
        elif added:
            passages.append(f"gains {added}")
        elif removed:
            passages.append(f"loses {removed}")

    if not passages:
        return "changed"
    return "; ".join(passages[:_MAX_PASSAGES]) + and_n_more(passages, _MAX_PASSAGES)


def _quote_passage(words: Sequence[str]) -> str:
    """Join words into a quotation of limited length. Return "" if they are only commas."""
    text = " ".join(words).strip(" ,")
    if not text:
        return ""
    text = re.sub(" ,(?= )", ",", text)  # Attach each comma that `_words` added to the word before it.
    return f"'{shortened(text, _MAX_PASSAGE_LENGTH)}'"
