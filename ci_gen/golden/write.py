"""Produces the text of a candidate file, and of a golden in the form and layout that its file had.

A golden has one of two layouts. A step map is keyed by metric first. The record forms (baselines, records and
requests) are keyed by label first, and each label's record has a value for each metric.
"""

from __future__ import annotations

import itertools
import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ci_gen.base.errors import Position, bad_input
from ci_gen.compare.checks import Checks
from ci_gen.golden.calibrate import GoldenMetric
from ci_gen.golden.entry import series_entry, value_json
from ci_gen.golden.previous import PreviousGolden
from ci_gen.golden.sampling import CANDIDATE_VALUES, downsample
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

_FIRST_INDENT = re.compile(r"\s*\{\n([ \t]+)\S")
_ENTRIES_AT_A_TIME = 2000
_DEFAULT_INDENT = "    "


@dataclass(frozen=True)
class _Update:
    """The edits to make to a golden's content."""

    recorded: Mapping[str, GoldenMetric]  # The metrics to add or replace.
    dropped: Collection[str]  # The metrics to remove.
    extras: Mapping[str, Json]  # For each recorded metric, its noise band and its origin.

    @property
    def is_labelled(self) -> bool:
        """Whether all recorded metrics are keyed by label, so that a record form can hold them."""
        return all(metric.series.is_labelled for metric in self.recorded.values())


