"""A crash's reason leads with the log's error line. The logs come from real programs."""

import pytest

from tests.projects import JOB, make_project, result
from tests.support import write_files


@pytest.mark.parametrize(
    ("program", "start"),
    [
        ("import argparse; argparse.ArgumentParser().parse_args(['--fp9'])", "run.py: error: unrecognized"),
        ("def f():\n    raise NotImplementedError\nf()", "NotImplementedError ("),
        ("raise ValueError('KeyError: a' and 'bad size')", "ValueError: bad size ("),
        ("import subprocess; subprocess.run(['sleep', '1'], timeout=0.01)", "subprocess.TimeoutExpired: "),
        (
            "import os; os.execvp('bash', ['bash', '-c', 'no-trainer'])",
            "bash: line 1: no-trainer: command not",
        ),
        ("import os; os.kill(os.getpid(), 11)", "Segmentation fault"),
        ("print('warning: error: none; error rate 0.1'); exit(4)", "the run exited with code 4"),
    ],
)
def test_the_reason_is_the_error_line(root, cli, program, start):
    make_project(root, spec="command: python run.py")
    write_files(root, {"run.py": program})
    assert cli("launch", JOB).code == 3
    assert result(root)["reason"].startswith(start)
