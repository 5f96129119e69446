import errno
import json
import math
import os

import jsonschema
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from ci_gen.base.errors import InputError
from ci_gen.base.files import write_atomic
from ci_gen.base.records import from_json, to_json
from ci_gen.base.scalars import format_duration, parse_duration
from ci_gen.base.schema import SCHEMAS, load_schema
from ci_gen.compare.verdict import Point
from ci_gen.results.folder import JobFolder
from ci_gen.results.names import folder_name, run_id
from ci_gen.results.result import Result, Status, worst_exit_code
from tests.support import REPO


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("1800", 1800), ("30m", 1800), ("1h30m", 5400), ("00:30:00", 1800), ("1800,", 1800), ("1-02:00:00", 93600),
     ("1.5h", 5400), ("90s", 90), ("1h 30m", 5400), ("0.2", 1)],
)  # fmt: skip
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("text", "message"),
    [("30:00", "ambiguous"), ("0", "above zero"), ("-5", "above zero"), ("0m", "above zero"), ("", "not a duration"),
     ("soon", "not a duration"), ("30m1h", "not a duration"), ("inf", "not a duration"), ("1,800", "not a duration")],
)  # fmt: skip
def test_bad_durations(text, message):
    with pytest.raises(InputError, match=message):
        parse_duration(text)


def test_a_printed_duration_reads_back():
    for seconds in (1, 60, 1800, 3601, 9000, 100_000):
        assert parse_duration(format_duration(seconds)) == seconds


@pytest.mark.slow
@settings(derandomize=True, database=None)
@given(st.text(min_size=1), st.text(min_size=1))
def test_each_id_has_a_folder_of_its_own_inside_the_results(one, other):
    name = folder_name(one)
    assert not set(name) & set('/\\":<>|*?\n') and not name.startswith(".") and len(name.encode()) < 256
    assert one == other or name != folder_name(other)


def test_ids_that_differ_only_in_dots_and_slashes_do_not_share_a_folder():
    assert len({folder_name(job_id) for job_id in ("a/b/c", "a.b/c", "a/b.c", "a b/c", "a_b/c")}) == 5


def test_the_run_is_named_by_its_pipeline():
    envs = (
        {},
        {"CI_PIPELINE_ID": "7"},
        {"GITHUB_RUN_ID": "7"},
        {"CI_GEN_RUN_ID": "x", "CI_PIPELINE_ID": "7"},
    )
    assert [run_id(env) for env in envs] == ["local", "gitlab-7", "github-7", "x"]


def test_a_full_disk_leaves_the_old_file_whole(root, monkeypatch):
    def no_space(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (root / "golden.json").write_text("old")
    monkeypatch.setattr(os, "fsync", no_space)
    with pytest.raises(InputError, match=r"golden\.json: cannot write it: No space left"):
        write_atomic(root / "golden.json", "new")
    assert {path.name: path.read_text() for path in root.iterdir()} == {"golden.json": "old"}


def test_numbers_that_json_lacks_come_back():
    text = json.dumps(to_json(Point(1, math.inf, math.nan)), allow_nan=False)
    point = from_json(Point, json.loads(text))
    assert point.expected == math.inf and math.isnan(point.actual)


@pytest.mark.parametrize(
    ("text", "message"),
    [("{", "not a ci-gen result"), ('{"id": "a", "status": "fine"}', "not a ci-gen result"), ("[]", "not a ci-gen"),
     ('{"format_version": 2}', "newer than this ci-gen")],
)  # fmt: skip
def test_an_unreadable_result_is_an_error(root, text, message):
    (root / "result.json").write_text(text)
    with pytest.raises(InputError, match=message):
        JobFolder(root).read_result()


def test_the_worst_blocking_result_sets_the_exit_code():
    fault, crash, wrong = (Result("a", one) for one in (Status.CLUSTER_FAULT, Status.CRASHED, Status.FAILED))
    excused = Result("a", Status.FAILED, blocking=False)
    groups = ([fault, crash, wrong], [fault, crash, excused], [fault], [excused], [])
    assert [worst_exit_code(group) for group in groups] == [1, 3, 75, 0, 0]


@pytest.mark.parametrize("path", sorted(SCHEMAS.glob("*.json")), ids=lambda path: path.name)
def test_the_schemas_are_valid(path):
    jsonschema.Draft7Validator.check_schema(json.loads(path.read_text()))


@pytest.mark.parametrize(
    ("schema", "pattern"),
    [
        ("config.json", "ci-gen.yaml"),
        ("recipe.json", "recipes/*.yaml"),
        ("model_config.json", "test_cases/*/*/*.yaml"),
    ],
)
def test_an_editor_accepts_the_shipped_files(schema, pattern):
    files = [*REPO.glob(pattern), *REPO.glob(f"examples/*/{pattern}")]
    validator = jsonschema.Draft7Validator(load_schema(schema))
    assert len(files) > 3
    assert [
        (path, e.message) for path in files for e in validator.iter_errors(yaml.safe_load(path.read_text()))
    ] == []
