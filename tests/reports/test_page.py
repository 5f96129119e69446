"""The report page in headless Chromium, with the network off."""

import math
import re
from dataclasses import replace

import pytest

from ci_gen.compare.points import downsample_points
from ci_gen.compare.verdict import Finding, MetricVerdict, Point, Verdict
from ci_gen.reports.html import render
from ci_gen.reports.report import Report
from ci_gen.results.collect import all_results
from tests.projects import JOB, make_project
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
from tests.reports.samples import HOSTILE, cluster_fault, crashed, curve, every_kind, failed, hostile, passed

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("chromium")]

SLOW = "gpt/slow/dev/h100"
CRASH = "gpt/crash/dev/h100"
FIRST_ALIKE = "gpt/dist_opt_00/dev/h100"


def slow_job():
    """Its loss passed. Its time, judged by the median of the repeats, failed and has one long stall."""
    times = {step: 440.0 + step % 5 for step in range(1, 101)} | {60: 90_000.0}
    timing = MetricVerdict(
        "iteration-time",
        Finding.MISMATCH,
        "is 10% slower than the golden",
        points=tuple(Point(step, 400.0, time, None, 420.0) for step, time in times.items()),
        overall=Point("median", 400.0, 442.0, None, 420.0, True),
        kind="time",
        unit="ms",
    )
    verdicts = (*passed().verdicts, Verdict((timing,), repeat=0))
    reason = "iteration-time is 10% slower than the golden"
    return failed(SLOW, verdicts=verdicts, reason=reason, golden="golden.json", can_run_other_commits=True)


def two_hundred_jobs():
    """Twenty jobs fail alike, three fail each in a way of its own, and the others pass."""

    def with_settings(result, number, **more):
        tp = "16" if number == 150 else str(1 + number % 2)
        return replace(result, settings={"CUDA_DEVICE_MAX_CONNECTIONS": "1", "--tp": tp, **more})

    alike = [failed(f"gpt/dist_opt_{number:02}/dev/h100") for number in range(20)]
    singles = [slow_job(), crashed(CRASH, verdicts=passed().verdicts), cluster_fault()]
    green = passed(repeats=1, steps=10)
    greens = [replace(green, id=f"gpt/t{number:03}/lts/h100") for number in range(177)]
    jobs = [with_settings(job, 0, **{"--use-distributed-optimizer": ""}) for job in alike]
    jobs += [with_settings(job, 0) for job in singles]
    return jobs + [with_settings(job, number) for number, job in enumerate(greens)]


def write_report(file, results, title="", folder=None):
    file.write_text(render(Report(tuple(results), title, folder=folder)), encoding="utf-8")
    return file


@pytest.fixture(scope="module")
def large_report(tmp_path_factory):
    return write_report(tmp_path_factory.mktemp("report") / "report.html", two_hundred_jobs())


@pytest.fixture
def show(open_page, tmp_path):
    """Writes a report of these results, and opens it."""

    def show_results(results, title="", fragment="", folder=None, device="desktop"):
        return open_page(write_report(tmp_path / "report.html", results, title, folder), fragment, device)

    return show_results


def heights(path):
    return [float(y) for y in re.findall(r",([\d.]+)", path.get_attribute("d"))]


def job(page, job_id):
    return page.locator(f".job[data-id='{job_id}']")


def test_the_first_screen_has_every_group_and_its_next_steps(open_page, large_report, device):
    page = open_page(large_report, device=device)
    assert page.inner_text("h1") == "23 of 200 jobs did not pass"
    groups = page.locator(".finding").all()
    texts = [group.inner_text() for group in groups]
    assert len(texts) == 4
    assert "20 jobs failed alike" in texts[0] and "--use-distributed-optimizer" in texts[0]
    assert f"ci-gen golden accept --like {FIRST_ALIKE}" in texts[0]
    assert "10% slower" in texts[1] and f"ci-gen bisect {SLOW}" in texts[1]
    assert "ran out of memory" in texts[2] and "accept" not in texts[2]
    assert "run again" in texts[3]
    if device == "phone":
        assert is_on_screen(groups[0])
        assert_fits_a_phone(page)
    else:
        assert all(map(is_on_screen, groups))
        assert_readable_in_light_and_dark(page, ".badge, .chart text, .command *, .finding a")


