import json
import os
import re
import subprocess

import pytest
import yaml

from ci_gen.pipelines.project_paths import project_paths_of
from ci_gen.plan.config import load_config
from ci_gen.scaffold.init import github_workflow
from tests.pipelines.projects import AWKWARD_NAMES, BOTH, row, run_lines, write_project
from tests.support import REPO

WORKFLOW = REPO / ".github/workflows/ci-gen.yml"


def legs(cli, *arguments):
    return cli("generate", "--to", "github", *arguments).json["include"]


def step_outputs(root, cli, *arguments):
    """Reads the file as the runner does."""
    file = root / "outputs"
    file.write_text("earlier=kept\n")
    assert cli("generate", "--to", "github", "--step-outputs", file, *arguments).code == 0
    lines, outputs = iter(file.read_text().splitlines()), {}
    for line in lines:
        name, sign, value = re.split("(=|<<)", line, maxsplit=1)
        outputs[name] = value if sign == "=" else "\n".join(iter(lines.__next__, value))
    return outputs


def test_a_leg_runs_on_the_runners_of_its_cluster(root, cli):
    write_project(root, row(platforms=BOTH), config="  bare: {type: kubernetes}\n")
    assert [leg["runs_on"] for leg in legs(cli)] == [["login-a"], ["login-h", "big"]]
    moved = legs(cli, "--a100-cluster", "local", "--h100-cluster", "bare")
    assert [leg["runs_on"] for leg in moved] == [["ubuntu-latest"], ["self-hosted"]]


def test_a_leg_has_time_to_clean_up_within_githubs_five_days(root, cli):
    write_project(root, row("a", time_limit="3h"), row("b", time_limit="3d"))
    usual, long = legs(cli)
    assert 3 * 180 < usual["launch_minutes"] < usual["timeout_minutes"] - 5
    assert long["launch_minutes"] < long["timeout_minutes"] == 5 * 1440
    assert "gpt/b/dev/dgx_a100 may need longer than the 5 days" in cli("generate", "--to", "github").err


def test_a_skipped_leg_books_no_cluster_runner_and_shows_its_reason(root, cli):
    rows = row("a", requires="compute_capability >= 9"), row("b", quarantine="flaky")
    write_project(root, *rows, config="github: {runner_tags: small}")
    skipped, lenient = legs(cli)
    assert skipped["runs_on"] == ["small"] and "skipped: requires compute_capability" in skipped["name"]
    assert (skipped["allow_failure"], lenient["allow_failure"]) == (False, True)


def test_awkward_names_give_legal_artifacts_and_no_expression(root, cli):
    write_project(root, row(AWKWARD_NAMES))
    outputs = step_outputs(root, cli)
    assert not any("${{" in value for value in outputs.values())
    artifacts = {leg["artifact"] for leg in legs(cli)}
    assert len(artifacts) == len(AWKWARD_NAMES)
    assert all(re.fullmatch(r'ci-gen-[^":<>|*?\\/\r\n]+', name) for name in artifacts)
    _, [[_, planned, *_]] = run_lines(root, [outputs["report"]])
    assert planned.split("\n") == sorted(f"gpt/{name}/dev/dgx_a100" for name in AWKWARD_NAMES)


def test_the_plan_gives_every_value_that_the_workflow_reads(root, cli):
    write_project(root, config="install: |\n  cat <<END\n  x\n  END\n")
    outputs, text = step_outputs(root, cli), WORKFLOW.read_text()
    assert outputs.pop("earlier") == "kept"
    assert outputs.keys() == set(re.findall(r"steps\.plan\.outputs\.(\w+)", text))
    assert outputs["set_up"].startswith("cat <<END\nx\nEND\n")
    assert json.loads(outputs["matrix"])["include"] == legs(cli)
    assert legs(cli)[0].keys() == set(re.findall(r"\bmatrix\.(\w+)", text))


def test_an_empty_plan_has_a_count_of_zero(root, cli):
    write_project(root)
    outputs = step_outputs(root, cli, "--scope", "nightly")
    assert (outputs["count"], json.loads(outputs["matrix"])) == ("0", {"include": []})


def test_more_than_256_jobs_are_refused_and_shards_hold_them_all(root, cli):
    names = [f"case_{number}" for number in range(257)]
    write_project(root, row(names[:256]))
    assert len(legs(cli)) == 256
    write_project(root, row(names))
    outcome = cli("generate", "--to", "github", "--step-outputs", "outputs")
    assert outcome.code == 2 and "--shard" in outcome.err and not (root / "outputs").exists()
    assert len({leg["name"] for shard in ("1/2", "2/2") for leg in legs(cli, "--shard", shard)}) == 257


def test_a_plan_that_github_would_drop_is_refused(root, cli):
    write_project(root, row([f"case_{number}" for number in range(200)]))
    outcome = cli("generate", "--to", "github", "--partition", "x" * 3000)
    assert outcome.code == 2 and "too long" in outcome.err


@pytest.mark.parametrize(
    "arguments",
    [["--to=github", "--enable-warmup"], ["--to=github", "--dependent-job=build"], ["--step-outputs=file"]],
)
def test_an_option_of_the_other_service_is_refused(root, cli, arguments):
    write_project(root)
    outcome = cli("generate", *arguments)
    assert outcome.code == 2 and arguments[-1].split("=")[0] in outcome.err


def test_this_repositorys_workflow_is_the_one_that_init_writes():
    config = load_config(REPO)
    assert WORKFLOW.read_text() == github_workflow(config, project_paths_of(config))


def test_no_step_has_a_timeout_since_github_ends_those_at_six_hours():
    steps = yaml.safe_load(WORKFLOW.read_text())["jobs"]["test"]["steps"]
    assert not any("timeout-minutes" in step for step in steps)
    [launch] = [step for step in steps if step.get("id") == "launch"]
    env = {"PATH": os.environ["PATH"], "LAUNCH": "sleep 600", "MINUTES": "0.001"}
    assert subprocess.run(["bash", "-ec", launch["run"]], env=env).returncode == 124


@pytest.mark.parametrize(("history", "right"), [("{branch: kept}", "write"), ("{path: kept}", "read")])
def test_the_gate_may_push_only_where_the_history_is_a_branch(root, cli, history, right):
    write_project(root, config=f"history: {history}")
    cli("init", "--to", "github")
    workflow = yaml.safe_load((root / ".github/workflows/ci-gen.yml").read_text())
    assert workflow["jobs"]["gate"]["permissions"]["contents"] == right


def test_values_reach_shells_only_through_env():
    jobs = yaml.safe_load(WORKFLOW.read_text())["jobs"]
    scripts = [step["run"] for job in jobs.values() for step in job["steps"] if "run" in step]
    assert scripts and not any("${{" in script for script in scripts)
    assert jobs["test"]["strategy"]["fail-fast"] is False
