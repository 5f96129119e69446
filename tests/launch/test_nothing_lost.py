"""A refused launch loses no values, a result holds no secret, and ci-gen's own failure is never exit 1."""

import pytest

from tests.projects import GOLDEN, JOB, make_project, result

WITH_TOKEN = "command: bash train.sh\nsecrets: [MY_TOKEN]"
SECRET = 'made-up-"0123456789' * 6


@pytest.mark.parametrize("shift", [0, 1])
def test_a_refused_launch_keeps_the_values_but_no_pass(root, cli, monkeypatch, shift):
    make_project(root, f"ENV_VARS: {{SHIFT: {shift}}}", spec=WITH_TOKEN)
    monkeypatch.setenv("MY_TOKEN", SECRET)
    assert cli("launch").code == shift
    monkeypatch.delenv("MY_TOKEN")
    assert cli("launch").code == 2
    assert cli("report").code == 1
    assert ("differs" in cli("report").out) == bool(shift)
    (root / GOLDEN).unlink()
    assert cli("golden", "accept", JOB).code == 0
    assert str(99 + shift) in (root / GOLDEN).read_text()


def test_a_secret_that_a_message_quotes_is_hidden_even_if_it_is_escaped_or_cut(root, cli, monkeypatch):
    make_project(root, spec=WITH_TOKEN)
    (root / "train.sh").write_text(
        r'''echo "{\"step\": 1, \"lm loss\": \"401 for ${MY_TOKEN//\"/\\\"}\"}" >"$OUTPUT_PATH/metrics.jsonl"'''
    )
    monkeypatch.setenv("MY_TOKEN", SECRET)
    outcome = cli("run")
    assert outcome.code == 1 and "401 for ***" in result(root)["reason"]
    for text in (outcome.text, str(result(root)), cli("report", "--format", "html").out):
        assert "made-up" not in text and "01234" not in text


@pytest.mark.parametrize(
    ("error", "words"),
    [(MemoryError, "out of memory"), (RecursionError, "out of stack"), (KeyError, "a bug in ci-gen")],
)
def test_an_unexpected_error_is_a_message_and_exit_70(root, cli, monkeypatch, error, words):
    def fail(*_):
        raise error(SECRET)

    make_project(root)
    monkeypatch.delenv("CI_GEN_TRACEBACK")
    monkeypatch.setattr("ci_gen.launch.measure.run_attempts", fail)
    outcome = cli("run")
    assert outcome.code == 70 and words in outcome.err
    assert "Traceback" not in outcome.text and SECRET not in outcome.text
