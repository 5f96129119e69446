"""SAME_AS: one job runs its reference and then itself, and holds the two against each other."""

import json

import pytest

from tests.projects import flat
from tests.support import commit_all, write_files

TRAINER = """
echo "$CI_GEN_TEST_CASE $CI_GEN_TASK" >> calls.txt
((CI_GEN_TASK)) && exit
[[ -z $FAIL ]] || exit 5
for s in {1..20}; do
  echo "{\\"step\\": $s, \\"loss\\": $((${K:-100} * 1000 / s)), \\"step_time\\": $((100 / NNODES))}"
done > "$OUTPUT_PATH/metrics.jsonl"
"""
RECIPE = """
spec: {model: gpt, command: bash train.sh}
products:
  - {test_case: dp1, environment: dev, scope: mr, platforms: cpu, nodes: 1}
  - {test_case: dp2, environment: dev, scope: mr, platforms: cpu, nodes: 2}
"""
JOB = "gpt/dp2/dev/cpu"


@pytest.fixture
def launch_pair(root, cli):
    def run(own="", reference="", *flags):
        configs = {
            "test_cases/gpt/dp1/model_config.yaml": f"METRICS: [loss]\n{reference}",
            "test_cases/gpt/dp2/model_config.yaml": f"SAME_AS: {{test_case: dp1}}\n{own or 'METRICS: [loss]'}",
        }
        write_files(root, {"train.sh": TRAINER, "recipes/gpt.yaml": RECIPE, **configs})
        outcome = cli("launch", JOB, *flags)
        file = root / "results/gpt.dp2.dev.cpu/result.json"
        return outcome, json.loads(file.read_text()) if file.exists() else None

    return run


@pytest.mark.slow
def test_equal_jobs_pass_with_no_golden_and_speed_is_only_shown(root, launch_pair):
    outcome, result = launch_pair("METRICS: [loss, step_time]")
    assert outcome.code == 0 and result["against"] == "gpt/dp1/dev/cpu"
    assert sorted((root / "calls.txt").read_text().splitlines()) == ["dp1 0", "dp2 0", "dp2 1"]
    assert (
        result["verdicts"][1]["metrics"][0]["summary"]
        == "is -50.0% beside the reference job, and is not judged"
    )
    assert not (root / "results/gpt.dp1.dev.cpu").exists()


@pytest.mark.slow
def test_a_speed_that_checks_names_is_judged(launch_pair):
    outcome, _ = launch_pair("METRICS: [loss, step_time]\nCHECKS: {step_time: {better: neither}}")
    assert outcome.code == 1 and "step_time" in outcome.out


@pytest.mark.slow
def test_a_difference_is_red_until_a_rule_allows_it_and_accept_does_not_help(root, cli, launch_pair):
    own = "METRICS: [loss]\nENV_VARS: {K: 101}\n"
    outcome, _ = launch_pair(own)
    assert outcome.code == 1 and "loss differs from the reference job at step 1" in flat(outcome.out)
    assert cli("golden", "accept", JOB, "--force").code == 1 and not list(root.glob("test_cases/*/*/golden*"))
    assert launch_pair(own + "CHECKS: {loss: {rel_tol: 2%}}", "", "--judge-again")[0].code == 0
    assert len((root / "calls.txt").read_text().splitlines()) == 3


def test_a_crash_of_the_reference_is_named_as_its_own(root, launch_pair):
    outcome, result = launch_pair("", "ENV_VARS: {FAIL: 1}")
    assert outcome.code == 3 and result["reason"].startswith("its reference gpt/dp1/dev/cpu: the run exited")
    assert "dp2" not in (root / "calls.txt").read_text()


def test_a_pair_that_would_compare_nothing_is_refused(launch_pair):
    outcome, _ = launch_pair("METRICS: [step_time]")
    assert outcome.code == 2 and "model_config.yaml:1: SAME_AS would compare nothing" in outcome.err


@pytest.mark.slow
@pytest.mark.exhaustive
def test_bisect_finds_where_the_two_parted_and_not_where_both_changed(root, cli, launch_pair):
    launch_pair()
    commits = []
    for own, reference in ((100, 100), (101, 101), (101, 101), (101, 102), (103, 102)):
        configs = {
            "test_cases/gpt/dp1/model_config.yaml": f"METRICS: [loss]\nENV_VARS: {{K: {reference}}}",
            "test_cases/gpt/dp2/model_config.yaml": f"METRICS: [loss]\nENV_VARS: {{K: {own}}}\nSAME_AS: {{test_case: dp1}}",
        }
        write_files(root, configs)
        commits.append(commit_all(root))
    assert cli("bisect", JOB, "--good", commits[0], "--format", "json").json["culprit"] == commits[3]


@pytest.mark.slow
def test_a_job_that_names_only_itself_is_refused(root, cli, launch_pair):
    launch_pair()
    write_files(root, {"test_cases/gpt/dp2/model_config.yaml": "METRICS: [loss]\nSAME_AS: {test_case: dp2}"})
    for outcome in (cli("launch", JOB), cli("lint")):
        assert outcome.code and f"model_config.yaml:2: SAME_AS names {JOB} itself" in flat(
            outcome.text
        ).replace(" error:", "")


@pytest.mark.slow
def test_against_a_base_it_says_that_the_pair_was_not_compared(root, launch_pair):
    launch_pair()
    commit_all(root)
    write_files(root, {"remark.txt": ""})
    outcome, _ = launch_pair("", "", "--against", "HEAD")
    assert outcome.code == 0 and "SAME_AS was not checked" in flat(outcome.out)


@pytest.mark.slow
def test_a_scripts_own_failed_comparison_is_named_and_the_pair_still_decides(root, cli, launch_pair):
    launch_pair()
    script = "script: 'OUTPUT_PATH={assets_dir} bash train.sh; echo Missing golden_values.json; exit 1'"
    write_files(
        root,
        {
            "recipes/gpt.yaml": RECIPE.replace("command: bash train.sh", script).replace(
                "nodes: 2", "nodes: 1"
            )
        },
    )
    outcome = cli("launch", JOB)
    assert outcome.code == 0 and "own comparison with a golden failed" in flat(outcome.out)
    write_files(root, {"train.sh": "[[ $CI_GEN_TEST_CASE == dp1 ]] || K=101" + TRAINER})
    assert cli("launch", JOB).code == 1
