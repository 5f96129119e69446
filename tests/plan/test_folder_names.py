"""A job with a further axis had '=' in its folder's name at the first release."""

import shutil

import pytest

from tests.support import REPO

JOB = "example/tiny/lts/cpu/size=s"
OLD, NEW = "results/example.tiny.lts.cpu.size=s", "results/example.tiny.lts.cpu.size@s"


@pytest.fixture(autouse=True)
def project(root):
    shutil.copytree(REPO / "tests/released/v1", root, dirs_exist_ok=True)


def outcomes(cli):
    return [job["outcome"] for job in cli("report", "--format", "json").json["jobs"] if job["id"] == JOB]


@pytest.mark.slow
def test_no_path_of_a_run_holds_an_equals_sign(cli, root):
    config = root / "test_cases/example/tiny/model_config.yaml"
    config.write_text(config.read_text() + "\nBEFORE_SCRIPT: env | grep '_PATH=' | cut -d= -f2- >paths.txt")
    assert cli("launch", JOB, "--scope", "mr").code == 1
    paths = [line for line in (root / "paths.txt").read_text().splitlines() if "example.tiny" in line]
    assert len(paths) >= 7 and "=" not in "".join(paths)
    assert not (root / OLD).exists() and outcomes(cli) == ["failed"]


def test_an_old_result_does_not_stand_beside_a_run_that_was_killed(cli, root):
    (root / NEW / "attempt-1").mkdir(parents=True)
    assert outcomes(cli) == ["missing"]


def test_an_old_folder_whose_run_was_killed_is_reported_by_its_id(cli, root):
    (root / OLD / "result.json").unlink()
    (root / OLD / "attempt-1").mkdir()
    assert outcomes(cli) == ["missing"]
