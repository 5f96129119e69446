"""An exit code of 0 does not pass a run that crashed, or that never trained."""

import json

import pytest

from tests.makers import entry
from tests.projects import GOLDEN, flat, make_project, result
from tests.support import write_files

TRAIN = """
import json, os, subprocess, sys, threading, traceback
def train():
    with open(os.environ["OUTPUT_PATH"] + "/metrics.jsonl", "w") as file:
        print(json.dumps({"step": 1, "loss": 1}), file=file)
"""
CRASH = "train()\nraise RuntimeError('cannot save')"
TEE = "python train.py 2>&1 | tee /dev/null"


@pytest.fixture
def launch(root, cli):
    def run(program, wrapper=TEE, model_config="METRICS: [loss]", **settings):
        make_project(root, model_config, **settings)
        golden = json.dumps({"loss": entry([1])})
        write_files(root, {"train.py": TRAIN + program, "train.sh": wrapper, GOLDEN: golden})
        return cli("launch")

    return run


@pytest.mark.parametrize(
    ("program", "wrapper"),
    [
        (CRASH, TEE),
        (CRASH, "python train.py; seq 50"),
        (CRASH, "python train.py >/dev/null 2>&1 || true"),
        (CRASH, "PYTHONPATH=. python train.py | cat"),
        (CRASH, "python -c 'import train' | cat"),
        (CRASH, """python -c 'import os; os.system("python train.py")'"""),
        ("sys.excepthook = lambda *_: None\n" + CRASH, TEE),
        ("raise RuntimeError('cannot save')", TEE),
    ],
    ids=[
        "tee",
        "later output",
        "silenced",
        "unobserved",
        "one-liner",
        "child",
        "own hook",
        "before training",
    ],
)
def test_an_uncaught_exception_is_a_crash_whatever_hides_the_exit_code(launch, root, program, wrapper):
    assert launch(program, wrapper).code == 3
    assert "RuntimeError" in result(root)["reason"] and result(root)["accept"] is None


@pytest.mark.parametrize(
    ("program", "wrapper"),
    [
        ("train()\ntry: 1 / 0\nexcept Exception: traceback.print_exc()", TEE),
        ("train()\nthread = threading.Thread(target=lambda: 1 / 0)\nthread.start()\nthread.join()", TEE),
        ("subprocess.run([sys.executable, '-c', '1 / 0'])\ntrain()", TEE),
        ("train()", f"python -c 'import apex' || echo none\n{TEE}"),
        ("train()", f"{TEE}\npython -c 'import apex' 2>/dev/null || echo none"),
        ("train()\nsys.exit()", TEE),
    ],
    ids=["printed", "a thread's", "a helper's", "a probe before", "a quiet probe after", "exit"],
)
def test_a_traceback_that_the_trainer_survived_is_no_crash(launch, program, wrapper):
    assert launch(program, wrapper).code == 0


@pytest.mark.parametrize(
    ("ending", "words"), [("os.kill(os.getpid(), 11)", "Segmentation fault"), ("os.abort()", "Aborted")]
)
def test_a_fatal_signal_after_the_last_step_is_a_crash(launch, root, ending, words):
    assert launch(f"train()\n{ending}").code == 3
    assert words in result(root)["reason"]


def test_a_worker_that_aborts_is_no_crash_if_the_trainer_goes_on(launch):
    assert launch("if not os.fork(): os.abort()\nos.wait()\ntrain()").code == 0


def test_any_tasks_exception_counts(launch, root):
    program = "train() if os.environ['CI_GEN_TASK'] == '0' else 1 / 0"
    assert launch(program, "python train.py 2>/dev/null | cat", row="tasks_per_node: 2").code == 3


@pytest.mark.slow
def test_a_hidden_fault_of_the_cluster_is_retried(launch, root):
    program = (
        "train()\nif 'attempt-1' in os.environ['OUTPUT_PATH']: raise RuntimeError('uncorrectable ECC error')"
    )
    assert launch(program).code == 0 and len(result(root)["attempts"]) == 2


@pytest.mark.parametrize("kind", ["regular", "smoke"])
def test_exiting_with_0_before_training_is_red_and_shows_the_log(launch, kind):
    outcome = launch("print('nothing', 'to load')", model_config=f"METRICS: [loss]\nTEST_TYPE: {kind}")
    assert outcome.code == 1 and "| nothing to load" in flat(outcome.out)


def test_a_smoke_test_that_names_no_metric_need_log_none(launch):
    assert launch("", model_config="TEST_TYPE: smoke").code == 0
