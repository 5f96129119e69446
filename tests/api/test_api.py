"""The Python API, as a team's own tests would use it."""

import json
import math

import numpy
import pytest

from ci_gen.api import InputError, assert_matches, compare, list_jobs, read_metrics
from tests.support import REPO

LOSS = {step: 10 / step for step in range(1, 11)}
WRONG = LOSS | {7: LOSS[7] * 1.001}


@pytest.fixture(autouse=True)
def prints_nothing(capfd):
    yield
    assert capfd.readouterr() == ("", "")


def jsonl(path, values):
    path.write_text("".join(json.dumps({"step": step, "loss": loss}) + "\n" for step, loss in values.items()))
    return path


def test_files_and_mappings_give_the_same_verdict(tmp_path):
    golden, run = jsonl(tmp_path / "golden.jsonl", LOSS), jsonl(tmp_path / "run.jsonl", WRONG)
    assert read_metrics(str(golden)) == {"loss": LOSS}
    for expected in (golden, str(golden), {"loss": LOSS}):
        assert compare(expected, {"loss": LOSS}).passed
        for actual in (run, {"loss": WRONG}, {"loss": numpy.array(list(WRONG.values()))}):
            verdict = compare(expected, actual)
            assert not verdict.passed and not verdict
            assert verdict.metrics[0].first_bad == 7


def test_the_text_is_that_of_the_command(tmp_path):
    from click.testing import CliRunner

    from ci_gen.cli.main import cli

    golden, run = jsonl(tmp_path / "golden.jsonl", LOSS), jsonl(tmp_path / "run.jsonl", WRONG)
    printed = CliRunner().invoke(cli, ["compare", str(golden), str(run)]).output
    assert "loss differs from the golden at step 7" in printed
    assert str(compare(golden, run)) + "\n" == printed
    with pytest.raises(AssertionError) as raised:
        assert_matches(golden, run)
    assert str(raised.value) + "\n" == printed


def test_checks_set_the_rules_and_metrics_narrow_them():
    golden, run = {"loss": LOSS, "grad_norm": LOSS}, {"loss": WRONG, "grad_norm": LOSS}
    assert_matches(golden, run, checks={"loss": {"rel_tol": 0.01}})
    assert_matches(golden, run, checks={"*": {"rel_tol": "1%"}})
    assert_matches(golden, run, metrics=["grad_norm"])
    assert not compare(golden, run, checks={"loss": {"rel_tol": 1e-5}}).passed


@pytest.mark.parametrize(
    "run",
    [{}, {"loss": {}}, {"los": LOSS}, {"loss": list(LOSS.values())[:5]}, {"loss": LOSS | {3: math.nan}}],
)
def test_a_run_that_is_empty_short_or_not_finite_fails(run):
    assert not compare({"loss": LOSS}, run).passed


def test_an_empty_golden_does_not_pass():
    with pytest.raises(InputError, match="the golden has no metric"):
        assert_matches({}, {"loss": LOSS})


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (dict(checks={"loss": {"reltol": 0.1}}), "Did you mean 'rel_tol'?"),
        (dict(checks={"loss": {"rel_tol": object()}}), "not plain data"),
        (dict(metrics=[]), "nothing would be compared"),
        (dict(run={"loss": [None]}), "the run's 'loss' cannot be read"),
        (dict(run={"loss": 3.0}), "the run's 'loss' cannot be read"),
        (dict(run={"loss": {1: "high"}}), "no number"),
        (dict(run={"loss": {1: 2, "a": 3}}), "mixes steps and labels"),
        (dict(run="no such file"), "no such file"),
        (dict(run=[3, 2, 1]), "'run' cannot be a list"),
        (dict(golden=None), "'golden' cannot be a NoneType"),
        (dict(run={1: [2]}), "has 1 in place of a name"),
        (dict(metrics=5), "has 5 in place of a name"),
        (dict(run={"loss": [10**400]}), "the run's 'loss' cannot be read"),
        (dict(run="x" * 5000), "no usable path"),
        (dict(run="a\0b"), "no usable path"),
    ],
)
def test_bad_input_raises_a_typed_error(arguments, words):
    with pytest.raises(InputError) as raised:
        compare(**{"golden": {"loss": LOSS}, "run": {"loss": LOSS}} | arguments)
    assert words in str(raised.value)


def test_jobs_have_the_fields_of_the_list_command(root, monkeypatch):
    from click.testing import CliRunner

    from ci_gen.cli.main import cli

    assert list_jobs(REPO)
    monkeypatch.chdir(REPO)
    jobs = list_jobs(REPO, scope="mr")
    listed = json.loads(CliRunner().invoke(cli, ["list", "--scope", "mr", "--format", "json"]).stdout)
    assert listed and [dict(job) for job in jobs] == listed
    assert jobs[0].id == listed[0]["id"]
    with pytest.raises(InputError, match="mr"):
        list_jobs(REPO, scope="nr")
