"""Reads the manual's examples, and runs them as a reader would.

A code block whose first line is a comment with a file's name is written to that file. In a `console`
block, each line after `$ ` is run, and must print what follows it, where `...` stands for any text.
"""

import re
import shlex
import subprocess

from tests.support import REPO, git, write_files

DOCS = REPO / "docs"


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


def follow(page, root, env=None):
    """Returns how many commands it ran."""
    ran = 0
    for language, text in blocks(page):
        if file_name(text):
            write_files(root, {file_name(text): text})
        for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:] if language == "console" else ():
            line, _, expected = step.partition("\n")
            done = subprocess.run(line, shell=True, cwd=root, env=env, capture_output=True, text=True)
            told = f"{line}\n{done.stdout}{done.stderr}"
            pattern = ".*".join(map(re.escape, re.split(r"\.\.\.\n?", expected)))
            assert re.match(pattern, done.stdout, re.DOTALL), told
            is_red = re.search(r"1 failed|without a golden|did not pass|# exits 1", step)
            if expected != "...\n" or not line.startswith("ci-gen run"):
                assert done.returncode == (1 if is_red else 0), told
            ran += 1
    return ran


def follow_tutorial(root, env=None):
    start_repository(root)
    return follow(DOCS / "tutorial.md", root, env)
