import os
import re
import subprocess

import pytest
import yaml

from ci_gen.clusters.settings import Cluster
from ci_gen.results.names import folder_name
from tests.pipelines.projects import BOTH, generated, jobs_of, row, run_lines, write_project
from tests.support import CI_GEN, REPO, commit_all, git, write_files

A100, H100 = "gpt/tiny/dev/dgx_a100", "gpt/tiny/dev/dgx_h100"


def minutes(text):
    return int(text.removesuffix(" minutes").removesuffix("m"))


def test_jobs_are_grouped_by_model_and_all_start_at_once(root, cli):
    write_project(root, row(platforms=BOTH))
    write_project(root, row(), model="bert")
    pipeline = generated(cli, "--scope", "mr")
    jobs = jobs_of(pipeline)
    assert pipeline["stages"] == ["bert", "gpt", "report"]
    assert list(jobs) == ["bert/tiny/dev/dgx_a100", A100, H100, "report"]
    for name in list(jobs)[:-1]:
        assert (jobs[name]["stage"], jobs[name]["needs"]) == (name.split("/")[0], [])
        assert jobs[name]["interruptible"] is True
        assert "allow_failure" not in jobs[name]


def test_a_job_runs_on_the_runners_of_its_cluster(root, cli):
    write_project(root, row(platforms=BOTH), config="gitlab: {runner_tags: small, image: 'python:3.12'}")
    tags = {name: job["tags"] for name, job in jobs_of(generated(cli)).items()}
    assert tags == {A100: ["login-a"], H100: ["login-h", "big"], "report": ["small"]}
    jobs = jobs_of(generated(cli, "--a100-cluster", "h100", "--h100-cluster", "local"))
    assert (jobs[A100]["tags"], jobs[H100]["tags"]) == (["login-h", "big"], ["small"])
    assert {job["image"] for job in jobs.values()} == {"python:3.12"}


def test_the_workloads_image_is_not_the_ci_jobs(root, cli):
    write_project(root)
    assert "image" not in jobs_of(generated(cli, "--container-image", "trainer:1"))[A100]


def test_only_faults_of_the_cluster_or_the_runner_are_retried(root, cli):
    write_project(root)
    job = jobs_of(generated(cli))[A100]
    assert job["retry"] == {"max": 2, "when": ["runner_system_failure"], "exit_codes": [75]}
    for code in (0, 1, 75):
        assert run_lines(root, job["script"], exit_code=code)[0] == code


@pytest.mark.parametrize(
    ("version", "count"), [("17.0.1-ee", 1), ("19.0.3", 1), ("19.1.0-pre", 3), ("20.0", 3)]
)
def test_newer_words_for_a_runners_failure_go_only_to_a_server_that_knows_them(
    root, cli, monkeypatch, version, count
):
    write_project(root)
    monkeypatch.setenv("CI_SERVER_VERSION", version)
    words = ["runner_system_failure", "runner_interrupted", "runner_external_dependency_failure"]
    assert jobs_of(generated(cli))[A100]["retry"]["when"] == words[:count]


def test_a_push_cancels_only_the_tests_of_earlier_pushes_and_merge_requests(root, cli):
    write_project(root)
    superseded, others = generated(cli)["workflow"]["rules"]
    assert superseded == {"if": '$CI_MERGE_REQUEST_IID || $CI_GEN_PIPELINE_SOURCE == "push"'}
    assert others == {"when": "always", "auto_cancel": {"on_new_commit": "none"}}
    cli("init")
    parent = jobs_of(yaml.safe_load((root / ".gitlab/ci-gen.yml").read_text()))
    rules = parent["ci-gen-configure"]["rules"]
    kept = [rule["if"] for rule in rules if rule.get("interruptible") is False]
    assert kept == [rule["if"] for rule in rules if "schedule" in rule["if"].lower() or "!=" in rule["if"]]
    assert '$CI_PIPELINE_SOURCE != "push"' in kept


