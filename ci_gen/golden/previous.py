"""A golden file as it is before a refresh."""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ci_gen.base.errors import InputError, Position, Problem, Refusal
from ci_gen.base.files import file_error, read_text
from ci_gen.compare.checks import Checks
from ci_gen.compare.noise_band import Band
from ci_gen.compare.reference import Reference
from ci_gen.golden.read import Golden, load_golden
from ci_gen.metrics.json_forms import BASELINES_FILE, Form, form_of, parse_object
from ci_gen.metrics.series import Series


@dataclass(frozen=True)
class Previous:
    path: Path
    platform: str | None
    text: str = ""
    data: Mapping[str, Any] = field(default_factory=dict)  # the whole file
    golden: Golden | None = None
    series: Mapping[str, Series] = field(default_factory=dict)  # of the judged metrics
    bands: Mapping[str, Band | None] = field(default_factory=dict)
    fault: str = ""  # why a file that is there gave no golden

    @property
    def reference(self) -> Reference:
        return Reference.of_golden(self.series, self.bands)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Others that change files in this folder wait. The lock is on the folder itself, so nothing is left."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise file_error("write", folder, error) from None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def read_previous(path: Path, platform: str | None, checks: Checks) -> Previous:
    if not path.exists():
        return Previous(path, platform)
    text, data, golden = "", {}, None
    try:
        text = read_text(path)
        data = parse_object(text, Position.of(path))
    except InputError as error:
        if path.name == BASELINES_FILE:
            cause = f"{error.problems[0].message}, so other platforms' baselines would be lost"
            raise Refusal(
                Problem(cause, "Mend the file, or delete it.", error.problems[0].position)
            ) from None
    try:
        golden = load_golden(path, platform, checks.wanted)
        reference = golden.reference(checks.metrics)
    except InputError as error:
        is_new_part = form_of(data) is Form.BASELINES and golden is None
        fault = "" if is_new_part or not text.strip("{} \n") else error.problems[0].message
        return Previous(path, platform, text, data, fault=fault)
    if golden.is_converted:
        text, data = "", golden.document.data
    return Previous(path, platform, text, data, golden, reference.series, reference.bands)
