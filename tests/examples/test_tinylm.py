"""The shipped recipes with the NumPy trainer."""

import pytest

from tests.projects import copy_shipped_project, result
from tests.support import commit_all

LOCAL = ("--cluster", "local", "--n-repeat", "1")
NOISY = "gpt/tiny_unordered_sums/dev/dgx_h100"


@pytest.fixture(autouse=True)
def project(root):
    copy_shipped_project(root)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.exhaustive
@pytest.mark.slow
def test_every_shipped_golden_holds(cli):
    outcome = cli("run", "--scope", "nightly,weekly", "--platform", "dgx_h100", "--time-limit", "10m", *LOCAL)
    assert outcome.code == 0 and "11 jobs: 11 passed" in outcome.out


@pytest.mark.slow
def test_a_changed_learning_rate_is_red_until_it_is_accepted(root, cli):
    commit_all(root)
    edit(root / "templates/tinylm.yaml", "--lr: 0.01", "--lr: 0.011")
    job = ("gpt/tiny/dev/dgx_h100", "--scope", "mr", *LOCAL)
    assert cli("run", *job).code == 1
    reason = result(root)["reason"]
    assert reason.startswith("lm loss") and "step 2" in reason
    assert cli("golden", "accept").code == 0
    diff = cli("golden", "diff").out
    assert "test_cases/gpt/tiny/golden_values_dev.json" in diff and "lm loss" in diff
    assert cli("run", *job).code == 0


@pytest.mark.parametrize(
    ("argument", "words"),
    [("--no-load-optim: true", "step 27"), ("--load: {remove: true}", "did not resume from step 25")],
)
@pytest.mark.slow
def test_the_resume_test_catches_a_lost_optimizer_and_a_restart(root, cli, argument, words):
    edit(root / "test_cases/gpt/tiny_resume/model_config.yaml", "MODEL_ARGS:", f"MODEL_ARGS:\n  {argument}")
    assert cli("launch", "gpt/tiny_resume/dev/dgx_h100", "--scope", "mr", *LOCAL).code == 1
    assert words in result(root, "gpt.tiny_resume.dev.dgx_h100")["reason"]


@pytest.mark.parametrize(
    ("correct", "bug"),
    [
        (" + args.weight_decay * weights", ""),
        ("args.adam_beta2**step", "args.adam_beta2 ** (step + 0.1)"),
        ("+ 1e-8", "+ 1e-5"),
    ],
    ids=["weight decay is lost", "bias correction runs ahead", "epsilon is too large"],
)
@pytest.mark.slow
def test_the_noise_band_catches_bugs_that_five_percent_lets_through(root, cli, correct, bug):
    edit(root / "examples/tinylm/train.py", correct, bug)
    model_config = root / "test_cases/gpt/tiny_unordered_sums/model_config.yaml"
    edit(model_config, "DETERMINISTIC: false", "DETERMINISTIC: false\nMETRICS: [lm loss]")
    assert cli("launch", NOISY, *LOCAL).code == 1
    edit(model_config, "{remove: true}", "{rel_tol: 5%}")
    candidate = root / "results/gpt.tiny_unordered_sums.dev.dgx_h100/candidate-1.json"
    golden = model_config.with_name("golden_values_dev.json")
    assert cli("compare", golden, candidate, "--model-config", model_config).code == 0


@pytest.mark.slow
def test_the_nondeterministic_test_really_varies(root, cli):
    cli("launch", NOISY, "--cluster", "local", "--n-repeat", "2")
    first, second = (path.read_text() for path in root.glob("results/*/candidate-*.json"))
    assert first != second
