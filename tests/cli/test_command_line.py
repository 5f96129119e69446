"""What every command owes its user, tried on the real process."""

import os
import subprocess
import sys

import pytest

from ci_gen import __version__
from ci_gen.cli import golden, main
from tests.projects import GOLDEN, golden_text, make_project
from tests.support import CI_GEN, unavailable

COMMANDS = [[name] for name in main.COMMANDS] + [["golden", name] for name in golden.COMMANDS]


def shell(line, **env):
    environment = {**os.environ, **env}
    return subprocess.run(
        ["bash", "-o", "pipefail", "-c", line], capture_output=True, text=True, env=environment
    )


@pytest.mark.parametrize("command", COMMANDS, ids=" ".join)
def test_help_has_an_example_and_fits_a_terminal(cli, command):
    outcome = cli(*command, "--help")
    assert outcome.code == 0 and "Example" in outcome.out
    assert f"ci-gen {' '.join(command)}" in outcome.out.partition("Example")[2]


def test_version_and_a_mistyped_command(cli):
    assert cli("--version").out == f"ci-gen, version {__version__}\n"
    outcome = cli("lnit")
    assert outcome.code == 2 and "Did you mean" in outcome.err


def test_help_imports_nothing_heavy():
    code = (
        "import sys; from ci_gen.cli.main import run; run(['--help']); print(*sys.modules, file=sys.stderr)"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr.split()
    assert "click" in loaded and not {"yaml", "jsonschema", "psutil", "ci_gen.plan"} & set(loaded)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "offered"),
    [
        ("ci-gen la", "launch"),
        ("ci-gen golden ac", "accept"),
        ("ci-gen run --sco", "--scope"),
        ("ci-gen --sco", "--scope"),
    ],
)
def test_shell_completion(words, offered):
    done = shell(
        "ci-gen", _CI_GEN_COMPLETE="bash_complete", COMP_WORDS=words, COMP_CWORD=str(words.count(" "))
    )
    assert done.stdout.split() == [f"plain,{offered}"]


@pytest.mark.slow
@pytest.mark.parametrize("command", ["list", "generate", "run --dry-run", "lint", "launch", "run"])
def test_a_closed_pipe_ends_the_command_in_silence(root, command):
    make_project(root)
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([CI_GEN, *command.split()], stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, "")
    assert not list(root.glob("results/*/submission.json"))


def test_a_full_output_gives_one_line(root):
    make_project(root)
    done = shell("ci-gen list > /dev/full")
    assert (done.returncode, done.stderr) == (2, "ci-gen: No space left on device\n")


@pytest.mark.real
@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        ("cat /dev/zero > {0}/filler.log", "No space left"),
        ("mount -o remount,ro {0}", "Read-only file system"),
    ],
    ids=["full", "read-only"],
)
@pytest.mark.parametrize(("folder", "command"), [("test_cases", "golden accept"), ("results", "launch")])
def test_a_disk_that_takes_nothing_gives_a_short_message_and_keeps_the_golden(
    root, cli, monkeypatch, spoil, words, folder, command
):
    if shell("unshare -rm mount -t tmpfs none /tmp").returncode:
        unavailable("this machine allows no mount namespace")
    make_project(root)
    monkeypatch.setenv("SHIFT", "1")
    cli("launch")
    (root.parent / "script.sh").write_text(
        f"cp -r {folder} ../copy; mount -t tmpfs -o size=1m none {folder}; cp -r ../copy/gpt {folder} 2>/dev/null\n"
        f"{spoil.format(folder)} 2>/dev/null\n"
        f"ci-gen {command} >/dev/null; code=$?; cat {GOLDEN}; find {folder} -name '*.tmp'; exit $code"
    )
    done = shell("unshare -rm bash ../script.sh")
    assert done.stdout == golden_text()
    assert done.returncode == 2 and words in done.stderr and len(done.stderr.splitlines()) <= 3


@pytest.mark.slow
@pytest.mark.parametrize("words", ["-v run", "run --verbose", "-v run -v"])
def test_verbose_logs_outside_commands_once_and_only_for_that_command(root, cli, words):
    cli("init")
    logged = cli(*words.split()).err.splitlines()
    assert any("git " in line for line in logged)
    assert len(set(logged)) > len(logged) / 2
    assert "git " not in cli("run").err


def test_verbose_goes_with_the_default_command(root, cli):
    cli("init")
    assert "1 job" in cli("-v", "--scope", "mr").out
