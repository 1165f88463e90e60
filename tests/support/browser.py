"""Opening a report in headless Chromium, with no network."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest


@contextmanager
def chromium():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as browser:
        yield browser


@contextmanager
def opened(path, width=1280):
    """The page. It must load with no console error, and ask for nothing."""
    problems, url = [], Path(path).resolve().as_uri()
    with chromium() as browser:
        page = browser.new_page(viewport={"width": width, "height": 900}, offline=True)
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", problems.append)
        page.on("request", lambda request: request.url != url and problems.append(request.url))
        page.goto(url)
        yield page
    assert not problems
