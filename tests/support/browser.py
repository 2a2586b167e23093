"""A real headless Chromium, found on PATH, for pages on disk."""

import shutil
from contextlib import contextmanager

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


@contextmanager
def opened(browser, path, *, scheme="light", width=1240):
    """The report, once it is drawn. An error on it, or a request for anything else, fails."""
    url, problems = path.resolve().as_uri(), []
    viewport = {"width": width, "height": 900}
    with browser.new_context(color_scheme=scheme, offline=True, viewport=viewport) as context:
        context.set_default_timeout(_PATIENCE_MILLISECONDS)
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("console", lambda said: said.type == "error" and problems.append(said.text))
        page.on("request", lambda asked: asked.url != url and problems.append(asked.url))
        try:
            page.goto(url)
            yield drawn(page)
        finally:
            assert problems == []


def drawn(page):
    """The page, once what is out of view is drawn too."""
    page.wait_for_selector("html[data-ready]", state="attached")
    return page


def seconds_to_open(page):
    """From the start of navigation until all in view is painted, and until all is."""
    return [int(page.get_attribute("html", f"data-{each}")) / 1000 for each in ("shown", "ready")]
