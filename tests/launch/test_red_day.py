"""The README's red day, and the commands that it prints, on this machine and on real Slurm."""

import re
import shlex

import pytest

from tests.projects import GOLDEN, make_project
from tests.support import REPO, commit_all, exhaustive, git, write_files

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("slurm")]
CONFIG = """
platforms: {{dgx_h100: {{cluster: {cluster}}}}}
clusters: {{h100: {{type: slurm, poll_interval: 0.3, check_hardware: false}}}}
"""


def readme_commands():
    block = re.search(r"## A red day\n+```sh\n(.*?)```", (REPO / "README.md").read_text(), re.DOTALL)[1]
    return [line.partition("#")[0] for line in block.splitlines()]


@pytest.mark.parametrize("cluster", [exhaustive("local"), "h100"])
def test_the_red_day_ends_green_with_no_second_run(slurm, project, cluster):
    def play(command, code):
        words = shlex.split(command)
        assert words[0] == "ci-gen"
        return project.start(*words[1:]).exits(code).text

    def printed(text, label):
        return re.search(rf"{re.escape(label)} +(ci-gen .*)", text)[1]

    root = project.root
    make_project(root, config=CONFIG.format(cluster=cluster))
    commit_all(root)
    git(root, "tag", "v1.4")
    git(root, "checkout", "-q", "-b", "work")
    write_files(root, {"train.sh": "SHIFT=1\n" + (root / "train.sh").read_text()})
    culprit = commit_all(root)
    write_files(root, {"NEWS": "A higher loss."})
    commit_all(root)

    run, against, explain, bisect, accept = readme_commands()
    red = play(run, 1)
    assert "lm loss differs from the golden" in play(printed(red, "reproduce:"), 1)
    assert "differs from the base" in play(against, 1)
    assert "First metric that differs: lm loss at step 1" in play(explain, 0)
    bisected = play(bisect, 0)
    assert f"The first bad commit is {culprit[:10]}" in bisected
    if cluster == "local":
        assert "+SHIFT=1" in play(printed(bisected, "did that:\n"), 0)
    play("ci-gen report", 1)

    trained = (root / "calls.txt").read_text()
    accepted = play(printed(red, "intended?"), 0)
    assert f"updated {GOLDEN}" in accepted and f"unchanged {GOLDEN}" in play(accept, 0)
    assert (root / "calls.txt").read_text() == trained
    assert "1 golden changed" in play(re.search(r"Review with '(.*?)'", accepted)[1], 0)
    git(root, "commit", "-qam", "Accept the higher loss")
    play(printed(accepted, "To check:"), 0)
    play("ci-gen report", 0)
