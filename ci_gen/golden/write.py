"""The text of a candidate, and of a golden in the form and layout that its file had."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from ci_gen.base.errors import Position, bad_input
from ci_gen.compare.checks import Checks
from ci_gen.golden.calibrate import GoldenMetric
from ci_gen.golden.entry import series_entry, value_json
from ci_gen.golden.previous import Previous
from ci_gen.golden.sampling import CANDIDATE_VALUES, thinned
from ci_gen.metrics.json_forms import (
    BASELINES_FILE,
    EXTRAS,
    OUTPUTS,
    ROUTING,
    ROUTING_TOKENS,
    Form,
    form_of,
    platform_key,
)
from ci_gen.metrics.series import WHOLE_RUN, Measurements

Json = dict[str, Any]


def golden_data(
    old: Previous, recorded: Mapping[str, GoldenMetric], dropped: Collection[str], origin: Mapping[str, Any]
) -> Json:
    """The old content with the recorded metrics in it. Whatever else it has stays, in its order."""
    if not (recorded or dropped):
        return dict(old.data)
    extras = {name: _extras(one, origin) for name, one in recorded.items()}
    labelled = all(one.series.is_labelled for one in recorded.values())
    form = form_of(dict(old.data))
    kept = (
        {name: entry for name, entry in old.golden.document.data.items() if name not in dropped}
        if old.golden
        else {}
    )
    if form is Form.BASELINES or (old.path.name == BASELINES_FILE and not old.golden and labelled):
        data = dict(old.data) if form is Form.BASELINES else {}
        key = platform_key(data, old.platform) or (old.platform or "").removeprefix("dgx_")
        if not (key and labelled):
            hint = "Name the platform with --platform." if labelled else "Write to a golden_values file."
            raise bad_input(
                "a baselines file takes labelled values of one platform", hint, Position.of(old.path)
            )
        data[key] = _records(kept, recorded, dropped, extras, Form.RECORDS)
    elif labelled and old.golden and old.golden.form is not Form.SERIES:
        data = _records(kept, recorded, dropped, extras, old.golden.form)
    elif labelled and not old.golden and any(name in recorded for name in OUTPUTS):
        data = _records({}, recorded, dropped, extras, Form.REQUESTS)
    else:
        entries = {name: series_entry(one.series, extras[name]) for name, one in recorded.items()}
        if form is not Form.SERIES and old.golden:
            document = old.golden.document
            kept = {name: series_entry(one, document.extras(name)) for name, one in old.series.items()}
        data = kept | entries
    return data


def golden_text(data: Json, old: Previous) -> str:
    indent = re.match(r"\s*\{\n([ \t]+)\S", old.text)
    return _indented(data, indent[1] if indent else "    ") + "\n"


def link_warnings(path: Path) -> tuple[str, ...]:
    """A golden is not written through a link, since tests that did not run may read the same file."""
    if not path.is_symlink():
        return ()
    return (f"a file of its own takes the place of the link to {os.readlink(path)}, which stays as it is.",)


def _indented(data: Any, indent: str, outer: str = "\n") -> str:
    """As json.dumps with `indent`, which is several times slower on a long map than with separators."""
    if not (data and isinstance(data, (dict, list))):
        return json.dumps(data)
    inner = outer + indent
    opening, closing = "{}" if isinstance(data, dict) else "[]"
    if not {dict, list} & set(map(type, data.values() if isinstance(data, dict) else data)):
        body = json.dumps(data, separators=("," + inner, ": "))[1:-1]
    elif isinstance(data, dict):
        items = []
        for key, value in data.items():
            # Hundreds of packages, each on a line, would bury the values in a diff.
            text = json.dumps(value) if key == "packages" else _indented(value, indent, inner)
            items.append(f"{json.dumps(key)}: {text}")
        body = ("," + inner).join(items)
    else:
        body = ("," + inner).join(_indented(value, indent, inner) for value in data)
    return opening + inner + body + outer + closing


def _records(
    old: Json, recorded: Mapping[str, GoldenMetric], dropped: Collection[str], extras: Json, form: Form
) -> Json:
    """The forms that go by label first, then by metric."""
    fresh: Json = {}
    for name, one in recorded.items():
        for key, value in one.series.values.items():
            record = fresh if key == WHOLE_RUN and form is Form.REQUESTS else fresh.setdefault(str(key), {})
            record[name] = value_json(value)
            if name == ROUTING and isinstance(value, Mapping):
                record[name], record[ROUTING_TOKENS] = list(record[name].values()), list(value)
    labels = [key for key, entry in fresh.items() if isinstance(entry, dict)]
    stale = {*dropped, *recorded, EXTRAS}
    data: Json = {}
    for key, entry in old.items():
        if not isinstance(entry, dict):
            data[key] = entry
        elif key in labels or not labels:
            new = fresh.get(key, {})
            data[key] = {name: cell for name, cell in entry.items() if name in new or name not in stale} | new
    data |= {key: entry for key, entry in fresh.items() if key not in labels or key not in data}
    before = next((record for record in old.values() if isinstance(record, dict)), {}).get(EXTRAS)
    if isinstance(before, dict):
        extras = {name: one for name, one in before.items() if name not in dropped} | extras
    next(record for record in data.values() if isinstance(record, dict))[EXTRAS] = extras
    return data


def _extras(recorded: GoldenMetric, origin: Mapping[str, Any]) -> Json:
    noise = {"noise": recorded.band.to_json()} if recorded.band else {}
    return {**noise, "origin": dict(sorted(origin.items()))}


def candidate_text(run: Measurements, checks: Checks) -> str:
    """What was measured of the judged metrics, unrounded; all of it, unless that is too much to read."""
    names = [name for name in checks.metrics if name in run.series]
    entries = {
        name: series_entry(thinned(run.series[name], CANDIDATE_VALUES // len(names))) for name in names
    }
    return _indented(entries, " ") + "\n"
