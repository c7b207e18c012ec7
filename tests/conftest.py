import os
import shutil
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import matplotlib
import pytest
from playwright.sync_api import sync_playwright

from ellipsefit.cli import main

matplotlib.use("Agg")
pytest.register_assert_rewrite("helpers", "labelling")


@pytest.fixture
def cli(capsys, monkeypatch):
    """A function that runs the command in this process, and returns its exit status and output."""

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["ellipsefit", *map(str, arguments)])
        monkeypatch.setattr(signal, "signal", lambda *_: signal.SIG_DFL)
        with pytest.raises(SystemExit) as exit_info:
            main()
        out, err = capsys.readouterr()
        code = exit_info.value.code or 0
        if isinstance(code, str):  # The interpreter would print it to stderr, and exit with status 1.
            return SimpleNamespace(code=1, out=out, err=err + code)
        return SimpleNamespace(code=code, out=out, err=err)

    return run_command


@pytest.fixture(scope="session")
def browser():
    """Headless Chromium; or Firefox, if the environment variable FIREFOX is the path of its executable."""
    with sync_playwright() as driver:
        if path := os.environ.get("FIREFOX"):
            yield driver.firefox.launch(channel="moz-firefox", executable_path=path)
            return
        path = shutil.which("chromium") or shutil.which("chromium-browser") or driver.chromium.executable_path
        if not Path(path).exists():
            (pytest.fail if os.environ.get("NEED_BROWSER") else pytest.skip)("Chromium is not installed")
        yield driver.chromium.launch(executable_path=path, args=["--disable-background-networking"])


@pytest.fixture(scope="session")
def browser_context(browser):
    return browser.new_context(viewport={"width": 1280, "height": 800})


@pytest.fixture(scope="session")
def touch_context(browser):
    """A phone. Gestures are sent through the DevTools protocol, which only Chromium has."""
    if browser.browser_type.name != "chromium":
        pytest.skip("touch input needs Chromium")
    return browser.new_context(viewport={"width": 390, "height": 700}, has_touch=True, is_mobile=True)


@pytest.fixture
def page(request):
    """A new tab, on a phone if the test uses `touch_context`. An uncaught error or a dialog fails the test."""
    context = request.getfixturevalue("touch_context" if "touch_context" in request.fixturenames else "browser_context")
    page, errors = context.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda dialog: (errors.append(dialog), dialog.dismiss()))
    yield page
    for tab in context.pages:
        tab.close()
    assert not errors


@pytest.fixture
def visit(page):
    """A function that opens a report file and returns the page. A console error or a network request fails the test."""
    errors = []
    page.on("console", lambda message: message.type == "error" and errors.append(message))
    page.on("request", lambda request: request.url.startswith(("file:", "data:", "blob:")) or errors.append(request))

    def open_report(path):
        page.goto(path.as_uri())
        return page

    yield open_report
    assert not errors
