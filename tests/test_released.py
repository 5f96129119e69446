"""tests/released/v1 is a project as release e608861 wrote it: `init`, `run`, `accept`, and a red run.

test_released_history.py has the project of the next release.
"""

import shutil

import pytest

from tests.support import REPO

RED = "example/tiny/lts/cpu/size=s"


@pytest.fixture(autouse=True)
def project(root):
    shutil.copytree(REPO / "tests/released/v1", root, dirs_exist_ok=True)


@pytest.mark.slow
def test_its_results_open_whole(cli):
    report = cli("report", "--format", "json")
    outcomes = {job["id"]: job["outcome"] for job in report.json["jobs"]}
    assert report.code == 1 and len(outcomes) == 3
    assert (outcomes["example/tiny/dev/cpu"], outcomes[RED]) == ("passed", "failed")
    assert "lm loss differs from the golden at step 2" in cli("report").out


@pytest.mark.slow
def test_its_goldens_still_judge(cli, root):
    assert cli("lint").code == 0
    assert cli("launch", RED).code == 1
    config = root / "test_cases/example/tiny/model_config.yaml"
    config.write_text(config.read_text().replace("0.06", "0.05"))
    assert cli("run", "--scope", "mr").code == 0
    assert len(cli("report", "--format", "json").json["jobs"]) == 3


@pytest.mark.slow
def test_its_candidates_can_be_accepted(cli):
    assert cli("golden", "accept").code == 0
    assert cli("run", "--environment", "lts").code == 0
