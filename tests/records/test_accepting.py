"""`golden accept` takes the newest record that matches the working tree."""

import json

import pytest

from tests.projects import flat
from tests.records.project import A, B, Project
from tests.support import commit_all, git, write_files


@pytest.fixture
def red(project, cli):
    """A branch whose change has run, and was red."""
    project.baseline(cli)
    git(project.root, "checkout", "-q", "-b", "work")
    project.edit(2)
    commit_all(project.root)
    assert cli("run").code == 1
    return project


@pytest.mark.slow
def test_no_later_command_loses_the_values(red, cli):
    for flags in ("--against main", "--enable-lightweight-mode", "--judge-again"):
        assert cli("run", *flags.split()).code == (0 if "light" in flags else 1)
    git(red.root, "checkout", "-q", "main")
    assert cli("run").code == 0 and red.result()["status"] == "passed"
    git(red.root, "checkout", "-q", "work")
    red.while_running("exit 1")
    assert cli("run").code == 3
    accepted = cli("golden", "accept")
    assert accepted.code == 0 and red.first_loss() == 201
    assert "a later run of the same code crashed" in accepted.out


@pytest.mark.slow
def test_other_code_is_refused_with_its_files_and_taken_by_force(red, cli):
    red.edit(3)
    write_files(
        red.root,
        {"extra.json": "{}", "test_cases/a/t/model_config.yaml": "METRICS: [loss]\nENV_VARS: {X: 1}"},
    )
    refused = cli("golden", "accept")
    assert refused.code == 1 and red.first_loss() == 101
    assert (
        "extra.json, scale.cfg, test_cases/a/t/model_config.yaml" in refused.err and "--force" in refused.err
    )
    forced = cli("golden", "accept", "--force")
    assert forced.code == 0 and red.first_loss() == 201 and "no run matches" in forced.out


@pytest.mark.slow
def test_rules_docs_logs_comments_and_a_commit_are_no_other_code(red, cli):
    red.define("a", model_config="# a comment\nCHECKS: {loss: {rel_tol: 1%}}")
    write_files(red.root, {"docs/news.md": "x"})
    commit_all(red.root)
    write_files(red.root, {"run.log": "x"})
    assert cli("report", "--output-path", "report.html").code == 1
    assert cli("golden", "accept").code == 0 and red.first_loss() == 201


@pytest.mark.slow
def test_a_file_that_git_stores_with_other_line_ends_is_the_same_file(project, cli):
    git(project.root, "config", "core.autocrlf", "true")
    write_files(project.root, {"scale.cfg": b"2\r\n"})
    assert cli("run").code == 1
    commit_all(project.root)
    assert cli("golden", "accept").code == 0 and project.first_loss() == 201


@pytest.mark.slow
def test_an_experiment_that_was_undone_is_passed_over(project, cli):
    project.baseline(cli)
    project.edit(9)
    assert cli("run").code == 1
    project.edit(1)
    assert "Nothing to accept" in cli("golden", "accept").out and project.first_loss() == 101


@pytest.mark.slow
def test_the_run_with_todays_packages_comes_before_a_newer_one(red, cli):
    red.install(2)
    assert cli("run").code == 1
    red.install(1)
    assert cli("golden", "accept").code == 0 and red.first_loss() == 201
    red.install(3)
    assert "kernels 2.0 -> 3.0" in cli("golden", "accept").out


@pytest.mark.slow
def test_a_quarantined_test_is_taken_only_by_its_id(root, monkeypatch, cli):
    project = Project(root, monkeypatch)
    project.define("b", row="quarantine: wrong loss")
    assert cli("run").code == 1
    for selection in ([], ["--scope", "mr"], ["*/t/dev/cpu"]):
        assert f"left alone {B}, which is in quarantine" in cli("golden", "accept", *selection).out
    assert (project.first_loss("a"), project.first_loss("b")) == (101, None)
    assert cli("golden", "accept", B).code == 0 and project.first_loss("b") == 101


@pytest.mark.slow
@pytest.mark.parametrize("platforms", ["x86, arm", "dgx_a100, dgx_h100"])
@pytest.mark.parametrize("is_one_by_one", [False, True])
def test_two_platforms_with_other_values_get_a_golden_each(project, cli, platforms, is_one_by_one):
    recipe = project.root / "recipes/a.yaml"
    recipe.write_text(recipe.read_text().replace("cpu", f"[{platforms}]"))
    trainer = project.root / "train.py"
    trainer.write_text(trainer.read_text().replace("100 * scale", 'sum(os.environb[b"CI_GEN_PLATFORM"])'))
    assert cli("run").code == 1
    for selection in [[f"a/t/dev/{name}"] for name in platforms.split(", ")] if is_one_by_one else [[]]:
        assert cli("golden", "accept", *selection).code == 0
    assert cli("run").code == 0


@pytest.mark.slow
def test_the_reason_is_saved_and_shown_where_the_change_is_reviewed(red, cli):
    assert cli("golden", "accept", "--reason", "doubled the\nscale").code == 0
    assert red.golden()["origin"]["reason"] == "doubled the scale"
    assert "reason: doubled the scale" in cli("golden", "diff").out
    assert "doubled the scale" in json.dumps(cli("golden", "diff", "--format", "json").json)
    commit_all(red.root)
    for command in (
        ["report", "--base", "main"],
        ["report", "--base", "main", "--format", "markdown"],
        ["history", A],
    ):
        assert "reason: doubled the scale" in flat(cli(*command).out)
    path = red.root / "test_cases/a/t/golden_values_dev.json"
    path.write_text(path.read_text().replace(": 201", ": 202"))
    assert "1 golden changed" in cli("golden", "diff").out and "reason" not in cli("golden", "diff").out


@pytest.mark.slow
def test_a_trial_with_other_variables_is_passed_over(project, cli, monkeypatch):
    trainer = project.root / "train.py"
    trainer.write_text(trainer.read_text().replace("kernels.VERSION", 'int(os.getenv("BIAS", 1))'))
    assert cli("run").code == 1
    with monkeypatch.context() as trial:
        trial.setenv("BIAS", "9")
        assert cli("run").code == 1
    assert cli("golden", "accept").code == 0 and project.first_loss() == 101


@pytest.mark.slow
def test_an_old_result_of_unknown_code_does_not_come_before_a_newer_run(project, cli):
    project.edit(9)
    assert cli("run").code == 1
    (project.root / "results/a.t.dev.cpu/result.json").write_text(
        json.dumps({**project.result(), "job_inputs": None})
    )
    assert "does not say exactly which code" in cli("golden", "accept", "--dry-run").out
    project.edit(2)
    assert cli("run").code == 1
    project.edit(3)
    assert cli("golden", "accept").code == 1 and project.golden() is None


@pytest.mark.slow
def test_with_nothing_to_accept_it_says_if_no_run_matches(project, cli):
    project.baseline(cli)
    project.edit(2)
    assert "no run matches the working tree" in cli("golden", "accept").out
