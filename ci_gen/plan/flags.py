"""Maps of flags to words, in the style of their destination."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ci_gen.base.scalars import is_true

_STYLE = re.compile(r"(.*)key([ =])value", re.IGNORECASE)
_CLUSTER_OPTION = "CLUSTER_OPTIONS."


@dataclass(frozen=True)
class RenderedFlags:
    """The flag sets of a step, by where they go."""

    arguments: tuple[str, ...]
    variables: Mapping[str, str]
    cluster_options: Mapping[str, str]


def model_arguments(arguments: Mapping[str, Any] | None, style: str | None = None) -> tuple[str, ...]:
    """With no style, a key with a dash gives `--key value`, as for Megatron-LM, and any other `key=value`."""
    if style:
        return render_flag_sets({"": {"style": style, "flags": arguments}}).arguments
    return tuple(
        word
        for key, value in (arguments or {}).items()
        for word in (_words(key, " ", value) if key.startswith("-") else _words(key, "=", _or_null(value)))
    )


def render_flag_sets(flag_sets: Mapping[str, Any] | None) -> RenderedFlags:
    by_destination: dict[str, list[str]] = {"argv": []}
    for flag_set in filter(None, (flag_sets or {}).values()):
        style = _STYLE.fullmatch(flag_set.get("style", "--key value"))
        assert style, "the schema has checked it"
        flags = flag_set.get("flags") or {}
        words = by_destination.setdefault(flag_set.get("into", "argv"), [])
        for key in sorted(flags) if is_true(flag_set.get("sort")) else flags:
            words += _words(key if key.startswith("-") else style[1] + key, style[2], flags[key])
    arguments = tuple(by_destination.pop("argv"))
    joined = {destination: " ".join(words) for destination, words in by_destination.items()}
    return RenderedFlags(
        arguments,
        variables={name: text for name, text in joined.items() if not name.startswith(_CLUSTER_OPTION)},
        cluster_options={
            name.removeprefix(_CLUSTER_OPTION): text
            for name, text in joined.items()
            if name.startswith(_CLUSTER_OPTION)
        },
    )


def _or_null(value: Any) -> Any:
    return "null" if value is None else value


def _words(flag: str, separator: str, value: Any) -> Iterator[str]:
    if value is None or (separator == " " and value in ("true", "")):
        yield flag
    elif separator == "=":
        yield f"{flag}=[{', '.join(value)}]" if isinstance(value, list) else f"{flag}={value}"
    elif isinstance(value, list):
        yield from (flag, *value)
    elif re.fullmatch(r"\[[^][,]*\]", value):
        yield from (flag, *value[1:-1].split())  # Megatron-LM's way to write several values
    else:
        yield from (flag, value)
