"""Earlier records stay as they are, within a bound on their space."""

from dataclasses import replace

import pytest

from ci_gen.results.folder import JobFolder
from ci_gen.results.inputs import Inputs, RecordedCode
from ci_gen.results.records import keep_latest, prune, records_of
from ci_gen.results.result import Attempt, Cause, Result, Status
from tests.records.project import Project
from tests.support import commit_all, write_files


@pytest.mark.slow
def test_later_commands_change_no_file_of_an_earlier_record(root, monkeypatch, cli):
    project = Project(root, monkeypatch, "reuse: {path: ../reuse}", models="a")
    assert cli("run").code == 1
    folder = root / "results/a.t.dev.cpu"
    files = {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert cli("golden", "accept").code == 0
    for flags in ([], ["--judge-again"], ["--enable-lightweight-mode"], ["--against", "main"]):
        assert cli("run", *flags).code == 0
    first = min(root.glob("results/.records/a.t.dev.cpu/*"))
    assert {name: (first / name).read_bytes() for name in files} == files
    assert project.result()["against"] and (folder / "attempt-1/output/base").is_dir()


@pytest.mark.slow
def test_the_limits_are_set_in_the_config(root, monkeypatch, cli):
    Project(root, monkeypatch, "records: {keep_logs: 1}", models="a")
    for _ in range(3):
        cli("run")
    assert len(list(root.glob("results/.records/*/*"))) == 1


def add(folder, version, has_values=True, commit=None, tips=()):
    keep_latest(folder)
    folder.forget_result()
    for old in folder.path.glob("attempt-1/output/*"):
        old.unlink()
    write_files(folder.path, {"attempt-1/output/log": version, "candidate-1.json": version})
    result = Result("a", Status.FAILED, attempts=(Attempt(1, Cause.WRONG_NUMBERS),), commit=commit)
    number = len(list(folder.earlier_records.glob("*"))) and max(folder.earlier_records.glob("*")).name
    result = replace(result, job_inputs=Inputs(RecordedCode(version)), finished_at=str(number))
    folder.write_result(replace(result, candidates=("candidate-1.json",) if has_values else ()))
    prune(folder, keep_logs=2, keep_values=4, is_at_branch_tip=lambda result: result.commit in list(tips))


def kept(folder):
    return [(one.result.job_inputs.code.digest, one.has_output) for one in records_of(folder)]


def test_old_records_lose_their_logs_and_then_go(root):
    folder = JobFolder(root / "a")
    for version in "abcdefg":
        add(folder, version)
    assert kept(folder) == [("g", True), ("f", True), ("e", True), ("d", False)]


def test_the_values_of_this_code_outlast_any_number_of_runs_with_none(root):
    folder = JobFolder(root / "a")
    add(folder, "a")
    for _ in range(9):
        add(folder, "a", has_values=False)
    assert [one.result.has_values for one in records_of(folder)] == [False, False, False, True]
    assert kept(folder)[-1] == ("a", True)


def test_the_values_of_a_branchs_tip_outlast_other_versions(root):
    folder = JobFolder(root / "a")
    for version in "abcdefgh":
        add(folder, version, commit=version, tips="b")
    assert [version for version, _ in kept(folder)] == list("hgfeb")


@pytest.mark.slow
def test_values_that_were_measured_and_then_committed_outlast_trials_of_other_settings(
    root, monkeypatch, cli
):
    project = Project(root, monkeypatch, "records: {keep_logs: 0, keep_values: 1}", models="a")
    project.edit(2)
    assert cli("run").code == 1
    commit_all(root)
    config = (root / "ci-gen.yaml").read_text()
    for value in (1, 2):
        write_files(root, {"ci-gen.yaml": f"{config}\nenvironments: {{dev: {{env: {{X: {value}}}}}}}"})
        assert cli("run").code == 1
    write_files(root, {"ci-gen.yaml": config})
    assert cli("golden", "accept").code == 0 and project.first_loss() == 201
