"""Megatron-LM's real recipes and model configs."""

import json
import subprocess
from collections import Counter

import pytest

from ci_gen.clusters.settings import NodePaths
from ci_gen.plan.options import RunOptions
from ci_gen.plan.project import load_project
from ci_gen.plan.resolver import Resolver
from ci_gen.runscript.job_script import run_script
from tests.projects import link_corpus
from tests.support import needs_shared

pytestmark = needs_shared
FIELDS = ("model", "test_case", "environment", "scope", "platform", "tag")
DROPPED_UPSTREAM = ["gpt_583m_perf_async_sched", "gpt_583m_perf_async_sched_gb200_4gpu"]


def keys(rows, fields=FIELDS):
    return Counter(tuple(str(row[field]) for field in fields) for row in rows)


@pytest.mark.parametrize(("year", "count", "extra"), [(2024, 221, []), (2026, 623, DROPPED_UPSTREAM)])
def test_the_rows_are_those_of_its_own_parser(root, cli, year, count, extra):
    upstream = json.loads((link_corpus(root, year) / "upstream_rows.json").read_text())
    fields = (*FIELDS, "cadence") if year == 2026 else FIELDS
    ours, theirs = keys(cli("list", "--format", "json").json, fields), keys(upstream, fields)
    assert theirs.total() == count
    assert not theirs - ours
    assert sorted(key[1] for key in (ours - theirs).elements()) == extra


def test_only_rows_that_say_so_may_fail(root, cli):
    link_corpus(root, 2026)
    excused = {job["test_case"] for job in cli("list", "--format", "json").json if job["allow_failure"]}
    assert excused == {"hybrid_2b_perf", "gpt_583m_perf_gb200_4gpu", "gpt_583m_perf_async_sched_gb200_4gpu"}


@pytest.mark.slow
def test_scope_aliases_select_as_they_do_upstream(root, cli):
    upstream = json.loads((link_corpus(root, 2026) / "upstream_rows.json").read_text())
    for given, tier in (("mr-github-slim", "L0"), ("L1", "L1"), ("nightly", "L2"), ("L3", "L3")):
        expected = keys(row for row in upstream if row["scope_aliased"] == tier)
        assert expected, tier
        assert keys(cli("list", "--scope", given, "--format", "json").json) == expected


@pytest.mark.parametrize("year", [2024, 2026])
@pytest.mark.slow
@pytest.mark.exhaustive
def test_every_row_renders_to_valid_bash(root, year):
    link_corpus(root, year)
    project = load_project(root)
    options = RunOptions(run_name="r", wandb_experiment="w")
    site = NodePaths("/code", "/out", "/scratch")
    resolver = Resolver(project)
    scripts = [run_script(resolver.resolve(job, options), site) for job in project.jobs]
    assert len(scripts) > 200
    assert subprocess.run(["bash", "-n"], input="\n".join(scripts), text=True).returncode == 0
    assert not any("{assets_dir}" in script or "{{" in script for script in scripts)


@pytest.mark.slow
def test_an_unchanged_recipe_runs_with_its_placeholders_filled(root, cli):
    link_corpus(root, 2026)
    job = "unit-tests/tests/unit_tests/**/*.py/dev/dgx_h100/tag=latest"
    assert cli("launch", job, "--cluster", "local").code == 2  # its script was written for a container
    config = root / "ci-gen.yaml"
    config.write_text(
        config.read_text().replace(
            "\nclusters:\n", "\nclusters:\n  scratch: {type: local, disposable: true}\n"
        )
    )
    outcome = cli("launch", job, "--cluster", "scratch", "--n-repeat", "3")
    assert outcome.code == 0
    assert "latest\ndev\ntests/unit_tests/**/*.py\n3\n" in outcome.out


@pytest.mark.exhaustive
@pytest.mark.slow
def test_lint_finds_the_known_faults_in_a_short_report(root, cli):
    link_corpus(root, 2026)
    found = cli("lint", "--format", "json").json
    assert Counter(error["code"] for error in found["errors"]) == {
        "unknown-platform": 1,
        "conflicting-key": 9,
        "unusable-golden": 6,
        "invalid-file": 2,
    }
    assert sum(warning["code"] == "unused-golden" for warning in found["warnings"]) == 543
    report = cli("lint")
    assert report.code == 1 and len(report.out.splitlines()) < 70
    assert (
        "mamba-static-inference.yaml:75: unknown platform 'dg  x_h100'\n    Did you mean 'dgx_h100'?"
        in report.out
    )