def test_a_schedules_own_variables_reach_the_child(root, cli):
    cli("init")
    for file in (root / ".gitlab/ci-gen.yml", REPO / ".gitlab-ci.yml"):
        triggers = [
            job["trigger"] for job in jobs_of(yaml.safe_load(file.read_text())).values() if "trigger" in job
        ]
        assert triggers and all(one["forward"] == {"pipeline_variables": True} for one in triggers)


@pytest.mark.parametrize("code", [0, 3])
def test_with_a_history_the_report_job_adds_to_it_and_keeps_its_verdict(root, cli, code):
    write_project(root, config="history: {path: kept}")
    ended, calls = run_lines(root, jobs_of(generated(cli))["report"]["script"], exit_code=code)
    assert (ended, calls[0][2], calls[1][2:]) == (code, "report", ["history", "add"])


def test_the_launcher_ends_before_the_script_and_the_script_before_the_job(root, cli):
    write_project(root, row(time_limit="2h"))
    job = jobs_of(generated(cli))[A100]
    script = minutes(job["variables"]["RUNNER_SCRIPT_TIMEOUT"])
    assert Cluster("a100", "slurm").worst_case_seconds(7200) / 60 < script < minutes(job["timeout"]) - 5


def test_a_release_test_gets_days_and_is_not_interrupted(root, cli):
    write_project(root, row(["long", "tiny", "broken"]), config="gitlab: {release_timeout: 10d}")
    configs = {"long": "TEST_TYPE: release\nTRAIN_STEPS: 9", "tiny": "TEST_TYPE: regular"}
    write_files(root, {f"test_cases/gpt/{name}/model_config.yaml": text for name, text in configs.items()})
    jobs = jobs_of(generated(cli, "--run-name", "v1"))
    release = jobs["gpt/long/dev/dgx_a100"]
    assert minutes(release["timeout"]) > 10 * 1440 > 1440 > minutes(jobs[A100]["timeout"])
    assert (release["interruptible"], jobs[A100]["interruptible"]) == (False, True)


@pytest.mark.parametrize("file", ["test_cases/gpt/tiny/model_config.yaml", "templates/linked.yaml"])
def test_a_same_as_test_gets_time_for_its_reference_which_keeps_its_own_cluster(root, cli, file):
    write_project(root, row(time_limit="1h", platforms="dgx_h100"), row(time_limit="3h"))
    files = {"test_cases/gpt/tiny/model_config.yaml": "extends: linked", "templates/linked.yaml": "{}"}
    write_files(root, files)
    alone = jobs_of(generated(cli))
    write_files(root, {file: "SAME_AS: {platform: dgx_a100}"})
    jobs = jobs_of(generated(cli))
    more = minutes(jobs[H100]["timeout"]) - minutes(alone[H100]["timeout"])
    assert more == pytest.approx(Cluster("a100", "slurm").worst_case_seconds(3 * 3600) / 60, abs=1)
    assert jobs[A100]["timeout"] == alone[A100]["timeout"]
    assert "--cluster" not in jobs[H100]["script"][0] and "--cluster h100" in alone[H100]["script"][0]


def test_against_names_the_branch_point_and_gets_its_history_and_time_for_both_sides(root, cli):
    write_project(root, row(time_limit="1h"))
    point = commit_all(root)
    commit_all(root)
    git(root, "switch", "-q", "-c", "change", point)
    job = jobs_of(generated(cli, "--against", "main"))[A100]
    assert f"--against {point}" in job["script"][-1] and job["variables"]["GIT_DEPTH"] == "0"
    twice = jobs_of(generated(cli, "--time-limit", "2h"))[A100]
    assert job["timeout"] == twice["timeout"] and "GIT_DEPTH" not in twice["variables"]
    [leg] = cli("generate", "--to", "github", "--against", "main").json["include"]
    assert leg["fetch_depth"] == 0
    assert "at most 16.0 GPU-hours" in cli("generate", "--against", "main", "--output-path", "a.yml").err
    assert cli("generate", "--against", "mian").code == 2