def test_a_link_moves_the_focus_to_its_job_and_back_undoes_it(open_page, large_report, device):
    page = open_page(large_report, device=device)
    link = page.locator(".finding").get_by_role("link", name=CRASH)
    link.scroll_into_view_if_needed()
    position = page.evaluate("scrollY")
    link.press("Enter")
    assert is_on_screen(wait_for_focus(page, f"[data-id='{CRASH}'] .job-name"))
    assert fragment(page) == f"#{CRASH}"
    # Its metric passed, so it opens on its log.
    assert job(page, CRASH).locator(".metric[open]").count() == 0
    assert is_on_screen(job(page, CRASH).locator(".log pre"))

    page.go_back()
    assert wait_for_focus(page, ".finding a").inner_text() == CRASH
    assert open_jobs(page) == [FIRST_ALIKE] and page.evaluate("scrollY") == position
    page.go_forward()
    assert is_on_screen(wait_for_focus(page, f"[data-id='{CRASH}'] .job-name"))


def test_a_plot_has_an_address_a_unit_a_legend_and_marks_a_value_off_the_scale(
    open_page, large_report, device
):
    page = open_page(large_report, f"#{SLOW}?metric=iteration-time&step=60", device)
    assert is_on_screen(wait_for_focus(page, "[data-metric='iteration-time'] > summary"))
    metric = job(page, SLOW).locator(".metric[open]")
    assert metric.get_attribute("data-metric") == "iteration-time"
    readout = metric.locator("output")
    assert readout.inner_text().startswith("step 60 · golden: 400 ms · median of the repeats: 90000 ms")
    assert metric.locator(".legend span").all_inner_texts() == [
        "golden",
        "allowed median",
        "median of the repeats",
        "off the scale",
        "median: +10.5%",
    ]
    chart = metric.locator(".chart").first
    assert chart.locator(".axis-label").text_content() == "ms"
    assert chart.locator("text.off-scale").text_content() == "90000"

    # With only the top of the chart in the window, a tap must still show its readout.
    chart.evaluate("(chart) => scrollBy(0, chart.getBoundingClientRect().top - innerHeight + 150)")
    box = chart.bounding_box()
    touch_or_click(page, device, box["x"] + box["width"] - 5, box["y"] + 50)
    assert readout.inner_text().startswith("step 100 ")
    assert device == "desktop" or is_on_screen(readout)
    assert fragment(page) == f"#{SLOW}?metric=iteration-time&step=100"
    metric.get_by_label("Previous step").click()
    assert readout.inner_text().startswith("step 99 ")


def test_the_filter_matches_flags_and_settings_and_has_an_address(open_page, large_report, device):
    page = open_page(large_report, "#?filter=noise+band&outcomes=failed", device)
    assert page.inner_text("#shown") == "20 of 200 jobs match." and is_on_screen(page.locator("#shown"))
    page.click(".chip.failed")
    counts = {
        "--use-distributed": 20,
        "--tp 16": 1,
        "--tp=1 lts": 88,
        "T10 LTS": 10,
        "dev": 23,
        "cluster fault": 1,
    }
    for search, count in counts.items():
        page.fill("nav input", search)
        assert len(shown_jobs(page)) == count, search
    assert fragment(page) == "#?filter=cluster+fault"

    page.reload()
    page.wait_for_selector("body.ready")
    assert shown_jobs(page) == ["gpt/node/dev/h100"]
    page.go_back()  # undoes all the typing
    page.go_back()
    page.wait_for_selector(".chip.failed[aria-pressed='true']")
    assert page.input_value("nav input") == "noise band" and len(shown_jobs(page)) == 20


