"""--judge-again reads a finished job's files under today's settings."""

import pytest

from tests.projects import CASE, GOLDEN, JOB, calls, make_project, result
from tests.support import commit_all, write_files


@pytest.mark.slow
def test_other_metrics_and_another_source_are_judged_and_accepted_with_no_new_run(root, cli):
    logging = "ENV_VARS: {EACH_STEP: echo step $$step acc 0.$$step}"
    make_project(root, f"METRICS: [los]\n{logging}", golden=False)
    commit = commit_all(root)
    assert cli("run", "--n-repeat", 2).code == 1 and cli("golden", "accept", JOB).code == 1
    source = r"METRIC_SOURCE: {pattern: 'step (?P<step>\d+) acc (?P<acc>\S+)'}"
    write_files(root, {f"{CASE}/model_config.yaml": f"METRICS: [acc]\n{logging}\n{source}"})
    commit_all(root)
    assert cli("run", "--judge-again").code == 1 and result(root)["cause"] == "missing_golden"
    assert cli("golden", "accept").code == 0 and '"acc"' in (root / GOLDEN).read_text()
    outcome = cli("launch", "--judge-again")
    assert outcome.code == 0 and "without a new run" in outcome.out
    assert len(calls(root)) == 2 and (result(root)["commit"], result(root)["n_repeat"]) == (commit, 2)


def test_a_crash_or_no_run_cannot_be_judged_into_a_pass(root, cli):
    make_project(root, "ENV_VARS: {AT_END: exit 1}")
    assert "has no result to judge again" in cli("launch", "--judge-again").err
    assert cli("launch").code == 3
    outcome = cli("launch", "--judge-again")
    assert outcome.code == 2 and "its last run ended as crashed" in outcome.err
    assert result(root)["status"] == "crashed"
