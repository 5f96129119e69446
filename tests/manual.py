"""Reads the manual's examples, and runs them as a reader would.

A code block whose first line is a comment with a file's name is written to that file. In a `console`
block, each line after `$ ` is run, and must print what follows it, where `...` stands for any text.
"""

import re
import shlex
import subprocess

from tests.support import REPO, git, write_files

DOCS = REPO / "docs"
README = REPO / "README.md"
TUTORIAL = DOCS / "tutorial.md"
CONFIG = "ci-gen.yaml"


def blocks(page):
    return re.findall(r"^ *```(\w*)\n(.*?)^ *```", page.read_text(), re.DOTALL | re.MULTILINE)


def file_name(text):
    match = re.match(r"# (\S+\.(?:yaml|py|toml))\n", text)
    return match and match[1]


def named_files(page):
    return {file_name(text): text for _, text in blocks(page) if file_name(text)}


def shell_lines(page):
    """The arguments of each ci-gen command in the page's `sh` blocks."""
    lines = (line for language, text in blocks(page) if language == "sh" for line in text.splitlines())
    commands = [shlex.split(line, comments=True) for line in lines]
    return [words[1:] for words in commands if words[:1] == ["ci-gen"]]


def start_repository(root):
    git(root, "init", "-q", "-b", "main")
    git(root, "config", "user.name", "ci-gen tests")
    git(root, "config", "user.email", "tests@example.invalid")


def run_line(line, root, env=None):
    """Run a line in a shell, and return the finished process."""
    return subprocess.run(line, shell=True, cwd=root, env=env, capture_output=True, text=True)


def check_step(step, root, env):
    """Run the first line of a step of a `console` block, and compare its output with the other lines."""
    line, _, expected = step.partition("\n")
    done = run_line(line, root, env)
    told = f"{line}\n{done.stdout}{done.stderr}"
    pattern = ".*".join(map(re.escape, re.split(r"\.\.\.\n?", expected)))
    assert re.match(pattern, done.stdout, re.DOTALL), told

    if expected == "...\n" and line.startswith("ci-gen run"):
        return  # The page does not say how this run ends.
    is_red = re.search(r"1 failed|without a golden|did not pass|# exits 1", step)
    assert done.returncode == (1 if is_red else 0), told


def follow(page, root, env=None, settings=""):
    """Write a page's files and run its `console` blocks. Return how many commands it ran.

    `settings` are the reader's own lines of ci-gen.yaml, which stay when the page writes that file.
    """
    ran = 0
    for language, text in blocks(page):
        name = file_name(text)
        if name == CONFIG:
            write_files(root, {name: text + settings})
        elif name:
            write_files(root, {name: text})
        if language == "console":
            for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
                check_step(step, root, env)
                ran += 1
    return ran


def follow_tutorial(root, env=None, settings=""):
    """Follow the tutorial in an empty folder, with `settings` in ci-gen.yaml from the start."""
    start_repository(root)
    if settings:
        write_files(root, {CONFIG: settings})
    return follow(TUTORIAL, root, env, settings)
