"""Reads the manual's examples, and runs them as a reader would.

A code block whose first line is a comment with a file's name is written to that file. In a `console`
block, each line after `$ ` is run, and must print what follows it, where `...` stands for any text.
"""

import re
import shlex
import subprocess

import yaml
from markdown_it import MarkdownIt

from tests.support import REPO, git, write_files

DOCS = REPO / "docs"
README = REPO / "README.md"
TUTORIAL = DOCS / "tutorial.md"
CONFIG = "ci-gen.yaml"

# The YAML keys, of ci-gen and of the CI services, whose values are lines for a shell.
_SCRIPT_KEYS = {"install", "setup", "script", "before_script", "after_script", "run"}
# In output and plain text: a known program at the start of a line, or after a label such as "why?".
_SHOWN_COMMAND = re.compile(r"(?:^ *|[:?] +)((?:ci-gen|git|make|pip|pytest|python3?) .*)")


def blocks(page):
    """Return the language and the text of each code block, whether it is fenced or indented."""
    tokens = MarkdownIt().parse(page.read_text())
    return [(token.info, token.content) for token in tokens if token.type in ("fence", "code_block")]


def without_comment(line):
    return re.sub(r"(^|\s)#.*", "", line).strip()


def script_lines(node, is_script=False):
    """Yield the shell lines in a YAML document."""
    if isinstance(node, dict):
        for key, value in node.items():
            yield from script_lines(value, str(key).lower() in _SCRIPT_KEYS)
    elif isinstance(node, list):
        for item in node:
            yield from script_lines(item, is_script)
    elif is_script:
        yield from str(node).splitlines()


def transcript_lines(text):
    """Yield the commands in a terminal's text: those after a prompt, and those that the output suggests."""
    for line in text.splitlines():
        shown = _SHOWN_COMMAND.search(line)
        if line.startswith("$ "):
            yield line.removeprefix("$ ")
        elif shown:
            yield shown[1]


def commands_in(language, text):
    """Return the commands in one code block. In a language that is not named here, every line is one."""
    if language in ("python", "toml", "json"):
        lines = []
    elif language in ("yaml", "yml"):
        lines = script_lines(yaml.safe_load(text))
    elif language in ("console", "text"):
        lines = transcript_lines(text)
    else:
        lines = text.splitlines()
    commands = map(without_comment, lines)
    return [command for command in commands if command]


def commands_on(page, language):
    """Return the commands in a page's code blocks of one language."""
    commands = []
    for block_language, text in blocks(page):
        if block_language == language:
            commands += commands_in(language, text)
    return commands


def fill_in(command, placeholders):
    """Return a command with each placeholder replaced. It must have them all."""
    for placeholder, value in placeholders.items():
        assert placeholder in command
        command = command.replace(placeholder, value)
    return command


def file_name(text):
    match = re.match(r"# (\S+\.(?:yaml|py|toml))\n", text)
    return match and match[1]


def named_files(page):
    return {file_name(text): text for _, text in blocks(page) if file_name(text)}


def shell_lines(page):
    """The arguments of each ci-gen command in the page's `sh` blocks."""
    commands = [shlex.split(line) for line in commands_on(page, "sh")]
    return [words[1:] for words in commands if words[:1] == ["ci-gen"]]


def start_repository(root):
    git(root, "init", "-q", "-b", "main")
    git(root, "config", "user.name", "ci-gen tests")
    git(root, "config", "user.email", "tests@example.invalid")


def run_line(line, root, env=None):
    """Run a line in a shell, and return the finished process."""
    return subprocess.run(line, shell=True, cwd=root, env=env, capture_output=True, text=True)


def output_of(line, root, env=None, code=0):
    """Run a line in a shell, check its exit code, and return all that it printed."""
    done = run_line(line, root, env)
    assert done.returncode == code, f"{line}\n{done.stdout}{done.stderr}"
    return done.stdout + done.stderr


def steps_in(text):
    """Split a `console` block into steps, each of which is a command and then the lines that it prints."""
    return re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]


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
            for step in steps_in(text):
                check_step(step, root, env)
                ran += 1
    return ran


def follow_tutorial(root, env=None, settings=""):
    """Follow the tutorial in an empty folder, with `settings` in ci-gen.yaml from the start."""
    start_repository(root)
    if settings:
        write_files(root, {CONFIG: settings})
    return follow(TUTORIAL, root, env, settings)
