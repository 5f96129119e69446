import json

import pytest
import yaml

from tests.projects import CASE, GOLDEN, golden_text, make_project
from tests.support import REPO, write_files

BAD_VALUE = json.dumps(json.loads(golden_text()) | {"lm loss": {"values": {"1": "high"}}})


def codes(outcome):
    return {level: [finding["code"] for finding in found] for level, found in outcome.json.items() if found}


def test_a_sound_project_and_our_own_have_no_findings(root, cli, monkeypatch):
    make_project(
        root,
        "TRAIN_STEPS: 10\nMODEL_ARGS: {--a: 1, --a: 1}",
        row="quarantine: {reason: x, until: 9999-01-01}",
    )
    assert cli("lint").out == "No problems found.\n"
    monkeypatch.chdir(REPO)
    assert cli("lint").out == "No problems found.\n"


@pytest.mark.parametrize(
    ("project", "files", "level", "code"),
    [
        ({"config": "scope: mr"}, {}, "errors", "invalid-file"),
        ({"config": "gitlab: {test_jobs: {'*/dgx_h1000': {resource_group: x}}}"}, {}, "errors", "invalid-file"),
        ({"row": "n_repeat: 0"}, {}, "errors", "invalid-file"),
        ({"model_config": "TEST_TYPE: fast"}, {}, "errors", "invalid-file"),
        ({"model_config": "METRICS: []"}, {}, "errors", "invalid-file"),
        (
            {"model_config": "CLUSTER_OPTIONS: {qoss: x}", "config": "platforms: {dgx_h100: {cluster: c}}\nclusters: {c: {type: slurm}}"},
            {}, "errors", "invalid-file",
        ),
        ({"config": "platforms: {dgx_a100: {}}"}, {}, "errors", "unknown-platform"),
        ({"model_config": "MODEL_ARGS: {--a: 1, --a: 2}"}, {}, "errors", "conflicting-key"),
        ({"row": "model: [gpt, bert]"}, {}, "errors", "missing-test-case"),
        ({}, {GOLDEN: "{}"}, "errors", "unusable-golden"),
        ({}, {GOLDEN: BAD_VALUE}, "errors", "unusable-golden"),
        ({"model_config": "METRICS: [lm loss, iteration-time]"}, {}, "errors", "missing-metric"),
        ({"model_config": "MODEL_ARGS: {--train-iters: 9}"}, {}, "errors", "golden-too-long"),
        ({"row": "quarantine: {reason: flaky, until: 2020-01-01}"}, {}, "errors", "expired-quarantine"),
        ({"config": "platforms: {dgx_h100: {cluster: c}}\nclusters: {c: {type: kubernetes}}"}, {}, "warnings", "cannot-launch"),
        ({"config": "environments: {deb: {}}"}, {}, "warnings", "unused-environment"),
        ({"golden": False}, {}, "warnings", "missing-golden"),
        ({"golden": False}, {f"{CASE}/baseline_values.json": '{"gb200": {"batch_1": {"tps": 1}}}'}, "warnings", "missing-golden"),
        ({"model_config": "MODEL_ARGS: {--train-iters: 11}"}, {}, "warnings", "golden-too-short"),
        ({"model_config": "DETERMINISTIC: false"}, {}, "warnings", "uncalibrated"),
        ({"model_config": "ENV_VARS: {N_REPEATS: 5}"}, {}, "warnings", "repeats-in-config"),
        ({"spec": "command: x\nbuild: pyt-{environment}"}, {}, "warnings", "unknown-build"),
        ({"row": "time_limit: '60,'"}, {}, "warnings", "stray-comma"),
        ({}, {"test_cases/gpt/old/model_config.yaml": ""}, "warnings", "unused-test-case"),
        ({}, {f"{CASE}/golden_values_lts.json": golden_text()}, "warnings", "unused-golden"),
    ],
)  # fmt: skip
def test_each_fault_is_found_alone_with_its_place_and_a_remedy(root, cli, project, files, level, code):
    make_project(root, **project)
    write_files(root, files)
    outcome = cli("lint", "--format", "json")
    assert codes(outcome) == {level: [code]}
    assert outcome.code == (1 if level == "errors" else 0)
    assert outcome.json[level][0]["file"] and outcome.json[level][0]["remedy"]
    assert cli("lint", "--ignore", code).out == "No problems found.\n"


def test_the_config_can_ignore_codes_but_only_known_ones(root, cli):
    make_project(root, golden=False, config="lint: {ignore: [missing-golden]}")
    assert cli("lint").out == "No problems found.\n"
    outcome = cli("lint", "--ignore", "missing-gloden")
    assert outcome.code == 2 and "Did you mean 'missing-golden'?" in outcome.err


def test_long_groups_are_cut_unless_all_are_asked_for(root, cli):
    make_project(root)
    write_files(root, {f"test_cases/old/{n}/model_config.yaml": "" for n in range(10)})
    assert "and 7 more; --all lists them" in cli("lint").out
    assert cli("lint", "--all").out.count("no row uses") == 10


def test_the_pre_commit_hook_calls_lint(root, cli):
    (hook,) = yaml.safe_load((REPO / ".pre-commit-hooks.yaml").read_text())
    make_project(root, row="n_repeat: 0")
    assert cli(*hook["entry"].split()[1:]).code == 1 and hook["pass_filenames"] is False
