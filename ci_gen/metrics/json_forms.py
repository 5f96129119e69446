"""Recognises the JSON forms that hold measured values, in goldens and in a run's output alike."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ci_gen.base.errors import Position, bad_input, suggest
from ci_gen.base.jsonfile import parse_json
from ci_gen.metrics.json_numbers import BadValue, is_number
from ci_gen.metrics.json_series import decode_labelled, decode_series
from ci_gen.metrics.series import (
    WHOLE_RUN,
    Series,
    is_step,
)

BASELINES_FILE = "baseline_values.json"

# In the forms that have no object for a metric, what ci-gen adds goes under this key of the first record.
EXTRAS = "ci_gen"

# The fields of an inference request.
ROUTING = "routing_indices"
ROUTING_TOKENS = "routing_indices_token_indices"
OUTPUTS = ("generated_tokens", "generated_text", "logprobs")
_NON_NUMERIC_METRICS = (*OUTPUTS, "prompt_logprobs", "generated_logprobs", ROUTING)

_SIMPLEST_FORM = 'The simplest form is {"lm loss": {"values": {"1": 10.8, "2": 10.7}}}.'


class Form(enum.Enum):
    """The layout of a JSON object of measured values."""

    SERIES = "series"  # {metric: {"values": by step, by label or as a list}}
    REQUESTS = "requests"  # {request id: {field: value}}, beside values of the whole run
    RECORDS = "records"  # {label: {metric: number}}
    BASELINES = "baselines"  # {platform: {label: {metric: number}}}


class _Cell(NamedTuple):
    metric: str
    label: str
    value: Any


@dataclass(frozen=True)
class Document:
    """A JSON object in a known form. It decodes a series only when that is asked for."""

    form: Form
    data: dict[str, Any]  # of baselines, only one platform's part
    position: Position

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The names of the metrics."""
        if self.form is Form.SERIES:
            return tuple(self.records)
        return tuple(dict.fromkeys(cell.metric for cell in self._cells))

    @property
    def records(self) -> dict[str, dict[str, Any]]:
        """The entries at the top that are objects."""
        return {label: record for label, record in self.data.items() if isinstance(record, dict)}

    def series(self, name: str) -> Series:
        """Decode one metric. Raises InputError."""
        try:
            if self.form is Form.SERIES:
                return decode_series(name, self.data[name])
            values = {cell.label: cell.value for cell in self._cells if cell.metric == name}
            return decode_labelled(name, values)
        except BadValue as error:
            hint = "Correct it, or record the file again."
            raise bad_input(f"'{name}' {error}", hint, self.position) from None

    def extras(self, name: str) -> dict[str, Any]:
        """Return the object that holds a metric's noise band and origin, or an empty one."""
        if self.form is Form.SERIES:
            keys = [name]
        else:
            first_label = next(iter(self.records), "")
            keys = [first_label, EXTRAS, name]

        node = self.data
        for key in keys:
            if not isinstance(node.get(key), dict):
                return {}
            node = node[key]
        return node

    @property
    def _cells(self) -> Iterator[_Cell]:
        """Every measured value of a form other than SERIES."""
        for key, entry in self.data.items():
            if isinstance(entry, dict):
                yield from _cells_of_record(key, entry)
            elif is_number(entry) or (isinstance(entry, list) and entry):
                yield _Cell(key, WHOLE_RUN, entry)


def _cells_of_record(label: str, record: dict[str, Any]) -> Iterator[_Cell]:
    for name, value in record.items():
        if value is None or name == "id":
            continue
        if name == ROUTING and isinstance(value, list):
            yield _Cell(name, label, _routing_by_token(value, record.get(ROUTING_TOKENS)))
        elif name in _NON_NUMERIC_METRICS or is_number(value):
            yield _Cell(name, label, value)


