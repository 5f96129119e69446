"""--changed-since, `diff` and `show`."""

import re
import shutil

import pytest

from tests.projects import golden_text
from tests.support import commit_all, git, write_files

GPT = """\
spec: {model: gpt, command: train, gpus: 8, platforms: h100, scope: mr, paths: [src/gpt, "src/**/common.py"]}
products:
  - {test_case: a, environment: [lts, dev]}
"""
BERT = GPT.replace("gpt", "bert").replace("[lts, dev]", "dev")
CONFIG = "untested_paths: ['*.md']\nscopes: {mr: {time_limit: 1h}}\n"
ALL = ["bert/a/dev", "gpt/a/dev", "gpt/a/lts"]


@pytest.fixture(autouse=True)
def base(root):
    files = {
        "ci-gen.yaml": CONFIG,
        "recipes/gpt.yaml": GPT,
        "recipes/bert.yaml": BERT,
        "templates/gpt.yaml": "MODEL_ARGS:\n  --lr: 1\n  --size: 1",
        "test_cases/gpt/a/model_config.yaml": "extends: gpt\nMODEL_ARGS:\n  --size: 2",
        "test_cases/gpt/a/golden_values_dev.json": golden_text(),
        "test_cases/gpt/a/golden_values_lts.json": golden_text(),
        "test_cases/bert/a/model_config.yaml": "",
        "src/gpt/model.py": "",
    }
    write_files(root, files)
    return commit_all(root)


def decisions(cli, revision):
    found = cli("list", "--changed-since", revision, "--why", "--format", "json").json
    return {one["id"].removesuffix("/h100"): one["reason"] for one in found if one["kept"]}


@pytest.mark.parametrize(
    ("files", "kept", "reason"),
    [
        ({}, [], ""),
        ({"README.md": "x", "results/a/log.txt": "x"}, [], ""),
        ({"recipes/gpt.yaml": "# a comment\n" + GPT}, [], ""),
        ({"recipes/gpt.yaml": GPT.replace("gpus: 8", "gpus: 4")}, ALL[1:], "gpus changed"),
        ({"recipes/bert.yaml": BERT.replace("dev", "[dev, lts]")}, ["bert/a/lts"], "it is new"),
        ({"templates/gpt.yaml": "MODEL_ARGS: {--lr: 2, --size: 1}"}, ALL[1:], "MODEL_ARGS.--lr changed"),
        ({"templates/gpt.yaml": "MODEL_ARGS: {--lr: 1, --size: 9}"}, [], ""),
        ({"test_cases/bert/a/prompts.txt": "x"}, ALL[:1], "prompts.txt of its test case changed"),
        ({"test_cases/gpt/a/golden_values_lts.json": golden_text(shift=1)}, ALL[2:], "its golden"),
        ({"src/gpt/model.py": "x"}, ALL[1:], "src/gpt/model.py changed, and its 'paths' claim it"),
        ({"src/common.py": "x"}, ALL, "its 'paths' claim it"),
        ({"setup.py": "x"}, ALL, "setup.py changed, and neither 'paths' nor 'untested_paths'"),
        ({"test_cases/shared.txt": "x"}, ALL, "neither 'paths' nor"),
        ({"templates/hydra/optim.yaml": "lr: 1"}, ALL, "neither 'paths' nor"),
        ({"recipes/.trainer.yaml": "lr: 1"}, ALL, "neither 'paths' nor"),
        ({"setup.py": "x", "ci-gen.yaml": CONFIG.replace("*.md", "*.py")}, ALL, "setup.py changed"),
        ({"lib/a.py": "x", "ci-gen.yaml": CONFIG + "results: lib"}, ALL, "lib/a.py changed"),
        ({"lib/a.py": "x", "recipes/bert.yaml": BERT.replace("src/bert", "lib")}, ALL, "changed"),
        ({"templates/gpt.yaml": "MODEL_ARGS: {--size: 1, --lr: 1}"}, ALL[1:], "the order or quoting"),
        ({"ci-gen.yaml": CONFIG.replace("1h", "2h")}, ALL, "time_limit changed"),
        ({"ci-gen.yaml": CONFIG + "install: pip install ."}, ALL, "'install' in ci-gen.yaml changed"),
    ],
)
def test_only_affected_jobs_are_kept_each_with_its_reason(root, cli, base, files, kept, reason):
    write_files(root, files)
    found = decisions(cli, base)
    assert sorted(found) == kept and all(reason in why for why in found.values())


def after(root, cli, before, change):
    write_files(root, before)
    commit = commit_all(root)
    write_files(root, change)
    return decisions(cli, commit)


