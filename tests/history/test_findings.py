"""What `ci-gen history` finds in a store, and what other commands learn from it."""

import json
import random
import runpy
from dataclasses import replace

import pytest

from ci_gen.compare.kinds import MetricKind
from ci_gen.compare.rules import Better
from ci_gen.history.changepoints import change_points
from ci_gen.history.lookup import expected_seconds, good_commits, notes_from_history
from ci_gen.results.result import Cause, Status
from ci_gen.results.summary import MetricSummary
from tests.history.samples import commit_of, found, job_named, result, write_store
from tests.projects import GOLDEN, JOB, golden_text, make_project
from tests.support import REPO, SHARED, commit_all, git, needs_shared, write_files

STORE = {"path": "store"}


def noisy(levels, size=0.004, seed=0):
    rng = random.Random(seed)
    return [level * rng.lognormvariate(0, size) for level in levels]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([], []),
        ([1.0] * 40, []),
        (noisy([1] * 300), []),
        ([1.0] * 20 + [1.004] * 20, []),
        ([1.0] * 20 + [1.005] * 20, [(20, True)]),
        ([1.0] * 30 + [2.0] * 2, []),
        (noisy([1] * 20 + [3] + [1] * 20), []),
        (noisy([1] * 30 + [1.05] * 3), [(30, False)]),
        (noisy([1] * 6 + [1.02] * 6, 0.001), [(6, True)]),
        (noisy(([1] * 20 + [1.05] * 20) * 2), [(20, True), (40, True), (60, True)]),
        (noisy([1] * 400 + [1.03] * 40 + [1] * 400), [(400, True), (440, True)]),
    ],
)
def test_change_points(values, expected):
    assert [(point.at, point.is_certain) for point in change_points(values)] == expected


@needs_shared
def test_the_figures_on_real_series():
    measure = runpy.run_path(str(REPO / "benchmarks/shifts.py"))["measure"]
    _, _, f1, alarmed, early = measure(json.loads((SHARED / "noise/gpu_benchmarks.json").read_text()))
    assert f1 >= 0.64 and alarmed <= 0.2 and early >= 0.7


def test_a_quiet_history_is_one_line(root, cli):
    write_store(root, [result(time=time) for time in noisy([1] * 30)])
    assert (
        cli("history").out
        == "Nothing needs attention: 1 job, 30 runs (30 on main), 2026-01-01 to 2026-01-02.\n"
    )


def test_a_shift_of_many_jobs_is_one_finding_and_another_is_its_own(root, cli):
    others = [f"t{n}" for n in range(5)]
    jobs = {job_named(name): noisy([1] * 20 + [1.03] * 30, seed=n) for n, name in enumerate(others)}
    jobs[JOB] = noisy([2] * 35 + [2.2] * 15)
    runs = [[result(job, times[run], cluster="other") for job, times in jobs.items()] for run in range(50)]
    write_store(root, runs, others=others)
    shifts = {shift["id"]: shift for shift in found(cli)["shifts"]}
    assert {job: one["commit"] for job, one in shifts.items()} == {
        job: commit_of(35 if job == JOB else 20) for job in jobs
    }
    assert shifts[JOB]["change"] == pytest.approx(0.1, abs=0.005)
    text = cli("history").out
    assert text.count("SLOWER") == 2 and "in 5 jobs" in text
    assert (
        f"bisect {JOB} --good {commit_of(34)[:10]} --bad {commit_of(35)[:10]} --metric iteration-time --cluster other"
        in text
    )


def test_an_early_shift_is_marked_and_an_undone_one_needs_no_attention(root, cli):
    write_store(root, [result(time=time) for time in noisy([1] * 25 + [1.1] * 3)])
    assert "(not yet certain)" in cli("history").out
    write_store(root, [result(time=time) for time in noisy([1.1] * 22 + [1] * 25, seed=1)], start=28)
    text = cli("history").out
    assert "undone: iteration-time +" in text and "faster: " in text and "Nothing needs attention" in text


