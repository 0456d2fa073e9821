"""Opens a page in headless Chromium, and notes whatever it should not have done."""

import contextlib
import shutil

import pytest
from playwright.sync_api import sync_playwright

FLAGS = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
)


@contextlib.contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("needs Chromium")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=FLAGS)


@contextlib.contextmanager
def opened(browser, file, **options):
    """Fails if the page logs anything, raises, opens a dialog, or asks for any other file."""
    troubles = []
    with browser.new_context(offline=True, **options) as context:
        page = context.new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: troubles.append(what))
        page.on("request", lambda asked: asked.url == file.as_uri() or troubles.append(asked.url))
        page.goto(file.as_uri())
        yield page
    assert not troubles