def test_the_child_of_a_schedule_reuses_nothing(root, cli, monkeypatch):
    write_project(root, config="reuse: {path: /shared/reuse}")
    assert "--no-reuse" not in cli("generate").out
    monkeypatch.setenv("CI_PIPELINE_SOURCE", "schedule")
    assert "--no-reuse" in cli("generate").out


def test_a_store_in_the_checkout_is_cached_or_warned_of(root, cli):
    own = "gitlab: {every_job: {cache: {key: pip}}}"
    write_project(root, config=f"reuse: {{path: .reuse}}\nhistory: {{path: kept}}\n{own}")
    ours, theirs = jobs_of(generated(cli))[A100]["cache"]
    assert (ours["paths"], ours["when"], theirs) == ([".reuse"], "always", {"key": "pip"})
    for service, keys in (("gitlab", ["history"]), ("github", ["reuse", "history"])):
        assert re.findall(r"folder of '(\w+)'", cli("generate", "--to", service).err) == keys
    write_project(root, config="reuse: {path: ../reuse}\nhistory: {path: $SHARED/kept}")
    assert "cache" not in jobs_of(generated(cli))[A100]
    assert "folder of" not in cli("generate", "--to", "github").err


def test_a_timeout_that_gitlab_would_refuse_is_cut_with_a_warning(root, cli):
    write_project(root, row(time_limit="20d"))
    assert "may need longer than the 28 days" in cli("generate").err
    assert minutes(jobs_of(generated(cli))[A100]["timeout"]) == 28 * 1440


def test_a_job_always_uploads_its_own_folder_and_no_checkpoints(root, cli):
    write_project(root, config="results: out/ci")
    job = jobs_of(generated(cli))[A100]
    assert job["artifacts"] == {"when": "always", "paths": ["out/ci/$CI_GEN_JOB_FOLDER/"]}
    assert job["variables"]["CI_GEN_JOB_FOLDER"] == folder_name(A100)


@pytest.mark.parametrize(("status", "cancels"), [("success", False), ("failed", True), ("canceled", True)])
def test_after_script_sets_up_again_and_cancels_the_job(root, cli, status, cancels):
    config = "install: [mkdir tools]\ngitlab: {every_job: {before_script: echo x >>set-up}}"
    write_project(root, config=config)
    job = jobs_of(generated(cli))[A100]
    assert run_lines(root, job["before_script"])[0] == 0
    # The second mkdir fails.
    _, calls = run_lines(root, job["after_script"], CI_JOB_STATUS=status, **job["variables"])
    assert [call[2:] for call in calls] == [["cancel", "--", A100]] * cancels
    assert (root / "set-up").read_text() == "x\n" * (1 + cancels)


def test_the_report_job_waits_for_all_always_runs_and_is_never_retried(root, cli):
    rows = row(), row("flaky", allow_failure=True), row("sick", quarantine="a driver bug")
    write_project(root, *rows, config="gitlab: {every_job: {retry: {max: 1}}}")
    pipeline = generated(cli, "--scope", "mr", "--environment", "dev")
    jobs = jobs_of(pipeline)
    report = jobs["report"]
    assert (report["stage"], report["when"], report["retry"]) == (pipeline["stages"][-1], "always", 0)
    assert "needs" not in report and report["variables"] == {"GIT_DEPTH": "0"}
    code, [[_, planned, *arguments]] = run_lines(root, report["script"], exit_code=1)
    assert code == 1
    lenient = [name for name, job in jobs.items() if job.get("allow_failure")]
    assert lenient == ["gpt/flaky/dev/dgx_a100", "gpt/sick/dev/dgx_a100"]
    assert planned.split("\n") == [*(f"{name}\tallow_failure" for name in lenient), A100]
    assert arguments[:6] == ["report", "--planned", "-", "--title", "mr, dev", "--post"]
    assert report["artifacts"]["paths"] == ["results/report.html", "results/junit.xml"]


