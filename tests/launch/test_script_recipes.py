"""Recipes in Megatron-LM's form, whose script owns its phases."""

import json
import subprocess

import pytest

from ci_gen.base.errors import InputError
from ci_gen.runscript.quoting import fill_script
from tests.projects import calls, make_project, result
from tests.support import write_files

# Like Megatron-LM's runner: a folder for each repeat, and the first failure ends it.
RUNNER = """
script: |
  for ((REPEAT = 1; REPEAT <= ${{COUNT:-{n_repeat}}}; REPEAT++)); do
    for RUN_NUMBER in ${{RUNS:-1}}; do
      export REPEAT RUN_NUMBER OUTPUT_PATH="{assets_dir}/$REPEAT${{RUNS:+/tensorboard/run_$RUN_NUMBER}}"
      export CHECKPOINT_SAVE_PATH={artifacts_dir}/$REPEAT CHECKPOINT_LOAD_PATH='{artifacts_dir}'/$REPEAT
      mkdir -p "$OUTPUT_PATH"
      ((RUN_NUMBER == 1)) || echo 5 > "$CHECKPOINT_LOAD_PATH/latest_checkpointed_iteration.txt"
      bash train.sh
    done
  done
"""
ONE_RUN = "script: OUTPUT_PATH={assets_dir} CHECKPOINT_SAVE_PATH={artifacts_dir} bash train.sh"


@pytest.fixture
def script(launch, monkeypatch, root):
    monkeypatch.setenv("CALLS", str(root / "calls.txt"))

    def run(*flags, spec=RUNNER, settings=None, **env):
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        return launch(*flags, spec=spec, **(settings or {}))

    return run


@pytest.mark.parametrize("spec", [RUNNER, ONE_RUN], ids=["the script repeats", "ci-gen repeats"])
def test_five_repeats_are_five_runs_of_a_script(script, root, spec):
    assert script("--n-repeat", "5", spec=spec).code == 0
    assert [call.split()[0] for call in calls(root)] == [f"repeat={n}" for n in range(1, 6)]
    assert len(result(root)["candidates"]) == 5


@pytest.mark.slow
def test_what_a_script_writes_into_its_code_reaches_no_other_job(root, cli):
    spec = f"""
        script: |
          [[ {{size}} == b ]] || echo 'export SHIFT=0' >> knob.sh
          . ./knob.sh
          ls -d "$PWD"/../*size* > {{assets_dir}}/copies
          {ONE_RUN.removeprefix("script: ")}
        """
    make_project(root, spec=spec, row="size: [a, b]")
    write_files(root, {"knob.sh": "export SHIFT=5\n"})
    assert cli("run", "--scope", "mr", "-j", "1").code == 1
    statuses = [result(root, f"gpt.tiny.dev.dgx_h100.size@{size}")["status"] for size in "ab"]
    assert statuses == ["passed", "failed"] and (root / "knob.sh").read_text() == "export SHIFT=5\n"
    # The first job's copy was gone when the second began.
    assert [len(file.read_text().splitlines()) for file in root.glob("results/**/copies")] == [1, 1]


def test_a_script_that_drops_repeats_fails(script, root):
    assert script("--n-repeat", "5", COUNT="1").code == 1
    assert "(repeat 2 of 5)" in result(root)["reason"]


def test_a_count_in_the_model_config_that_the_script_follows_is_noted(script, root):
    assert script("--n-repeat", "5", COUNT="1", settings={"env": {"N_REPEAT": "1"}}).code == 0
    assert "it ran 1 instead of 5 repeats" in result(root)["notes"][0]


def test_repeats_beyond_that_count_are_judged_if_they_ran(script):
    each_step = "((REPEAT < 3)) || loss=NaN"
    assert script("--n-repeat", "3", EACH_STEP=each_step, settings={"env": {"N_REPEAT": "1"}}).code == 1