NO_PATHS = {"recipes/bert.yaml": re.sub(r", paths: \[.*\]", "", BERT)}


@pytest.mark.parametrize("name", ["src/gpt/model.py", "test_cases/gpt/a/helper.sh"])
def test_a_row_with_no_paths_depends_on_what_others_claim(root, cli, name):
    assert "with no 'paths'" in after(root, cli, NO_PATHS, {name: "x"})["bert/a/dev"]


def test_a_row_with_no_paths_is_spared_other_tests_definitions(root, cli):
    change = {
        "test_cases/gpt/a/golden_values_dev.json": golden_text(shift=1),
        "recipes/gpt.yaml": GPT.replace("test_case: a", "test_case: [a, b]"),
        "test_cases/gpt/b/model_config.yaml": "",
        "test_cases/gpt/b/golden_values_dev.json": golden_text(),
    }
    assert sorted(after(root, cli, NO_PATHS, change)) == ["gpt/a/dev", "gpt/b/dev", "gpt/b/lts"]


@pytest.mark.parametrize(
    ("value", "name"),
    [
        ("$CI_GEN_CODE/prompt.md", "prompt.md"),
        ("templates/gpt.yaml", "templates/gpt.yaml"),
        ("prompts", "prompts/first.md"),
        ("test_cases/gpt/a", "test_cases/gpt/a/data.txt"),
    ],
)
def test_a_file_that_a_jobs_settings_name_reaches_it(root, cli, value, name):
    before = {"test_cases/bert/a/model_config.yaml": f"MODEL_ARGS:\n  --input: {value}"}
    assert "its settings name it" in after(root, cli, before, {name: "MODEL_ARGS: {}"})["bert/a/dev"]


def test_an_untested_file_counts_where_a_link_leads_to_it(root, cli):
    (root / "src/gpt/prompt.txt").symlink_to("../../prompt.md")
    assert sorted(after(root, cli, {"prompt.md": "a"}, {"prompt.md": "b"})) == ALL[1:]


def test_a_suite_that_is_switched_on_runs_since_diff_lists_it(root, cli):
    before = {
        "recipes/bert.yaml": BERT.replace("gpus: 8", "suites: s"),
        "ci-gen.yaml": CONFIG + "suites: {s: no}",
    }
    assert after(root, cli, before, {"ci-gen.yaml": CONFIG}) == {"bert/a/dev": "it is new"}
    assert "+ bert/a/dev" in cli("diff", "HEAD").out


def test_a_submodule_counts_whatever_its_ignore_and_for_paths_inside_it(root, cli):
    write_files(root / "src/bert", {"gpt.py": ""})
    commit_all(root / "src/bert")
    modules = '[submodule "b"]\npath = src/bert\nurl = ./b\nignore = all\n'
    write_files(
        root,
        {
            ".gitmodules": modules,
            "recipes/gpt.yaml": GPT.split(", paths")[0] + ", paths: src/bert/gpt.py}" + GPT.split("}", 1)[1],
        },
    )
    git(root, "add", "-f", "src/bert")
    commit = commit_all(root)
    assert decisions(cli, commit) == {}
    write_files(root / "src/bert", {"gpt.py": "x"})
    assert sorted(decisions(cli, commit)) == ALL
    commit_all(root / "src/bert")
    assert sorted(decisions(cli, commit)) == ALL


def test_a_job_runs_when_its_reference_is_affected_even_in_another_scope(root, cli):
    before = {
        "recipes/gpt.yaml": GPT.replace("scope: mr", "scope: nightly"),
        "test_cases/bert/a/model_config.yaml": "SAME_AS: {model: gpt}",
    }
    assert "compared with gpt/a/dev" in after(root, cli, before, {"src/gpt/model.py": "x"})["bert/a/dev"]
    assert len(cli("--changed-since", "HEAD", "--scope", "mr", "--format", "json").json) == 1


def test_a_deleted_golden_or_a_moved_source_file_keeps_its_jobs(root, cli, base):
    (root / "test_cases/gpt/a/golden_values_dev.json").unlink()
    assert list(decisions(cli, base)) == ["gpt/a/dev"]
    git(root, "mv", "src/gpt/model.py", "notes.md")
    commit_all(root)
    assert [job["model"] for job in cli("--changed-since", base, "--format", "json").json] == ["gpt", "gpt"]


def test_what_the_target_branch_did_since_does_not_count(root, cli):
    git(root, "checkout", "-q", "-b", "target")
    write_files(root, {"setup.py": "x", "templates/gpt.yaml": "MODEL_ARGS: {--lr: 2}"})
    commit_all(root)
    git(root, "checkout", "-q", "main")
    assert decisions(cli, "target") == {} and "No job's settings" in cli("diff", "target").out
    assert "dropped gpt/a/dev/h100 (mr)" in cli("--changed-since", "target", "--why").out


