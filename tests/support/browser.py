"""Debian's Chromium, which fails a test on any console error or outside request."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.programs import require

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextmanager
def browsing(origin, *, refusals=()):
    """Chromium logs each refused request, so `refusals` lists the statuses that the test provokes."""
    chromium, problems = require("chromium", "chromium"), []
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=_QUIET).new_page()
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("request", lambda request: request.url.startswith(origin) or problems.append(request.url))
        yield page
    assert len(problems) == len(refusals), problems
    assert all(f"status of {status}" in text for status, text in zip(refusals, problems, strict=True)), (
        problems
    )


def canvas_of(page, name):
    return page.locator(f"canvas.{name}").evaluate("canvas => canvas.toDataURL()")
