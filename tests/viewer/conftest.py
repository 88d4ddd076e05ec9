"""Every test in the browser also fails on a console error, a dialog, or a request for anything else."""

import re
from itertools import count

import pytest
from playwright.sync_api import expect

from flowcore.cli import main
from flowcore.viewer import as_html
from tests.viewer.browser import WIDE, chromium

expect.set_options(timeout=30_000)

OWN_ADDRESS = re.compile(r"data:|file:///.*/page\d+\.html(#|$)")


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def tab(browser):
    """One tab serves a module, since a new one costs more than most tests do. This gives it, and its trouble so far."""
    context = browser.new_context(permissions=["clipboard-read"], offline=True)
    page, trouble = context.new_page(), []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: trouble.append(dialog))
    page.on("request", lambda sent: OWN_ADDRESS.match(sent.url) or trouble.append(sent.url))
    return page, trouble


@pytest.fixture
def visit(tab, tmp_path):
    """Open some HTML, or the page of some runs."""
    (page, trouble), numbers = tab, count()
    trouble.clear()
    page.set_viewport_size(WIDE)
    page.emulate_media(color_scheme="light")

    def open_page(*shown):
        path = tmp_path / f"page{next(numbers)}.html"
        path.write_text(shown[0] if isinstance(shown[0], str) else as_html(*shown), encoding="utf-8")
        page.goto(path.as_uri())
        assert trouble == []
        return page

    yield open_page
    assert trouble == []


@pytest.fixture
def view(visit, tmp_path, monkeypatch):
    """Open the page that `flowcore view` writes, when it is run in the test's folder."""
    monkeypatch.chdir(tmp_path)

    def open_page(*words):
        assert main(["view", *words, "--no-open", "--out", "written.html"]) == 0
        return visit((tmp_path / "written.html").read_text(encoding="utf-8"))

    return open_page