def test_a_clone_that_is_too_shallow_keeps_everything(root, cli, base, monkeypatch):
    commit_all(root)
    git(root, "clone", "-q", "--depth", "1", root.as_uri(), "../shallow")
    assert cli("--changed-since", "no-such-branch").code == 2
    monkeypatch.chdir(root.parent / "shallow")
    found = decisions(cli, base)
    assert sorted(found) == ALL and "too shallow" in found["gpt/a/dev"]


def test_a_revision_that_cannot_be_read_keeps_everything_and_is_named_by_diff(root, cli):
    write_files(root, {"recipes/gpt.yaml": "spec: ["})
    broken = commit_all(root)
    write_files(root, {"recipes/gpt.yaml": GPT})
    assert sorted(decisions(cli, broken)) == ALL
    outcome = cli("diff", broken)
    assert outcome.err.startswith(f"warning: {broken[:10]}:recipes/gpt.yaml:1: invalid YAML")
    assert outcome.code == 0 and "2 added" in outcome.out


def test_diff_works_across_the_removal_of_a_duplicate_row(root, cli):
    write_files(root, {"recipes/gpt.yaml": GPT, "recipes/twin.yaml": GPT})
    broken = commit_all(root)
    (root / "recipes/twin.yaml").unlink()
    outcome = cli("diff", broken)
    assert outcome.code == 0 and "twice" in outcome.err and "No job's settings have changed" in outcome.out


def test_a_revision_with_no_config_is_read_with_todays(root, cli):
    shutil.rmtree(root / "recipes")
    (root / "ci-gen.yaml").unlink()
    write_files(root, {"tests/recipes/gpt.yaml": GPT})
    commit_all(root)
    write_files(root, {"ci-gen.yaml": "recipes: tests/recipes"})
    assert "No job's settings have changed" in cli("diff", "HEAD").out
    assert decisions(cli, "HEAD") == {}
    commit_all(root)  # now it is a part of the change, and could exempt the rest
    assert set(decisions(cli, "HEAD~").values()) == {"ci-gen.yaml is new"}


def test_diff_lists_added_removed_and_altered_jobs_with_their_cost(root, cli, base):
    assert cli("diff", base).out == f"No job's settings have changed since {base}.\n"
    (root / "recipes/bert.yaml").unlink()
    write_files(root, {"recipes/gpt.yaml": GPT.replace("[lts, dev]", "[lts, dev, new], time_limit: 2h")})
    status = git(root, "status", "--porcelain")
    assert cli("diff", "HEAD").out == (
        "~ gpt/a/lts/h100 (mr, +8.0 GPU-hours)\n    time_limit: 3600 -> 7200\n"
        "~ gpt/a/dev/h100 (mr, +8.0 GPU-hours)\n    time_limit: 3600 -> 7200\n"
        "+ gpt/a/new/h100 (mr, +16.0 GPU-hours)\n"
        "- bert/a/dev/h100 (mr, -8.0 GPU-hours)\n\n"
        "1 added, 1 removed, 2 changed; +24.0 GPU-hours\n\n"
        "It checks less:\n  bert/a/dev/h100: removed from scope mr\n"
    )
    only_bert = cli("diff", "HEAD", "--model", "bert", "--format", "json").json
    assert only_bert["gpu_hours_change"] == -8 and only_bert["jobs"][0]["change"] == "removed"
    assert git(root, "status", "--porcelain") == status


def test_a_project_in_a_subfolder_is_compared_too(root, cli, monkeypatch):
    write_files(root, {"ci/ci-gen.yaml": "", "ci/recipes/gpt.yaml": GPT.replace("src/gpt", "../src/gpt")})
    commit = commit_all(root)
    monkeypatch.chdir(root / "ci")
    assert decisions(cli, commit) == {}
    write_files(root, {"src/gpt/model.py": "x"})
    assert "../src/gpt/model.py changed, and its 'paths'" in decisions(cli, commit)["gpt/a/dev"]


