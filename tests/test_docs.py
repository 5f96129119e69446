"""The manual's examples run, and it names what the product has."""

import itertools
import re
import shlex
import subprocess

import click
import pytest

from ci_gen.base.schema import load_schema, validate
from ci_gen.base.yamlfile import parse_yaml
from ci_gen.cli.main import cli as top
from ci_gen.lint.codes import LintCode
from ci_gen.plan.layers import without_removals
from ci_gen.results.result import Result
from tests.support import REPO, git, write_files

PAGES = [REPO / "README.md", *sorted(REPO.glob("docs/*.md")), *sorted(REPO.glob("examples/*/README.md"))]
MANUAL = "\n".join(page.read_text() for page in PAGES)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPO)))


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def named_file(text):
    match = re.match(r"# (\S+\.(?:yaml|py))\n", text)
    return match and match[1]


def commands(command=top, words=()):
    yield words, command
    context = click.Context(command)
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from commands(command.get_command(context, name), (*words, name))


def follow_tutorial(root, env=None):
    git(root, "init", "-q")
    git(root, "config", "user.name", "ci-gen tests")
    git(root, "config", "user.email", "tests@example.invalid")
    ran = 0
    for language, text in blocks(REPO / "docs/tutorial.md"):
        if name := named_file(text):
            write_files(root, {name: text})
        for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:] if language == "console" else ():
            line, _, expected = step.partition("\n")
            done = subprocess.run(line, shell=True, cwd=root, env=env, capture_output=True, text=True)
            pattern = ".*".join(map(re.escape, re.split(r"\.\.\.\n?", expected)))
            assert re.match(pattern, done.stdout, re.DOTALL), f"{line}\n{done.stdout}{done.stderr}"
            assert done.returncode == (1 if re.search("failed|without a golden", expected) else 0)
            ran += 1
    return ran


def test_the_tutorial_goes_as_printed(root):
    assert follow_tutorial(root) > 10


def test_the_reference_pages_files_make_one_working_project(root, cli):
    for page in ("config", "recipes", "test-cases"):
        write_files(
            root, {named_file(text): text for _, text in blocks(REPO / f"docs/{page}.md") if named_file(text)}
        )
    write_files(
        root,
        {
            "test_cases/bert/base/model_config.yaml": (
                root / "test_cases/bert/base/model_config.yaml"
            ).read_text()
            + "extends: [xla, profiled]"
        },
    )
    assert cli("lint").code == 0
    outcome = cli("run", "--dry-run")
    assert outcome.code == 0 and outcome.out.count("=====") == 11
    for words in ("--fp8-format hybrid", "PER_GPU=37748736", "--xla_gpu_graph_level=0", "nsys profile"):
        assert words in outcome.out


def test_every_yaml_example_fits_a_schema():
    kinds = {
        name: load_schema(name)["properties"].keys()
        for name in ("config.json", "recipe.json", "model_config.json")
    }
    checked = 0
    for page in PAGES:
        for text in (text for language, text in blocks(page) if language == "yaml"):
            document = without_removals(parse_yaml(text, page.name))
            fitting = [name for name, keys in kinds.items() if document.keys() <= keys]
            assert fitting, f"{page.name}: {text}"
            validate(document, fitting[0])
            checked += 1
    assert checked > 15


def test_every_command_line_in_the_manual_uses_real_commands_and_options():
    known = dict(commands())
    lines = re.findall(r"(?:^|^\$ |^    |`)ci-gen ((?:--|[a-z]+\b)[^`\n#|]*)", MANUAL, re.MULTILINE)
    checked = 0
    for line in lines:
        words = shlex.split(line.replace("'", "").rstrip("\\"))
        path = max((path for path in known if tuple(words[: len(path)]) == path), key=len)
        if path or words[0].startswith("--"):
            options = {name for parameter in known[path or ("list",)].params for name in parameter.opts}
            assert {word.partition("=")[0] for word in words if word.startswith("--")} <= {
                *options,
                "--help",
                "--version",
            }, line
            checked += 1
    assert checked > 50


def test_every_option_key_and_code_is_in_the_manual():
    options = {
        name
        for _, command in commands()
        for one in command.params
        for name in one.opts
        if name.startswith("--")
    }

    def keys(schema):
        if isinstance(schema, dict):
            yield from schema.get("properties", ())
            children = (
                child.values()
                if key in ("properties", "definitions")
                else child
                if isinstance(child, list)
                else [child]
                for key, child in schema.items()
            )
            yield from (key for child in itertools.chain.from_iterable(children) for key in keys(child))

    settings = {
        key for name in ("config.json", "recipe.json", "model_config.json") for key in keys(load_schema(name))
    }
    names = {*options, *settings, *(code.value for code in LintCode), *Result.__dataclass_fields__}
    assert sorted(name for name in names if not re.search(rf"[`{{ .]{re.escape(name)}[`:= \n]", MANUAL)) == []


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ], anchor
