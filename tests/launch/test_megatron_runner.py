"""A stand-in for Megatron-LM's runner, written from what the real one did at d98e8a6."""

import json
import subprocess
import threading

import pytest

from tests.clusters.harness import until
from tests.projects import CASE, JOB, calls, flat, make_project, result, stand_in
from tests.support import CI_GEN, commit_all, git, write_files

CONFIG = f"{CASE}/model_config.yaml"
GOLDEN = f"{CASE}/golden_values_dev_dgx_h100.json"
BASELINES = f"{CASE}/baseline_values.json"

# It rewrites the model config, leaves a copy of it, compares after each repeat, and stops at the first failure.
RUNNER = r"""
import json, os, pathlib, sys, yaml

env = os.environ
config, golden, out = (pathlib.Path(env[name]) for name in ("PARAMS", "GOLDEN", "OUT"))
settings = yaml.safe_load(config.read_text())
mode = settings.get("MODE", "pretraining")
if mode == "pretraining":
    settings["MODEL_ARGS"]["--exit-interval"] = 10
if env["ENABLE_LIGHTWEIGHT_MODE"] == "true":
    settings.setdefault("ENV_VARS", {})["SKIP_PYTEST"] = 1
config.write_text(yaml.safe_dump(settings))
config.with_name(config.name + ".tmp").write_text("")
value, time = float(env.get("VALUE", 1)) / 3, float(env.get("TIME", 1))

def reject(line, code=1):
    print(line)
    sys.exit(code)

for repeat in range(1, int(env["N_REPEAT"]) + 1):
    if env.get("CRASH") == str(repeat):
        reject("RuntimeError: the trainer broke\nTraining failed. Aborting.")
    if mode == "pretraining":
        resumes = settings.get("TEST_TYPE") == "ckpt-resume"
        for part, first in (("tensorboard/run_1", 1), ("tensorboard/run_2", 6)) if resumes else ((".", 1),):
            rows = [{"step": step, "lm loss": value, "iteration-time": time} for step in range(first, 11)]
            (out / str(repeat) / part).mkdir(parents=True)
            (out / str(repeat) / part / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    elif mode == "inference":
        (out / golden.name).write_text(json.dumps({"0": {"logprobs": [value]}, "throughput": [1, 1 / time]}))
    else:
        (out / "perf_results").mkdir()
        (out / "perf_results/results.json").write_text(json.dumps({"batch_1": {"throughput": value / time}}))
    if "SKIP_PYTEST" in settings.get("ENV_VARS", {}):
        break
    if not golden.exists():
        if mode == "rl":
            reject(f"[run_perf_test] error: no baseline_values.json at {golden}.", 3)
        reject(f"E   FileNotFoundError: [Errno 2] No such file or directory: '{golden}'")
    known = json.loads(golden.read_text())
    if mode == "pretraining":
        loss, seconds = (known[name]["values"]["10"] for name in ("lm loss", "iteration-time"))
        if loss != round(value, 5) or abs(time / seconds - 1) > float(env.get("LIMIT", 0.05)):
            reject("FAILED tests/functional_tests/python_test_utils/test_pretraining_regular_pipeline.py::test")
    elif mode == "inference":
        if known["0"]["logprobs"] != [value] or abs(known["throughput"][1] * time - 1) > 0.05:
            reject("FAILED tests/functional_tests/python_test_utils/test_inference_regular_pipeline.py::test")
    elif abs(known["h100"]["batch_1"]["throughput"] * time / value - 1) > 0.05:
        reject("REGRESSION: one or more metrics outside tolerance")
"""
FUNCTIONAL = f"""
script: |
  GOLDEN_VALUES_PATH=./{CASE}/golden_values_{{environment}}_{{platforms}}.json
  PARAMS={CONFIG} GOLDEN=$GOLDEN_VALUES_PATH OUT={{assets_dir}} N_REPEAT={{n_repeat}} python runner.py
"""
PERF = f"""
script: |
  RESULTS_ROOT={{assets_dir}}/perf_results
  PARAMS={CONFIG} GOLDEN={CASE}/baseline_value's'.json OUT={{assets_dir}} N_REPEAT=1 python runner.py
"""
TRAINING = "MODEL_ARGS:\n    --train-iters: 10\n\nMETRICS: [lm loss, iteration-time]\n"
KINDS = {
    "regular": (TRAINING, FUNCTIONAL, GOLDEN),
    "resume": (TRAINING + "TEST_TYPE: ckpt-resume", FUNCTIONAL, GOLDEN),
    "inference": ("MODE: inference\nMETRICS: [logprobs, throughput]", FUNCTIONAL, GOLDEN),
    "perf": ("MODE: rl\nMETRICS: [throughput]", PERF, BASELINES),
}
each_kind = pytest.mark.parametrize("kind", KINDS)