def test_less_throughput_is_worse_and_a_loss_never_shifts(root, cli):
    def summaries(value):
        return MetricSummary("tps", MetricKind.THROUGHPUT, Better.HIGHER, value), MetricSummary(
            "loss", MetricKind.LOSS, Better.NEITHER, value
        )

    write_store(root, [result(summaries=summaries(value)) for value in [100.0] * 10 + [90.0] * 10])
    assert [(one["metric"], one["worse"]) for one in found(cli)["shifts"]] == [("tps", True)]


def test_a_shift_within_one_commit_is_not_the_codes(root, cli):
    write_store(root, [result(time=time, commit=commit_of(0)) for time in [1.0] * 10 + [1.1] * 10])
    text = cli("history").out
    assert "that commit ran at both levels" in text and "bisect" not in text


def test_other_branches_and_clusters_make_no_shift(root, cli):
    write_store(root, [result()] * 20 + [result(time=2.0, cluster="other")] * 20)
    write_store(root, [result(time=3.0)] * 20, start=40, branch="feature")
    assert found(cli)["shifts"] == []


def test_flaky_tests_are_ranked_by_what_they_waste(root, cli):
    def pipeline(run):
        def one(job, is_red, inputs=str(run // 2), status=Status.FAILED):
            return result(job, status=status if is_red else Status.PASSED, inputs=inputs)

        return [
            one(JOB, run == 4),
            one(job_named("cpu"), run in (2, 6)),
            one(job_named("fixed"), run < 4),
            one(job_named("unlucky"), run == 4, status=Status.CLUSTER_FAULT),
        ]

    write_store(root, map(pipeline, range(10)), row="gpus: 8", others=["cpu", "fixed", "unlucky"])
    assert [
        (one["id"], one["runs"], one["failures"], one["wasted_gpu_hours"]) for one in found(cli)["flaky"]
    ] == [(JOB, 10, 1, 2), (job_named("cpu"), 10, 2, 0)]
    line = found(cli)["flaky"][0]["quarantine"]
    assert line in cli("history").out
    write_files(
        root, {"recipes/gpt.yaml": (root / "recipes/gpt.yaml").read_text().replace("tiny", "[tiny, b]")}
    )
    assert "in a block with 1 other job" in cli("history").out
    make_project(root, row=line, config="history: {path: store}")
    assert f"flaky: {JOB} (in quarantine)" in cli("history").out


@pytest.mark.parametrize(
    ("outcomes", "is_healthy"),
    [
        ("FFFF" + "." * 10, True),
        ("FFFF" + "." * 9, False),
        (("F" + "." * 14) * 3, False),
        ("F.F.F" + "." * 12, True),
    ],
)
def test_a_quarantined_test_is_healthy_once_luck_cannot_explain_its_passes(root, cli, outcomes, is_healthy):
    write_store(
        root,
        [result(status=Status.FAILED if one == "F" else Status.PASSED) for one in outcomes],
        row="quarantine: flaky",
    )
    assert bool(found(cli)["healthy"]) == is_healthy == ("remove its quarantine" in cli("history").out)


@pytest.mark.parametrize("is_planted", [True, False])
def test_bad_nodes_are_named_and_those_that_shared_their_jobs_are_not(root, cli, is_planted):
    rng = random.Random(1)

    def one(job):
        nodes = rng.sample([f"n{number}" for number in range(8)], 2)
        has_fault = rng.random() < (0.5 if is_planted and "n2" in nodes else 0.03)
        time = job * rng.lognormvariate(0, 0.014) * (1.05 if is_planted and "n5" in nodes else 1)
        return result(f"job{job}", time, nodes=nodes, faults=[nodes] * has_fault)

    write_store(root, [[one(job) for job in range(1, 6)] for _ in range(30)])
    nodes = {one["node"]: one["reason"] for one in found(cli)["nodes"]}
    assert list(nodes) == ["n2", "n5"] * is_planted
    assert not nodes or ("had a fault in" in nodes["n2"] and "slower than other nodes" in nodes["n5"])


def test_one_job_shows_its_runs_in_every_format(root, cli):
    write_store(
        root, [[result(time=time), result("other")] for time in [1.0] * 10 + [1.1] * 10], subject="@all <b>"
    )
    text = cli("history", "gpt/*").out
    assert "On main: 20 passed." in text and "1 to 1.1 (+10%)" in text and "other" not in text
    assert [run["values"]["iteration-time"] for run in found(cli, JOB)["jobs"][0]["runs"]] == [1.0] * 10 + [
        1.1
    ] * 10
    cli("history", JOB, "--output-path", "history.md")
    markdown = (root / "history.md").read_text()
    assert "**slower**" in markdown and "@all" not in markdown and "<b>" not in markdown
    assert f"Did you mean '{JOB}'?" in cli("history", JOB[:-1]).err


def test_a_goldens_total_change_needs_no_store_and_follows_a_rename(root, cli):
    make_project(root, golden=False)
    old = GOLDEN.replace("dev", "old")
    for text in (golden_text(), "<<<<<<< HEAD", golden_text(shift=3), golden_text(shift=6)):
        write_files(root, {old: text})
        commit_all(root)
    git(root, "mv", old, GOLDEN)
    commit_all(root)
    write_files(root, {GOLDEN: golden_text(steps=20, shift=9)})
    assert found(cli, JOB)["jobs"][0]["golden"]["total"][0] == {
        "metric": "lm loss",
        "before": 90,
        "after": 99,
        "change": 0.1,
    }
    done = cli("history", JOB)
    assert all(
        words in done.out for words in ("6 versions", "90 to 99 (+10%)", "unreadable", "not committed")
    )
    assert "keeps no history" in done.err and cli("history").code == 2


def test_reports_learn_what_fails_on_the_default_branch_and_what_is_flaky(root, cli):
    def pipeline(run):
        flaky = result("flaky", status=Status.FAILED if run == 2 else Status.PASSED, inputs="same")
        return [result(status=Status.FAILED if run >= 4 else Status.PASSED), flaky, result("fine")]

    write_store(root, map(pipeline, range(7)))
    red = [result(job, status=Status.FAILED) for job in (JOB, "flaky", "fine")]
    assert notes_from_history(root, STORE, red, pytest.fail) == {
        JOB: (f"also failing on main, since {commit_of(4)[:10]} (3 runs)",),
        "flaky": ("known to be flaky: failed 1 of its last 7 runs, and passed on the same inputs",),
    }
    assert (
        notes_from_history(
            root, STORE, [replace(red[1], status=Status.CRASHED, cause=Cause.HANG)], pytest.fail
        )
        == {}
    )
    assert found(cli)["failing"] == [{"id": JOB, "commit": commit_of(4)}]
    crashed = replace(red[0], status=Status.CRASHED, cause=Cause.HANG)
    assert notes_from_history(root, STORE, [crashed], pytest.fail)[JOB][0].startswith(
        "failing in another way on main"
    )
    assert f"bisect {JOB} --good {commit_of(3)[:10]} --bad {commit_of(4)[:10]}" in cli("history").out
    assert next(good_commits(root, STORE, JOB, "", pytest.fail)).commit == commit_of(3)


def test_the_expected_duration_follows_the_repeats(root):
    write_store(root, [result(n_repeat=5), result(status=Status.CLUSTER_FAULT)])
    assert expected_seconds(root, STORE, {JOB: 2, "new": 1}, pytest.fail) == {JOB: 360}


def test_a_run_that_only_lacked_its_golden_is_not_failing(root, cli):
    write_store(root, [[replace(result(status=Status.FAILED), cause=Cause.MISSING_GOLDEN)]])
    assert found(cli)["failing"] == []


@pytest.mark.parametrize(
    ("levels", "is_creep"),
    [
        ([1 + 0.002 * run for run in range(23)], True),
        (noisy([1] * 60 + [1 + 0.001 * run for run in range(60)]), True),
        (noisy([1 - 0.001 * run for run in range(90)], 0.01), True),
        ([1 + 0.0001 * run for run in range(100)], False),
        (noisy([1] * 50 + [1.05] * 50), False),
        (noisy([1] * 25 + [1.03] * 25 + [1.06] * 25 + [1.09] * 25), False),
        (noisy([1] * 100, 0.03), False),
    ],
)
def test_a_steady_creep_is_one_finding_and_steps_are_none(root, cli, levels, is_creep):
    write_store(root, [result(time=time) for time in levels])
    gradual = [shift for shift in found(cli)["shifts"] if shift["gradual"]]
    assert len(gradual) == is_creep
    if is_creep:
        assert gradual[0]["change"] == pytest.approx(levels[-1] / levels[0] - 1, abs=0.02)
        assert ("a steady creep" in cli("history").out) == gradual[0]["worse"]


@pytest.mark.parametrize(
    ("runs", "is_flaky"),
    [
        (".a Fa .a", True),
        ("Fa .a Fa Fa", True),
        (".a Fa Fa Fa", False),
        ("Fa .b", False),
        ("Fa .a " * 3 + ".b " * 12, False),
        ("Fa .a " * 3 + ".a " * 12, True),
        (".a " * 30 + "Fa .a " + ".b " * 12, True),
    ],
)
def test_flaky_means_that_equal_inputs_passed_after_failing_and_nothing_has_fixed_it(
    root, cli, runs, is_flaky
):
    statuses = {".": Status.PASSED, "F": Status.FAILED}
    write_store(root, [result(status=statuses[run[0]], inputs=run[1]) for run in runs.split()])
    assert bool(found(cli)["flaky"]) == is_flaky


def test_one_branchs_flakiness_may_be_its_own_but_that_of_two_is_the_tests(root, cli):
    for number, branch in enumerate(["one", "two"]):
        retried = [result(status=status, inputs=branch) for status in (Status.FAILED, Status.PASSED)]
        write_store(root, retried, start=2 * number, branch=branch)
        assert len(found(cli)["flaky"]) == number


@pytest.mark.parametrize(("statistic", "shifts"), [("", 1), ("p95", 0)])
def test_another_statistic_is_no_shift(root, cli, statistic, shifts):
    later = (MetricSummary("iteration-time", MetricKind.TIME, Better.LOWER, 2.0, statistic),)
    write_store(
        root, [result()] * 20 + [result(summaries=later)] * 20, model_config="METRICS: [iteration-time]"
    )
    assert len(found(cli)["shifts"]) == shifts


@pytest.mark.parametrize("is_removed", [False, True])
def test_a_job_that_was_removed_from_the_recipes_is_no_finding(root, cli, is_removed):
    def pipeline(run):
        flaky = Status.FAILED if run == 24 else Status.PASSED
        return [
            result(job_named("slower"), 1.1 if run >= 15 else 1.0),
            result(job_named("flaky"), status=flaky, inputs="same"),
            result(job_named("healthy"), quarantine="flaky"),
        ]

    write_store(root, map(pipeline, range(30)), others=["slower", "flaky", "healthy"])
    recipe = root / "recipes/others.yaml"
    recipe.write_text(recipe.read_text().replace("scope: mr", "scope: mr, quarantine: flaky"))
    if is_removed:
        recipe.unlink()
    findings = found(cli)
    assert [bool(findings[kind]) for kind in ("shifts", "flaky", "healthy")] == [not is_removed] * 3


def test_a_flaky_test_says_which_runs_count_and_a_short_one_costs_minutes(root, cli):
    statuses = [Status.FAILED if run % 50 == 10 else Status.PASSED for run in range(150)]
    write_store(root, [result(status=status, inputs="same") for status in statuses], row="gpus: 1")
    text = cli("history").out
    assert "failed 2 of its last 100 runs" in text and "that wasted 30 GPU-minutes" in text


def timed(value, unit):
    return result(summaries=(MetricSummary("step-time", MetricKind.TIME, Better.LOWER, value, unit=unit),))


@pytest.mark.parametrize(("last_value", "shifts"), [(1000.0, 0), (1100.0, 1)])
def test_another_unit_is_no_shift_and_later_shifts_are_found(root, cli, last_value, shifts):
    write_store(root, [timed(1.0, "s")] * 10 + [timed(1000.0, "ms")] * 10 + [timed(last_value, "ms")] * 10)
    assert len(found(cli)["shifts"]) == shifts


@pytest.mark.parametrize("earlier_unit", ["", "ms"])
def test_a_shift_is_shown_with_its_unit(root, cli, earlier_unit):
    write_store(root, [timed(1.0, earlier_unit)] * 10 + [timed(1.1, "ms")] * 10)
    for record in root.glob("store/*/*.json"):  # Earlier releases wrote no such key.
        record.write_text(record.read_text().replace(',"unit":""', ""))
    assert "to 1.1 ms," in cli("history").out
