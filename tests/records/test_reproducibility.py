"""A job that fails the golden which its own inputs gave is said not to be reproducible."""

import pytest

from tests.projects import flat, make_project
from tests.support import commit_all, write_files


@pytest.mark.slow
def test_the_note_comes_only_while_the_inputs_are_the_same(root, cli, tmp_path):
    outside = tmp_path / "seed"
    outside.write_text("0")
    make_project(root, f"ENV_VARS: {{EACH_STEP: 'loss=$$(cat {outside})'}}", golden=False)
    write_files(root, {".gitignore": "calls.txt\nresults\n"})
    commit_all(root)
    assert cli("launch").code == 1 and cli("golden", "accept").code == 0

    outside.write_text("1")
    outcome = cli("launch")
    assert outcome.code == 1 and "so the job is not reproducible" in flat(outcome.out)

    write_files(root, {"model.py": "a change"})
    outcome = cli("launch")
    assert outcome.code == 1 and "not reproducible" not in flat(outcome.out)
