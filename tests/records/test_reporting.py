"""A report is green only for what was checked with today's inputs."""

import shutil

import pytest

from tests.projects import flat
from tests.records.project import A, B, Project, outcomes
from tests.support import commit_all, git, write_files

pytestmark = pytest.mark.slow


def test_a_pass_on_other_code_is_as_red_as_a_missing_job_in_every_format(root, monkeypatch, cli):
    project = Project(root, monkeypatch)
    project.baseline(cli)
    write_files(root, {"helper.py": "1"})
    commit = commit_all(root)
    assert f"run again: ci-gen run {A} {B} --scope mr" in cli("report").out
    assert cli("run", A).code == 0
    assert outcomes(cli) == ["passed", "out_of_date"]
    for form in ("terminal", "markdown", "html", "junit", "json"):
        report = cli("report", "--format", form)
        assert report.code == 1 and commit[:10] in report.out and "helper.py" in report.out
    assert 'type="out_of_date"' in cli("report", "--format", "junit").out


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda project: project.install(2), "kernels 1.0 -> 2.0"),
        (lambda project: write_files(project.root, {"override.json": "{}"}), "override.json"),
        (lambda project: project.define("a", row="n_repeat: 3"), "the number of repeats"),
        (lambda project: project.define("a", model_config="CHECKS: {loss: {max: 1}}"), "other rules"),
        (lambda project: next(project.root.glob("test_cases/a/t/golden*")).unlink(), "another golden"),
        (lambda project: write_files(project.root, {"recipes/a.yaml": "spec: ["}), "cannot be read"),
    ],
)
def test_what_puts_a_pass_out_of_date_is_named(project, cli, change, words):
    project.baseline(cli)
    change(project)
    report = cli("report")
    assert report.code == 1 and "OUT OF DATE" in report.out and words in flat(report.out)


def test_docs_reports_and_a_golden_that_it_still_matches_leave_a_pass_green(project, cli):
    project.baseline(cli)
    golden = next(project.root.glob("test_cases/a/t/golden*"))
    golden.write_text(golden.read_text() + "\n")
    write_files(project.root, {"docs/a.md": "x", "ids.txt": A})
    assert cli("report", "--planned", "ids.txt", "--write", "junit=junit.xml").code == 0
    (project.root / "ids.txt").unlink()
    assert outcomes(cli) == ["passed"]


@pytest.mark.parametrize("scale", [1, 2])
def test_back_on_a_branch_its_own_earlier_pass_counts(project, cli, scale):
    project.baseline(cli)
    git(project.root, "checkout", "-q", "-b", "work")
    write_files(project.root, {"helper.py": "1"})
    project.edit(scale)
    commit_all(project.root)
    assert cli("run").code == scale - 1
    git(project.root, "checkout", "-q", "main")
    report = cli("report")
    assert report.code == 0 and "its latest run had other inputs" in flat(report.out)


def test_a_lightweight_run_does_not_hide_a_failure_of_the_same_code(project, cli):
    project.baseline(cli)
    project.edit(2)
    assert (cli("run").code, cli("run", "--enable-lightweight-mode").code) == (1, 0)
    assert outcomes(cli) == ["failed"]
    assert "No job of this selection" not in cli("run", "--failed", "--dry-run").out
    assert "No job of this selection" in cli("run", "--failed", "--enable-lightweight-mode").out
    project.define("a", model_config="CHECKS: {loss: {rel_tol: 1%}}")
    assert cli("run", "--enable-lightweight-mode").code == 0 and outcomes(cli) == ["out_of_date"]


def test_a_pass_against_the_base_says_that_the_golden_run_failed(project, cli):
    project.baseline(cli)
    project.edit(2)
    commit_all(project.root)
    (project.root / "notes.txt").write_text("so that the two sides differ")
    assert (cli("run").code, cli("run", "--against", "main").code) == (1, 0)
    assert "the run before it failed on the same code: loss differs" in flat(cli("report").out)


def test_a_failure_blocks_as_todays_recipe_says(project, cli):
    project.define("a", row="quarantine: wrong loss")
    assert cli("run").code == 0 and cli("report").code == 0
    project.define("a")
    assert cli("report").code == 1


def test_a_variable_that_the_command_uses_counts(project, cli, monkeypatch):
    project.define("a", "python train.py $RATE")
    project.baseline(cli)
    monkeypatch.setenv("RATE", "2")
    assert "a variable that its command uses" in flat(cli("report").out)


def test_the_pass_of_a_test_that_is_gone_is_not_counted(root, monkeypatch, cli):
    Project(root, monkeypatch).baseline(cli)
    (root / "recipes/b.yaml").unlink()
    assert cli("run").code == 0 and outcomes(cli) == ["passed", "skipped"]


def test_a_pipelines_report_ignores_leftovers_but_not_another_version(root, monkeypatch, cli, tmp_path):
    project = Project(root, monkeypatch)
    project.baseline(cli)
    monkeypatch.setenv("CI_PIPELINE_ID", "7")
    write_files(root, {"build/lib/net.py": "x"})
    assert cli("run").code == 0 and not project.result()["dirty"]
    shutil.rmtree(root / "build")
    project.install(2)  # the report's runner has packages of its own
    assert outcomes(cli) == ["passed", "passed"]
    project.install(1)
    write_files(root, {"helper.py": "1"})
    commit_all(root)
    assert cli("run", A).code == 0
    assert outcomes(cli) == ["passed", "out_of_date"]

    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    assert outcomes(cli, "--results", root / "results") == ["passed", "out_of_date"]


def test_judging_again_takes_the_run_of_this_code_and_a_refusal_changes_nothing(project, cli):
    project.baseline(cli)
    project.edit(2)
    assert cli("run").code == 1
    project.edit(3)
    before = project.result()
    refused = cli("run", "--judge-again")
    assert refused.code == 2 and "what changed: the code (scale.cfg)" in refused.err
    assert project.result() == before
    project.edit(1)
    assert cli("run", "--judge-again").code == 0
    assert '"loss": 101' in next(project.root.glob("results/a.*/attempt-1/**/metrics.jsonl")).read_text()
    project.install(2)
    assert "kernels 1.0 -> 2.0" in cli("run", "--judge-again").err


def test_a_failure_that_has_been_accepted_is_not_offered_for_acceptance_again(root, monkeypatch, cli):
    Project(root, monkeypatch, models="a")
    assert cli("run", A).code == 1 and "golden accept" in cli("report").out
    assert cli("golden", "accept").code == 0
    outcome = cli("report")
    assert "golden accept" not in outcome.out and "its values match the golden as it is now" in flat(
        outcome.out
    )
