"""No file makes a reader crash or hang: it gives values or a message."""

import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ci_gen.base.errors import CiGenError
from ci_gen.base.records import to_json
from ci_gen.compare.checks import Checks
from ci_gen.golden.read import load_golden
from ci_gen.metrics.formats.registry import BUILT_IN_FORMATS
from ci_gen.metrics.read import read_measurements
from ci_gen.reports.verdict_text import failure_lines
from tests.makers import compare
from tests.metrics.samples import (
    AICB,
    CSV,
    JSONL,
    MAXTEXT,
    NANOGPT,
    NCCL,
    PAXML,
    TORCHTITAN,
    events,
    framed,
    megatron_line,
    mllog,
    trainer_state,
    wanting,
)

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)

SAMPLES = [text.encode() for text in (AICB, CSV, JSONL, MAXTEXT, NCCL, PAXML, megatron_line(1))]
SAMPLES += [
    text.encode()
    for text in (
        TORCHTITAN,
        NANOGPT,
        mllog("a", 1, step=2),
        trainer_state({1: 2}),
        "1 2.5\n2 2.0\n",
        '{"a": [1, 2]}',
    )
]
SAMPLES += [events([(1, 2), (2, 3)]), b'{"lm loss": {"values": {"1": 2}}}', CSV.encode("utf-16"), b""]
FORMATS = [None, *(format_.name for format_ in BUILT_IN_FORMATS if format_.name != "mlflow")]

FIELDS = ["values", "noise", "band", "runs", "keyed_by", "end_step"]
NAMES = st.sampled_from(
    [*FIELDS, "0", "1", "lm loss", "throughput", "logprobs", "generated_text", "routing_indices"]
)
LEAVES = st.none() | st.integers(-2, 9) | st.floats() | st.sampled_from(["nan", "label", "", True])
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=6,
)
DOCUMENTS = st.dictionaries(NAMES, st.dictionaries(NAMES, VALUES, max_size=3), max_size=2)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("bytes") / "file"


def judge_against_itself(path):
    with contextlib.suppress(CiGenError):
        golden = load_golden(path)
        verdict = compare(golden, read_measurements(path), Checks(metrics=golden.metric_names))
        json.dumps([to_json(verdict), *map(failure_lines, verdict.metrics)], allow_nan=False)


@pytest.mark.slow
@seeded
@given(
    st.sampled_from(SAMPLES),
    st.integers(0, 700),
    st.integers(0, 9),
    st.binary(max_size=12),
    st.sampled_from(FORMATS),
    st.booleans(),
)
def test_damaged_files(path, sample, start, cut, junk, form, as_record):
    start %= len(sample) + 1
    data = sample[:start] + junk + sample[start + cut :]
    path.write_bytes(framed(data) if as_record and form == "events" else data)
    with contextlib.suppress(CiGenError):
        run = read_measurements(path, wanting(format=form))
        assert all(len({type(key) for key in series.values}) <= 1 for series in run.series.values())


@pytest.mark.slow
@settings(seeded, max_examples=150)
@given(DOCUMENTS)
def test_any_json(path, document):
    path.write_text(json.dumps(document))
    judge_against_itself(path)


@pytest.mark.parametrize(
    "text",
    [
        r'{"h100": {"batch\ud800": {"time \ud800\u001b[2J": 0, "other\ud800": 1}}}',
        '{"loss": {"noise": {"runs": 2, "band": {"4": 0.1}, "shift": 0.1}, "values": [1, 1, 1e308, -1e308]}}',
    ],
)
def test_odd_names_and_huge_values_get_a_verdict(cli, path, text):
    path.write_text(text)
    outcome = cli("compare", path, path)
    assert (outcome.code, outcome.out.replace("\n", "").isprintable()) == (0, True)
