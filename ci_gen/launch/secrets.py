"""Keeps secrets out of results and stored values, whose messages quote what the workload wrote."""

from __future__ import annotations

import dataclasses
import json
import os
import re
from collections.abc import Iterable
from typing import Any, TypeVar, cast

from ci_gen.submit.secrets import Secrets

T = TypeVar("T")

# Other fields hold ci-gen's own names, which a short secret such as "1" would only damage.
_QUOTING = {"reason", "notes", "warnings", "log_tail", "crashed", "detail", "summary", "error_line"}
_QUOTING |= {"key", "first_bad", "expected", "actual"}
_TELLING = 8  # characters; a message may cut a value short, and fewer give nothing away


def without_secrets(record: T, values: Iterable[str]) -> T:
    secrets = [os.fsdecode(part) for part in Secrets(values).parts]
    forms = {form for one in secrets for form in (one, repr(one)[1:-1], json.dumps(one)[1:-1])}
    if not forms:
        return record
    starts = sorted({form[:_TELLING] for form in forms}, key=len, reverse=True)
    start = re.compile("|".join(map(re.escape, starts)))

    def hide(text: str) -> str:
        shown = ""
        while found := start.search(text):
            rest = text[found.start() :]
            length = max(n for form in forms for n in range(len(form) + 1) if rest.startswith(form[:n]))
            shown, text = f"{shown}{text[: found.start()]}***", rest[length:]
        return shown + text

    def cleaned(value: Any, quotes: bool) -> Any:
        if isinstance(value, tuple):
            return tuple(cleaned(item, quotes) for item in value)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = {name: cleaned(item, name in _QUOTING) for name, item in vars(value).items()}
            return dataclasses.replace(value, **fields)
        return hide(value) if quotes and isinstance(value, str) else value

    return cast(T, cleaned(record, False))
