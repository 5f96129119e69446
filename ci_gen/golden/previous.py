"""Reads the golden file that a refresh will replace, and locks its folder until it has been replaced."""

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
class PreviousGolden:
    """A golden file as it is before a refresh. It may be missing or unreadable."""

    path: Path
    platform: str | None
    text: str = ""
    data: Mapping[str, Any] = field(default_factory=dict)  # The entire file, with any other platforms' parts.
    golden: Golden | None = None
    series: Mapping[str, Series] = field(default_factory=dict)  # Of the judged metrics.
    bands: Mapping[str, Band | None] = field(default_factory=dict)
    error: str = ""  # Why a file that exists gave no golden.

    @property
    def reference(self) -> Reference:
        """The old values, as something that a run can be compared with."""
        return Reference.of_golden(self.series, self.bands)


@contextlib.contextmanager
def lock_folder(folder: Path) -> Iterator[None]:
    """Hold an exclusive lock on a folder, creating it if necessary and waiting for any other holder.

    The lock is on the folder itself, so it leaves no file behind.
    """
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


def read_previous(path: Path, platform: str | None, checks: Checks) -> PreviousGolden:
    """Return whatever can be read of the file that is about to be replaced.

    Raises a Refusal for a baselines file that is not valid JSON, since it also holds other platforms' values.
    """
    if not path.exists():
        return PreviousGolden(path, platform)

    text = ""
    data: dict[str, Any] = {}
    try:
        text = read_text(path)
        data = parse_object(text, Position.of(path))
    except InputError as error:
        if path.name == BASELINES_FILE:
            problem = error.problems[0]
            message = f"{problem.message}, so other platforms' baselines would be lost"
            raise Refusal(Problem(message, "Fix the file, or delete it.", problem.position)) from None

    golden = None
    try:
        golden = load_golden(path, platform, checks.wanted)
        reference = golden.reference(checks.metrics)
    except InputError as error:
        is_new_platform = form_of(data) is Form.BASELINES and golden is None
        is_empty = not text.strip("{} \n")
        if is_new_platform or is_empty:
            return PreviousGolden(path, platform, text, data)  # Nothing is lost.
        return PreviousGolden(path, platform, text, data, error=error.problems[0].message)

    if golden.is_converted:
        # The file will be rewritten as a step map, so its own layout does not matter.
        text = ""
        data = golden.document.data
    return PreviousGolden(path, platform, text, data, golden, reference.series, reference.bands)
