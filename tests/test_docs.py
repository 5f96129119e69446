"""The manual's examples run, and it names what the product has."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import click
import pytest
import yaml

from ci_gen.base.schema import load_schema, validate
from ci_gen.base.yamlfile import parse_yaml
from ci_gen.cli.main import cli as top
from ci_gen.lint.codes import LintCode
from ci_gen.plan.extends import without_removals
from ci_gen.results.result import Result
from scripts.write_reference import pages as generated_pages
from tests.forges.server import TOKEN
from tests.manual import (
    DOCS,
    README,
    TUTORIAL,
    blocks,
    commands_on,
    fill_in,
    follow,
    follow_tutorial,
    named_files,
    output_of,
    shell_lines,
    start_repository,
)
from tests.projects import GOLDEN, make_project
from tests.support import REPO, SHARED, commit_all, git, needs_shared, write_files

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
TUTORIAL_JOB = "linear/small/dev/cpu"
TUTORIAL_GOLDEN = "test_cases/linear/small/golden_values_dev.json"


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


@pytest.fixture
def checkout(after_tutorial, tmp_path):
    """A test's own copy of that repository."""
    return shutil.copytree(after_tutorial, tmp_path / "project", symlinks=True)


@pytest.mark.slow
@pytest.mark.xdist_group("manual")
@pytest.mark.parametrize("page", GUIDES_WITH_SESSIONS, ids=lambda page: page.stem)
def test_the_tutorial_and_each_guide_go_as_printed(checkout, page):
    assert follow(page, checkout) > 0


@pytest.mark.slow
@pytest.mark.xdist_group("manual")
def test_the_commands_that_the_tutorials_red_job_suggests_work(checkout):
    shown = commands_on(TUTORIAL, "console")
    reproduce = next(line for line in shown if line.startswith("ci-gen launch"))
    position = shown.index(reproduce)
    why, intended = shown[position + 1 : position + 3]
    git(checkout, "checkout", "-q", "tidy-up")

    assert "loss differs from the golden at step 2" in output_of(reproduce, checkout, code=1)
    assert "First metric that differs: loss at step 2" in output_of(why, checkout)
    assert f"updated {TUTORIAL_GOLDEN}" in output_of(intended, checkout)


def play_gitlab_pipeline(clone, forge):
    """Run the scripts of a merge request's red test job and of its report job, and upload the artifacts."""
    env = os.environ | {
        "CI": "true",
        "CI_SERVER_URL": forge.url,
        "CI_PROJECT_PATH": "group/project",
        "CI_PROJECT_ID": "42",
        "CI_PIPELINE_ID": "100",
        "CI_MERGE_REQUEST_IID": "5",
        "CI_GEN_GITLAB_TOKEN": TOKEN,
    }
    output_of("ci-gen generate --scope mr --output-path results/child.yml", clone, env)
    pipeline = yaml.safe_load((clone / "results/child.yml").read_text())
    test_job = pipeline[TUTORIAL_JOB]
    output_of("\n".join(test_job["script"]), clone, env, code=1)

    job_folder = f"results/{test_job['variables']['CI_GEN_JOB_FOLDER']}"
    archive = shutil.make_archive(clone.with_name("artifacts"), "zip", clone, job_folder)
    forge.upload(TUTORIAL_JOB, Path(archive).read_bytes(), pipeline=100)
    output_of("\n".join(pipeline["report"]["script"]), clone, env, code=1)


@pytest.mark.slow
@pytest.mark.xdist_group("manual")
@pytest.mark.parametrize("forge", ["gitlab"], indirect=True)
def test_the_guides_fetch_accepts_what_went_red_in_a_pipeline(checkout, tmp_path, forge):
    (printed,) = commands_on(DOCS / "guides/accept.md", "text")
    placeholders = {"https://gitlab.com": forge.url, "GROUP": "group", "PROJECT": "project", "123456": "100"}
    fetch = fill_in(printed, placeholders)
    git(checkout, "checkout", "-q", "tidy-up")
    shutil.rmtree(checkout / "results")  # The new values can come only from the pipeline.
    git(tmp_path, "clone", "-q", checkout, "runner")

    play_gitlab_pipeline(tmp_path / "runner", forge)
    (comment,) = forge.comments
    assert f"intended?  {fetch}\n" in comment["body"]

    env = os.environ | {"GITLAB_HOST": forge.url, "GITLAB_TOKEN": TOKEN}
    assert f"updated {TUTORIAL_GOLDEN}" in output_of(fetch, checkout, env)
    git(checkout, "commit", "-qam", "Accept the new values")
    assert "1 job: 1 passed" in output_of("ci-gen run --scope mr", checkout)