def candidate_text(run: Measurements, checks: Checks) -> str:
    """Return the text of a candidate file: the run's judged metrics, unrounded.

    Every step is kept, unless the file would become too large to read.
    """
    names = [name for name in checks.metrics if name in run.series]
    entries = {}
    for name in names:
        series = downsample(run.series[name], CANDIDATE_VALUES // len(names))
        entries[name] = series_entry(series)
    return _dump_indented(entries, " ") + "\n"


def golden_data(
    old: PreviousGolden,
    recorded: Mapping[str, GoldenMetric],
    dropped: Collection[str],
    origin: Mapping[str, Any],
) -> Json:
    """Return the old file's content with the recorded metrics put in and the dropped ones taken out.

    Everything else stays, in its order. The file keeps its form if that can hold the new values.
    """
    if not recorded and not dropped:
        return dict(old.data)
    extras = {name: _metric_extras(metric, origin) for name, metric in recorded.items()}
    update = _Update(recorded, dropped, extras)

    kept: Json = {}
    if old.golden:
        kept = {key: entry for key, entry in old.golden.document.data.items() if key not in dropped}

    file_form = form_of(dict(old.data))
    if file_form is Form.BASELINES:
        return _updated_baselines(old, dict(old.data), kept, update)
    if update.is_labelled:
        if old.golden:
            if old.golden.form is not Form.SERIES:
                return _updated_records(kept, update, old.golden.form)
        elif old.path.name == BASELINES_FILE:
            return _updated_baselines(old, {}, kept, update)
        elif any(name in recorded for name in OUTPUTS):
            return _updated_records({}, update, Form.REQUESTS)

    if old.golden and file_form is not Form.SERIES:
        # The file becomes a step map. Only its judged metrics are converted.
        document = old.golden.document
        kept = {name: series_entry(series, document.extras(name)) for name, series in old.series.items()}
    entries = {name: series_entry(metric.series, extras[name]) for name, metric in recorded.items()}
    return kept | entries


def _metric_extras(metric: GoldenMetric, origin: Mapping[str, Any]) -> Json:
    """Return what is stored beside a metric's values."""
    extras: Json = {}
    if metric.band:
        extras["noise"] = metric.band.to_json()
    extras["origin"] = dict(sorted(origin.items()))
    return extras


def _updated_baselines(old: PreviousGolden, all_platforms: Json, own_records: Json, update: _Update) -> Json:
    """Return the content of a baselines file, with only this platform's part updated."""
    key = platform_key(all_platforms, old.platform)
    if not key and old.platform:
        key = old.platform.removeprefix("dgx_")

    message = "a baselines file takes labelled values of one platform"
    if not update.is_labelled:
        raise bad_input(message, "Write to a golden_values file.", Position.of(old.path))
    if not key:
        raise bad_input(message, "Name the platform with --platform.", Position.of(old.path))
    return all_platforms | {key: _updated_records(own_records, update, Form.RECORDS)}


def _updated_records(old: Json, update: _Update, form: Form) -> Json:
    """Return the content of a golden that is keyed by label first.

    A label that the new values lack is removed. The other fields of a record, such as its prompt, stay.
    """
    fresh = _new_records(update.recorded, form)
    new_labels = {key for key, entry in fresh.items() if isinstance(entry, dict)}
    outdated_fields = {*update.dropped, *update.recorded, EXTRAS}

    data: Json = {}
    for key, entry in old.items():
        if not isinstance(entry, dict):
            data[key] = entry
        elif key in new_labels or not new_labels:
            data[key] = _merge_record(entry, fresh.get(key, {}), outdated_fields)
    for key, entry in fresh.items():
        is_merged = key in new_labels and key in data
        if not is_merged:
            data[key] = entry

    # The noise bands and origins of all metrics are stored together in the first record.
    extras = {}
    old_records = _records_in(old)
    if old_records and isinstance(old_records[0].get(EXTRAS), dict):
        old_extras = old_records[0][EXTRAS]
        extras = {name: old_extras[name] for name in old_extras if name not in update.dropped}
    extras.update(update.extras)
    _records_in(data)[0][EXTRAS] = extras
    return data


def _records_in(data: Json) -> list[Json]:
    """Return the records, leaving out the values of the whole run that may stand beside them."""
    return [entry for entry in data.values() if isinstance(entry, dict)]


def _new_records(recorded: Mapping[str, GoldenMetric], form: Form) -> Json:
    """Return the recorded values by label, and then by metric."""
    records: Json = {}
    for name, metric in recorded.items():
        for label, value in metric.series.values.items():
            if label == WHOLE_RUN and form is Form.REQUESTS:
                record = records  # A value of the whole run stands beside the requests.
            else:
                record = records.setdefault(str(label), {})

            if name == ROUTING and isinstance(value, Mapping):
                # Routing is stored as two lists: the experts, and the tokens that they belong to.
                record[name] = list(value_json(value).values())
                record[ROUTING_TOKENS] = list(value)
            else:
                record[name] = value_json(value)
    return records


def _merge_record(old: Json, new: Json, outdated_fields: Collection[str]) -> Json:
    """Return the old record with the new fields in their old places, and without the other outdated ones."""
    kept = {name: value for name, value in old.items() if name in new or name not in outdated_fields}
    return kept | new


def golden_text(data: Json, old: PreviousGolden) -> str:
    """Return the text of a golden, indented as the old file was."""
    old_indent = _FIRST_INDENT.match(old.text)
    indent = old_indent[1] if old_indent else _DEFAULT_INDENT
    return _dump_indented(data, indent) + "\n"


def _dump_indented(data: Any, indent: str, outer_break: str = "\n") -> str:
    """Return JSON laid out as by `json.dumps(data, indent=indent)`, but several times faster on a long map.

    `outer_break` is the line break and indentation before the closing bracket.
    """
    if not data or not isinstance(data, (dict, list)):
        return json.dumps(data)
    inner_break = outer_break + indent
    separator = "," + inner_break

    children = data.values() if isinstance(data, dict) else data
    child_types = set(map(type, children))
    if dict not in child_types and list not in child_types:
        body = separator.join(_dump_flat_parts(data, separator))
    elif isinstance(data, dict):
        body = separator.join(_dump_entry(key, value, indent, inner_break) for key, value in data.items())
    else:
        body = separator.join(_dump_indented(value, indent, inner_break) for value in data)

    if isinstance(data, dict):
        return f"{{{inner_break}{body}{outer_break}}}"
    return f"[{inner_break}{body}{outer_break}]"


def _dump_flat_parts(data: dict[str, Any] | list[Any], separator: str) -> Iterator[str]:
    """Yield the entries of a map or a list that holds no others, many at a time and without brackets."""
    # Without `indent`, json.dumps uses its fast encoder, and the separator can do the indenting.
    encode = json.JSONEncoder(separators=(separator, ": ")).encode
    if isinstance(data, list):
        yield encode(data)[1:-1]
        return
    # For a whole curve at once, the encoder would need several times as much memory as the text.
    entries = iter(data.items())
    for _ in range(0, len(data), _ENTRIES_AT_A_TIME):
        part = dict(itertools.islice(entries, _ENTRIES_AT_A_TIME))
        yield encode(part)[1:-1]


def _dump_entry(key: str, value: Any, indent: str, outer_break: str) -> str:
    """Return one key of a map with its value, laid out as by `_dump_indented`."""
    if key == "packages":
        text = json.dumps(value)  # Hundreds of them, each on a line, would bury the values in a diff.
    else:
        text = _dump_indented(value, indent, outer_break)
    return f"{json.dumps(key)}: {text}"


def link_warnings(path: Path) -> tuple[str, ...]:
    """Return a warning if the golden that is to be written is a symbolic link.

    The link is replaced rather than written through, since tests that did not run may read the same file.
    """
    if not path.is_symlink():
        return ()
    return (f"a file of its own takes the place of the link to {os.readlink(path)}, which stays as it is.",)
