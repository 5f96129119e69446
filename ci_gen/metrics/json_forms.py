"""Recognises and decodes the JSON forms that hold measured values, in goldens and in a run's output alike."""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from ci_gen.base.errors import Position, bad_input, suggest
from ci_gen.base.jsonfile import parse_json
from ci_gen.metrics.series import (
    WHOLE_RUN,
    Key,
    Precision,
    Routing,
    Sampling,
    Series,
    Value,
    is_rising,
    is_step,
)

BASELINES_FILE = "baseline_values.json"

# In Megatron-LM's files this exact string pads a step that was not logged. A real NaN is written "NaN".
NOT_LOGGED = "nan"
MEGATRON_DECIMALS = 5

# In the forms that have no object for a metric, what ci-gen adds goes under this key of the first record.
EXTRAS = "ci_gen"

# The fields of an inference request.
ROUTING = "routing_indices"
ROUTING_TOKENS = "routing_indices_token_indices"
OUTPUTS = ("generated_tokens", "generated_text", "logprobs")
_NON_NUMERIC_METRICS = (*OUTPUTS, "prompt_logprobs", "generated_logprobs", ROUTING)

MAX_STEP = 2**63
_DECIMALS_AS_TEXT = frozenset(map(str, range(18)))
_SIMPLEST_FORM = 'The simplest form is {"lm loss": {"values": {"1": 10.8, "2": 10.7}}}.'


class BadValue(Exception):
    """A value cannot be decoded. The message continues a sentence that starts with the metric's name."""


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
                return _decode_series(name, self.data[name])
            values = {cell.label: cell.value for cell in self._cells if cell.metric == name}
            return _decode_labelled(name, values)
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


# Decoding series. These functions raise BadValue.


def _decode_series(name: str, entry: dict[str, Any]) -> Series:
    """Decode a metric's object in the SERIES form."""
    raw_values = entry.get("values")
    if isinstance(raw_values, dict) and entry.get("keyed_by") == "label":
        precision = _decode_precision(entry.get("precision", "full"))
        return _with_details(_decode_labelled(name, raw_values, precision), entry)

    sampling = None
    if isinstance(raw_values, list):
        sampling = _decode_sampling(entry, len(raw_values))
        positions = itertools.count(sampling.start + 1, sampling.interval)
        raw_values = dict(zip(positions, raw_values, strict=False))
    elif not isinstance(raw_values, dict):
        raise BadValue("has no map or list of 'values'")

    values, unlogged = decode_step_map(raw_values, NOT_LOGGED)
    precision = _precision_of(entry, values)
    return _with_details(Series(values, precision, unlogged, sampling), entry)


def _precision_of(entry: dict[str, Any], values: dict[Key, float]) -> Precision:
    """Return the precision that an entry states, or else Megatron-LM's if no value has more decimals."""
    if "precision" in entry:
        return _decode_precision(entry["precision"])
    for value in values.values():
        if round(value, MEGATRON_DECIMALS) != value and not math.isnan(value):
            return "full"
    return MEGATRON_DECIMALS


def _with_details(series: Series, entry: dict[str, Any]) -> Series:
    """Return the series with the unit, the number of ranks and the skipped steps of its entry."""
    unit = entry.get("unit")
    if not isinstance(unit, str):
        unit = None

    raw_skipped = entry.get("skipped_steps", [])
    if not isinstance(raw_skipped, list):
        raise BadValue("needs a list as its 'skipped_steps'")

    ranks = entry.get("ranks")
    if ranks is not None:
        ranks = whole_number(ranks, "the number of ranks")

    skipped_steps = tuple(whole_number(step, "the skipped step") for step in raw_skipped)
    return replace(series, unit=unit, ranks=ranks, skipped_steps=skipped_steps)


def decode_step_map(raw: dict[Any, Any], padding: str | None) -> tuple[dict[Key, float], tuple[int, ...]]:
    """Return the values of {step: value} by rising step, and the steps that hold null or the padding."""
    plain_values = _decode_plain_step_map(raw)
    if plain_values is not None:
        return plain_values, ()

    raw_by_step = {whole_number(key, "the step"): value for key, value in raw.items()}
    if len(raw_by_step) < len(raw):
        raise BadValue("lists a step twice")

    values: dict[Key, float] = {}
    unlogged = []
    for step in sorted(raw_by_step):
        value = raw_by_step[step]
        if value is None or value == padding:
            unlogged.append(step)
        else:
            values[step] = number(value, f"step {step}")
    return values, tuple(unlogged)


