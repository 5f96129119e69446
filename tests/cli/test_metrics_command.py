import shutil

import pytest

from tests.metrics.samples import CSV, JSONL
from tests.projects import CASE, JOB, make_project
from tests.support import write_files

FOLDER = "results/gpt.tiny.dev.dgx_h100"


def table(outcome):
    return [" ".join(line.split()) for line in outcome.out.splitlines()]


def test_a_file_shows_its_source_steps_values_rules_and_what_was_skipped(cli, root):
    write_files(root, {"run.csv": CSV.replace("10.5", "nan")})
    outcome = cli("metrics", "run.csv")
    assert outcome.code == 0
    assert table(outcome)[1:] == [
        "from run.csv (csv)",
        "metric steps values first last rule",
        "lm loss 1 to 2 2 10.8 nan loss: exact; not finite at 2",
        "skipped: run.csv: 'note', where it is not a number",
    ]
    (metric,) = cli("metrics", "run.csv", "--format", "json").json["runs"][0]["metrics"]
    assert (metric["name"], metric["last_step"], metric["first"], metric["last"]) == (
        "lm loss",
        2,
        10.8,
        "nan",
    )


def test_a_pattern_is_tried_on_an_old_log(cli, root):
    config = r"{METRICS: [los, tps], CHECKS: {tps: {rel_tol: 9%}}, METRIC_SOURCE: {pattern: 'l=(?P<loss>\S+) t=(?P<tps>\S+)'}}"
    write_files(root, {"old.log": "it 10 l=2.5 t=7\nit 20 l=2.0 t=8\n", "mc.yaml": config})
    assert (
        "l 10 to 20 2 2.5 2"
        in table(cli("metrics", "old.log", "--pattern", r"it (?P<step>\d+) l=(?P<l>\S+)"))[3]
    )
    text = "\n".join(table(cli("metrics", "old.log", "--model-config", "mc.yaml")))
    for words in ("9% below", "loss 1 to 2 2 2.5 2 not judged", "missing: los. Did you mean 'loss'?"):
        assert words in text
    assert cli("metrics", "old.log", "--pattern", "x(?P<a>1)").code == 2
    assert "the pattern is invalid" in cli("metrics", "old.log", "--pattern", "(").err


def test_a_folder_with_two_runs_shows_each_and_the_error(cli, root):
    write_files(root, {f"out/version_{number}/metrics.jsonl": JSONL for number in (0, 1)})
    outcome = cli("metrics", "out")
    assert (outcome.code, outcome.out.count("10.8"), "is in both" in outcome.out) == (2, 2, True)


@pytest.mark.slow
def test_a_job_is_read_with_its_model_config_as_that_is_now(cli, root):
    make_project(root, "TEST_TYPE: ckpt-resume\nRESUME_STEP: 5\nTRAIN_STEPS: 10")
    assert "no run of the job" in cli("metrics", JOB).err
    assert cli("launch", JOB, "--n-repeat", "2").code == 0
    with (root / CASE / "model_config.yaml").open("a") as file:
        file.write("\nMETRICS: [num-zeros]\n")
    for path in (JOB, FOLDER, f"{FOLDER}/attempt-1/output"):
        runs = cli("metrics", path, "--format", "json").json["runs"]
        assert [run["run"] for run in runs[2:]] == [f"{JOB}, repeat 2", f"{JOB}, repeat 2, resumed"]
        shown = [(metric["name"], metric["judged"], metric["first_step"]) for metric in runs[3]["metrics"]]
        assert shown == [("num-zeros", True, 6), ("lm loss", False, 6)]
    assert FOLDER in cli("metrics", "results").err
    shutil.copytree(FOLDER, "results/other")
    assert "no job of this project" in cli("metrics", "results/other").err


def test_a_jobs_rules_have_its_goldens_noise_band(cli, root):
    make_project(root, "DETERMINISTIC: false", golden=False)
    cli("launch", JOB, "--n-repeat", "2")
    assert "noise band" not in cli("metrics", JOB).out
    cli("golden", "accept")
    assert "noise band of 2 runs" in cli("metrics", JOB).out


def test_a_run_whose_metrics_lie_elsewhere_is_told_the_line_to_add(cli, root):
    make_project(
        root, spec='command: bash train.sh && mv "$OUTPUT_PATH"/metrics.jsonl "$OUTPUT_PATH"/train.jsonl'
    )
    outcome = cli("launch", JOB)
    text = " ".join(outcome.out.split())
    assert (outcome.code, "METRIC_SOURCE: {path: train.jsonl}" in text, "left no metrics" in text) == (
        1,
        True,
        False,
    )
