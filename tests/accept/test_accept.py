import json

import pytest

from tests.projects import CASE, GOLDEN, JOB, calls, golden_text, make_project, stand_in
from tests.support import commit_all, write_files

PLATFORM_GOLDEN = f"{CASE}/golden_values_dev_dgx_h100.json"


@pytest.fixture
def ran(root, cli, monkeypatch):
    def run(*flags, project=None, **env):
        make_project(root, **(project or {}))
        with monkeypatch.context() as during:
            for name, value in env.items():
                during.setenv(name, value)
            return cli("run", *flags)

    return run


@pytest.mark.slow
def test_a_change_goes_from_red_to_green_with_one_command_and_no_second_run(ran, root, cli):
    make_project(root)
    commit = commit_all(root)
    assert ran(SHIFT="1").code == 1
    dry = cli("golden", "accept", "--dry-run")
    assert f"would update {GOLDEN}" in dry.out and (root / GOLDEN).read_text() == golden_text()
    accepted = cli("golden", "accept", JOB)
    assert accepted.code == 0 and f"updated {GOLDEN}" in accepted.out and len(calls(root)) == 1
    loss = json.loads((root / GOLDEN).read_text())["lm loss"]
    assert loss["values"]["1"] == 100
    assert loss["origin"].pop("environment")["cpu"]
    assert loss["origin"] == {"commit": commit, "job": JOB, "hardware": "no GPU"}
    assert "lm loss" in cli("golden", "diff").out
    assert ran(SHIFT="1", project={"golden": False}).code == 0


@pytest.mark.slow
def test_values_that_did_not_change_leave_the_file_alone(ran, root, cli):
    ran(project={"golden": False})
    cli("golden", "accept")
    before = (root / GOLDEN).read_bytes()
    commit_all(root)
    assert ran(project={"golden": False}).code == 0
    assert "Nothing to accept" in cli("golden", "accept").out
    assert f"unchanged {GOLDEN}" in cli("golden", "accept", JOB).out
    assert (root / GOLDEN).read_bytes() == before


@pytest.mark.parametrize(
    ("flags", "env", "words"),
    [
        ((), {"SHIFT": "1", "AT_END": "exit 1"}, "the run did not finish"),
        ((), {"EACH_STEP": "((step != 4)) || loss=NaN"}, "step 4"),
        (("--n-repeat", "2"), {"EACH_STEP": "loss=$((loss + REPEAT))"}, "the test is deterministic"),
        (("--enable-lightweight-mode",), {"SHIFT": "1"}, "it measured nothing (lightweight mode)"),
    ],
)
def test_what_nobody_can_intend_is_refused_even_with_force(ran, root, cli, flags, env, words):
    ran(*flags, **env)
    outcome = cli("golden", "accept", JOB, "--force")
    assert outcome.code == 1 and words in outcome.err
    assert (root / GOLDEN).read_text() == golden_text()


def test_a_broken_resume_is_refused(ran, cli):
    ran(project={"model_config": "TEST_TYPE: ckpt-resume\nTRAIN_STEPS: 10"}, IGNORE_CHECKPOINT="1")
    assert "no golden fixes that" in cli("golden", "accept", "--force").err


@pytest.mark.slow
def test_fewer_steps_or_metrics_need_force(ran, root, cli):
    ran(STEPS="8")
    outcome = cli("golden", "accept")
    assert outcome.code == 1 and "fewer steps" in outcome.err and (root / GOLDEN).read_text() == golden_text()
    assert cli("golden", "accept", "--force").code == 0
    assert ran(STEPS="8", project={"golden": False, "model_config": "METRICS: [lm loss]"}).code == 0
    assert "fewer metrics" in cli("golden", "accept", JOB).err
    assert cli("golden", "accept", JOB, "--force").code == 0
    assert list(json.loads((root / GOLDEN).read_text())) == ["lm loss"]


@pytest.mark.parametrize("gpu", ["", "NVIDIA A100-SXM4-80GB"])
def test_a_platforms_golden_is_not_taken_from_other_hardware(ran, root, cli, monkeypatch, gpu):
    stand_in(root / "bin", monkeypatch, {"nvidia-smi": f"echo {gpu}"})
    write_files(root, {PLATFORM_GOLDEN: golden_text()})
    ran(SHIFT="1", project={"row": "gpus: 1"})
    outcome = cli("golden", "accept")
    assert outcome.code == 1 and f"is for dgx_h100, but the run had {gpu or 'no GPU'}" in outcome.err
    assert (root / PLATFORM_GOLDEN).read_text() == golden_text()
    assert cli("golden", "accept", "--force").code == 0


def test_a_first_golden_is_named_for_the_platform_only_if_its_gpus_made_it(ran, root, cli, monkeypatch):
    stand_in(root / "bin", monkeypatch, {"nvidia-smi": "echo NVIDIA H100 80GB HBM3"})
    ran(project={"row": "gpus: 1", "golden": False})
    assert f"created {PLATFORM_GOLDEN}" in cli("golden", "accept").out
    assert json.loads((root / PLATFORM_GOLDEN).read_text())["lm loss"]["origin"]["hardware"].startswith(
        "NVIDIA H100"
    )


