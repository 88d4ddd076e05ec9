"""Every test in the browser also fails on a console error, a dialog, or a request for anything else."""

import pytest
from playwright.sync_api import expect

from flowcore.cli import main
from flowcore.viewer import as_html
from tests.viewer.browser import chromium

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser, tmp_path):
    """Open some HTML, or the page of some runs."""
    context = browser.new_context(viewport={"width": 1280, "height": 900}, permissions=["clipboard-read"], offline=True)
    page, path, trouble = context.new_page(), tmp_path / "page.html", []
    page.set_default_timeout(30_000)
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on("dialog", trouble.append)
    page.on("request", lambda request: request.url.startswith((path.as_uri(), "data:")) or trouble.append(request.url))

    def open_page(*shown):
        path.write_text(shown[0] if isinstance(shown[0], str) else as_html(*shown), encoding="utf-8")
        page.goto(path.as_uri())
        assert trouble == []
        return page

    yield open_page
    context.close()
    assert trouble == []


@pytest.fixture
def view(visit, tmp_path, monkeypatch):
    """Open the page that `flowcore view` writes, when it is run in the test's folder."""
    monkeypatch.chdir(tmp_path)

    def open_page(*words):
        assert main(["view", *words, "--no-open", "--out", "written.html"]) == 0
        return visit((tmp_path / "written.html").read_text(encoding="utf-8"))

    return open_page
