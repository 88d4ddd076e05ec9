"""A real Chromium that keeps to itself, and ways to read its pages."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

WIDE = {"width": 1280, "height": 900}
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert program, "Chromium is not on PATH. On Debian: apt-get install chromium"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=FLAGS)
        try:
            yield browser
        finally:
            browser.close()


def select(page, address):
    page.click(f'.row[data-address="{address}"]')


def selected(page):
    return page.get_attribute('.row[aria-selected="true"]', "data-address")


def listed(page):
    return page.eval_on_selector_all(".row", "rows => rows.map(row => row.dataset.address)")


def marked(page, name):
    return page.evaluate("name => [...CSS.highlights.get(name)].map(String)", name)


def in_sight(page, target):
    """Whether the start of what the script `target` gives, an element or a range, is on the screen and uncovered."""
    return page.evaluate(
        f"""() => {{
            const target = {target};
            const box = target.getClientRects()[0];
            const element = target instanceof Range ? target.startContainer.parentElement : target;
            return element.contains(document.elementFromPoint(box.left + 2, box.top + Math.min(box.height / 2, 8)));
        }}"""
    )


def shell(command, folder):
    """Run a command that the page offers, as a user would."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(Path(__file__).parents[2])}
    return subprocess.run(command, shell=True, cwd=folder, env=environment, capture_output=True, text=True)


@contextmanager
def served(journal, *options):
    """The address that `flowcore view --serve` prints. Ctrl-C stops it, and it must have had no complaint."""
    command = [sys.executable, "-m", "flowcore", "view", "--serve", "--no-open", "--journal", str(journal), *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            assert url, server.stderr.read()
            yield url
        finally:
            server.send_signal(signal.SIGINT)
            try:
                _, notes = server.communicate(timeout=30)
            finally:
                server.kill()
    assert (server.returncode, notes.splitlines()[1:]) == (0, [])