def test_each_selection_has_its_own_comment_and_keeps_it_across_commits():
    from ci_gen.pipelines.request import default_title
    from ci_gen.plan.selection import Selection

    selections = [
        *({"environment": name} for name in ("lts", "dev")),
        *({"shard": (index, 2)} for index in (1, 2)),
        *({"tag": "a"}, {"suite": "a"}, {"skip_suite": "a"}, {"ids": ("a",)}, {}),
    ]
    assert len({default_title(Selection(scope="mr", **given)) for given in selections}) == len(selections)
    assert default_title(Selection(scope="mr", changed_since="1a2b", test_cases="all")) == "mr"


@pytest.mark.slow
def test_a_skipped_job_books_no_cluster_runner_but_reaches_the_report(root, cli):
    config = "gitlab: {test_jobs: {'*': {resource_group: gpus}}}"
    write_project(root, row(platforms=BOTH, requires="compute_capability >= 9"), config=config)
    jobs = jobs_of(generated(cli))
    assert not {"tags", "resource_group"} & jobs[A100].keys()
    assert {"tags", "resource_group"} <= jobs[H100].keys()
    assert "Skipped: requires compute_capability >= 9" in jobs[A100]["script"][0]
    done = subprocess.run(["bash", "-ec", "\n".join(jobs[A100]["script"])], cwd=root, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert (root / "results" / folder_name(A100) / "result.json").exists()
    assert A100 in jobs["report"]["script"][-1]


@pytest.mark.slow
def test_an_empty_selection_gives_a_job_that_says_so(root, cli):
    write_project(root)
    jobs = jobs_of(generated(cli, "--scope", "nightly"))
    assert list(jobs) == ["nothing to run", "report"]
    assert "No job matches this selection (nightly)" in jobs["nothing to run"]["script"][0]
    assert "nothing will be tested" in cli("generate", "--scope", "nightly").err
    assert subprocess.run(["bash", "-ec", jobs["report"]["script"][-1]], cwd=root).returncode == 0


@pytest.mark.parametrize("service", ["gitlab", "github"])
def test_a_misspelt_scope_is_an_error_and_leaves_the_old_file(root, cli, service):
    write_project(root)
    (root / "child.yml").write_text("old")
    outcome = cli("generate", "--to", service, "--scope", "nightyl", "--output-path", "child.yml")
    assert (outcome.code, (root / "child.yml").read_text()) == (2, "old")
    assert "Did you mean 'nightly'?" in outcome.err


def test_the_others_wait_for_the_warm_up_job_and_run_even_if_it_fails(root, cli):
    write_project(root, row(["a", "b"], time_limit=900), row("short", time_limit=60))
    pipeline = generated(cli, "--enable-warmup", "--dependent-job", "build:wheel")
    jobs, parent = jobs_of(pipeline), {"pipeline": "$PARENT_PIPELINE_ID", "job": "build:wheel"}
    first = "gpt/short/dev/dgx_a100"
    assert (jobs[first]["stage"], jobs[first]["needs"]) == (pipeline["stages"][0], [parent])
    for name in ("gpt/a/dev/dgx_a100", "gpt/b/dev/dgx_a100"):
        assert jobs[name]["needs"] == [parent, {"job": first, "artifacts": False}]
        assert jobs[name]["when"] == "always"


def test_keywords_pass_through_without_displacing_what_ci_gen_needs(root, cli):
    config = """\
install: ./install.sh
gitlab:
  pipeline:
    variables: {PYTHON: 3.10, DEBUG: true, RAW: {value: $1, expand: false}}
    .cached: {cache: {key: pip, paths: [.pip]}}
  every_job: {before_script: [module load slurm], interruptible: false}
  test_jobs:
    "*/dgx_h100":
      extends: .cached
      resource_group: h100
      retry: {max: 1}
      after_script: [sinfo]
      artifacts: {paths: [core], expire_in: 1 week}
  report_job: {environment: {name: "123"}}
"""
    write_project(root, row(platforms=BOTH), config=config)
    pipeline = generated(cli)
    assert pipeline["variables"] == {
        "PYTHON": "3.10",
        "DEBUG": "true",
        "RAW": {"value": "$1", "expand": False},
    }
    jobs = jobs_of(pipeline)
    job = jobs[H100]
    assert (job["resource_group"], job["cache"]["key"]) == ("h100", "pip")
    assert (job["retry"]["max"], job["retry"]["exit_codes"]) == (1, [75])
    assert "ci-gen cancel" in job["after_script"][0] and job["after_script"][1] == "sinfo"
    assert job["artifacts"]["paths"] == ["results/$CI_GEN_JOB_FOLDER/", "core"]
    assert not {"resource_group", "cache", "environment"} & jobs[A100].keys()
    assert jobs["report"]["environment"] == {"name": "123"}
    for job in jobs.values():
        assert job["before_script"][:2] == ["module load slurm", "./install.sh"]
        assert job["interruptible"] is False


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("gitlab: {every_job: {script: [x]}}", "'script' is not allowed in 'every_job'"),
        ("gitlab: {test_jobs: {'*/dgx_h10': {}}}", "no job matches '*/dgx_h10'"),
        ("gitlab: {pipeline: {stages: [x]}}", "unknown key 'stages'"),
        ("gitlab: {pipeline: {.ci-gen: {}}}", "unknown key '.ci-gen'"),
        ("gitlab: {every_job: {retry: 2}}", "would retry wrong numbers"),
        ("gitlab: {imgae: x}", "Did you mean 'image'?"),
        ("gitlab: {limits: {jobs: 0}}", "must be at least 1"),
        ("github: {release_timeout: '30:00'}", "ambiguous"),
        ("install: [echo a: b]", "in quotes"),
        ("results: ../elsewhere", "outside the repository"),
        ("results: out-$USER", "would not take the '$'"),
    ],
)
def test_a_bad_setting_is_refused_with_its_line(root, cli, config, message):
    write_project(root, config=config)
    outcome = cli("generate")
    assert (outcome.code, outcome.out) == (2, "")
    assert outcome.err.startswith("ci-gen.yaml:8: ") and message in outcome.err


