import codecs
import json
import re
import shlex

import pytest
import yaml

from ci_gen.cli import init
from ci_gen.scaffold.init import install_lines_from
from tests.pipelines.projects import generated, jobs_of, run_lines, write_project
from tests.support import git, write_files

OURS = "local: .gitlab/ci-gen.yml"


def snapshot(root):
    return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def origin(url, **more):
    return json.dumps({"url": url, "vcs_info": {"vcs": "git", "commit_id": "0a1b"}, **more})


@pytest.mark.slow
def test_following_the_printed_commands_ends_green(root, cli):
    git(root, "init", "-q")
    outcome, trail = cli("init"), []
    assert cli("lint").code == 0
    for _ in range(3):
        words = shlex.split(re.findall(r"ci-gen ((?:run|launch|golden accept) .*)$", outcome.out, re.M)[-1])
        outcome = cli(*words)
        trail.append((words[0], outcome.code))
    assert trail[:2] == [("run", 1), ("golden", 0)] and trail[2][1] == 0
    assert "PASSED" in outcome.text
    assert "warning " not in cli("lint").out
    assert "results" not in git(root, "status", "--short")

    model_config = root / "test_cases/example/tiny/model_config.yaml"
    model_config.write_text(model_config.read_text().replace("0.05", "0.055"))
    outcome = cli("run", "--scope", "mr")
    assert outcome.code == 1 and "lm loss" in outcome.out


@pytest.mark.slow
def test_the_first_commands_need_no_options(root, cli):
    steps = ["init", "run", "golden accept", "run", "generate"]
    assert [cli(*step.split()).code for step in steps] == [0, 1, 0, 0, 0]


def test_a_second_init_changes_nothing(root, cli):
    write_files(root, {".gitlab-ci.yml": "build: {script: make}\n"})
    cli("init")
    before = snapshot(root)
    outcome = cli("init")
    assert outcome.code == 0 and snapshot(root) == before and "wrote" not in outcome.out


@pytest.mark.slow
def test_folders_and_files_of_the_repository_are_left_alone(root, cli):
    theirs = {"recipes/lora.yaml": "a: 1\n", ".gitignore": "*.o\n", ".github/workflows/ci-gen.yml": "mine\n"}
    write_files(root, theirs)
    outcome = cli("init")
    assert {name: (root / name).read_text() for name in theirs} == theirs
    assert "Add /ci-gen/results/ to .gitignore" in outcome.out
    assert not (root / ".gitlab-ci.yml").exists()
    assert cli("lint").code == 0
    assert "NO GOLDEN" in cli("run", "--scope", "mr").out


def test_an_existing_project_gets_only_the_pipeline_with_its_own_settings(root, cli, monkeypatch):
    (root / ".git").mkdir()
    config = "install: ['echo a: b', ./get]\ngitlab: {image: 'ci:1', runner_tags: [small]}\nresults: out"
    write_project(root / "sub folder", config=config)
    before = snapshot(root)
    monkeypatch.chdir(root / "sub folder")
    printed = cli("init").out
    assert "Next, commit these files" in printed and "no golden values yet" not in printed
    assert snapshot(root).keys() - before.keys() == {".gitlab-ci.yml", ".gitlab/ci-gen.yml"}
    jobs = jobs_of(yaml.safe_load((root / ".gitlab/ci-gen.yml").read_text()))
    configure = jobs["ci-gen-configure"]
    assert (configure["image"], configure["tags"]) == ("ci:1", ["small"])
    write_files(root, {"get": ""})
    (root / "get").chmod(0o755)
    _, [[folder, _, *arguments]] = run_lines(root, configure["script"], CI_PROJECT_DIR=str(root))
    assert folder == str(root / "sub folder") and cli(*arguments).code == 0
    [child] = configure["artifacts"]["paths"]
    assert (root / child).is_file() and jobs["ci-gen-tests"]["trigger"]["include"][0]["artifact"] == child


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", f"include:\n  - {OURS}\n"),
        ("# top\na:   {x: 'y'}  # why", f"# top\na:   {{x: 'y'}}  # why\n\ninclude:\n  - {OURS}\n"),
        ("a: !reference [.b, c]\n...\n", f"a: !reference [.b, c]\n\ninclude:\n  - {OURS}\n...\n"),
        ("spec: {}\n---\na: &x 1\nb: *x\n", f"spec: {{}}\n---\na: &x 1\nb: *x\n\ninclude:\n  - {OURS}\n"),
        ("include: # é\n# one\n- a.yml\n", f"include: # é\n- {OURS}\n# one\n- a.yml\n"),
        ("include:\n    - local: a.yml\nb: 1\n", f"include:\n    - {OURS}\n    - local: a.yml\nb: 1\n"),
        ("include: [a.yml] # c\n", f"include: [{{{OURS}}}, a.yml] # c\n"),
        ("include: 'a.yml' # c\n", f"include:\n  - {OURS}\n  - 'a.yml' # c\n"),
        ("include: {local: a.yml}\n", f"include:\n  - {OURS}\n  - {{local: a.yml}}\n"),
        ("include:\n  project: p # c\n  file: f\n", f"include:\n- {OURS}\n- project: p # c\n  file: f\n"),
        ("include:\nb: 1\n", f"include:\n  - {OURS}\nb: 1\n"),
        ("include: /.gitlab/ci-gen.yml\n", "include: /.gitlab/ci-gen.yml\n"),
    ],
)
def test_an_existing_pipeline_gets_one_include_and_keeps_all_else(root, cli, before, after):
    (root / ".gitlab-ci.yml").write_text(before, encoding="utf-8")
    assert cli("init").code == 0
    assert (root / ".gitlab-ci.yml").read_text(encoding="utf-8") == after


