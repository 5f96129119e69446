"""The history page in headless Chromium, with the network off."""

import json
import random
from dataclasses import replace

import pytest

from ci_gen.cli.main import run
from ci_gen.compare.kinds import MetricKind
from ci_gen.compare.rules import Better
from ci_gen.results.result import Cause, Status
from ci_gen.results.summary import MetricSummary
from tests.history.samples import commit_of, job_named, result, write_store
from tests.projects import GOLDEN, JOB, golden_text, make_project
from tests.reports.browsing import (
    assert_fits_a_phone,
    assert_readable_in_light_and_dark,
    fragment,
    is_on_screen,
    open_jobs,
    shown_jobs,
    touch_or_click,
    wait_for_focus,
)
from tests.support import commit_all, write_files

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("chromium")]

RUNS = 300
# JOB slows down, and has each kind of odd run.
CRASH_RUN, OUTLIER_RUN, GOLDEN_RUN, RED_RUN, SHIFT_RUN = 40, 80, 120, 160, 200
LATE = job_named("late")  # slows down with JOB, but alone would seem to do so a run later
FLAKY = job_named("flaky")
BROKEN = job_named("broken")
REMOVED = 'a b/<img src=x>"&ü+%'
REASON = "The new tokenizer <b>"


def results_of_run(number, rng):
    def measured(job_id, time, **fields):
        summaries = (
            MetricSummary("lm loss", MetricKind.LOSS, Better.NEITHER, 9.5 if number < GOLDEN_RUN else 9.1),
            MetricSummary("iteration-time", MetricKind.TIME, Better.LOWER, time, unit="ms"),
        )
        return result(job_id, nodes=[f"gpu-{rng.randrange(8)}"], summaries=summaries, **fields)

    def noisy(time):
        return time * rng.lognormvariate(0, 0.004)

    level = 440 if number >= SHIFT_RUN else 400
    main = measured(JOB, noisy(level))
    if number == CRASH_RUN:
        main = replace(main, status=Status.CRASHED, cause=Cause.OUT_OF_MEMORY, summaries=())
    elif number == OUTLIER_RUN:
        main = measured(JOB, 4000.0)
    elif number == RED_RUN:
        main = measured(JOB, 400.0, status=Status.FAILED)

    late_time = 419.9 if number == SHIFT_RUN else noisy(level)
    flaky_status = Status.FAILED if number % 12 == 0 and number < 290 else Status.PASSED
    return [
        main,
        measured(LATE, late_time),
        measured(FLAKY, noisy(100), status=flaky_status, inputs=str(number // 2)),
        measured(BROKEN, noisy(100), status=Status.FAILED if number >= 295 else Status.PASSED),
        result(REMOVED, 2.0 if number >= 100 else 1.0, faults=[["gpu-bad"]] if number % 10 == 0 else []),
    ]


def write_history_page(root):
    """Only the two runs around the golden's update are at commits that the repository has."""
    make_project(root)
    real_commits = {GOLDEN_RUN - 1: commit_all(root)}
    golden = json.loads(golden_text(shift=1))
    golden["lm loss"]["origin"] = {"reason": REASON}
    write_files(root, {GOLDEN: json.dumps(golden)})
    real_commits[GOLDEN_RUN] = commit_all(root)

    rng = random.Random(0)
    pipelines = [results_of_run(number, rng) for number in range(RUNS)]
    for number, commit in real_commits.items():
        pipelines[number][0] = replace(pipelines[number][0], commit=commit)
    write_store(root, pipelines, subject="</script><b>", others=["late", "flaky", "broken"])
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        assert run(["history", "--output-path", "history.html"]) == 0
    return root / "history.html"


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    return write_history_page(tmp_path_factory.mktemp("history"))


def short(number):
    return commit_of(number)[:10]


def time_plot(page, job_id=JOB):
    return page.locator(f".job[data-id='{job_id}'] .plot[data-metric='iteration-time']")


def links(plot):
    return plot.locator("output a").evaluate_all("(links) => links.map((link) => link.href)")


def test_a_shift_leads_to_its_plot_and_bisect_command_and_back_returns(open_page, history, device):
    page = open_page(history, device=device)
    assert page.locator(".finding .badge").all_inner_texts() == ["failing", "slower", "flaky", "bad node"]
    finding = page.locator(".finding", has_text="slower")
    assert "+9.9% in 2 jobs" in finding.inner_text() and f"</script><b> {SHIFT_RUN}" in finding.inner_text()

    finding.get_by_role("link", name="Show the plot of iteration-time").click()
    assert is_on_screen(wait_for_focus(page, "[data-metric='iteration-time'] .chart"))
    assert fragment(page) == f"#{JOB}?metric=iteration-time&run={short(SHIFT_RUN)}"
    plot = time_plot(page)
    assert is_on_screen(plot)
    assert f"ci-gen bisect {JOB} --good {short(199)} --bad {short(200)}" in plot.inner_text()
    assert links(plot) == [
        "https://forge.invalid/jobs/200",
        f"https://forge.invalid/p/commit/{commit_of(200)}",
    ]
    if device == "phone":
        assert_fits_a_phone(page)
    else:
        assert_readable_in_light_and_dark(page, ".badge, .chart text, .finding a, .outcome")

    # The plot takes the arrow keys, but leaves Alt+Left to the browser.
    page.keyboard.press("ArrowLeft")
    assert fragment(page).endswith(f"run={short(199)}")
    alt_left = "new KeyboardEvent('keydown', {key: 'ArrowLeft', altKey: true, cancelable: true})"
    assert page.evaluate(f"document.activeElement.dispatchEvent({alt_left})")
    page.go_back()
    assert is_on_screen(wait_for_focus(page, ".finding a"))
    assert open_jobs(page) == [] and fragment(page) == ""


def test_a_plot_shows_crashes_outliers_red_runs_and_golden_updates(open_page, history, device):
    page = open_page(history, f"#{JOB}?metric=iteration-time", device)
    plot = time_plot(page)
    assert plot.locator(".axis-label").text_content() == "ms"
    assert page.locator("[data-metric='lm loss'] .axis-label").text_content() == "lm loss"
    assert set(plot.locator(".legend span").all_inner_texts()) == {
        "passed",
        "failed",
        "crashed",
        "off the scale",
        "level",
        "shift for the worse",
        "golden updated",
    }
    marks = [
        (".run.bad", RED_RUN, "failed (wrong numbers)"),
        (".crash", CRASH_RUN, "no value on 2026-01-02, crashed (out of memory)"),
        ("path.off-scale", OUTLIER_RUN, "4000 ms"),
        ("path.golden-update", GOLDEN_RUN, f"Golden updated before this run: {REASON}"),
    ]
    for mark, number, words in marks:
        box = plot.locator(f".chart {mark}").bounding_box()
        # A little off its centre, where a neighbour is nearer.
        touch_or_click(page, device, box["x"] + box["width"] / 2 + 2.5, box["y"] + box["height"] / 2)
        assert links(plot)[0].endswith(f"/jobs/{number}") and words in plot.locator("output").inner_text()
        assert is_on_screen(plot.locator("output"))
    assert REASON in page.inner_text(".golden-updates")


def test_a_flaky_test_and_a_bad_node_lead_to_their_runs(open_page, history, device):
    page = open_page(history, device=device)
    assert "failed 8 of its last 100 runs" in page.inner_text(".finding:has-text('flaky')")
    page.get_by_role("link", name="Show the runs that disagree").click()
    groups = wait_for_focus(page, ".flaky-runs").locator("tbody")
    assert groups.count() == 8 and is_on_screen(groups.first)
    assert groups.first.locator(".outcome").all_inner_texts() == ["failed (wrong numbers)", "passed"]
    groups.first.get_by_role("link", name="plot").first.click()
    wait_for_focus(page, f"[data-id='{FLAKY}'] .job-name")
    assert links(time_plot(page, FLAKY))[0].endswith("/jobs/288")

    page.get_by_text("Show the 10 runs on gpu-bad, 10 with a fault").click()
    assert fragment(page) == "#?node=gpu-bad"
    page.go_back()
    page.wait_for_selector(".node-runs:not([open])")
    page.evaluate("location.hash = '#?node=gpu-bad'")
    wait_for_focus(page, ".node-runs[open] summary")
    row = page.locator(".node-runs tbody tr").first
    assert is_on_screen(row) and "node failure, then passed on a retry" in row.inner_text()
    if device == "phone":
        assert_fits_a_phone(page)
    row.get_by_role("link", name=REMOVED).click()
    assert wait_for_focus(page, ".job-name").inner_text() == REMOVED

    page.get_by_role("link", name="Show the first red run").click()
    wait_for_focus(page, f"[data-id='{BROKEN}'] .job-name")
    assert links(time_plot(page, BROKEN))[0].endswith("/jobs/295")


def test_the_filter_matches_a_metric_a_commit_and_a_node(open_page, history, device):
    page = open_page(history, "#?outcomes=slower", device)
    assert shown_jobs(page) == [LATE, JOB]
    page.click(".chip[data-outcome='slower']")
    for search, count in {
        "lm loss": 4,
        "gpu-bad": 1,
        "removed": 1,
        "abcdef0": 0,
        f"{short(7)} gpu-3": 4,
    }.items():
        page.fill("nav input", search)
        assert len(shown_jobs(page)) == count, search

    # A job that is opened now has an address, and points out that commit and that node.
    page.get_by_role("button", name=JOB).click()
    plot = time_plot(page)
    assert "on gpu-3" in plot.locator(".legend").inner_text() and links(plot)[0].endswith("/jobs/7")
    assert fragment(page) == f"#{JOB}?filter={short(7)}+gpu-3"
    page.go_back()
    page.wait_for_selector(".job.open", state="detached")
    assert len(shown_jobs(page)) == 4


def test_each_job_marks_a_shift_where_its_finding_says_and_plain_links_work(
    open_page, history, cli, monkeypatch
):
    monkeypatch.chdir(history.parent)
    (alone,) = cli("history", LATE, "--format", "json").json["shifts"]
    assert alone["commit"] == commit_of(SHIFT_RUN + 1)
    page = open_page(history, f"#{LATE}")
    assert links(time_plot(page, LATE))[0].endswith(f"/jobs/{SHIFT_RUN}")

    page.evaluate("location.hash = '#a%20b/%3Cimg%20src=x%3E%22%26%C3%BC+%25'")
    page.wait_for_selector(".job.open:has-text('removed from the recipes') .chart")
    page.evaluate("location.hash = '#gone'")
    assert wait_for_focus(page, "#absent").inner_text() == "The job gone is not in this history."