def _decode_plain_step_map(raw: dict[Any, Any]) -> dict[Key, float] | None:
    """Decode the usual map, of rising integers to floats, without a call for each value. Otherwise None."""
    value_types = set(map(type, raw.values()))
    if value_types != {float}:
        return None
    steps = _decode_rising_steps(tuple(raw))
    if steps is None:
        return None
    return dict(zip(steps, raw.values(), strict=True))


@lru_cache(maxsize=1)
def _decode_rising_steps(keys: tuple[Any, ...]) -> tuple[int, ...] | None:
    """Return the keys as steps, or None unless they are rising integers. There must be at least one.

    Most metrics and runs have the same steps as the one before, so they share the work and the numbers.
    """
    try:
        steps = tuple(map(int, keys))
    except ValueError:
        return None
    if not is_rising(steps) or steps[0] <= -MAX_STEP or steps[-1] >= MAX_STEP:
        return None
    return steps


def _decode_labelled(name: str, raw: dict[str, Any], precision: Precision = "full") -> Series:
    values: dict[Key, Value] = {}
    for label, value in raw.items():
        where = f"'{label}'"
        if name == "generated_text" and isinstance(value, str):
            values[label] = value
        elif isinstance(value, list):
            values[label] = _decode_numbers(value, where)
        elif isinstance(value, dict):
            values[label] = _decode_routing(value, where)
        else:
            values[label] = number(value, where)
    return Series(values, precision)


def _decode_numbers(values: Any, where: str) -> tuple[float, ...]:
    if not isinstance(values, list):
        raise BadValue(f"has {_describe(values)} at {where}, where a list belongs")
    return tuple(number(value, where) for value in values)


def _decode_routing(layers_by_token: dict[str, Any], where: str) -> Routing:
    if not all(isinstance(layers, list) for layers in layers_by_token.values()):
        raise BadValue(f"needs a list of layers for each token at {where}")
    routing = {}
    for token, layers in layers_by_token.items():
        token_index = whole_number(token, "the token")
        sorted_layers = []
        for experts in layers:
            sorted_experts = sorted(_decode_numbers(experts, where))
            sorted_layers.append(tuple(sorted_experts))
        routing[token_index] = tuple(sorted_layers)
    return routing


def _decode_sampling(entry: dict[str, Any], value_count: int) -> Sampling:
    start = whole_number(entry.get("start_step", 0), "start_step")
    interval = whole_number(entry.get("step_interval", 1), "step_interval")
    if start < 0 or interval < 1:
        raise BadValue("needs a start_step of at least 0 and a step_interval of at least 1")
    last_position = 0
    if value_count:
        last_position = start + (value_count - 1) * interval + 1
    end = whole_number(entry.get("end_step", 0), "end_step")
    return Sampling(start, interval, logged=max(last_position, end))


def _decode_precision(value: Any) -> Precision:
    if value == "full":
        return "full"
    if value == "float32":
        return "float32"
    if str(value) in _DECIMALS_AS_TEXT:
        return int(value)
    raise BadValue(f"has the precision {_describe(value)}, not 'full', 'float32' or a number of decimals")


# Decoding single values


def is_number(value: Any) -> bool:
    """Return whether a JSON value is a number, or the text of one. A boolean is not."""
    if isinstance(value, str):
        try:
            float(value)
        except ValueError:
            return False
        return True
    return type(value) in (int, float)


def number(value: Any, where: str) -> float:
    """Return a JSON number, or the text of one, as a float. Raises BadValue, which mentions `where`."""
    if type(value) is float:
        return value
    try:
        if type(value) in (int, str):
            return float(value)
    except OverflowError:
        return math.inf
    except ValueError:
        pass
    raise BadValue(f"has {_describe(value)} at {where}, which is not a number")


def whole_number(value: Any, what: str) -> int:
    """Return a JSON value such as `3`, `3.0` or `"3"` as an int. Raises BadValue, which calls it `what`."""
    if type(value) in (int, float, str):
        try:
            as_float = float(value)
        except (ValueError, OverflowError):
            as_float = math.nan
        if as_float.is_integer() and abs(as_float) < MAX_STEP:
            if isinstance(value, int):
                return value  # The float may have lost digits.
            return int(as_float)
    raise BadValue(f"has {what} {_describe(value)}, which is not a whole number")


def _describe(value: Any) -> str:
    if isinstance(value, list):
        return "a list"
    if isinstance(value, dict):
        return "a map"
    if value is None:
        return "null"
    return repr(value)[:40]