def test_a_script_that_crashes_after_a_mismatch_cannot_be_accepted(script, cli):
    assert script("--n-repeat", "2", SHIFT="1", EACH_STEP="((REPEAT == 1 || step < 4)) || exit 139").code == 1
    assert cli("golden", "accept").code == 1


def test_a_crash_in_a_resume_test_with_no_golden_is_no_mismatch(script):
    settings = {"model_config": "TEST_TYPE: ckpt-resume\nRESUME_STEP: 5", "golden": False}
    crash = "((REPEAT == 1 || step < 4)) || exit 139"
    assert script("--n-repeat", "2", RUNS="1 2", EACH_STEP=crash, settings=settings).code == 3


@pytest.mark.parametrize(
    ("model_config", "at_end", "code"),
    [
        ("EXPECT_FAILURE: {exit_code: 16}", "exit 16", 0),
        ("EXPECT_FAILURE: {exit_code: 16}", "true", 1),
        ("TEST_EVALUATION: xpass", 'rm "$OUTPUT_PATH/metrics.jsonl"', 1),
        ("EXPECT_LOG: starting", "true", 3),
        ("EXPECT_LOG: starting", "echo starting", 0),
        ("STEPS: {check: {COMMAND: exit 1}}", "true", 2),
        ("STEPS: {check: {}, train: {}}", "true", 2),
        ("METRIC_SOURCE: {format: megatron}", "true", 2),
    ],
)
def test_what_a_model_config_asks_of_a_script_is_done_or_refused(script, model_config, at_end, code):
    assert script("--n-repeat", "2", AT_END=at_end, settings={"model_config": model_config}).code == code


@pytest.mark.slow
def test_a_script_that_exits_zero_is_still_judged(script):
    assert script(SHIFT="1").code == 1
    assert script(spec="script: 'true'").code == 1


@pytest.mark.slow
def test_a_failed_script_with_complete_wrong_values_is_a_regression_with_a_candidate(script, root, cli):
    assert script("--n-repeat", "3", SHIFT="1", AT_END="exit 1").code == 1
    assert result(root)["candidates"] == ["candidate-1.json"]
    assert cli("golden", "accept").code == 0
    assert script(SHIFT="1", AT_END="true", settings={"golden": False}).code == 0


@pytest.mark.parametrize(
    "env",
    [{}, {"SHIFT": "1", "STEPS": "6"}, {"EACH_STEP": "loss=NaN"}],
    ids=["right numbers", "cut short", "not finite"],
)
def test_any_other_failed_script_has_crashed(script, root, cli, env):
    assert script(AT_END="exit 1", **env).code == 3
    assert result(root)["accept"] is None and cli("golden", "accept").code == 1
    assert cli("golden", "accept", "--force").code == (1 if env else 0)


@pytest.mark.slow
def test_the_resumed_run_of_a_script_is_judged(script, root):
    settings = {"model_config": "TEST_TYPE: ckpt-resume\nMODEL_ARGS: {--train-iters: 10}"}
    assert script(settings=settings).code == 1  # it made no second run
    assert script(settings=settings, RUNS="1 2").code == 0
    assert script(settings=settings, RUNS="1 2", IGNORE_CHECKPOINT="1").code == 1
    assert "did not resume" in result(root)["reason"]


@pytest.mark.slow
def test_checkpoint_consistency_is_left_to_the_script(script, root):
    settings = {"model_config": "TEST_TYPE: checkpoint-consistency"}
    assert script(settings=settings).code == 0 and not result(root)["compared"]
    assert script(settings=settings, AT_END="exit 1").code == 3


