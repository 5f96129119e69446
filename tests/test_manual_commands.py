"""CI runs every command that a code block shows in the README, the tutorial or a guide.

`tests.manual.follow` runs each line after a prompt in a `console` block. Any other command needs a test that
reads it from its page, and an entry here.
"""

import subprocess
import sys

import pytest

from tests.manual import DOCS, README, TUTORIAL, blocks, commands_in, steps_in, without_comment
from tests.support import REPO

GUIDES = sorted(DOCS.glob("guides/*.md"))
PAGES = [README, TUTORIAL, *GUIDES]

# For each page, the commands that no test can run, and why. docs/testing.md lists them too.
CANNOT_RUN = {
    "README.md": {"make test": "It would start these tests again. CI runs it itself, at the end of .ci/run."},
}

INSTALL_LINES = [
    "python3 -m venv .venv && . .venv/bin/activate",
    'pip install "ci-gen[forges] @ git+https://git.example.com/tools/ci-gen.git@COMMIT"',
    "pip install -r requirements.txt",
]
INSTALL_TEST = "test_packaging.py::test_the_manuals_install_lines_bring_ci_gen_and_its_forge_client"

# For each page, the tests that run its other commands. A command that is shown twice is listed twice.
RUN_BY = {
    "README.md": {
        "test_docs.py::test_the_readmes_opening_example_suggests_commands_that_work": [
            "ci-gen run --scope mr",
            "ci-gen explain gpt/tiny/dev/dgx_h100 --scope mr",
            "ci-gen golden accept gpt/tiny/dev/dgx_h100",
            "ci-gen explain gpt/tiny/dev/dgx_h100 --scope mr",
        ],
        "test_packaging.py::test_the_demo_passes_in_a_new_environment": ["make demo"],
        INSTALL_TEST: ['pip install ".[forges]"'],
        "test_docs.py::test_the_readmes_first_commands_end_green": [
            "ci-gen init",
            "ci-gen run --scope mr",
            "ci-gen golden accept",
            "ci-gen run --scope mr",
        ],
        "launch/test_red_day.py::test_the_red_day_ends_green_with_no_second_run": [
            "ci-gen run --scope mr",
            "ci-gen run --scope mr --against main",
            "ci-gen explain gpt/tiny/dev/dgx_h100",
            "ci-gen bisect gpt/tiny/dev/dgx_h100 --good v1.4",
            "ci-gen golden accept",
        ],
    },
    "tutorial.md": {
        INSTALL_TEST: INSTALL_LINES,
        "test_docs.py::test_the_commands_that_the_tutorials_red_job_suggests_work": [
            "ci-gen launch linear/small/dev/cpu --scope mr",
            "ci-gen explain linear/small/dev/cpu --scope mr",
            "ci-gen golden accept linear/small/dev/cpu",
        ],
    },
    "accept.md": {
        "test_docs.py::test_the_guides_fetch_accepts_what_went_red_in_a_pipeline": [
            "ci-gen golden fetch https://gitlab.com/GROUP/PROJECT/-/pipelines/123456 linear/small/dev/cpu --accept",
        ],
    },
    "cluster.md": {
        "test_docs.py::test_the_guide_for_clusters_submits_to_slurm": [
            "ci-gen doctor h100",
            "ci-gen launch linear/small/dev/dgx_h100",
        ],
    },
    "github.md": {
        INSTALL_TEST: INSTALL_LINES,
        "test_docs.py::test_the_script_of_githubs_history_job_writes_the_page": [
            'eval "$SET_UP"',
            'ci-gen history --output-path "$GITHUB_WORKSPACE/history.html"',
        ],
    },
    "gitlab.md": {
        INSTALL_TEST: INSTALL_LINES,
        "pipelines/test_docs.py::test_the_documented_history_jobs_work": [
            "ci-gen history --output-path history.html",
        ],
    },
    "megatron-lm.md": {
        "test_docs.py::test_the_guide_for_megatron_works_on_a_sample": [
            "ci-gen --scope mr --environment dev --platform dgx_h100",
            "ci-gen launch gpt/gpt3_mcore_te_tp2_pp2_mla/dev/dgx_h100 --scope mr --dry-run",
            "ci-gen lint",
        ],
    },
    "red-job.md": {
        # The tutorial shows the same line, for the same project.
        "test_docs.py::test_the_commands_that_the_tutorials_red_job_suggests_work": [
            "ci-gen explain linear/small/dev/cpu --scope mr",
        ],
    },
    "trainers.md": {
        "examples/test_trainers.py::test_the_guides_start_for_hugging_face_resumes_and_can_be_accepted": [
            "ci-gen init --trainer hf",
            "ci-gen run",
            "ci-gen golden accept",
        ],
    },
}


