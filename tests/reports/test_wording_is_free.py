"""The wording of ci-gen's own messages decides nothing: not the groups, the next steps or the history."""

import hashlib
from dataclasses import replace

import pytest

from ci_gen.history.failure import Failure
from ci_gen.reports.summary import summarize
from ci_gen.results.error_key import error_key
from ci_gen.results.result import Attempt, Cause, Symptom, parse_result
from tests.projects import TRAINER, golden_text
from tests.reports.samples import crashed
from tests.support import write_files

SECOND_REPEAT = "((REPEAT == 2)) && "
MODEL_CONFIGS = {
    # Each pair fails alike, though its reasons differ.
    "exits1": "ENV_VARS: {AT_END: exit 4}",
    "exits2": f"ENV_VARS: {{AT_END: '{SECOND_REPEAT}exit 4; true'}}",
    "error1": "ENV_VARS: {AT_END: 'echo KeyError: /data/a/rank 3; exit 1'}",
    "error2": f"ENV_VARS: {{AT_END: '{SECOND_REPEAT}echo KeyError: /data/b/rank 14 && exit 1; true'}}",
    "shift1": "ENV_VARS: {SHIFT: 1}",
    "shift2": "ENV_VARS: {SHIFT: 2}",
    # Each of these is like no other, though some of the reasons differ only in a number.
    "other-code": "ENV_VARS: {AT_END: exit 5}",
    "other-error": "ENV_VARS: {AT_END: 'echo ValueError: rank 3; exit 1'}",
    "other-key1": "ENV_VARS: {AT_END: 'echo KeyError: train/loss; exit 1'}",
    "other-key2": "ENV_VARS: {AT_END: 'echo KeyError: eval/loss; exit 1'}",
    "other-key3": "ENV_VARS: {AT_END: 'echo KeyError: eval/loss; exit 7'}",
    "other-line1": "ENV_VARS: {AT_END: python checks.py}",
    "other-line2": "ENV_VARS: {AT_END: python checks.py a b}",
    "other-part": "AFTER_SCRIPT: exit 4",
}


def reworded(result):
    """Returns the result with each of ci-gen's own texts replaced by letters that mean nothing."""

    def scrambled(text):
        return hashlib.sha256(text.encode()).hexdigest().translate(str.maketrans("0123456789", "ghijklmnop"))

    verdicts = []
    for verdict in result.verdicts:
        metrics = tuple(replace(metric, summary=scrambled(metric.summary)) for metric in verdict.metrics)
        verdicts.append(replace(verdict, metrics=metrics))
    return replace(
        result,
        reason=scrambled(result.reason),
        notes=tuple(scrambled(note) for note in result.notes),
        attempts=tuple(replace(attempt, detail=scrambled(attempt.detail)) for attempt in result.attempts),
        verdicts=tuple(verdicts),
    )


def groups_and_commands(results):
    found = []
    for group in summarize(results).groups:
        names = sorted(result.id.split("/")[1] for result in group.results)
        found.append((names, [step.command for step in group.next_steps]))
    return sorted(found)


@pytest.mark.slow
def test_groups_commands_and_fingerprints_survive_any_rewording(root, cli):
    files = {
        "train.sh": TRAINER,
        "checks.py": "import sys\nassert len(sys.argv) > 1\nassert len(sys.argv) < 3\n",
        "recipes/gpt.yaml": (
            "spec: {model: gpt, command: bash train.sh, environment: dev, platforms: cpu, n_repeat: 2}\n"
            f"products: [{{scope: mr, test_case: [{', '.join(MODEL_CONFIGS)}]}}]"
        ),
    }
    for name, model_config in MODEL_CONFIGS.items():
        files[f"test_cases/gpt/{name}/model_config.yaml"] = model_config
        files[f"test_cases/gpt/{name}/golden_values_dev.json"] = golden_text()
    write_files(root, files)
    assert cli("run", "--scope", "mr").code == 1
    results = [parse_result(path.read_text()) for path in sorted(root.glob("results/*/result.json"))]

    found = groups_and_commands(results)
    assert [names for names, _ in found] == [
        ["error1", "error2"],
        ["exits1", "exits2"],
        ["other-code"],
        ["other-error"],
        ["other-key1"],
        ["other-key2"],
        ["other-key3"],
        ["other-line1"],
        ["other-line2"],
        ["other-part"],
        ["shift1", "shift2"],
    ]
    others = [reworded(result) for result in results]
    assert groups_and_commands(others) == found
    assert [Failure.of(result) for result in others] == [Failure.of(result) for result in results]


@pytest.mark.parametrize("error_line", ["", "KeyError: 'lr'"])
def test_a_crash_of_the_base_is_not_the_same_error_as_one_of_the_job_itself(error_line):
    own = Attempt(1, Cause.APPLICATION_ERROR, error_line=error_line, symptom=Symptom.EXIT_CODE, exit_code=1)
    of_base = replace(own, in_reference=True)
    assert error_key(crashed(attempts=(own,))) != error_key(crashed(attempts=(of_base,)))


def test_results_of_earlier_releases_have_the_same_error_only_if_their_reasons_are_equal():
    def stored(reason):
        return crashed(reason=reason, attempts=(Attempt(1, Cause.APPLICATION_ERROR, reason),))

    assert error_key(stored("KeyError: 'lr'")) == error_key(stored("KeyError: 'lr'"))
    assert error_key(stored("KeyError: 'lr'")) != error_key(stored("ValueError: bad size"))
