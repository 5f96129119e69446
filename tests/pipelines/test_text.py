"""What `generate` is given, and what recipes say, arrives unchanged."""

import dataclasses
import fnmatch

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from ci_gen.cli import generate, launch
from ci_gen.pipelines.yaml_text import yaml_text
from ci_gen.plan.options import RunOptions
from ci_gen.plan.selection import Selection
from tests.pipelines.projects import AWKWARD_NAMES, generated, jobs_of, row, run_lines, write_project
from tests.support import commit_all

OPTIONS = RunOptions(
    n_repeat=7,
    time_limit=5400,
    cluster="h100",
    a100_cluster="local",
    h100_cluster="a100",
    partition="batch,backfill",
    account="team's account",
    container_image="registry.example.org/trainer",
    container_tag="-1",
    run_name="v1 $(touch ran)",
    wandb_experiment='"${{ x }}"',
    enable_lightweight_mode=True,
    record_checkpoints=True,
    against="main",
    fail_fast=True,
    no_reuse=True,
)
ABOUT_THE_PIPELINE = {"service", "output_path", "title", "dependent_job", "enable_warmup", "step_outputs"}


def launches(root, cli, service, *arguments):
    """The arguments of each `ci-gen launch` that a shell makes of the output."""
    if service == "gitlab":
        jobs = jobs_of(generated(cli, *arguments))
        lines = [line for name, job in jobs.items() if name != "report" for line in job["script"]]
    else:
        lines = [leg["launch"] for leg in cli("generate", "--to", "github", *arguments).json["include"]]
    code, calls = run_lines(root, lines)
    assert code == 0 and {call[2] for call in calls} == {"launch"}
    return [call[3:] for call in calls]


def test_the_options_below_are_all_that_generate_has():
    assert all(dataclasses.astuple(OPTIONS))
    known = {field.name for kind in (RunOptions, Selection) for field in dataclasses.fields(kind)}
    # Every command gains --verbose once it has been run.
    names = {parameter.name for parameter in generate.command.params} - {"verbose"}
    assert names == known | ABOUT_THE_PIPELINE


@pytest.mark.parametrize("service", ["gitlab", "github"])
def test_every_option_of_generate_arrives_at_the_launcher(root, cli, monkeypatch, service):
    write_project(root, row(scope=["mr", "nightly"], tag="latest"))
    commit, flags = commit_all(root), []
    for name, value in dataclasses.asdict(OPTIONS).items():
        flags += [f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")]
    [arguments] = launches(root, cli, service, "--scope", "nightly", "--tag", "latest", *flags)

    arrived, choose_jobs = [], launch.choose_jobs

    def stop_before_running(project, selection, options):
        arrived.append((choose_jobs(project, selection, options), options))
        raise KeyboardInterrupt

    monkeypatch.setattr(launch, "choose_jobs", stop_before_running)
    cli("launch", *arguments)
    [([job], options)] = arrived
    assert options == dataclasses.replace(OPTIONS, against=commit)
    assert (job.scope, job.tag, job.n_repeat, job.time_limit) == ("nightly", "latest", 7, 5400)
    assert not (root / "ran").exists()


@pytest.mark.parametrize("service", ["gitlab", "github"])
def test_awkward_names_stay_text_in_yaml_and_shell(root, cli, service):
    write_project(root, row(AWKWARD_NAMES), model="-gpt")
    ids = sorted(f"-gpt/{name}/dev/dgx_a100" for name in AWKWARD_NAMES)
    assert launches(root, cli, service) == [
        ["--scope", "mr", "--cluster", "a100", "--", job_id] for job_id in ids
    ]
    assert not (root / "ran").exists()


def test_awkward_names_reach_the_report_and_cancel_only_themselves(root, cli):
    write_project(root, row([*AWKWARD_NAMES, "ab", "abc"]))
    jobs = jobs_of(generated(cli))
    _, [[_, planned, *_]] = run_lines(root, jobs.pop("report")["script"])
    assert planned.split("\n") == list(jobs)
    for name, job in jobs.items():
        glob = job["variables"]["CI_GEN_JOB"]
        if "$" in name or "%" in name:
            assert glob["expand"] is False
            glob = glob["value"]
        assert fnmatch.filter(jobs, glob) == [name]


@pytest.mark.parametrize("name", ["a\tb", "a\nb", "a\x1b[0m"])
def test_a_name_that_the_plan_cannot_carry_is_refused(root, cli, name):
    write_project(root, row(name))
    outcome = cli("generate")
    assert outcome.code == 2 and outcome.err.startswith("recipes/")


TEXTS = st.one_of(
    st.text(st.characters(exclude_categories=["Cs"]), max_size=8),
    st.text("a1 \n\t:#-'\"\\.|,[{&*!%e", max_size=8),
    st.sampled_from(["no", "On", "null", "~", "3.10", "1e3", "0o7", "1:30:00", ".inf", "<<", "=", "a\n\n b"]),
)
VALUES = st.recursive(
    st.one_of(TEXTS, st.booleans(), st.integers(), st.none()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=6,
)


@pytest.mark.slow
@settings(max_examples=150, deadline=None)
@given(st.dictionaries(TEXTS, VALUES, min_size=1, max_size=2))
def test_yaml_1_1_and_1_2_read_back_what_was_written(document):
    text = yaml_text(document)
    assert yaml.load(text, yaml.CSafeLoader) == document
    assert YAML(typ="safe", pure=True).load(text) == document


@pytest.mark.parametrize("text", [":symbol", "1,000", "y", "1_0", "2026-01-01"])
def test_what_only_ruby_would_misread_is_quoted_too(text):
    assert yaml_text({"key": text}) == f'key: "{text}"\n'
