"""The HTML page in headless Chromium, with the network off."""

import math
import re
from dataclasses import replace

import pytest

from ci_gen.compare.verdict import Finding, MetricVerdict, Point, Verdict
from ci_gen.reports.html import render
from ci_gen.reports.report import Report
from tests.reports.samples import HOSTILE, every_kind, failed, hostile, passed
from tests.support import require_program

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("chromium")]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = require_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report. A script error, or a request for anything else, fails the test."""
    faults, contexts = [], []

    def open_page(results, title="", fragment="", **settings):
        file = tmp_path / "report.html"
        file.write_text(render(Report(tuple(results), title)), encoding="utf-8")
        contexts.append(browser.new_context(offline=True, **settings))
        page = contexts[-1].new_page()
        page.set_default_timeout(15_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.on(
            "request", lambda request: request.url.startswith(file.as_uri()) or faults.append(request.url)
        )
        page.goto(file.as_uri() + fragment)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []


def shown(page):
    return page.locator(".job:visible .summary th").all_inner_texts()


def heights(path):
    return [float(y) for y in re.findall(r",([\d.]+)", path.get_attribute("d"))]


def test_a_failing_run_opens_on_the_curves_of_its_first_failure(show):
    page = show(every_kind())
    assert page.inner_text("h1") == "6 of 9 jobs did not pass"
    assert shown(page)[0] == "gpt/drift/dev/h100"
    difference = page.locator("figure", has_text="Difference from golden")
    difference.wait_for()
    for chart in page.locator("svg").all():
        assert [chart.locator(kind).count() for kind in (".golden", ".band", ".repeat", ".bad")] == [
            1,
            1,
            3,
            1,
        ]
        assert "first bad: step 31" in chart.text_content()

    # A change of 0.06% is plain to see, and leaves the band where the verdict says.
    drift, top = heights(difference.locator(".bad")), min(heights(difference.locator(".band")))
    assert max(drift) - min(drift) > 80
    assert next(step for step, height in enumerate(drift, 1) if height < top) == 31

    box = difference.locator(".first-bad").bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 50)
    assert re.fullmatch(
        r"step 31: golden 9\.047\d+, this run .*\+0\.0[12]\d*%.*", page.inner_text(".readout")
    )


def test_a_passing_run_opens_folded_and_a_job_opens_by_keyboard(show):
    page = show([passed("a/b/c"), passed("a/b/d")])
    assert page.inner_text("h1") == "All 2 jobs passed"
    assert page.locator(".details:visible").count() == 0
    page.get_by_role("button", name="a/b/d").press("Enter")
    page.wait_for_selector("svg")
    assert page.locator(".first-bad").count() == 0
    assert page.url.endswith("#a/b/d")


def test_500_jobs_can_be_filtered_and_linked_to(show):
    green, red = passed(repeats=1), failed()
    jobs = [replace(red if n % 100 == 7 else green, id=f"gpt/t{n:03}/dev") for n in range(500)]
    page = show(jobs, fragment="#gpt/t400/dev")
    page.wait_for_selector("[data-id='gpt/t400/dev'] svg")
    assert len(shown(page)) == 500
    page.fill("nav input", "T20 dev")
    assert len(shown(page)) == 10
    page.click(".chip.failed")
    assert shown(page) == ["gpt/t207/dev"]
    page.fill("nav input", "noise band")
    assert page.inner_text("#shown") == "5 of 500 jobs match."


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
    page = show([failed(verdicts=(Verdict(tuple(metrics)),))])
    page.evaluate("document.querySelectorAll('.metric').forEach((metric) => (metric.open = true))")
    for box in page.locator(".plots").all():
        box.locator("svg").first.hover()
    assert page.locator("svg").count() == 15
    assert not re.search(
        "NaN|Infinity|null|undefined", "".join(s.inner_html() for s in page.locator("svg").all())
    )
    assert page.locator("svg").first.locator(".alarm").count() == 2
    assert "a dog" in page.inner_text(".metric:last-of-type pre, .metric:has-text('text') pre")


def test_outside_text_runs_nothing_and_a_phone_needs_no_sideways_scrolling(show):
    page = show([hostile()], HOSTILE, viewport={"width": 360, "height": 700})
    page.wait_for_selector("svg")
    assert page.evaluate("window.hacked") is None
    assert "<script>window.hacked=1</script>" in page.inner_text(".reason")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_without_scripts_every_reason_and_command_can_still_be_read(show):
    page = show(every_kind(), java_script_enabled=False)
    assert "ci-gen golden accept gpt/drift/dev/h100" in page.inner_text("body")
    assert "CUDA out of memory" in page.inner_text("body")
