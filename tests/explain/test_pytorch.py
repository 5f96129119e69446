"""`explain` on real PyTorch trainers. benchmarks/explain.py plants all of the bugs."""

import importlib.util
import json

import pytest

from tests.explain.planted import BUGS, JOB, REFACTORINGS, edit, is_right, make_trainer, measure
from tests.support import exhaustive, unavailable

pytestmark = pytest.mark.real
RESUME = "TEST_TYPE: ckpt-resume\nRESUME_STEP: 3\nRESUME_ARGS: {--from: $RESUME_CHECKPOINT}"


@pytest.fixture(autouse=True)
def needs_torch():
    if not all(map(importlib.util.find_spec, ("torch", "lightning"))):
        unavailable("torch and lightning are not installed; .ci/run installs them")


def explained(cli, *options):
    outcome = cli("explain", JOB, "--format=json", *options)
    assert outcome.code < 2, outcome.err
    return json.loads(outcome.out)


@pytest.mark.parametrize(
    "name",
    [
        "reorder",
        *map(exhaustive, ["renamed scale", "bias", "derivative", "ddp same data", "lightning decay"]),
    ],
)
def test_a_planted_change(root, cli, name):
    change = (BUGS | REFACTORINGS)[name]
    make_trainer(root, change.trainer)
    edit(root, change.edits)
    answer = explained(cli)
    assert is_right(change, answer["first_difference"]), answer
    assert len(answer["coverage"]) == 1 and answer["coverage"][0].startswith("Traced")


@pytest.mark.exhaustive
def test_a_module_whose_forward_is_called_directly_is_named_for_its_own_code(root, cli):
    make_trainer(root, "plain", edits={"x = block(x)": "x = block.forward(x)"})
    edit(root, {"self.key(normed)": "self.key(normed * 1.1)"})
    assert explained(cli)["first_difference"]["name"] == "blocks.0"


@pytest.mark.exhaustive
def test_a_long_run_is_stopped_and_the_size_and_the_hunk_are_right(root, cli, monkeypatch):
    make_trainer(root, "plain")
    monkeypatch.setenv("STEPS", "500")
    edit(
        root,
        {"return scores.softmax(-1) @ value": "return scores.softmax(-1) @ value * 1.03", "tiny": "small"},
    )
    answer = explained(cli, "--hunks")
    assert answer["first_difference"]["size"] == pytest.approx(0.03, rel=1e-3)
    assert [hunk["file"] for hunk in answer["hunks"]] == ["train.py"] and answer["hunks"][0]["start"] > 1
    lengths = [len(path.read_text().splitlines()) for path in root.glob("results/.explain/**/metrics.jsonl")]
    assert sorted(lengths) == [1] * (answer["runs"] - 2) + [8, 8]


@pytest.mark.exhaustive
def test_tracing_leaves_the_weights_as_they_are_and_says_what_was_compiled(root, cli):
    compiled = "model = Model()\nmodel.blocks[1].compile(backend='aot_eager')"
    plain, traced, _ = measure(root, "plain", steps=3, edits={"model = Model()": compiled})
    assert plain["weights"] == traced["weights"]
    assert "note\tcompiled" in next(root.glob("results/.explain/**/*.trace")).read_text()


@pytest.mark.exhaustive
def test_a_job_that_differs_from_itself_is_located(root, cli):
    make_trainer(root, "plain", edits={"** -0.5": "** -0.5 * (1 + os.getpid() / 1e5)"})
    answer = explained(cli)
    assert (answer["reproducible"], answer["first_difference"]["name"]) == (False, "blocks.0.core")


@pytest.mark.parametrize(
    ("line", "state"),
    [
        exhaustive(
            'optimizer.load_state_dict(saved["optimizer"])',
            "the optimizer's state (exp_avg, exp_avg_sq, step)",
        ),
        exhaustive('schedule.load_state_dict(saved["schedule"])', "the learning rate scheduler (lr)"),
        ('torch.set_rng_state(saved["random"])', "the random number generator"),
    ],
)
@pytest.mark.exhaustive
def test_the_state_that_a_resume_lacks_is_named(root, cli, line, state):
    make_trainer(root, "plain", RESUME, edits={line: "pass", "sys.argv[1])": "sys.argv[2])"})
    answer = explained(cli)
    assert answer["compared"] == "resume" and answer["not_restored"].startswith(state)
