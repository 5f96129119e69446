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

# The fields that may quote the workload.
# Other fields hold ci-gen's own names, which a short secret such as "1" would only damage.
_QUOTING_FIELDS = {
    "reason",
    "notes",
    "warnings",
    "log_tail",
    "crashed",
    "detail",
    "summary",
    "error_line",
    "error_source",
    "key",
    "first_bad",
    "expected",
    "actual",
}
# A message may truncate a secret, so its beginning is hidden too. Fewer characters give nothing away.
_MIN_PREFIX_LENGTH = 8


def without_secrets(record: T, secret_values: Iterable[str]) -> T:
    """Return a copy of a dataclass, with `***` for each secret in the fields that may quote the workload."""
    forms = set()
    for part in Secrets(secret_values).parts:
        secret = os.fsdecode(part)
        forms.add(secret)
        # As it looks between the quotes of a Python or JSON string.
        forms.add(repr(secret)[1:-1])
        forms.add(json.dumps(secret)[1:-1])
    if not forms:
        return record
    return cast(T, _Redactor(forms).redact(record, may_quote=False))


class _Redactor:
    """Hides the given forms of secrets, and any long enough beginning of one."""

    def __init__(self, forms: set[str]) -> None:
        self._forms = forms
        prefixes = {form[:_MIN_PREFIX_LENGTH] for form in forms}
        longest_first = sorted(prefixes, key=len, reverse=True)
        self._prefix_pattern = re.compile("|".join(map(re.escape, longest_first)))

    def redact(self, value: Any, may_quote: bool) -> Any:
        """Return the value without secrets, going into tuples and dataclasses.

        A string is changed only if `may_quote`, which says that it is in one of the quoting fields.
        """
        if isinstance(value, tuple):
            return tuple(self.redact(item, may_quote) for item in value)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = {}
            for name, item in vars(value).items():
                fields[name] = self.redact(item, may_quote=name in _QUOTING_FIELDS)
            return dataclasses.replace(value, **fields)
        if may_quote and isinstance(value, str):
            return self._redact_text(value)
        return value

    def _redact_text(self, text: str) -> str:
        redacted = ""
        while True:
            match = self._prefix_pattern.search(text)
            if match is None:
                return redacted + text
            redacted += text[: match.start()] + "***"
            from_secret = text[match.start() :]
            # Skip as much of the text as agrees with any secret.
            length = max(_common_prefix_length(form, from_secret) for form in self._forms)
            text = from_secret[length:]


def _common_prefix_length(first: str, second: str) -> int:
    length = 0
    for left, right in zip(first, second, strict=False):
        if left != right:
            break
        length += 1
    return length