def follower_of(page):
    """Return the name of the test that runs a page's `console` blocks, or None if no test does."""
    if page == README:
        return None
    if page.name == "plug-ins.md":
        return "test_docs.py::test_the_guide_for_plug_ins_goes_as_printed"
    if page == TUTORIAL:
        return "test_docs.py::test_the_tutorial_and_each_guide_go_as_printed"
    return f"test_docs.py::test_the_tutorial_and_each_guide_go_as_printed[{page.stem}]"


def commands_left_to_other_tests(page):
    """Return the commands that a page shows, without those that its follower runs."""
    commands = []
    for language, text in blocks(page):
        commands += commands_in(language, text)
        if language == "console" and follower_of(page):
            for step in steps_in(text):
                commands.remove(without_comment(step.splitlines()[0]))
    return commands


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_on_a_page_has_a_test(page):
    listed = list(CANNOT_RUN.get(page.name, {}))
    for commands in RUN_BY.get(page.name, {}).values():
        listed += commands
    hint = "Show a new command in a `console` block, or write a test that runs it and add that to RUN_BY."
    assert sorted(commands_left_to_other_tests(page)) == sorted(listed), hint


@pytest.mark.slow
def test_ci_runs_each_of_those_tests():
    names = set()
    for page in PAGES:
        names.update(RUN_BY.get(page.name, {}))
        has_session = any(language == "console" for language, _ in blocks(page))
        if has_session and follower_of(page):
            names.add(follower_of(page))

    files = sorted({f"tests/{name.partition('::')[0]}" for name in names})
    collect = [sys.executable, "-m", "pytest", "--collect-only", "-q", "-m", "not exhaustive", *files]
    collected = subprocess.run(collect, cwd=REPO, capture_output=True, text=True, check=True).stdout
    assert [name for name in sorted(names) if f"tests/{name}" not in collected] == []


def test_the_page_on_testing_names_each_command_that_cannot_run():
    paragraphs = (DOCS / "testing.md").read_text().split("\n\n")
    (paragraph,) = [text for text in paragraphs if "test_manual_commands.py" in text]
    for commands in CANNOT_RUN.values():
        for command in commands:
            assert f"`{command}`" in paragraph


@pytest.mark.parametrize(
    "block",
    [
        "```sh\nci-gen new  # a comment\n```",
        "```bash\nci-gen new\n```",
        "```\nci-gen new\n```",
        "~~~sh\nci-gen new\n~~~",
        "    ci-gen new",
        "1. In a list:\n\n   ```sh\n   ci-gen new\n   ```",
        "```text\n$ ci-gen new\n```",
        "```text\nci-gen new\n```",
        "```console\n$ ci-gen followed\n  next: ci-gen new\n```",
        "```yaml\ninstall: [ci-gen new]\n```",
        "```yml\njob:\n  steps:\n    - run: |\n        ci-gen new\n```",
    ],
)
def test_a_new_command_is_noticed_in_any_kind_of_block(tmp_path, block):
    page = tmp_path / "guide.md"
    page.write_text(f"# A guide\n\n{block}\n")
    assert commands_left_to_other_tests(page) == ["ci-gen new"]