def test_line_ends_and_a_byte_order_mark_are_kept(root, cli):
    before = codecs.BOM_UTF8 + b"include:\r\n  - a.yml\r\n"
    (root / ".gitlab-ci.yml").write_bytes(before)
    cli("init")
    assert (root / ".gitlab-ci.yml").read_bytes() == before.replace(b"  - a", f"  - {OURS}\r\n  - a".encode())


@pytest.mark.parametrize("text", ["{a: {script: b}}\n", ".list: &list [a.yml]\ninclude: *list\n"])
def test_a_pipeline_with_no_safe_place_for_the_include_is_left_to_the_user(root, cli, text):
    (root / ".gitlab-ci.yml").write_text(text)
    outcome = cli("init")
    assert (root / ".gitlab-ci.yml").read_text() == text and f"Add '{OURS}'" in outcome.out


@pytest.mark.parametrize("text", ["a: 1\nb: [\n", "- a\n"])
def test_a_broken_pipeline_is_refused_before_anything_is_written(root, cli, text):
    (root / ".gitlab-ci.yml").write_text(text)
    outcome = cli("init")
    assert outcome.code == 2 and re.match(r"\.gitlab-ci\.yml:\d: ", outcome.err)
    assert list(snapshot(root)) == [".gitlab-ci.yml"]


@pytest.mark.parametrize(
    ("stages", "stage"), [("[build, test, ship]", "test"), ("[a, check, .post]", "check")]
)
def test_the_jobs_take_a_stage_that_the_pipeline_has(root, cli, stages, stage):
    (root / ".gitlab-ci.yml").write_text(f"stages: {stages}\n")
    cli("init")
    jobs = jobs_of(yaml.safe_load((root / ".gitlab/ci-gen.yml").read_text()))
    assert {job["stage"] for job in jobs.values()} == {stage}


@pytest.mark.parametrize(
    ("record", "source"),
    [
        (
            origin("https://oauth2:secret@example.org:8443/a.git?t=secret"),
            "git+https://example.org:8443/a.git@0a1b",
        ),
        (origin("https://secret@example.org/a"), "git+https://example.org/a@0a1b"),
        (
            origin("ssh://git:secret@example.org/a", subdirectory="b"),
            "git+ssh://git@example.org/a@0a1b#subdirectory=b",
        ),
    ],
)
def test_jobs_install_the_commit_that_ran_init_without_its_credentials(
    root, cli, monkeypatch, record, source
):
    monkeypatch.setattr(init, "own_install_record", lambda: record)
    cli("init", "--to", "gitlab")
    cli("init", "--to", "github")
    files = snapshot(root)
    assert not any(b"secret@" in content or b"=secret" in content for content in files.values())
    line = f".ci-gen/bin/pip install --quiet 'ci-gen[forges] @ {source}'"
    assert line in jobs_of(generated(cli))["report"]["before_script"]
    assert line.encode() in files[".gitlab/ci-gen.yml"]
    assert line.encode() in files[".github/workflows/ci-gen.yml"]


@pytest.mark.parametrize(
    "record", [None, "{", "[]", origin("file:///home/me/ci-gen"), '{"url": "https://example.org/a.whl"}']
)
def test_no_install_line_is_made_up(record):
    assert install_lines_from(record) == ()


def test_stages_that_may_lie_in_an_included_file_get_a_note(root, cli):
    (root / ".gitlab-ci.yml").write_text("include: [{local: stages.yml}]\n")
    assert "sets 'stages' without 'test'" in " ".join(cli("init").out.split())


def test_the_example_runs_in_lightweight_mode(root, cli):
    assert cli("init").code == 0 and cli("run", "--scope", "mr", "--enable-lightweight-mode").code == 0


@pytest.mark.parametrize("workflow", ["", "workflow: {rules: [{if: $CI_MERGE_REQUEST_ID}]}\n"])
def test_a_repositorys_own_jobs_go_on_blocking_its_merge_requests(root, cli, workflow):
    (root / ".gitlab-ci.yml").write_text(f"{workflow}unit: {{script: make test}}\n")
    cli("init")
    assert ("\nworkflow:" in (root / ".gitlab/ci-gen.yml").read_text()) == (not workflow)


def test_the_pipelines_name_the_version_that_wrote_them(root, cli):
    cli("init", "--to", "gitlab")
    cli("init", "--to", "github")
    version = cli("--version").out.split()[-1]
    texts = [(root / name).read_text() for name in (".gitlab/ci-gen.yml", ".github/workflows/ci-gen.yml")]
    assert all(f"' {version}. " in text for text in [*texts, cli("generate").out])
