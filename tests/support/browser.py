"""A real headless Chromium, found on PATH, for pages on disk or on loopback."""

import os
import shutil
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import Error, sync_playwright

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_PATIENCE_MILLISECONDS = 120_000
_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


class NoBrowser(Exception):
    pass


@contextmanager
def chromium():
    path = next(filter(None, map(shutil.which, _NAMES)), None)
    if path is None:
        raise NoBrowser("no chromium is on PATH; install one, as with `apt-get install chromium`")
    with sync_playwright() as playwright:
        try:
            browser = playwright.chromium.launch(executable_path=path, args=_FLAGS)
        except Error as error:
            raise NoBrowser(f"{path} does not start: {error}") from None
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def browser():
    with ExitStack() as stack:
        try:
            started = stack.enter_context(chromium())
        except NoBrowser as problem:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(str(problem))
        yield started


@contextmanager
def opened(browser, place, *, scheme="light", width=1240, is_phone=False):
    """A file or an address, once it is drawn. An error on it, or a request elsewhere, fails."""
    is_file, problems = not isinstance(place, str), []
    url = place.resolve().as_uri() if is_file else place
    viewport = {"width": 390, "height": 800} if is_phone else {"width": width, "height": 900}
    options = {"color_scheme": scheme, "has_touch": is_phone, "is_mobile": is_phone}
    with browser.new_context(offline=is_file, viewport=viewport, **options) as context:
        context.set_default_timeout(_PATIENCE_MILLISECONDS)
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("console", lambda said: _is_fault(said) and problems.append(said.text))
        page.on("request", lambda asked: asked.url.startswith(url) or problems.append(asked.url))
        try:
            page.goto(url)
            yield drawn(page)
        finally:
            assert problems == []


def _is_fault(said):
    """A stream that ends because the test has stopped its server is none."""
    return said.type == "error" and not said.location["url"].endswith("/changes")


def words(page, selector):
    return " ".join(page.inner_text(selector).split())


def beyond_the_screen(page):
    """Whatever is shown but reaches past the right edge, so that a phone would cut it off."""
    return page.evaluate(
        """width => [...document.querySelectorAll("td, input, select, button, canvas, .plot, .tip")]
          .filter(each => each.getBoundingClientRect().right > width)
          .map(each => each.outerHTML.slice(0, 80))""",
        page.viewport_size["width"],
    )


def tab_to(page, selector):
    """Press Tab until the focus is on such an element."""
    for _ in range(80):
        page.keyboard.press("Tab")
        if page.evaluate("selector => document.activeElement.matches(selector)", selector):
            return
    raise AssertionError(f"the keyboard never reaches {selector}")


def drawn(page):
    """The page, once what is out of view is drawn too."""
    page.wait_for_selector("html[data-ready]", state="attached")
    return page


def seconds_to_open(page):
    """From the start of navigation until all in view is painted, and until all is."""
    return [int(page.get_attribute("html", f"data-{each}")) / 1000 for each in ("shown", "ready")]
