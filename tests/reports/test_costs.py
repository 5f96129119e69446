"""What previews and `diff` say that jobs cost, and what reports take from the history."""

from dataclasses import replace

import pytest

from ci_gen.results.result import Attempt, Cause
from tests.reports.samples import failed, passed, store
from tests.support import commit_all, write_files

RECIPE = """\
spec: {model: m, command: x, environment: dev, platforms: h100, time_limit: 1h}
products:
  - {test_case: [tp2, smoke], scope: mr, gpus: 2}
  - {test_case: tp1, scope: nightly, gpus: 1}
"""


@pytest.fixture(autouse=True)
def project(root):
    configs = {"tp2": "", "tp1": "", "smoke": "TEST_TYPE: smoke"}
    write_files(root, {f"test_cases/m/{name}/model_config.yaml": text for name, text in configs.items()})
    write_files(
        root, {"recipes/m.yaml": RECIPE, "ci-gen.yaml": "history: {path: ../past}", ".gitignore": "results"}
    )
    return commit_all(root)


def hours(cli, *options):
    return [job["gpu_hours"] for job in cli("list", "--scope", "mr", "--format", "json", *options).json]


def test_both_runs_count_under_same_as_and_against(root, cli):
    assert (hours(cli), hours(cli, "--against", "HEAD")) == ([2, 2], [4, 2])
    write_files(root, {"test_cases/m/tp2/model_config.yaml": "SAME_AS: {test_case: tp1}"})
    assert hours(cli) == [3, 2] and "with its reference m/tp1/dev/h100" in cli("list").out
    assert cli("diff", "HEAD", "--format", "json").json["gpu_hours_change"] == 1


def test_with_history_the_expected_hours_stand_beside_the_most(root, cli, project):
    assert "expected" not in cli("list").out
    attempt = Attempt(1, Cause.COMPLETED, run_seconds=900)
    store(root / "results", passed("m/tp2/dev/h100", repeats=1, attempts=(attempt,), commit=project))
    assert cli("history", "add").code == 0
    total = "at most 4.0 GPU-hours, 2.5 GPU-hours expected (1 with no history counted in full)"
    assert total in cli("list", "--scope", "mr").out
    write_files(root, {"recipes/m.yaml": RECIPE.replace("gpus: 2", "gpus: 2, n_repeat: 3")})
    assert "the same GPU time at most, +1.0 GPU-hours expected" in cli("diff", "HEAD").out


def test_a_report_says_that_a_job_also_fails_on_the_default_branch(root, cli, project):
    red = failed("m/tp2/dev/h100", commit=project)
    store(root / "results", red)
    cli("history", "add")
    store(root / "results", replace(red, run="other", dirty=True, finished_at="2026-02-02T00:00:00Z"))
    outcome = cli("report", "--format", "markdown")
    assert outcome.code == 1 and f"also failing on main, since {project[:10]}" in outcome.out
