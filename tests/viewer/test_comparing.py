"""Two runs in Chromium: what is marked is what differs, and each difference can be reached."""

import json
import random
from typing import Annotated, Any

import attrs
import pytest
from playwright.sync_api import expect

from flowcore import Patch, append, each, fork, node, retry, run
from flowcore.core import EffectError
from flowcore.effects import CallTool, Chat, Hit, Message, Reply, Search, ToolCall
from flowcore.journal import diff
from flowcore.testing import fake
from tests.viewer.browser import in_sight, marked, select

pytestmark = pytest.mark.services

FIELDS = [f"field{number}" for number in range(7)]
Wide = attrs.make_class(
    "Wide",
    {
        "log": attrs.field(type=Annotated[tuple[str, ...], append], default=()),
        "same": attrs.field(type=str, default=""),
        **{name: attrs.field(type=str, default="") for name in FIELDS},
    },
    frozen=True,
)


@attrs.frozen
class Box:
    value: Any = None


def holding(value):
    return run(node(lambda s: Patch(value=value), name="put"), Box())


def marks(page, side):
    script = "all => all.map(one => JSON.parse(one.dataset.path))"
    return page.locator(".side").nth(side).locator(".changed").evaluate_all(script)


def test_eight_fields_that_differ_are_all_named_and_only_they_are_marked(visit):
    @node
    def fill(s):
        said = (yield from Chat("Go.")).text
        return Patch(log=("kept",) + ("more",) * len(said), same="same", **dict.fromkeys(FIELDS, said))

    first = run(fill, Wide(), fake(Chat, "a"))
    second = fork(fill, first.recording, fake(Chat, "b" * 21), at="fill")
    text = str(diff(first, second))
    assert all(f"\nstate {name}\n" in text for name in FIELDS)
    assert "and 15 more in state log" in text
    assert "\n55 differences\n" in text
    page = visit(first, second)
    select(page, ":result")
    expect(page.locator(".changes strong")).to_have_text("27 differences")
    assert page.locator(".places .place").all_inner_texts() == ["state log (20)", *(f"state {one}" for one in FIELDS)]
    assert marks(page, 0) == [["state", name] for name in FIELDS]
    assert marks(page, 1) == [["state", "log", index] for index in range(2, 22)] + marks(page, 0)


@pytest.mark.parametrize("width", [1280, 390])
def test_a_difference_is_unfolded_and_brought_into_view(visit, width):
    def value(word):
        items = [f"item {number}" for number in range(2000)]
        items[1500] = word
        return {"a": {"b": {"c": {"d": {"e": word}}}}, "items": items, "text": f"{'word ' * 2000}{word} end"}

    page = visit(holding(value("old")), holding(value("new")))
    page.set_viewport_size({"width": width, "height": 700})
    page.reload()
    for path in (["a", "b", "c", "d", "e"], ["items", 1500], ["text"]):
        focus = page.locator(".side:last-child .focus")
        assert json.loads(focus.get_attribute("data-path")) == ["patch", "value =", *path]
        word = "[...CSS.highlights.get('changed')].findLast(one => one.startContainer.parentElement.matches('.focus'))"
        assert page.evaluate(f"String({word})") == "new"
        assert in_sight(page, word)
        page.keyboard.press("d")
    page.keyboard.press("D")
    assert in_sight(page, word)


def test_a_difference_beyond_the_first_fifty_can_be_gone_to(visit):
    page = visit(holding(["a"] * 500), holding(["b"] * 500))
    page.keyboard.press("D")
    assert json.loads(page.locator(".focus").last.get_attribute("data-path")) == ["state", "value", 499]
    assert in_sight(page, "document.querySelector('.focus')")


def test_only_the_words_that_changed_are_marked(visit):
    page = visit(holding("Pay 10 euros to Ada by Monday, please."), holding("Pay 12 euros to Ada by Friday, please."))
    assert marked(page, "changed")[:4] == ["10", "Monday,", "12", "Friday,"]


def test_a_change_in_a_text_without_spaces_is_marked_where_it_is(visit):
    page = visit(*(holding("今😀" * 5000 + one + "x" * 5000) for one in "。！"))
    assert marked(page, "changed")[:2] == ["今😀" * 15 + one + "x" * 30 for one in "。！"]
    assert in_sight(page, "[...CSS.highlights.get('changed')][1]")


def test_texts_that_differ_only_in_their_line_ends_show_them(visit):
    assert marked(visit(holding("one\ntwo"), holding("one\r\ntwo")), "changed")[:2] == ["one", "one\\r"]


def test_a_nodes_effects_are_paired_by_address(visit):
    @node
    def ask(s):
        first = yield from retry(Chat("One?"), delay=0)
        return Patch(value=first.text + (yield from Chat("Two?")).text)

    bumpy = run(ask, Box(), fake(Chat, EffectError("Busy.", transient=True), "1", "2"))
    page = visit(run(ask, Box(), fake(Chat, "1", "2")), bumpy)
    select(page, "ask")
    assert (marks(page, 0), marks(page, 1)) == ([], [["Chat#0 (earlier) error"], ["Chat#0 (earlier) request"]])


