"""Contract tests for a format of metrics. The format need not be installed as a plug-in to run them.

Subclass `FormatContract` in a pytest file:

    class TestMyLog(FormatContract):
        format = FORMAT
        sample = Path(__file__).parent / "train.log"
        expected = {"loss": {100: 4.655, 200: 4.21}}
"""

from __future__ import annotations

import contextlib
import fnmatch
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import pytest

from ci_gen.base.errors import InputError
from ci_gen.metrics.cursor import read_head
from ci_gen.metrics.formats.detect import FormatDetector
from ci_gen.metrics.formats.interface import Format
from ci_gen.metrics.formats.registry import BUILT_IN_FORMATS
from ci_gen.metrics.metric_file import MetricFile
from ci_gen.metrics.source import Source

__all__ = ["FormatContract"]

# For each metric, its values by step or by label.
_Values = Mapping[str, Mapping[Any, Any]]

_UNRELATED_LINE = "2026-01-16 07:32:39 INFO saving a checkpoint to /tmp/out (step 3 of 10)\n"
_UNRELATED_TEXTS = (
    _UNRELATED_LINE,
    "The loss was 2.5 after one epoch, and the last step took 3 seconds.\n",
    'Traceback (most recent call last):\n  File "train.py", line 7, in <module>\nValueError: loss=nan\n',
)
_SAMPLES_OF_OTHER_FORMATS = {
    "csv": "step,loss\n1,2.5\n2,2.0\n",
    "megatron": " iteration        1/     100 | lm loss: 8.312345E+00 | grad norm: 1.234 |\n",
    "nanogpt": "iter 5: loss 2.9012, time 2.50ms, mfu 0.25%\n",
}
# A long sample is cut in about this many places.
_MAX_CUTS = 200