def _routing_by_token(routing: list[Any], tokens: Any) -> dict[str, Any] | None:
    """Return each token's routing by its index, or None if `tokens` does not fit.

    A run has the routing of every token. A golden may keep a sample, and then lists its tokens.
    """
    if tokens is None:
        tokens = list(range(len(routing)))
    if not isinstance(tokens, list) or len(tokens) != len(routing):
        return None
    return {str(token): layers for token, layers in zip(tokens, routing, strict=True)}


# Recognising the form


def parse_object(text: str, position: Position, *, unique_keys: bool = True) -> dict[str, Any]:
    """Parse a JSON object. A blank text gives an empty one."""
    if not text or text.isspace():
        return {}
    data = parse_json(text, position, unique_keys=unique_keys)
    if isinstance(data, str) and data.lstrip().startswith("{"):
        data = parse_json(data, position)  # It was encoded twice.
    if not isinstance(data, dict):
        raise bad_input("expected a JSON object", _SIMPLEST_FORM, position)
    return data


def document_of(data: dict[str, Any], position: Position, platform: str | None = None) -> Document:
    """Return the object as a document, or raise if its form is unknown. `platform` picks the baselines."""
    form = form_of(data)
    if form is None:
        raise bad_input("the file holds no values in a known form", _SIMPLEST_FORM, position)
    if form is Form.REQUESTS and _is_request(data):
        request_id = str(data.get("id", 0))
        data = {request_id: data}
    if form is Form.BASELINES:
        key = platform_key(data, platform)
        if key is None and platform:
            raise bad_input(f"it has no baseline for '{platform}'", suggest(platform, data), position)
        if key is None:
            hint = f"Choose with --platform: {', '.join(data)}."
            raise bad_input("it holds several platforms", hint, position)
        data = data[key]
    return Document(form, data, position)


def form_of(data: dict[str, Any]) -> Form | None:
    """Return the form of a JSON object, or None if it has none of them."""
    records = [record for record in data.values() if isinstance(record, dict)]
    if any("values" in record for record in records):
        return Form.SERIES
    if _is_request(data) or any(map(_is_request, records)):
        return Form.REQUESTS
    if not records or len(records) < len(data) or is_by_step(data):
        return None

    cells: list[Any] = []
    for record in records:
        cells += record.values()
    if all(isinstance(cell, dict) for cell in cells):
        return Form.BASELINES

    # {metric: {step: value}} would read as records that have numbers for names.
    if any(record and all(map(is_step, record)) for record in records):
        return None
    has_nested_cells = any(isinstance(cell, (dict, list)) for cell in cells)
    if has_nested_cells and not any(map(is_number, cells)):
        return None
    return Form.RECORDS


def _is_request(record: dict[str, Any]) -> bool:
    return any(name in record for name in OUTPUTS)


def is_by_step(data: dict[str, Any]) -> bool:
    """Return whether an object is {step: {metric: value}}.

    Performance results by batch size look the same, but have no loss, or have keys that double.
    """
    records = [data[key] for key in data if is_step(key)]
    if not records or not all(isinstance(record, dict) and EXTRAS not in record for record in records):
        return False
    if any(not isinstance(entry, dict) for entry in data.values()):
        return True  # Values of the whole run stand beside the steps.
    if len(records) < len(data):
        return False

    metrics = set(itertools.chain.from_iterable(records))
    losses = {name for name in metrics if "loss" in name.lower()}
    if not losses:
        return False
    if losses == metrics:
        return True
    # Only the last gaps count, since step 1 is often logged outside the regular interval.
    steps = sorted(map(float, data))
    gaps = [later - earlier for earlier, later in itertools.pairwise(steps)]
    return len(gaps) > 1 and gaps[-1] == gaps[-2]


def platform_key(baselines: dict[str, Any], platform: str | None) -> str | None:
    """Return the key of a platform, or the only key if none is given. `dgx_h100` also finds `h100`."""
    if platform is None:
        if len(baselines) == 1:
            return next(iter(baselines))
        return None
    matching = [key for key in baselines if platform == key or platform.endswith(f"_{key}")]
    return max(matching, key=len, default=None)