@pytest.mark.slow
def test_rows_that_differ_by_a_further_axis_get_goldens_of_their_own(ran, root, cli):
    project = {"spec": "command: SHIFT={size} bash train.sh", "row": "size: [1, 2]", "golden": False}
    ran(project=project)
    assert cli("golden", "accept").code == 0
    assert sorted(path.name for path in (root / CASE).glob("*.json")) == [
        f"golden_values_dev_size={n}.json" for n in (1, 2)
    ]
    assert ran(project=project).code == 0


@pytest.mark.slow
def test_several_repeats_of_a_nondeterministic_test_are_calibrated(ran, root, cli):
    noisy = "loss=$loss.00$REPEAT"
    assert ran("--n-repeat", "3", project={"model_config": "DETERMINISTIC: false"}, EACH_STEP=noisy).code == 0
    assert "Calibrated from 3 runs" in cli("golden", "accept").out
    assert json.loads((root / GOLDEN).read_text())["lm loss"]["noise"]["runs"] == 3
    assert ran(project={"model_config": "DETERMINISTIC: false", "golden": False}, SHIFT="1").code == 1


@pytest.mark.slow
def test_each_platform_keeps_its_part_of_a_baselines_file(root, cli):
    recipe = """
        spec: {model: m, command: 'cp {platforms}.json "$OUTPUT_PATH/perf.json"'}
        products: [{test_case: t, environment: dev, scope: mr, platforms: [x, y]}]
    """
    old = {name: {"batch_1": {"throughput": 100}} for name in "xyz"}
    new = {
        f"{name}.json": json.dumps({"batch_1": {"throughput": value}})
        for name, value in (("x", 50), ("y", 60))
    }
    case = {
        "test_cases/m/t/model_config.yaml": "METRICS: [throughput]",
        "test_cases/m/t/baseline_values.json": json.dumps(old),
    }
    write_files(root, {"recipes/r.yaml": recipe, **new, **case})
    assert (cli("run").code, cli("golden", "accept").code, cli("run").code) == (1, 0, 0)
    stored = json.loads((root / "test_cases/m/t/baseline_values.json").read_text())
    assert [stored[name]["batch_1"]["throughput"] for name in "xyz"] == [50, 60, 100]


def test_goldens_that_the_run_did_not_reach_are_listed_as_possibly_stale(ran, root, cli):
    recipe = "spec: {model: gpt, command: x}\nproducts: [{test_case: big, environment: dev, scope: nightly, platforms: p}]"
    files = {"model_config.yaml": "", "golden_values_dev.json": golden_text()}
    write_files(
        root,
        {"recipes/n.yaml": recipe, **{f"test_cases/gpt/big/{name}": text for name, text in files.items()}},
    )
    ran("--scope", "mr", SHIFT="1")
    assert "test_cases/gpt/big/golden_values_dev.json (--scope nightly)" in cli("golden", "accept").out


def test_with_no_result_there_is_nothing_to_go_on(root, cli):
    make_project(root)
    assert cli("golden", "accept").code == 2
    assert f"Run it first: ci-gen launch {JOB}" in cli("golden", "accept", JOB).err


def test_a_nan_in_a_repeat_that_a_fault_cut_short_is_refused(ran, cli):
    each_step = "((REPEAT == 1)) || { loss=NaN; ((step < 3)) || { echo uncorrectable ECC error; exit 1; }; }"
    ran("--n-repeat", "2", SHIFT="1", EACH_STEP=each_step)
    assert cli("golden", "accept").code == 1


@pytest.mark.slow
@pytest.mark.parametrize("ids", [(), ("gpt/*",)], ids=["the red job", "both"])
def test_a_job_that_parts_from_a_shared_golden_gets_its_own(ran, root, cli, ids):
    assert ran(project={"spec": "command: SHIFT={size} bash train.sh", "row": "size: [0, 1]"}).code == 1
    outcome = cli("golden", "accept", *ids)
    assert outcome.code == 0 and f"created {CASE}/golden_values_dev_size=1.json" in outcome.out
    assert (root / GOLDEN).read_text() == golden_text() and cli("run").code == 0


def test_a_run_on_gpus_leaves_the_golden_that_another_platform_reads(ran, root, cli, monkeypatch):
    stand_in(root / "bin", monkeypatch, {"nvidia-smi": "echo NVIDIA H100 80GB HBM3"})
    cpu = "spec: {model: gpt, command: x}\nproducts: [{test_case: tiny, environment: dev, scope: mr, platforms: cpu}]"
    write_files(root, {"recipes/cpu.yaml": cpu})
    ran(JOB, SHIFT="1", project={"row": "gpus: 1"})
    assert f"created {PLATFORM_GOLDEN}" in cli("golden", "accept").out
    assert (root / GOLDEN).read_text() == golden_text()


@pytest.mark.slow
def test_an_older_commit_is_noted_and_a_metric_that_was_not_kept_is_refused(ran, root, cli):
    commit = commit_all(root)
    ran(SHIFT="1", project={"model_config": "METRICS: [lm loss]"})
    commit_all(root)
    assert f"Measured at commit {commit[:10]}, not at HEAD" in cli("golden", "accept", "--dry-run").out
    write_files(root, {f"{CASE}/model_config.yaml": ""})
    assert "the result has no values of num-zeros" in cli("golden", "accept").err
