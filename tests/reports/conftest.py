"""One headless Chromium for the tests of both pages, with the network off."""

import itertools

import pytest

from tests.support import require_program

_DEVICES = {
    "desktop": {"viewport": {"width": 1280, "height": 800}},
    "phone": {"viewport": {"width": 390, "height": 700}, "has_touch": True},
    "no script": {"java_script_enabled": False},
}


_visits = itertools.count()


@pytest.fixture(scope="session")
def tabs():
    """A tab for each device. All tests share them, since opening one takes longer than most tests."""
    from playwright.sync_api import sync_playwright

    program = require_program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])
        yield {name: browser.new_page(offline=True, **settings) for name, settings in _DEVICES.items()}


@pytest.fixture(params=["desktop", "phone"])
def device(request):
    return request.param


@pytest.fixture
def open_page(tabs):
    """Loads a file afresh. A script error, or a request for anything else, fails the test."""
    faults = []
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "console": lambda message: faults.append(message.text),
        "request": lambda request: request.is_navigation_request() or faults.append(request.url),
    }

    def open_file(file, fragment="", device="desktop"):
        page = tabs[device]
        page.set_default_timeout(15_000)
        # Without a new query, the tab would keep the page of the test before, and only change its fragment.
        page.goto(f"{file.as_uri()}?{next(_visits)}{fragment}")
        if device != "no script":
            page.wait_for_selector("body.ready")
        return page

    for tab, (event, listener) in itertools.product(tabs.values(), listeners.items()):
        tab.on(event, listener)
    yield open_file
    for tab, (event, listener) in itertools.product(tabs.values(), listeners.items()):
        tab.remove_listener(event, listener)
    assert faults == []