def test_with_no_install_setting_a_job_says_that_ci_gen_is_missing(root, cli):
    write_project(root)
    text, job = cli("generate").out, jobs_of(generated(cli))[A100]
    assert "pip" not in text.replace("pipeline", "")
    script = "\n".join(["PATH=/nowhere", *job["before_script"]])
    done = subprocess.run(["bash", "-ec", script], capture_output=True, text=True)
    assert done.returncode == 2 and "Set 'install' in ci-gen.yaml" in done.stderr


def test_a_project_in_a_subfolder_is_entered_and_its_paths_start_at_the_top(root, cli, monkeypatch):
    (root / ".git").mkdir()
    write_project(root / "ci/it's here")
    monkeypatch.chdir(root / "ci/it's here/recipes")
    jobs = jobs_of(generated(cli))
    assert jobs[A100]["artifacts"]["paths"] == ["ci/it's here/results/$CI_GEN_JOB_FOLDER/"]
    for job in jobs.values():
        _, [call] = run_lines(root, job["before_script"] + job["script"], CI_PROJECT_DIR=str(root))
        assert call[0] == str(root / "ci/it's here")
    assert "html=results/report.html" in call
    assert "ci/it's here/results/report.html" in jobs["report"]["artifacts"]["paths"]


@pytest.mark.slow
@pytest.mark.parametrize("service", ["gitlab", "github"])
def test_the_same_input_gives_the_same_bytes_anywhere(tmp_path, service):
    outputs = set()
    for seed, names in (("1", ["a", "b", "c"]), ("2", ["c", "a", "b"])):
        write_project(tmp_path / seed, row(names, platforms=BOTH))
        env = {**os.environ, "PYTHONHASHSEED": seed, "CI_PIPELINE_ID": seed}
        outputs.add(
            subprocess.check_output([CI_GEN, "generate", "--to", service], cwd=tmp_path / seed, env=env)
        )
    assert len(outputs) == 1
