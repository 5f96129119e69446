"""Places where a file, an argument or a failure could be passed over without a word."""

import json
import shutil

import pytest

from ci_gen.plan.shell_syntax import failure_hiding_operator
from tests.projects import CASE, calls, make_project
from tests.support import write_files


@pytest.mark.slow
def test_each_line_of_an_expected_text_must_be_in_the_log(launch):
    model_config = "EXPECT_LOG: |\n  saved\n  all done\n"
    assert launch(model_config=model_config, env={"AT_END": "echo saved"}).code == 3
    assert launch(model_config=model_config, env={"AT_END": "echo saved; echo all done"}).code == 0


@pytest.mark.slow
def test_arguments_are_not_lost_in_an_inner_shell(launch, root):
    inner, arguments = "command: bash -c 'bash train.sh \"$@\"'", "MODEL_ARGS: {--lr: 1}"
    assert 'Put "$@" where they belong' in launch(spec=inner, model_config=arguments).err
    for spec in (f"{inner} bash", f'{inner} bash "$@"', inner.replace("bash -c", "eval")):
        assert launch(spec=spec, model_config=arguments).code == 0
    assert calls(root) == ["repeat=1 run=1 task=0 --lr 1"] * 3


@pytest.mark.parametrize(
    ("command", "operator"),
    [
        ('train "$@" || true', "||"),
        ('train "$@" >log || echo "it failed"\ncat log', "||"),
        ('train "$@" && echo done\ncp a b', "&&"),
        ('train "$@" && echo done\n', None),
        ('cd src && train "$@"\ncp a b', None),
        ('train "$@" && echo done || exit 1\ncp a b', None),
        ('train "$@" || { cat log; exit 1; }', None),
        ('if ready; then train "$@" && echo done; fi', None),
    ],
)
def test_an_operator_that_hides_the_trainers_failure_is_found(command, operator):
    assert failure_hiding_operator(command) == operator


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"spec": 'command: bash train.sh "$@" || true'}, "gpt.yaml:3: with '||' after it"),
        (
            {"spec": "command: bash train.sh & wait"},
            "gpt.yaml:3: the command puts its trainer in the background",
        ),
        ({"model_config": "TRAIN_STEPS: 20\nMODEL_ARGS: {--trainer.max_steps: 8}"}, "Set 'TRAIN_STEPS: 8'"),
        (
            {"model_config": "TEST_TYPE: ckpt-resume\nTRAIN_STEPS: 20\nMODEL_ARGS: {--logging_steps: 4}"},
            "model_config.yaml:3: with --logging_steps 4, the checkpoint at step 10 cuts",
        ),
        ({"model_config": "MODEL_ARGS_1: {--lr: 1}"}, "model_config.yaml:1: no run gets MODEL_ARGS_1"),
        (
            {"model_config": "TEST_TYPE: ckpt-resume\nTRAIN_STEPS: 10\nMODEL_ARGS: {--out: $OUTPUT_PATH}"},
            "model_config.yaml:1: no argument tells the resumed run",
        ),
    ],
)
def test_lint_and_a_launch_warn_of_it(root, cli, settings, words):
    make_project(root, **settings)
    assert words in cli("lint").out and words in cli("launch", "--dry-run").err


def test_a_model_config_that_another_hides_is_named(root, cli):
    make_project(root)
    write_files(root, {f"{CASE}/model_config.yml": "METRICS: [other]"})
    assert "model_config.yml: it is not read" in cli("lint").out


def test_recipes_behind_a_link_are_read_once_and_a_broken_link_is_an_error(root, cli):
    make_project(root)
    (root / "recipes").rename(root / "vendor")
    (root / "recipes/own").mkdir(parents=True)
    for name, target in {"a": "../vendor", "b": "../vendor", "up": "..", "again": "own"}.items():
        (root / "recipes" / name).symlink_to(target)
    assert len(cli("list", "--format", "json").json) == 1
    (root / "recipes/gone.yaml").symlink_to("../submodule/gone.yaml")
    outcome = cli("list")
    assert outcome.code == 2 and "gone.yaml" in outcome.err


@pytest.mark.parametrize(
    ("value", "arguments"), [("False", "--b False"), ("off", "--b off"), ("on", "--a 1")]
)
def test_a_false_word_is_no_true_condition(launch, root, value, arguments):
    when = "WHEN: [{if: fp8, MODEL_ARGS: {--a: 1}}, {if: not fp8, MODEL_ARGS: {--b: {compute: fp8}}}]"
    launch(model_config=when, row=f"fp8: {value}")
    assert calls(root) == [f"repeat=1 run=1 task=0 {arguments}"]


@pytest.mark.parametrize("name", ["a", "z"])
def test_of_two_results_of_one_second_the_red_one_counts(launch, root, cli, name):
    launch()
    copy = shutil.copytree(root / "results/gpt.tiny.dev.dgx_h100", root / "results" / name) / "result.json"
    copy.write_text(json.dumps(json.loads(copy.read_text()) | {"status": "crashed"}))
    assert cli("report").code == 3
