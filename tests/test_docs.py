"""The manual's examples run, and it names what the product has."""

import os
import re
import shlex
import shutil
import subprocess

import click
import pytest

from ci_gen.base.schema import load_schema, validate
from ci_gen.base.yamlfile import parse_yaml
from ci_gen.cli.main import cli as top
from ci_gen.lint.codes import LintCode
from ci_gen.plan.layers import without_removals
from ci_gen.results.result import Result
from scripts.write_reference import pages as generated_pages
from tests.manual import DOCS, blocks, follow, follow_tutorial, named_files, shell_lines, start_repository
from tests.support import REPO, SHARED, needs_shared, write_files

PAGES = [
    REPO / "README.md",
    REPO / "CHANGELOG.md",
    *sorted(DOCS.rglob("*.md")),
    *sorted(REPO.glob("examples/*/README.md")),
]
MANUAL = "\n".join(page.read_text() for page in PAGES)
GUIDES_WITH_SESSIONS = [page for page in sorted(DOCS.glob("guides/*.md")) if "```console" in page.read_text()]
PLUG_IN_GUIDE = DOCS / "guides/plug-ins.md"
GUIDES_WITH_SESSIONS.remove(PLUG_IN_GUIDE)  # it has a test of its own


def commands(command=top, words=()):
    yield words, command
    context = click.Context(command)
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from commands(command.get_command(context, name), (*words, name))


@pytest.fixture(scope="module")
def after_tutorial(tmp_path_factory):
    """The repository of someone who has followed the tutorial, which this checks on the way."""
    root = tmp_path_factory.mktemp("tutorial")
    assert follow_tutorial(root) > 10
    return root


@pytest.mark.slow
@pytest.mark.xdist_group("manual")
@pytest.mark.parametrize("page", GUIDES_WITH_SESSIONS, ids=lambda page: page.stem)
def test_the_tutorial_and_each_guide_go_as_printed(after_tutorial, tmp_path, page):
    root = tmp_path / "project"
    shutil.copytree(after_tutorial, root, symlinks=True)
    assert follow(page, root) > 0


@pytest.mark.real  # pip downloads what it builds the package with
@pytest.mark.xdist_group("manual")
def test_the_guide_for_plug_ins_goes_as_printed(after_tutorial, tmp_path):
    root = tmp_path / "project"
    shutil.copytree(after_tutorial, root, symlinks=True)
    site = tmp_path / "site"
    write_files(tmp_path, {"bin/pip": f'#!/bin/sh\nexec python -m pip "$@" --target {site}'})
    (tmp_path / "bin/pip").chmod(0o755)
    env = os.environ | {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}", "PYTHONPATH": str(site)}
    assert follow(PLUG_IN_GUIDE, root, env) > 0


@pytest.mark.real
@pytest.mark.xdist_group("slurm")
def test_the_guide_for_clusters_submits_to_slurm(slurm, project, tmp_path, monkeypatch):
    guide = DOCS / "guides/cluster.md"
    write_files(project.root, named_files(DOCS / "tutorial.md") | named_files(guide))
    write_files(tmp_path, {"bin/nvidia-smi": "#!/bin/sh\nyes 'NVIDIA H100' | head -8"})
    (tmp_path / "bin/nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    doctor, launch = shell_lines(guide)
    project.start(*doctor).exits(0)
    assert "NO GOLDEN" in project.start(*launch).exits(1).text


@pytest.mark.slow
def test_the_readmes_first_commands_end_green(root, cli):
    start_repository(root)
    lines = shell_lines(REPO / "README.md")[:4]
    assert [cli(*words).code for words in lines] == [0, 1, 0, 0]


@needs_shared
@pytest.mark.slow
def test_the_guide_for_megatron_works_on_its_files(root, cli):
    shutil.copy(REPO / "examples/megatron-lm/ci-gen.yaml", root)
    corpus = SHARED / "corpus/megatron-2026"
    shutil.copytree(corpus / "recipes", root / "tests/test_utils/recipes")
    (root / "tests/functional_tests").mkdir()
    (root / "tests/functional_tests/test_cases").symlink_to(corpus / "test_cases")
    preview, dry_run, lint = (cli(*words) for words in shell_lines(DOCS / "guides/megatron-lm.md"))
    assert (preview.code, dry_run.code, lint.code) == (0, 0, 1)
    assert "sbatch" in dry_run.out and "dg  x_h100" in lint.out


def test_the_reference_pages_files_make_one_working_project(root, cli):
    for page in ("config", "recipes", "test-cases"):
        write_files(root, named_files(DOCS / f"reference/{page}.md"))
    with open(root / "test_cases/bert/base/model_config.yaml", "a") as file:
        file.write("extends: [xla, profiled]")
    assert cli("lint").code == 0
    outcome = cli("run", "--dry-run")
    assert outcome.code == 0 and outcome.out.count("=====") == 11
    for words in ("--fp8-format hybrid", "PER_GPU=37748736", "--xla_gpu_graph_level=0", "nsys profile"):
        assert words in outcome.out


def test_the_generated_pages_are_up_to_date_and_explain_everything():
    for path, text in generated_pages().items():
        assert path.read_text() == text, "run 'make docs'"
        assert re.findall(r"^\| (`.*`) \| (?:\[.*\])? \|$", text, re.MULTILINE) == []


def test_every_yaml_example_fits_a_schema():
    kinds = {
        name: load_schema(name)["properties"].keys()
        for name in ("config.json", "model_config.json", "recipe.json")
    }
    checked = 0
    for page in PAGES:
        for text in (text for language, text in blocks(page) if language == "yaml"):
            document = without_removals(parse_yaml(text, page.name))
            fitting = [name for name, keys in kinds.items() if document.keys() <= keys]
            assert fitting, f"{page.name}: {text}"
            if "gridengine" not in text:  # the plug-in brings its own schema
                validate(document, load_schema(fitting[0]))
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
            used = {word.partition("=")[0] for word in words if word.startswith("--")}
            assert used <= {*options, "--help", "--version"}, line
            checked += 1
    assert checked > 50


def test_every_lint_code_and_key_of_a_result_is_in_the_manual():
    text = (DOCS / "reference/output.md").read_text()
    names = {*(code.value for code in LintCode), *Result.__dataclass_fields__}
    assert sorted(name for name in names if f"`{name}`" not in text) == []


def test_the_version_is_the_changelogs_newest():
    printed = subprocess.run(["ci-gen", "--version"], capture_output=True, text=True).stdout.split()[-1]
    assert re.search(r"^## (\S+)", (REPO / "CHANGELOG.md").read_text(), re.MULTILINE)[1] == printed


def test_the_architecture_page_names_real_files():
    names = re.findall(r"`([\w/]+/\w+\.(?:py|sh|json|py\.txt))`", (DOCS / "architecture.md").read_text())
    missing = [name for name in names if not (REPO / "ci_gen" / name).exists() and not (REPO / name).exists()]
    assert len(names) > 20 and missing == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPO)))
def test_links_lead_somewhere(page):
    broken = []
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        if not path.exists() or (anchor and anchor not in anchors_of(path)):
            broken.append(f"{target}#{anchor}")
    assert broken == []


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