class FormatContract:
    """The tests that every format must pass. A subclass sets `format`, `sample` and `expected`.

    The subclass's name must start with `Test`, so that pytest collects it.
    """

    format: ClassVar[Format]

    sample: ClassVar[Path | str | bytes]
    """A short, complete file of at least two records: its path or its content. Text must be UTF-8."""

    expected: ClassVar[_Values]
    """Every value in the sample, as {metric: {step or label: value}}."""

    not_finite_sample: ClassVar[Path | str | bytes | None] = None
    """A file in which the trainer logged NaN or infinity."""

    not_finite_expected: ClassVar[_Values] = {}
    """The values that are not finite in `not_finite_sample`, such as {"loss": {200: math.nan}}."""

    other_texts: ClassVar[Sequence[str]] = ()
    """Further texts that the format must not recognise, such as similar logs of other trainers."""

    file_name: ClassVar[str | None] = None
    """The name to save the samples under. By default it is that of `sample`, if that is a path."""

    must_be_named: ClassVar[bool] = False
    """Set it if a built-in format recognises the sample too, so that users must name this format."""

    def test_reads_the_sample(self, tmp_path: Path) -> None:
        assert self.expected, "`expected` is empty, so the tests would prove nothing"
        path = self._save(tmp_path, _content_of(self.sample))
        _assert_same(self._read(path), self.expected, "from the sample")

    def test_reads_a_metric_that_is_asked_for_alone(self, tmp_path: Path) -> None:
        path = self._save(tmp_path, _content_of(self.sample))
        for metric, values in self.expected.items():
            _assert_same(self._read(path, metric), {metric: values}, f"with only '{metric}' asked for")

    def test_recognises_the_sample(self, tmp_path: Path) -> None:
        if self.format.recognises is None and self.format.recognises_file is None:
            pytest.skip("the format has no detector")
        path = self._save(tmp_path, _content_of(self.sample))
        assert self._recognises(path), "the format does not recognise its sample"

    def test_does_not_recognise_other_text(self, tmp_path: Path) -> None:
        texts = ["", *_UNRELATED_TEXTS, *self.other_texts]
        texts += [text for name, text in _SAMPLES_OF_OTHER_FORMATS.items() if name != self.format.name]
        path = tmp_path / "other"
        for text in texts:
            path.write_text(text, encoding="utf-8")
            assert not self._recognises(path), f"the format takes this for its own: {text!r}"

    def test_is_not_hidden_by_a_built_in_format(self, tmp_path: Path) -> None:
        other_names = [other.name for other in BUILT_IN_FORMATS if other is not self.format]
        assert self.format.name not in other_names, f"a built-in format is named '{self.format.name}'"
        if self.must_be_named:
            return
        path = self._save(tmp_path, _content_of(self.sample))
        rivals = [other.name for other in FormatDetector(path).detect_built_in() if other is not self.format]
        assert not rivals, (
            f"the built-in format '{rivals[0]}' recognises the sample, so this one is used only where "
            "METRIC_SOURCE names it. If that is acceptable, set `must_be_named = True`"
        )

    def test_file_glob_matches_the_sample(self) -> None:
        glob = self.format.file_glob
        if glob is None:
            return
        assert not self.format.is_log, "`file_glob` has no effect unless `is_log` is False"
        name = self._file_name()
        assert fnmatch.fnmatchcase(name, glob), f"'{glob}' does not match '{name}'; set `file_name`"

    def test_line_ends_and_encodings_change_nothing(self, tmp_path: Path) -> None:
        if self.format.recognises_file:
            pytest.skip("the format is binary")
        text = _text_of(self.sample)
        variants = {
            "CRLF line ends": text.replace("\n", "\r\n").encode(),
            "a byte order mark": text.encode("utf-8-sig"),
            "UTF-16": text.encode("utf-16"),
            "no newline at the end": text.removesuffix("\n").encode(),
        }
        for description, content in variants.items():
            path = self._save(tmp_path, content)
            _assert_same(self._read(path), self.expected, f"with {description}")

    def test_other_lines_in_a_log_change_nothing(self, tmp_path: Path) -> None:
        if not self.format.is_log:
            pytest.skip("the format is not a log")
        lines = _text_of(self.sample).removesuffix("\n").split("\n")
        mixed = _UNRELATED_LINE + "".join(f"{line}\n{_UNRELATED_LINE}" for line in lines)
        path = self._save(tmp_path, mixed.encode())
        _assert_same(self._read(path), self.expected, "with other lines in between")
        if self.format.recognises:
            assert self._recognises(path), "the format does not recognise its lines among others"

    def test_reads_a_file_that_grows_in_pieces(self, tmp_path: Path) -> None:
        if not self.format.is_incremental:
            pytest.skip("the format is read from the start each time")
        content = _content_of(self.sample)
        path = self._save(tmp_path, b"")
        file = self._open(path)
        for size in _cut_sizes(content):
            path.write_bytes(content[:size])
            file.read(is_growing=True)
        path.write_bytes(content)
        file.read()

        advice = "Take the lines from the cursor and keep state in `cursor.state`, or unset `is_incremental`"
        _assert_same(_values_of(file), self.expected, f"from a file that grew in pieces. {advice}")
        # Values that were added twice would pass for ranks that agree.
        series_at_once = self._open(path).read().measurements().series
        assert file.measurements().series == series_at_once, f"values were added more than once. {advice}"

    def test_waits_for_the_rest_of_half_a_line(self, tmp_path: Path) -> None:
        if self.format.recognises_file:
            pytest.skip("the format is binary")
        content = _content_of(self.sample)
        for size in _cut_sizes(content):
            complete_size = content.rfind(b"\n", 0, size) + 1
            with_half_line = self._read_while_growing(self._save(tmp_path, content[:size]))
            without = self._read_while_growing(self._save(tmp_path, content[:complete_size]))
            # A format that is read as a whole may refuse the file, or be complete before its last newline.
            if with_half_line in ({}, self.expected):
                continue
            half_line = content[complete_size:size]
            _assert_same(with_half_line, without, f"while the file ends in the half line {half_line!r}")

    def test_survives_a_file_that_was_cut_off(self, tmp_path: Path) -> None:
        """A job that is killed leaves such a file. The reader may raise only the error of `bad_input`."""
        content = _content_of(self.sample)
        for size in _cut_sizes(content):
            with contextlib.suppress(InputError):
                self._read(self._save(tmp_path, content[:size]))

    def test_keeps_nan_and_infinity(self, tmp_path: Path) -> None:
        if self.not_finite_sample is None:
            pytest.skip("there is no `not_finite_sample`")
        assert self.not_finite_expected, "`not_finite_sample` needs `not_finite_expected`"
        path = self._save(tmp_path, _content_of(self.not_finite_sample))
        not_finite: dict[str, dict[Any, Any]] = {}
        for metric, values in self._read(path).items():
            for key, value in values.items():
                if not math.isfinite(value):
                    not_finite.setdefault(metric, {})[key] = value
        _assert_same(not_finite, self.not_finite_expected, "among those that are NaN or infinite")

    def _file_name(self) -> str:
        if self.file_name:
            return self.file_name
        if isinstance(self.sample, Path):
            return self.sample.name
        return "sample"

    def _save(self, folder: Path, content: bytes) -> Path:
        path = folder / self._file_name()
        path.write_bytes(content)
        return path

    def _open(self, path: Path, *metrics: str) -> MetricFile:
        """Return the file, not yet read, with the checks that ci-gen applies to a plug-in's reader."""
        file = MetricFile(path, Source(metrics=metrics), self.format)
        file.collector.enable_type_checks()
        return file

    def _read(self, path: Path, *metrics: str) -> _Values:
        return _values_of(self._open(path, *metrics).read())

    def _read_while_growing(self, path: Path) -> _Values:
        """Return what a running job's file gives so far. An unreadable file gives nothing."""
        try:
            return _values_of(self._open(path).read(is_growing=True))
        except InputError:
            return {}

    def _recognises(self, path: Path) -> bool:
        if self.format.recognises_file and self.format.recognises_file(path, read_head(path)):
            return True
        if self.format.recognises is None:
            return False
        return bool(self.format.recognises(path.read_text(encoding="utf-8-sig", errors="replace")))


def _content_of(sample: Path | str | bytes) -> bytes:
    if isinstance(sample, Path):
        return sample.read_bytes()
    if isinstance(sample, str):
        return sample.encode()
    return sample


def _text_of(sample: Path | str | bytes) -> str:
    return _content_of(sample).decode("utf-8-sig").replace("\r\n", "\n")


def _cut_sizes(content: bytes) -> range:
    """Return the sizes at which to cut a file: every one, or evenly spread ones for a long file."""
    return range(0, len(content), len(content) // _MAX_CUTS + 1)


def _values_of(file: MetricFile) -> _Values:
    return {name: dict(series.values) for name, series in file.measurements().series.items()}


def _assert_same(actual: _Values, expected: _Values, situation: str) -> None:
    """Fail unless both have the same metrics, keys and values, but for rounding in the last digits."""
    message = f"wrong values {situation}\n  read:     {actual}\n  expected: {expected}"
    assert actual.keys() == expected.keys(), message
    for metric, values in expected.items():
        assert actual[metric] == pytest.approx(dict(values), rel=1e-7, abs=0, nan_ok=True), message