def test_a_job_opens_by_keyboard_and_the_focus_is_never_behind_the_filter_bar(open_page, large_report):
    page = open_page(large_report, "#gpt/t100/lts/h100")
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    job(page, "gpt/t099/lts/h100").locator(".chart").first.wait_for()
    assert fragment(page) == "#gpt/t099/lts/h100"
    for _ in range(15):
        page.keyboard.press("Shift+Tab")
        assert is_on_screen(page.locator(":focus"))


def test_a_failing_run_opens_on_the_curves_of_its_first_failure(show):
    page = show(every_kind())
    assert page.inner_text("h1") == "6 of 9 jobs did not pass"
    assert open_jobs(page) == shown_jobs(page)[:1] == ["gpt/drift/dev/h100"]
    values, difference = page.locator(".chart").all()
    for chart in (values, difference):
        assert [chart.locator(kind).count() for kind in (".golden", ".band", ".repeat", ".bad")] == [
            1,
            1,
            3,
            1,
        ]
        assert "first bad: step 31" in chart.text_content()
    assert values.locator(".axis-label").text_content() == "lm loss"

    # A change of 0.06% is plain to see, and leaves the band where the verdict says.
    drift, top = heights(difference.locator(".bad")), min(heights(difference.locator(".band")))
    assert max(drift) - min(drift) > 80
    assert next(step for step, height in enumerate(drift, 1) if height < top) == 31
    assert re.fullmatch(
        r"step 31 · golden: 9\.047\d+ · .*repeat 2: 9\.049\d+ \(\+0\.0[12]\d*%\).*", page.inner_text("output")
    )
    difference.hover(position={"x": 1, "y": 50})
    assert page.inner_text("output").startswith("step 1 ")
    assert_readable_in_light_and_dark(page, ".badge")


def test_odd_series_are_drawn_without_broken_shapes(show):
    series = {
        "nan": [Point(1, 2.0, 2.0), Point(2, 2.0, math.nan, bad=True), Point(3, 2.0, math.inf, bad=True)],
        "short": [Point(1, 2.0, 2.0), Point(2, 2.0, None, bad=True)],
        "zeros": [Point(step, 0.0, 0.0) for step in range(5)],
        "one point": [Point(7, 5e10, 6e10, None, 5.2e10, True)],
        "labels": [Point("1 MB", 3.0, 2.0, 2.9, None, True), Point("2 MB", 5.0, 5.0, 4.9)],
        "no golden": [Point(step, None, 1.0 / step, 0.1) for step in range(1, 9)],
        "last bit": [Point(1, 1.0, 1.0), Point(2, 1.0, 1.0 + 2e-16, bad=True)],
        "huge": [Point(1, 1e-300, 1e308, bad=True), Point(2, -1e308, 1e308)],
        "text": [Point("prompt", "a cat", "a dog", bad=True)],
    }
    metrics = [
        MetricVerdict(name, Finding.MISMATCH, "differs", points=tuple(p)) for name, p in series.items()
    ]
    page = show([crashed(verdicts=(Verdict(tuple(metrics)),))])
    page.evaluate("document.querySelectorAll('.metric').forEach((metric) => (metric.open = true))")
    page.wait_for_selector("[data-metric='huge'] .chart")
    charts = page.eval_on_selector_all(".chart", "(charts) => charts.map((chart) => chart.innerHTML)")
    assert len(charts) == 15 and not re.search("NaN|Infinity|null|undefined", "".join(charts))
    assert "NaN or infinite" in page.inner_text("[data-metric='nan'] .legend")
    assert "no value: the job crashed" in page.inner_text("[data-metric='short'] .legend")
    assert "a dog" in page.inner_text("[data-metric='text'] pre")


