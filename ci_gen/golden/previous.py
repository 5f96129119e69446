"""The golden that is about to be replaced, as far as it is usable."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ci_gen.base.errors import InputError, Position, Problem, Refusal
from ci_gen.base.files import read_text
from ci_gen.base.forms import BASELINES_FILE, parse_object
from ci_gen.base.series import Series
from ci_gen.golden.band import Band
from ci_gen.golden.files import Golden, parse_golden


@dataclass(frozen=True)
class Previous:
    path: Path
    platform: str | None
    text: str = ""
    data: Mapping[str, Any] = field(default_factory=dict)  # the whole file
    golden: Golden | None = None
    series: Mapping[str, Series] = field(default_factory=dict)  # of the judged metrics
    bands: Mapping[str, Band | None] = field(default_factory=dict)


def read_previous(path: Path, platform: str | None, metrics: Sequence[str]) -> Previous:
    if not path.exists():
        return Previous(path, platform)
    position = Position.of(path)
    try:
        text = read_text(path)
        data = parse_object(text, position)
    except InputError as error:
        if path.name == BASELINES_FILE:
            cause = f"{error.problems[0].message}, so other platforms' baselines would be lost"
            raise Refusal(
                Problem(cause, "Mend the file, or delete it.", error.problems[0].position)
            ) from None
        return Previous(path, platform)
    try:
        golden = parse_golden(text, position, platform)
        series = {name: golden.series(name) for name in metrics if name in golden.metric_names}
        return Previous(
            path, platform, text, data, golden, series, {name: golden.band(name) for name in series}
        )
    except InputError:
        return Previous(path, platform, text, data)
