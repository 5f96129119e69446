"""A golden file's text, in the form and layout that the file had."""

from __future__ import annotations

import copy
import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from ci_gen.base.forms import EXTRAS, ROUTING, ROUTING_TOKENS, Form
from ci_gen.base.series import WHOLE_RUN
from ci_gen.golden.candidate import series_entry, value_json
from ci_gen.golden.summarise import Recorded


def updated(
    form: Form,
    old: Mapping[str, Any],
    recorded: Mapping[str, Recorded],
    dropped: Collection[str],
    origin: Mapping[str, str],
) -> dict[str, Any]:
    """The old content with the recorded metrics in it. Whatever else it has stays, in its order."""
    extras = {name: _extras(one, origin) for name, one in recorded.items()}
    data = {name: copy.deepcopy(entry) for name, entry in old.items() if name not in dropped}
    if form is Form.SERIES:
        return data | {name: series_entry(one.series, extras[name]) for name, one in recorded.items()}

    labels = {key for one in recorded.values() for key in one.series.values}
    if labels != {WHOLE_RUN}:
        data = {key: entry for key, entry in data.items() if key in labels or not isinstance(entry, dict)}
    for record in data.values():
        for name in (*dropped, *recorded, EXTRAS) if isinstance(record, dict) else ():
            if name not in recorded or not any(
                record is data.get(str(key)) for key in recorded[name].series.values
            ):
                record.pop(name, None)
    for name, one in recorded.items():
        for key, value in one.series.values.items():
            record = data if key == WHOLE_RUN and form is Form.REQUESTS else data.setdefault(str(key), {})
            record[name] = value_json(value)
            if name == ROUTING and isinstance(value, Mapping):
                record[name], record[ROUTING_TOKENS] = list(record[name].values()), list(value)
    next(record for record in data.values() if isinstance(record, dict))[EXTRAS] = extras
    return data


def dumped(data: Mapping[str, Any], old_text: str) -> str:
    indent = re.match(r"\s*\{\n([ \t]+)\S", old_text)
    return json.dumps(data, indent=indent[1] if indent else 4, allow_nan=True) + "\n"


def _extras(recorded: Recorded, origin: Mapping[str, str]) -> dict[str, Any]:
    noise = {"noise": recorded.band.to_json()} if recorded.band else {}
    return {**noise, "origin": dict(sorted(origin.items()))}