@pytest.fixture
def run(root, cli, monkeypatch):
    def launch(*flags, **env):
        with monkeypatch.context() as patch:
            for name, value in env.items():
                patch.setenv(name, value)
            return cli("launch", "--n-repeat", "2", *flags)

    return launch


@pytest.fixture
def new_test(root, monkeypatch):
    stand_in(root.parent / "bin", monkeypatch, {"nvidia-smi": "echo NVIDIA H100 80GB HBM3"})

    def make(kind="regular"):
        model_config, spec, _ = KINDS[kind]
        make_project(root, model_config, spec, "gpus: 1", golden=False)
        write_files(root, {"runner.py": RUNNER})
        commit_all(root)

    return make


@pytest.fixture
def accepted(root, new_test, run, cli):
    def make(kind="regular"):
        new_test(kind)
        assert run().code == 1 and cli("golden", "accept").code == 0
        commit_all(root)

    return make


@pytest.mark.slow
@each_kind
def test_a_new_test_gets_the_golden_that_the_runner_reads(root, new_test, run, cli, kind):
    new_test(kind)
    assert run().code == 1 and result(root)["cause"] == "missing_golden"
    assert cli("golden", "accept").code == 0
    assert run().code == 0 and result(root)["compared"]
    assert git(root, "status", "--porcelain") == f"?? {KINDS[kind][2]}"


@pytest.mark.slow
@each_kind
@pytest.mark.parametrize("change", [{"VALUE": "0.9"}, {"TIME": "0.9"}], ids=["other values", "a speed-up"])
def test_a_change_that_the_runner_rejects_is_red_until_accepted(root, accepted, run, cli, kind, change):
    accepted(kind)
    assert run(**change).code == 1 and result(root)["accept"]
    assert cli("golden", "accept").code == 0
    assert run(**change).code == 0
    assert git(root, "status", "--porcelain") == f"M {KINDS[kind][2]}"


@pytest.mark.slow
def test_a_stricter_comparer_is_named(root, accepted, run):
    accepted()
    assert run(TIME="1.02", LIMIT="0.01").code == 1
    assert "own comparison failed: FAILED tests/" in result(root)["reason"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["regular", "inference"])
def test_a_crash_after_a_complete_repeat_takes_force(root, accepted, run, cli, kind):
    accepted(kind)
    assert run(CRASH="2", TIME="0.99").code == 3 and result(root)["accept"] is None
    refused = cli("golden", "accept", JOB)
    assert refused.code == 1 and "--force" in refused.err and not git(root, "status", "--porcelain")
    assert cli("golden", "accept", JOB, "--force", "--metric", "*").code == 0
    assert git(root, "status", "--porcelain")


@pytest.mark.slow
@each_kind
def test_a_new_test_that_crashes_has_nothing_to_accept(new_test, run, cli, kind):
    new_test(kind)
    assert run(CRASH="1").code == 3
    assert cli("golden", "accept", "--force").code == 1


@pytest.mark.parametrize(
    ("at_end", "steps", "code"),
    [("exit 1", "10", 1), ("exit 1", "6", 3), ("exit 139", "10", 3), ("echo ValueError: x; exit 1", "10", 3)],
)
def test_with_no_golden_a_silent_script_must_have_run_to_its_end(launch, monkeypatch, at_end, steps, code):
    monkeypatch.setenv("AT_END", at_end)
    monkeypatch.setenv("STEPS", steps)
    spec = "script: OUTPUT_PATH={assets_dir} CHECKPOINT_SAVE_PATH={artifacts_dir} bash train.sh"
    assert launch(spec=spec, model_config="TRAIN_STEPS: 10", golden=False).code == code


@pytest.mark.slow
def test_repeats_that_overwrite_one_file_are_counted(root, accepted, run):
    accepted("inference")
    assert "ci-gen saw 1 of 2 repeats" in flat(run().out) and result(root)["n_repeat"] == 1


