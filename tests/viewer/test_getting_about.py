"""Searching, scrolling, tapping and reloading, in Chromium."""

from functools import cache

import pytest
from playwright.sync_api import expect

from flowcore import Patch, node, run
from flowcore.effects import AskHuman, Chat, Message
from flowcore.testing import fake
from tests.viewer import runs
from tests.viewer.browser import in_sight, marked, select, selected
from tests.viewer.test_comparing import Box

pytestmark = pytest.mark.services


@cache
def long_run():
    def ask(s):
        for number in range(14):
            yield from Chat([Message("user", f"said {number}.{turn}.") for turn in range(70)])
        value = {"a": {"b": {"c": {"d": ["deep"]}}}, "items": [f"item {n}." for n in range(2000)]}
        return Patch(value=value | {"text": "word " * 2000 + "last"})

    return run(node(ask), Box(), fake(Chat, lambda _: "Yes."))


def test_a_match_is_unfolded_and_brought_into_view(visit):
    page = visit(long_run())
    for words in ("deep", "item 1500.", "last", "said 13.60."):
        page.fill("#search", words)
        assert marked(page, "found")[0] == words
        assert in_sight(page, "[...CSS.highlights.get('found')][0]"), words


def test_the_arrows_scroll_the_pane_that_has_the_focus(visit):
    page = visit(long_run())
    select(page, "ask")
    page.click("#details h2")
    page.keyboard.press("ArrowDown")
    expect(page.locator("#details")).not_to_have_js_property("scrollTop", 0)
    assert selected(page) == "ask"
    select(page, "ask")
    page.keyboard.press("ArrowDown")
    assert selected(page) == "ask/Chat#0"


def test_on_a_phone_a_tap_shows_the_details_and_there_is_a_way_back(visit):
    page = visit(runs.rag())
    page.set_viewport_size({"width": 390, "height": 700})
    select(page, "rewrite")
    assert in_sight(page, "document.querySelector('#details .turn.user')")
    page.get_by_role("button", name="Steps").click()
    assert in_sight(page, "document.querySelector('.row[aria-selected=true]')")
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_on_a_phone_a_short_run_shows_its_question_at_once(visit):
    def ask(s):
        yield from AskHuman("Ready?", bool)

    page = visit(run(node(ask), Box()))
    page.set_viewport_size({"width": 390, "height": 800})
    assert in_sight(page, "document.querySelector('.question')")


def test_a_reload_keeps_the_step_the_search_and_the_run_that_is_shown(visit):
    page = visit(runs.rag(), runs.rag(terse=True))
    page.get_by_role("button", name="B", exact=True).click()
    page.fill("#search", "headphones")
    select(page, "docs/Search#0")
    page.reload()
    assert (selected(page), page.input_value("#search")) == ("docs/Search#0", "headphones")
    expect(page.locator("#runs .run")).to_contain_text(["b81d03c6"])
    page.goto(page.url.partition("#")[0] + "#step=gone&show=7")
    expect(page.locator("#runs .run")).to_have_count(2)
