"""A job ends at a NaN, and with --fail-fast at its first wrong value."""

import pytest

from tests.projects import GOLDEN, JOB, calls, flat, make_project, result
from tests.support import commit_all, write_files

# The trainer would wait here until its time limit.
WAIT = "((step < 6)) || sleep 300"
NAN = "((step != 3)) || loss=NaN"


@pytest.mark.parametrize(
    ("each_step", "flags", "words"),
    [
        (NAN, [], "stopped at step 3: lm loss is NaN"),
        ("((step < 4)) || loss=7", ["--fail-fast"], "stopped at step 4: lm loss differs from the golden"),
    ],
)
def test_a_job_that_must_fail_is_stopped_and_cannot_be_accepted(root, cli, launch, each_step, flags, words):
    outcome = launch(
        *flags, "--n-repeat", 3, env={"EACH_STEP": f"{each_step}; {WAIT}"}, row="time_limit: 100"
    )
    found = result(root)
    assert (outcome.code, found["status"], found["cause"], found["stopped"]) == (
        1,
        "failed",
        "wrong_numbers",
        True,
    )
    assert words in found["reason"] and words.partition(":")[0] in flat(outcome.out)
    assert "a run that was cut short cannot be accepted" in flat(outcome.out)
    assert len(calls(root)) == 1 and not found["candidates"] and not found["accept"]
    before = (root / GOLDEN).read_text()
    assert cli("golden", "accept", JOB, "--force").code == 1 and (root / GOLDEN).read_text() == before


def test_a_nan_in_a_file_stops_a_job_whose_other_metrics_are_printed(root, launch):
    model_config = "METRICS: [lm loss, lr]\nMETRIC_SOURCE: {pattern: 'step (?P<step>\\d+) lr (?P<lr>\\S+)'}"
    each_step = f"echo step $step lr 1; {NAN}; {WAIT}"
    launch(env={"EACH_STEP": each_step}, model_config=model_config, golden=False, row="time_limit: 60")
    assert result(root)["stopped"] and "lm loss is NaN" in result(root)["reason"]


def test_without_the_flag_a_wrong_run_finishes_and_can_be_accepted(cli, launch):
    assert launch(env={"SHIFT": "1", "EACH_STEP": "sleep 0.05"}).code == 1
    assert cli("golden", "accept").code == 0


@pytest.mark.slow
def test_a_healthy_job_has_the_same_verdict_with_the_flag(root, launch):
    settings = dict(
        env={"EACH_STEP": "sleep 0.05; ((step != 2)) || loss=1"},
        model_config="TEST_TYPE: ckpt-resume\nTRAIN_STEPS: 10\nCHECKS: {lm loss: {outliers: 1}}",
    )
    assert launch(**settings).code == 0
    plain = result(root)["verdicts"]
    assert launch("--fail-fast", **settings).code == 0 and result(root)["verdicts"] == plain


def test_a_task_that_is_slow_to_start_does_not_make_the_mean_wrong(root, cli):
    make_project(root, "METRICS: [lm loss]\nMETRIC_SOURCE: {path: rank*.jsonl}", row="nodes: 2")
    trainer = r"""
        sleep $((CI_GEN_TASK * 3))
        for s in {1..10}; do echo "{\"step\": $s, \"lm loss\": $((99 - s + 2 * CI_GEN_TASK))}"; done \
          > "$OUTPUT_PATH/rank$CI_GEN_TASK.jsonl"
    """
    write_files(root, {"train.sh": trainer})
    assert cli("launch", "--fail-fast").code == 0


def test_a_script_recipes_runs_are_followed_too(root, launch):
    spec = (
        "script: mkdir {assets_dir}/1; N={n_repeat} OUTPUT_PATH={assets_dir}/1 EACH_STEP='%s' bash train.sh"
    )
    write_files(root, {"each.sh": f"{NAN}; {WAIT}"})
    spec = spec.replace("%s", ". each.sh").replace("bash", "CHECKPOINT_SAVE_PATH={artifacts_dir} bash")
    assert launch(spec=spec, row="time_limit: 100, n_repeat: 2").code == 1
    assert result(root)["reason"].startswith("stopped at step 3")


@pytest.mark.slow
def test_the_branch_is_stopped_where_it_leaves_the_base(root, cli):
    make_project(root, "ENV_VARS: {EACH_STEP: . each.sh}", row="time_limit: 100, n_repeat: 2", golden=False)
    write_files(root, {"each.sh": ""})
    commit_all(root)
    write_files(root, {"each.sh": f"((step < 4)) || loss=7; {WAIT}"})
    assert cli("launch", "--against", "main", "--fail-fast").code == 1
    assert result(root)["reason"].startswith("stopped at step 4: lm loss differs from the base")


@pytest.mark.slow
def test_a_nan_of_the_base_ends_the_job_too(root, cli):
    make_project(root, "ENV_VARS: {EACH_STEP: . each.sh}", row="time_limit: 100", golden=False)
    write_files(root, {"each.sh": f"{NAN}; {WAIT}"})
    base = commit_all(root)
    write_files(root, {"each.sh": ""})
    assert cli("launch", "--against", "main").code == 1
    assert result(root)["reason"].startswith(f"the base ({base[:10]}): stopped at step 3")


LATE_RANK = """
rank() { sleep $2; for step in 1 2 3; do echo "{\\"step\\": $step, \\"loss\\": $(($1 + ${SHIFT:-0}))}"; done > "$OUTPUT_PATH/rank$1.jsonl"; }
rank 0 0; rank 1 ${LAG:-0}; sleep ${REST:-0}
"""


@pytest.mark.slow
def test_it_waits_for_as_many_ranks_as_the_golden_had(root, cli, monkeypatch):
    make_project(root, "METRICS: [loss]\nMETRIC_SOURCE: {path: 'rank*.jsonl'}", golden=False)
    write_files(root, {"train.sh": LATE_RANK})
    assert cli("launch").code == 1 and cli("golden", "accept").code == 0
    monkeypatch.setenv("LAG", "2.5")
    assert cli("launch", "--fail-fast").code == 0
    for name, value in {"LAG": "0", "SHIFT": "1", "REST": "60"}.items():
        monkeypatch.setenv(name, value)
    assert cli("launch", "--fail-fast").code == 1 and result(root)["stopped"]