@pytest.mark.slow
@pytest.mark.parametrize(("setting", "value"), [("2", 0.33), ("full", 1 / 3)])
def test_precision_is_a_setting(root, new_test, run, cli, setting, value):
    new_test()
    write_files(root, {"ci-gen.yaml": f"CHECKS: {{lm loss: {{precision: {setting}}}}}"})
    assert run().code == 1 and cli("golden", "accept").code == 0
    assert json.loads((root / GOLDEN).read_text())["lm loss"]["values"]["1"] == value


@pytest.mark.slow
def test_a_lightweight_run_does_not_switch_off_the_next_comparison(root, accepted, run):
    accepted()
    assert run("--enable-lightweight-mode").code == 0 and not git(root, "status", "--porcelain")
    assert run(VALUE="1.5").code == 1


HOLDING = f"""
script: |
  if [[ $ENABLE_LIGHTWEIGHT_MODE == true ]]; then
    echo 'ENV_VARS: {{{{SKIP_PYTEST: 1}}}}' >> {CONFIG}
    touch "$SIGNALS/began"; until [[ -e $SIGNALS/go ]]; do sleep 0.05; done
  fi
  ! grep -q SKIP_PYTEST {CONFIG} || [[ $ENABLE_LIGHTWEIGHT_MODE == true ]]
  OUTPUT_PATH={{assets_dir}} CHECKPOINT_SAVE_PATH={{artifacts_dir}} bash train.sh
"""


def test_the_users_edit_stays_and_the_runners_never_reaches_the_checkout(root, run, tmp_path):
    make_project(root, "METRICS: [lm loss]\n", HOLDING)

    def meanwhile():
        until((tmp_path / "began").exists)
        (root / CONFIG).write_text("# mine\n" + (root / CONFIG).read_text())
        (tmp_path / "go").touch()

    threading.Thread(target=meanwhile).start()
    outcome = run("--enable-lightweight-mode", SIGNALS=str(tmp_path))
    assert "model_config.yaml changed while the job ran" in flat(outcome.out)
    assert (root / CONFIG).read_text() == "# mine\nMETRICS: [lm loss]\n"


@pytest.mark.slow
def test_one_jobs_edit_reaches_no_other_job_of_the_test_case(root, run, tmp_path, monkeypatch):
    monkeypatch.setenv("SIGNALS", str(tmp_path))
    make_project(root, "METRICS: [lm loss]\n", HOLDING, row="seed: [1, 2]")
    launcher = subprocess.Popen(
        [CI_GEN, "launch", "*=1", "--enable-lightweight-mode"], stdout=subprocess.DEVNULL
    )
    try:
        until((tmp_path / "began").exists)
        assert run("*=2", SHIFT="1").code == 1
    finally:
        (tmp_path / "go").touch()
    assert launcher.wait() == 0
    assert (root / CONFIG).read_text() == "METRICS: [lm loss]\n"


@pytest.mark.parametrize("way", ["another name of the checkout", "a path in a file"])
def test_a_script_that_leaves_its_copy_cannot_switch_off_the_next_comparison(root, run, tmp_path, way):
    (tmp_path / "opt").symlink_to(root)
    enter = f"cd {tmp_path}/opt" if way == "another name of the checkout" else ". ./enter.sh"
    make_project(root, "METRICS: [lm loss]\n", HOLDING.replace("  if [[", f"  {enter}\n  if [[", 1))
    write_files(root, {"enter.sh": f"cd {tmp_path}/opt"})
    (tmp_path / "go").touch()
    before = (root / CONFIG).stat().st_mtime_ns
    assert run("--enable-lightweight-mode", SIGNALS=str(tmp_path)).code == 0
    assert (root / CONFIG).read_text() == "METRICS: [lm loss]\n"
    was_edited = (root / CONFIG).stat().st_mtime_ns != before
    assert was_edited == (way == "a path in a file")


def test_a_scripts_copy_shows_the_files_that_git_ignores(root, cli):
    script = "script: test $(cat data/tokens lib/built.so | wc -l) = 2 && git rev-parse HEAD && touch litter"
    make_project(root, "TEST_TYPE: smoke", script)
    write_files(
        root, {".gitignore": "data/\n*.so", "data/tokens": "1\n", "lib/built.so": "1\n", "lib/a.c": ""}
    )
    commit_all(root)
    assert cli("launch").code == 0
    assert not git(root, "status", "--porcelain") and not (root / "results/.code").exists()
    assert (root / "data/tokens").exists()


WHOLE = "platforms: {dgx_h100: {whole_node_gpus: 8}}"