@pytest.mark.parametrize(
    ("cluster", "runs"),
    [
        ("type: slurm, container: pyxis, run_script_setup: true", True),
        ("type: slurm, container: pyxis", False),
        ("type: slurm, run_script_setup: true", False),
        ("type: local, run_script_setup: true", False),
    ],
)
def test_script_setup_needs_both_consent_and_a_container(launch, cluster, runs):
    spec = "script: main-part\nscript_setup: setup-part\nimage: trainer:1"
    outcome = launch("--dry-run", "--cluster", "c", spec=spec, config=f"clusters: {{c: {{{cluster}}}}}")
    assert "main-part" in outcome.out and ("setup-part" in outcome.out) == runs


@pytest.mark.parametrize(
    ("flags", "image"),
    [
        ((), "registry.example:5000/ci_dev"),
        (("--container-tag", "77"), "registry.example:5000/ci_dev:77"),
        (("--container-image", "other:1", "--container-tag", "2"), "other:2"),
    ],
)
def test_the_image_comes_from_the_build_recipe_or_the_flags(launch, root, cli, flags, image):
    build = "type: build\nspec: {name: pyt-dev, platforms: [linux/amd64], source: {image: 'registry.example:5000/ci_dev'}}"
    write_files(root, {"recipes/_build.yaml": build})
    launch("--dry-run", spec="script: x\nbuild: pyt-{environment}")
    settings = cli("show", "--format", "json", *flags).json["settings"]
    assert [setting["value"] for setting in settings if setting["name"] == "image"] == [image]


AWKWARD = """a b'c"d $(touch owned) `touch owned` $HOME * \\ ; & é #"""


@pytest.mark.parametrize(
    "template",
    [
        "printf %s {v}",
        'printf %s "{v}"',
        "printf %s '{v}'",
        '# it\'s a comment\nprintf %s "$(printf %s {v})"',
        ': "it\'s" \'"\' \\"; printf %s {v}',
        "cat <<END | tr -d '\\n'\n{v}\nEND",
        ": $((1 << 3)); ((2 << (1)))\nprintf %s {v}",
        ": $'it\\'s'; printf %s $'{v}'",
        "cat >/dev/null <<-END\n\tit's\n\tEND\nx=(a); : ${{#x[@]}} <<<a; printf %s {v}",
    ],
)
def test_a_value_stays_text_wherever_its_placeholder_stands(root, template):
    done = subprocess.run(
        ["bash", "-c", fill_script(template, {"v": AWKWARD}, {})], capture_output=True, text=True
    )
    assert done.stdout == AWKWARD and not list(root.iterdir())


@pytest.mark.parametrize(
    "template", ["bash <<'END'\necho {v}\nEND", "echo $(( {v} ))", "cat <<'END'\n{folder}\nEND"]
)
def test_a_placeholder_is_refused_where_its_value_would_not_stay_data(template):
    with pytest.raises(InputError, match="cannot be kept as data"):
        fill_script(template, {"v": AWKWARD}, {"folder": "ci_gen_assets"})
    assert "7" in fill_script(template, {"v": "7", "folder": "7"}, {})


def test_an_awkward_test_name_is_data_in_the_script_and_stays_inside_the_results(root, cli, monkeypatch):
    monkeypatch.setenv("SEEN", str(root / "seen"))
    name = AWKWARD + "/x"
    spec = {
        "model": "m",
        "name": "{test_case}-{gpus}",
        "script": 'printf "%s\\n" {name} "$CI_GEN_TEST_CASE" {{}} >"$SEEN"',
    }
    row = {"test_case": name, "environment": "dev", "scope": "mr", "platforms": "p"}
    recipe = json.dumps({"spec": spec, "products": [row]}, ensure_ascii=False)
    write_files(root, {"recipes/r.yaml": recipe, "ci-gen.yaml": "exit_code_only: ['*']"})
    assert cli("launch", f"m/{name}/dev/p").code == 0
    assert (root / "seen").read_text().splitlines() == [f"{name}-0", name, "{}"]
    assert sorted(path.name for path in root.iterdir()) == ["ci-gen.yaml", "recipes", "results", "seen"]
    assert len(list(root.glob("results/*/result.json"))) == 1