@pytest.mark.slow
@pytest.mark.xdist_group("manual")
def test_the_script_of_githubs_history_job_writes_the_page(checkout, tmp_path):
    # The 'install' lines go, since ci-gen is installed already.
    write_files(checkout, {"ci-gen.yaml": "history: {branch: ci-gen-history}\ninstall: ['true']\n"})
    commit_all(checkout)
    output_of("ci-gen run --scope mr", checkout)
    output_of("ci-gen generate --to github --scope mr --step-outputs ../outputs", checkout)
    outputs = (tmp_path / "outputs").read_text()
    set_up = re.search(r"^set_up<<(\S+)\n(.*?)\n\1$", outputs, re.DOTALL | re.MULTILINE)[2]

    script = "\n".join(["set -e", *commands_on(DOCS / "guides/github.md", "yml")])
    output_of(script, checkout, os.environ | {"SET_UP": set_up, "GITHUB_WORKSPACE": str(checkout)})
    assert TUTORIAL_JOB in (checkout / "history.html").read_text()


@pytest.mark.real  # pip downloads what it builds the package with
@pytest.mark.xdist_group("manual")
def test_the_guide_for_plug_ins_goes_as_printed(checkout, tmp_path):
    site = tmp_path / "site"
    write_files(tmp_path, {"bin/pip": f'#!/bin/sh\nexec python -m pip "$@" --target {site}'})
    (tmp_path / "bin/pip").chmod(0o755)
    env = os.environ | {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}", "PYTHONPATH": str(site)}
    assert follow(PLUG_IN_GUIDE, checkout, env) > 0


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
    lines = shell_lines(README)[:4]
    assert [cli(*words).code for words in lines] == [0, 1, 0, 0]


@pytest.mark.slow
def test_the_readmes_opening_example_suggests_commands_that_work(root):
    run, why, intended, explain = commands_on(README, "text")
    make_project(root)
    commit_all(root)
    write_files(root, {"train.sh": "SHIFT=1\n" + (root / "train.sh").read_text()})

    red = output_of(run, root, code=1)
    assert f"why?       {why}\n" in red
    assert f"intended?  {intended}\n" in red
    assert explain == why
    assert "First metric that differs: lm loss at step 1" in output_of(explain, root)
    assert f"updated {GOLDEN}" in output_of(intended, root)


MEGATRON_CASE = "gpt3_mcore_te_tp2_pp2_mla"
MEGATRON_SAMPLE = {
    "tests/test_utils/recipes/gpt.yaml": f"""
        spec: {{model: gpt, build: "mcore-pyt-{{environment}}", nodes: 1, gpus: 8, script: bash run_ci_test.sh}}
        products:
          - test_case: [{MEGATRON_CASE}]
            products:
              - {{environment: [dev], scope: [mr], platforms: [dgx_h100]}}
              - {{environment: [dev], scope: [nightly], platforms: [dg  x_h100]}}
        """,
    f"tests/functional_tests/test_cases/gpt/{MEGATRON_CASE}/model_config.yaml": """
        MODEL_ARGS: {--train-iters: 50}
        TEST_TYPE: regular
        """,
}


def check_the_guide_for_megatron(cli):
    """Run the guide's commands in the current folder, which has Megatron-LM's layout and its one typo."""
    shutil.copy(REPO / "examples/megatron-lm/ci-gen.yaml", ".")
    preview, dry_run, lint = (cli(*words) for words in shell_lines(DOCS / "guides/megatron-lm.md"))
    assert (preview.code, dry_run.code, lint.code) == (0, 0, 1)
    assert MEGATRON_CASE in preview.out
    assert "sbatch" in dry_run.out
    assert "dg  x_h100" in lint.out


def test_the_guide_for_megatron_works_on_a_sample(root, cli):
    """This one runs also where Megatron-LM's files are absent."""
    write_files(root, MEGATRON_SAMPLE)
    check_the_guide_for_megatron(cli)


@needs_shared
@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_guide_for_megatron_works_on_its_files(root, cli):
    corpus = SHARED / "corpus/megatron-2026"
    shutil.copytree(corpus / "recipes", root / "tests/test_utils/recipes")
    (root / "tests/functional_tests").mkdir()
    (root / "tests/functional_tests/test_cases").symlink_to(corpus / "test_cases")
    check_the_guide_for_megatron(cli)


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