@pytest.mark.parametrize(("row", "given", "asked"), [("gpus: 1", 8, 1), ("", 8, 8), ("gpus: 0", 0, 0)])
def test_a_whole_node_gives_its_gpus_and_costs_them(root, cli, monkeypatch, row, given, asked):
    monkeypatch.setenv("CALLS", str(root / "calls.txt"))
    make_project(root, "TEST_TYPE: smoke", 'script: echo $GPUS_PER_NODE {gpus} > "$CALLS"', row, WHOLE)
    assert cli("list", "--format", "json").json[0]["gpu_hours"] == given / 2
    assert cli("launch").code == 0 and calls(root) == [f"{given} {asked}"]


def test_a_row_cannot_ask_for_more_than_a_node_has(root, cli):
    make_project(root, row="gpus: 9", config=WHOLE)
    outcome = cli("launch")
    assert outcome.code == 2 and "recipes/gpt.yaml:5: the row asks for 9 GPUs" in outcome.err


@pytest.mark.parametrize(
    "sizes",
    [
        "MODEL_ARGS: {--tensor-model-parallel-size: 4, --pipeline-model-parallel-size: 2}",
        "MODEL_ARGS: {--expert-model-parallel-size: 8}",
        "DP: 8",
    ],
)
def test_lint_reports_parallel_sizes_that_do_not_fit(root, cli, sizes):
    make_project(root, sizes, "script: x", "gpus: 4")
    assert "needs a multiple of 8 ranks" in cli("lint").out
    write_files(root, {"ci-gen.yaml": WHOLE})
    assert cli("lint").out == "No problems found.\n"


DISPOSABLE = "clusters: {local: {type: local, disposable: true}}"


@pytest.mark.parametrize(
    ("line", "more", "is_refused"),
    [
        ("true", "build: x", True),
        ("true", "script_setup: x", True),
        ("false && pip install einops", "", True),
        ("false && apt-get -y install git", "", True),
        ("false && mkdir -p /opt/code", "", True),
        ("false && cp -r . /opt/code", "", True),
        ("false && cp /opt/code/data .", "", False),
        ("false && pip install --target $WORKSPACE_PATH einops", "", False),
        ("false && python -m venv env && env/bin/pip install einops", "", False),
    ],
)
def test_a_script_for_a_container_runs_on_a_bare_host_only_if_that_is_disposable(
    root, cli, line, more, is_refused
):
    make_project(root, "TEST_TYPE: smoke", f"script: {line} || true\n{more}")
    outcome = cli("launch")
    assert (outcome.code, "was written for a container" in outcome.err) == (2 * is_refused, is_refused)


def test_on_a_disposable_host_it_still_gets_a_scratch_home(root, cli, monkeypatch):
    write_files(root, {"home/.netrc": "machine example.com"})
    monkeypatch.setenv("HOME", str(root / "home"))
    make_project(
        root, "TEST_TYPE: smoke", 'script: rm -f "$HOME/.netrc" ~/.netrc\nbuild: x', config=DISPOSABLE
    )
    assert cli("launch").code == 0 and (root / "home/.netrc").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cluster", "name"), [("{type: local}", "eos"), ("{type: local, env: {CLUSTER: x}}", "x")]
)
def test_a_golden_can_be_named_by_the_cluster(root, new_test, run, cli, cluster, name):
    new_test()
    recipe = root / "recipes/gpt.yaml"
    recipe.write_text(recipe.read_text().replace("_{platforms}", "_$CLUSTER"))
    write_files(
        root, {"ci-gen.yaml": f"platforms: {{dgx_h100: {{cluster: eos}}}}\nclusters: {{eos: {cluster}}}"}
    )
    assert run().code == 1 and cli("golden", "accept").code == 0 and run().code == 0
    assert result(root)["golden"] == f"{CASE}/golden_values_dev_{name}.json"
    (root / CASE / "golden_values_dev_other.json").write_text((root / result(root)["golden"]).read_text())
    assert cli("lint").out == "No problems found.\n"


def test_recipes_of_other_eras_load(root, cli):
    make_project(root, config="recipes: t/*/*recipes\nimages: {pyt: 'mine:1'}", spec="script: x\nbuild: pyt")
    text = (root / "recipes/gpt.yaml").read_text() + "launchers:\n  type:slurm: {ntasks_per_node: '{gpus}'}\n"
    assert "no recipes folder t/*/*recipes" in cli("list").err
    write_files(root, {"t/functional/jet_recipes/gpt.yaml": text})
    assert "image: mine:1" in cli("show").out