def test_runs_that_fail_differently_differ(visit):
    def failing(error):
        def fail(s):
            raise error

        return run(node(fail), Box(), raises=False)

    pair = failing(ValueError("No name.")), failing(ValueError("No date."))
    assert [(found.what, found.address) for found in diff(*pair)] == [("error", "fail")]
    assert marked(visit(*pair), "changed") == ["name.", "date."]


# The property. Each item of an `each` is one case, so that one page holds them all.

SCALARS = ["", "a", "b", "a b", "1", 0, 1, 2.5, True, False, None]
LACKING = object()


def any_value(dice, depth=3):
    kind = dice.choice("sssld" if depth else "s")
    if kind == "l":
        return [any_value(dice, depth - 1) for _ in range(dice.randrange(5))]
    if kind == "d":
        return {key: any_value(dice, depth - 1) for key in dice.sample(["x", "y", "x.y", "0", "__proto__"], 3)}
    return dice.choice(SCALARS)


def changed(dice, value):
    if dice.random() < 0.15:
        return any_value(dice, 2)
    if isinstance(value, list):
        return [changed(dice, item) for item in value if dice.random() < 0.9] + [1] * (dice.random() < 0.2)
    if isinstance(value, dict):
        return {key: changed(dice, value[key]) for key in dice.sample(list(value), len(value)) if dice.random() < 0.9}
    return value


def any_case(dice, other):
    """What one item does. `other` makes each choice afresh now and then, which gives the second run's."""

    def pick(*choices):
        first = dice.choice(choices)
        return other.choice(choices) if other and other.random() < 0.15 else first

    def calls():
        return pick((), (ToolCall(pick("c1", "c2"), pick("f", "g"), pick({}, {"n": 1}, {"n": 2})),))

    value = any_value(dice)
    messages = [
        Message(pick("user", "assistant", "tool"), pick("", "a", "b", ("a", "b")), calls(), pick("", "c1"))
        for _ in range(7)
    ]
    hits = [
        Hit(pick("1", "2"), pick("a", "b"), pick(0.5, 0.50001), pick("", "T"), metadata=pick({}, {"k": 1}))
        for _ in range(2)
    ]
    return {
        "value": changed(other, value) if other else value,
        "chat": Chat(pick(messages, messages[:5], "a"), system=pick(None, "a", "b"), temperature=pick(None, 0.5)),
        "reply": Reply(pick("", "a"), calls(), finish_reason=pick("stop", "length")),
        "hits": pick(tuple(hits), tuple(hits[:1]), ()),
    }


def run_of(cases):
    def work(s, number):
        yield from cases[number]["chat"]
        yield from Search(str(number))
        yield from CallTool("f", {"n": number, "value": cases[number]["value"]}, safe=True)
        return Patch()

    replies = iter([case["reply"] for case in cases])
    handlers = (
        fake(Chat, lambda _: next(replies))
        | fake(Search, lambda request: cases[int(request.query)]["hits"])
        | fake(CallTool, lambda request: cases[request.arguments["n"]]["value"])
    )
    return run(each(lambda s: range(len(cases)), work), Box(), handlers).recording


def real_differences(a, b, path):
    """Each path at which they differ, with which of the two has a value there."""
    if isinstance(a, list) and isinstance(b, list):
        a, b = dict(enumerate(a)), dict(enumerate(b))
    elif not (isinstance(a, dict) and isinstance(b, dict)):
        same = type(a) is type(b) and a == b
        return [] if same else [(json.dumps(path), a is not LACKING, b is not LACKING)]
    return [one for key in a | b for one in real_differences(a.get(key, LACKING), b.get(key, LACKING), [*path, key])]


def test_the_differences_that_are_marked_are_exactly_the_real_ones(visit):
    seeds = range(40)
    first = run_of([any_case(random.Random(seed), None) for seed in seeds])
    second = run_of([any_case(random.Random(seed), random.Random(-1 - seed)) for seed in seeds])
    walk = """() => {
        const press = (key) => document.dispatchEvent(new KeyboardEvent("keydown", { key }));
        const marks = (side) => [...side.querySelectorAll(".changed")].filter((one) => one.checkVisibility());
        const look = () => [
            document.querySelector(".row[aria-selected=true]").dataset.address,
            [...document.querySelectorAll(".side")].map((side) => marks(side).map((one) => one.dataset.path)),
            parseInt(document.querySelector(".changes").textContent) || 0,
        ];
        press("Home");
        const length = parseInt(document.getElementById("count").textContent) - 1;
        return Array.from({ length }, () => (press("j"), look()));
    }"""
    shown = {address: rest for address, *rest in visit(first, second).evaluate(walk)}
    seconds, total = {made.address: made for made in second.effects}, 0
    for was in first.effects:
        pair = was, seconds[was.address]
        a, b = ({"request": one.request} | ({} if one.reply is None else {"reply": one.reply}) for one in pair)
        real, (sides, count) = real_differences(a, b, []), shown[was.address]
        for side, paths in enumerate(sides):
            assert sorted(json.dumps(json.loads(path)) for path in paths) == sorted(
                path for path, *has in real if has[side]
            ), (was.address, a, b)
        assert count == len(real)
        total += count
    assert total > 150
