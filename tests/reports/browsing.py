"""What the tests of both pages ask of a page in the browser."""

import re

_IS_ON_SCREEN = """(element) => {
  const box = element.getBoundingClientRect();
  const bar = document.querySelector("nav").getBoundingClientRect();
  const isBehindBar = box.top < bar.bottom - 1 && box.bottom > bar.top + 1;
  const isInside = box.top >= 0 && box.bottom <= innerHeight + 1 && box.left >= 0 && box.right <= innerWidth;
  return box.height > 0 && isInside && !isBehindBar;
}"""
_SMALL_TARGETS = """() => [...document.querySelectorAll("button, summary, input, .links a, .runs a")]
  .filter((element) => element.checkVisibility())
  .filter((element) => Math.min(element.offsetWidth, element.offsetHeight) < 44)
  .map((element) => element.outerHTML)"""
_CLIPPED_COMMANDS = """() => [...document.querySelectorAll(".command code")]
  .filter((code) => code.scrollHeight > code.clientHeight + 1 || code.getBoundingClientRect().right > innerWidth)
  .map((code) => code.textContent)"""
_TEXT_COLOURS = """(elements) => elements.map((element) => {
  const style = getComputedStyle(element);
  const isClear = style.backgroundColor === "rgba(0, 0, 0, 0)";
  const background = isClear ? getComputedStyle(document.body).backgroundColor : style.backgroundColor;
  return [element instanceof SVGElement ? style.fill : style.color, background];
})"""


def shown_jobs(page):
    return page.eval_on_selector_all(".job:not([hidden])", "(jobs) => jobs.map((job) => job.dataset.id)")


def open_jobs(page):
    return page.eval_on_selector_all(".job.open:not([hidden])", "(jobs) => jobs.map((job) => job.dataset.id)")


def fragment(page):
    return page.evaluate("location.hash")


def is_on_screen(locator):
    """Whether all of the element is in the window, and clear of the filter bar."""
    return locator.evaluate(_IS_ON_SCREEN)


def wait_for_focus(page, selector):
    """Return the element that has the focus, once it matches the selector."""
    page.wait_for_selector(f"{selector}:focus")
    return page.locator(":focus")


def touch_or_click(page, device, x, y):
    if device == "phone":
        page.touchscreen.tap(x, y)
    else:
        page.mouse.click(x, y)


def assert_fits_a_phone(page):
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.evaluate(_SMALL_TARGETS) == []
    assert page.evaluate(_CLIPPED_COMMANDS) == []


def assert_readable_in_light_and_dark(page, selector):
    """Check that the elements' text has a contrast of 4.5, and that the dark scheme is dark."""
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        background = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (_luminance(background) < 0.1) == (scheme == "dark")
        pairs = {tuple(pair) for pair in page.eval_on_selector_all(selector, _TEXT_COLOURS)}
        assert len(pairs) > 3
        for pair in pairs:
            dark, light = sorted(map(_luminance, pair))
            assert (light + 0.05) / (dark + 0.05) >= 4.5, (scheme, pair)
    page.emulate_media(color_scheme="light")


def _luminance(colour):
    parts = [int(part) / 255 for part in re.fullmatch(r"rgb\((\d+), (\d+), (\d+)\)", colour).groups()]
    linear = [part / 12.92 if part <= 0.04045 else ((part + 0.055) / 1.055) ** 2.4 for part in parts]
    return sum(weight * part for weight, part in zip((0.2126, 0.7152, 0.0722), linear, strict=True))