def test_show_names_the_origin_of_each_setting(cli):
    found = cli("show", "gpt/a/dev/h100", "--n-repeat", "3", "--format", "json").json["settings"]
    settings = {one["name"]: (one["value"], one["origin"]) for one in found}
    assert settings["gpus"] == ("8", "recipes/gpt.yaml:1")
    assert settings["nodes"] == ("1", "default")
    assert settings["n_repeat"] == ("3", "--n-repeat")
    assert settings["time_limit"] == ("3600", "ci-gen.yaml:2")
    assert settings["MODEL_ARGS.--lr"] == ("1", "templates/gpt.yaml:2")
    assert settings["MODEL_ARGS.--size"] == ("2", "test_cases/gpt/a/model_config.yaml:3")
    assert settings["golden"][0] == "test_cases/gpt/a/golden_values_dev.json"
    assert "MODEL_ARGS.--lr: 1 templates/gpt.yaml:2" in " ".join(cli("show", "gpt/a/dev/h100").out.split())


def test_show_warns_of_a_missing_model_config_and_refuses_a_broken_one(root, cli):
    model_config = root / "test_cases/bert/a/model_config.yaml"
    model_config.write_text("TEST_TYPE: fast")
    assert cli("show", "bert/*").code == 2
    model_config.unlink()
    outcome = cli("show", "bert/*")
    assert outcome.code == 0 and "gpus: 8" in outcome.out and "warning:" in outcome.err


def test_a_deleted_helper_folder_keeps_everything_but_a_deleted_test_case_does_not(root, cli):
    write_files(
        root,
        {
            "test_cases/gpt/common/env.sh": "",
            "test_cases/gpt/old/model_config.yaml": "",
            "test_cases/gpt/old/x.txt": "",
        },
    )
    commit = commit_all(root)
    shutil.rmtree(root / "test_cases/gpt/old")
    assert decisions(cli, commit) == {}
    shutil.rmtree(root / "test_cases/gpt/common")
    assert sorted(decisions(cli, commit)) == ALL


@pytest.mark.parametrize("name", ["golden_values_dev.json", "prompts.txt"])
def test_a_link_to_another_test_cases_file_is_followed(root, cli, name):
    write_files(root, {f"test_cases/gpt/a/{name}": golden_text()})
    (root / "test_cases/bert/a" / name).symlink_to(f"../../gpt/a/{name}")
    commit = commit_all(root)
    write_files(root, {f"test_cases/gpt/a/{name}": golden_text(shift=1)})
    assert "bert/a/dev" in decisions(cli, commit)


@pytest.mark.parametrize(
    ("file", "addition", "flags"),
    [
        ("templates/gpt.yaml", "\nLIGHTWEIGHT: {MODEL_ARGS: {--lr: VALUE}}", ["--enable-lightweight-mode"]),
        ("ci-gen.yaml", "clusters: {b: {type: local, env: {A: VALUE}}}", ["--cluster", "b"]),
    ],
)
def test_settings_are_compared_as_the_run_options_resolve_them(root, cli, file, addition, flags):
    before = (root / file).read_text()
    write_files(root, {file: before + addition.replace("VALUE", "1")})
    commit = commit_all(root)
    write_files(root, {file: before + addition.replace("VALUE", "2")})
    assert cli("--changed-since", commit, "--format", "json").json == []
    assert cli("--changed-since", commit, "--format", "json", *flags).json


@pytest.mark.parametrize("line", ['{{"step": {}, "loss": {}}}', "{} {}"])
def test_a_change_to_a_golden_of_another_shape_is_shown(root, cli, line):
    def save(steps, loss):
        golden = "".join(line.format(step, loss / step) + "\n" for step in range(1, steps + 1))
        files = {"model_config.yaml": "METRICS: [loss]", "golden_values_dev.json": golden}
        write_files(root / "test_cases/gpt/a", files)

    save(20, 1)
    commit_all(root)
    save(10, 2)
    printed = cli("golden", "diff").out
    assert "+100%" in printed and "unreadable" not in printed


@pytest.mark.parametrize(
    ("command", "file", "is_kept"),
    [
        ("python3 -m tools.prep", "tools/prep.py", True),
        ("python3 -umtools.prep", "tools/prep/__main__.py", True),
        ("torchrun --module tools.prep", "tools/__init__.py", True),
        ("python3 -m prep", "prep.py", True),
        ("python3 -c 'from tools.prep import main'", "tools/prep.py", True),
        ("python3 -m tools.prep", "tools/other.py", False),
    ],
)
def test_a_python_module_names_its_files(root, cli, command, file, is_kept):
    config = CONFIG.replace("untested_paths: [", "untested_paths: [tools, prep.py, ")
    write_files(
        root, {"ci-gen.yaml": config, "test_cases/bert/a/model_config.yaml": f"BEFORE_SCRIPT: {command}"}
    )
    commit = commit_all(root)
    write_files(root, {file: ""})
    assert set(decisions(cli, commit).values()) == (
        {f"{file} changed, and its settings name it"} if is_kept else set()
    )