def test_outside_text_runs_nothing_and_fits_a_phone(show):
    page = show([hostile(), replace(hostile(), id="other")], HOSTILE, device="phone")
    page.locator(".finding a").first.click()
    wait_for_focus(page, ".job-name")
    assert page.locator(".chart").count() and page.evaluate("window.hacked") is None
    assert "<script>window.hacked=1</script>" in page.inner_text(".reason")
    assert_fits_a_phone(page)


def test_without_scripts_every_reason_and_command_can_still_be_read(show):
    text = show(every_kind(), device="no script").inner_text("body")
    assert "ci-gen golden accept gpt/drift/dev/h100" in text and "CUDA out of memory" in text


@pytest.mark.parametrize(
    ("golden", "plotted"), [(None, "lm loss"), ('{"lm loss": {"values": {"1": 99}}}', "num-zeros")]
)
def test_what_would_become_the_golden_is_plotted(show, root, cli, golden, plotted):
    make_project(root, golden=False, spec="command: STEPS=1 bash train.sh")
    if golden:
        (root / "test_cases/gpt/tiny/golden_values_dev.json").write_text(golden)
    assert cli("launch", JOB).code == 1
    page = show(all_results(root / "results"), folder=root / "results")
    metric = page.locator(".metric", has_text=f"{plotted} has no golden")
    assert metric.locator("output").inner_text() == f"step 1 · this run: {7 if golden else 99}"
    assert "the whole log is results/gpt.tiny.dev.dgx_h100/attempt-1/log.txt" in page.inner_text(".details")


def test_the_first_bad_step_of_a_long_series_can_be_read_by_tap_and_by_keyboard(show):
    long = curve(drift_from=12_345, steps=20_000)
    page = show(
        [failed(verdicts=(Verdict((replace(long, points=downsample_points(long.points)),)),))], device="phone"
    )
    chart = page.locator(".chart").first
    for key, step in (("ArrowLeft", 12_344), ("End", 20_000), ("Enter", 12_345), ("Home", 1)):
        chart.press(key)
        assert page.inner_text("output").startswith(f"step {step} ")
    box = chart.locator(".first-bad").bounding_box()
    page.touchscreen.tap(box["x"] + 4, box["y"] + 50)
    assert page.inner_text("output").startswith("step 12345 ")
    assert page.locator("mark span").evaluate("(marker) => marker.getBoundingClientRect().left") < 100


def test_a_link_opens_its_job_or_says_that_it_is_not_here(show):
    links = {
        "c%2Ftp%3D2%2F%C3%A9%20x": "c/tp=2/é x",
        "d/100%": "d/100%",
        "e/why?": "e/why?",
        "f%252Fg": "f/g",
    }
    page = show([passed(job_id) for job_id in links.values()], fragment="#gone/job")
    assert page.inner_text("h1") == "All 4 jobs passed" and open_jobs(page) == []
    assert wait_for_focus(page, "#absent").inner_text() == "The job gone/job is not in this report."
    page.fill("nav input", "failed")
    assert shown_jobs(page) == []
    for link, job_id in links.items():
        page.evaluate("(hash) => (location.hash = hash)", link)
        wait_for_focus(page, f".open[data-id='{job_id}'] .job-name")
    assert page.input_value("nav input") == "" and page.is_hidden("#absent")


def test_selecting_text_does_not_close_a_job(show):
    page = show([crashed()])
    box = page.locator(".reason").bounding_box()
    page.mouse.move(box["x"] + 10, box["y"] + 10)
    page.mouse.down()
    page.mouse.move(box["x"] + 120, box["y"] + 10)
    page.mouse.up()
    assert page.evaluate("String(getSelection())") and open_jobs(page)
    page.click("h1")
    page.mouse.dblclick(box["x"] + 20, box["y"] + 10)
    assert open_jobs(page)
    page.click(".summary .badge")
    assert not open_jobs(page)
