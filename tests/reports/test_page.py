"""The HTML page in headless Chromium, with the network off."""

import math
import re
from dataclasses import replace

import pytest

from ci_gen.compare.points import thinned
from ci_gen.compare.verdict import Finding, MetricVerdict, Point, Verdict
from ci_gen.reports.html import render
from ci_gen.reports.report import Report
from ci_gen.results.collect import all_results
from tests.projects import JOB, make_project
from tests.reports.samples import HOSTILE, crashed, curve, every_kind, failed, hostile, passed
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

    def open_page(results, title="", fragment="", folder=None, **settings):
        file = tmp_path / "report.html"
        file.write_text(render(Report(tuple(results), title, folder=folder)), encoding="utf-8")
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
        r"step 31 · golden: 9\.047\d+ · .*repeat 2: 9\.049\d+ \(\+0\.0[12]\d*%\).*",
        page.inner_text(".readout"),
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


PHONE = {"viewport": {"width": 390, "height": 700}, "has_touch": True}


def open_jobs(page):
    return page.locator(".job.open:visible .summary th").all_inner_texts()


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
    metric.locator("svg").focus()
    assert metric.locator(".readout").inner_text() == f"step 1 · this run: {7 if golden else 99}"
    assert "the whole log is results/gpt.tiny.dev.dgx_h100/attempt-1/log.txt" in page.inner_text(".details")


def test_the_first_bad_step_of_a_long_series_can_be_read_by_tap_and_by_keyboard(show):
    long = curve(drift_from=12_345, steps=20_000)
    page = show([failed(verdicts=(Verdict((replace(long, points=thinned(long.points)),)),))], **PHONE)
    chart = page.locator("svg").first
    chart.scroll_into_view_if_needed()
    box = chart.locator(".first-bad").bounding_box()
    page.touchscreen.tap(box["x"] + 2, box["y"] + 50)
    assert page.inner_text(".readout").startswith("step 12345 ")
    for key, step in (("ArrowLeft", 12_344), ("End", 20_000), ("Home", 1), ("Enter", 12_345)):
        chart.press(key)
        assert page.inner_text(".readout").startswith(f"step {step} ")
    marker = page.locator("mark span").evaluate(
        "(one) => { const r = new Range(); r.selectNodeContents(one); return r.getBoundingClientRect().right; }"
    )
    assert marker < 390


def test_a_link_opens_its_job_or_says_that_it_is_not_here(show):
    page = show([failed("a/b"), passed("c/tp=2/é x"), passed("d/100%")], fragment="#gone/job")
    assert open_jobs(page) == [] and page.inner_text("#absent") == "The job gone/job is not in this report."
    page.fill("nav input", "failed")
    assert shown(page) == ["a/b"]
    for fragment, job in (("c%2Ftp%3D2%2F%C3%A9%20x", "c/tp=2/é x"), ("d/100%", "d/100%")):
        page.evaluate("(hash) => (location.hash = hash)", fragment)
        page.wait_for_selector(f".open[data-id='{job}']")
    assert page.input_value("nav input") == "" and page.is_hidden("#absent")


def test_the_filter_agrees_with_the_list_after_back(show):
    page = show(every_kind())
    page.fill("nav input", "cluster fault")
    page.click(".chip.cluster_fault")
    page.goto("about:blank")
    page.go_back()
    assert page.input_value("nav input") == "cluster fault" and shown(page) == ["gpt/node/dev/h100"]
    assert page.get_attribute(".chip.cluster_fault", "aria-pressed") == "true"


def test_focus_is_never_behind_the_filter_bar(show):
    page = show(
        [passed(f"gpt/t{n:02}", repeats=1, steps=2) for n in range(40)],
        viewport={"width": 900, "height": 400},
    )
    page.locator(".summary button").last.focus()
    for _ in range(39):
        page.keyboard.press("Shift+Tab")
        top, bar = page.locator(":focus").bounding_box()["y"], page.locator("nav").bounding_box()
        assert top >= bar["y"] + bar["height"]


def test_selecting_text_does_not_close_a_job(show):
    page = show([crashed()])
    box = page.locator(".reason").bounding_box()
    page.mouse.move(box["x"] + 10, box["y"] + 15)
    page.mouse.down()
    page.mouse.move(box["x"] + 120, box["y"] + 15)
    page.mouse.up()
    assert page.evaluate("String(getSelection())") and open_jobs(page)
    page.click("h1")
    page.mouse.dblclick(box["x"] + 20, box["y"] + 15)
    assert open_jobs(page)
    page.click(".summary .badge")
    assert not open_jobs(page)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_badges_have_a_contrast_of_4_5(show, scheme):
    def luminance(colour):
        parts = [int(part) / 255 for part in re.fullmatch(r"rgb\((\d+), (\d+), (\d+)\)", colour).groups()]
        linear = [one / 12.92 if one <= 0.04045 else ((one + 0.055) / 1.055) ** 2.4 for one in parts]
        return sum(weight * one for weight, one in zip((0.2126, 0.7152, 0.0722), linear, strict=True))

    badges = show(every_kind(), color_scheme=scheme).locator(".badge")
    colours = badges.evaluate_all(
        "(all) => all.map((one) => getComputedStyle(one)).map((s) => [s.color, s.backgroundColor])"
    )
    pairs = [sorted(map(luminance, pair)) for pair in colours]
    assert len(pairs) == 9 and all((light + 0.05) / (dark + 0.05) >= 4.5 for dark, light in pairs)
