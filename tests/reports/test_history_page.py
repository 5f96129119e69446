"""The history's page in headless Chromium, with the network off."""

import pytest

from tests.history.samples import commit_of, result, write_store
from tests.projects import JOB
from tests.reports.test_page import browser  # noqa: F401

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("chromium")]
ODD = 'a b/<img src=x>"&ü+%'


@pytest.fixture
def show(browser, root, cli):  # noqa: F811
    """A script error, or a request for anything else, fails the test."""
    runs = [[result(time=time), result(ODD), result("quiet")] for time in [1.0] * 20 + [1.1] * 20]
    write_store(root, runs, subject="</script><b>")
    assert cli("history", "--output-path", "history.html").code == 0
    faults, contexts, address = [], [], (root / "history.html").as_uri()

    def open_page(fragment="", **settings):
        contexts.append(browser.new_context(offline=True, **settings))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(address) or faults.append(request.url))
        page.goto(address + fragment)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []


def links(figure):
    return [link.get_attribute("href") for link in figure.locator("output a").all()]


@pytest.mark.parametrize("width", [390, 1280])
def test_a_shift_is_marked_and_each_point_leads_to_its_commit_and_job(show, width):
    page = show(viewport={"width": width, "height": 800})
    assert "+10%" in page.inner_text(".finding h3") and "</script><b> 20" in page.inner_text(".finding")
    figure = page.locator("figure").first
    figure.locator("text.failed", has_text="+10.0%").wait_for()
    assert links(figure) == [
        "https://forge.invalid/jobs/20",
        f"https://forge.invalid/p/commit/{commit_of(20)}",
    ]
    figure.locator("svg").press("ArrowLeft")
    assert links(figure)[0].endswith("/19")
    figure.locator("svg").click(position={"x": 62, "y": 100})
    page.mouse.move(0, 0)
    assert links(figure)[0].endswith("/0")
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_links_open_the_right_job_or_say_that_it_is_absent(show):
    page = show("#a%20b/%3Cimg%20src=x%3E%22%26%C3%BC+%25")
    assert page.locator(".trend[open] code").all_inner_texts() == [ODD]
    page.fill("nav input", "slower")
    assert page.locator(".trend:visible code.id, .trend:visible .id code").all_inner_texts() == [JOB]
    page.fill("nav input", "quiet")
    page.click(".jobs a")
    page.locator(f'[id="{JOB}"] figure').first.wait_for()
    assert show("#gone").inner_text("#shown") == "gone is not in this history."
