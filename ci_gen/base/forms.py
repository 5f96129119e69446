"""The JSON forms that hold measured values. A golden and a run's output are read alike."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ci_gen.base.errors import Position, bad_input, suggest
from ci_gen.base.json_values import BadValue, decode_labelled, decode_series
from ci_gen.base.jsonfile import parse_json
from ci_gen.base.series import WHOLE_RUN, Series

# In the forms that have no object for a metric, what ci-gen adds goes under this key of the first record.
EXTRAS = "ci_gen"
ROUTING = "routing_indices"
ROUTING_TOKENS = "routing_indices_token_indices"

OUTPUTS = ("generated_tokens", "generated_text", "logprobs")
_LISTS = (*OUTPUTS, "prompt_logprobs", "generated_logprobs", ROUTING)

BASELINES_FILE = "baseline_values.json"


class Form(enum.Enum):
    SERIES = "series"  # {metric: {"values": by step, by label or as a list}}
    REQUESTS = "requests"  # {request id: {field: value}}, beside values of the whole run
    RECORDS = "records"  # {label: {metric: number}}
    BASELINES = "baselines"  # {platform: {label: {metric: number}}}


@dataclass(frozen=True)
class Document:
    """Decodes a series only when it is asked for."""

    form: Form
    data: dict[str, Any]  # of baselines, one platform's part
    position: Position

    @cached_property
    def names(self) -> tuple[str, ...]:
        if self.form is Form.SERIES:
            return tuple(name for name, entry in self.data.items() if isinstance(entry, dict))
        return tuple(dict.fromkeys(name for name, _, _ in self._cells()))

    def series(self, name: str) -> Series:
        try:
            if self.form is Form.SERIES:
                return decode_series(name, self.data[name])
            return decode_labelled(name, {label: value for own, label, value in self._cells() if own == name})
        except BadValue as error:
            raise bad_input(
                f"'{name}' {error}", "Correct it, or record the file again.", self.position
            ) from None

    def extras(self, name: str) -> dict[str, Any]:
        """The object that holds a metric's noise band and origin."""
        found: Any = self.data
        for key in (name,) if self.form is Form.SERIES else (next(iter(self.records), ""), EXTRAS, name):
            found = found.get(key) if isinstance(found, dict) else None
        return found if isinstance(found, dict) else {}

    @property
    def records(self) -> dict[str, dict[str, Any]]:
        return {label: record for label, record in self.data.items() if isinstance(record, dict)}

    def _cells(self) -> Iterator[tuple[str, str, Any]]:
        for label, record in self.data.items():
            if not isinstance(record, dict):
                if _is_number(record) or (isinstance(record, list) and record):
                    yield label, WHOLE_RUN, record
                continue
            for name, value in record.items():
                if name == ROUTING and isinstance(value, list):
                    yield name, label, _by_token(value, record.get(ROUTING_TOKENS))
                elif value is not None and name != "id" and (name in _LISTS or _is_number(value)):
                    yield name, label, value


def parse_object(text: str, position: Position, *, unique_keys: bool = True) -> dict[str, Any]:
    data = parse_json(text, position, unique_keys=unique_keys) if text and not text.isspace() else {}
    if isinstance(data, str) and data.lstrip().startswith("{"):  # encoded twice
        data = parse_json(data, position)
    if not isinstance(data, dict):
        raise bad_input("expected a JSON object", _SHAPE, position)
    return data


def document_of(data: dict[str, Any], position: Position, platform: str | None = None) -> Document:
    form = form_of(data)
    if form is None:
        raise bad_input("the file holds no values in a known form", _SHAPE, position)
    if form is Form.REQUESTS and any(name in data for name in OUTPUTS):
        data = {str(data.get("id", 0)): data}
    if form is Form.BASELINES:
        key = platform_key(data, platform)
        if key is None:
            cause = f"it has no baseline for '{platform}'" if platform else "it holds several platforms"
            remedy = suggest(platform, data) if platform else f"Choose with --platform: {', '.join(data)}."
            raise bad_input(cause, remedy, position)
        data = data[key]
    return Document(form, data, position)


def form_of(data: dict[str, Any]) -> Form | None:
    records = [record for record in data.values() if isinstance(record, dict)]
    if any("values" in record for record in records):
        return Form.SERIES
    if any(name in record for record in (data, *records) for name in OUTPUTS):
        return Form.REQUESTS
    if not records or len(records) < len(data):
        return None
    if all(isinstance(inner, dict) for record in records for inner in record.values()):
        return Form.BASELINES
    # {metric: {step: value}} would read as records with numbers for names.
    return None if all(name.isdigit() for record in records for name in record) else Form.RECORDS


def platform_key(baselines: dict[str, Any], platform: str | None) -> str | None:
    """The key of a platform's part: `dgx_h100` also finds `h100`. With no platform, the only key."""
    if platform is None:
        return next(iter(baselines)) if len(baselines) == 1 else None
    matching = [key for key in baselines if platform == key or platform.endswith(f"_{key}")]
    return max(matching, key=len, default=None)


_SHAPE = 'The simplest form is {"lm loss": {"values": {"1": 10.8, "2": 10.7}}}.'


def _is_number(value: Any) -> bool:
    if isinstance(value, str):
        try:
            float(value)
        except ValueError:
            return False
        return True
    return type(value) in (int, float)


def _by_token(routing: list[Any], tokens: Any) -> dict[str, Any] | None:
    """A run has every token's routing; a golden may keep a sample, and then says of which tokens."""
    if tokens is None:
        tokens = list(range(len(routing)))
    if not isinstance(tokens, list) or len(tokens) != len(routing):
        return None
    return {str(token): layers for token, layers in zip(tokens, routing, strict=True)}
