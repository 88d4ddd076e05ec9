"""The page in a real Chromium."""

import base64

import pytest
from playwright.sync_api import expect

from flowcore import Journal, Patch, Recording, each, node, resume, run
from flowcore.effects import Chat, File, Image, Message, Reasoning, Reply
from flowcore.journal import Visit
from flowcore.testing.fakes import fake
from flowcore.viewer.subjects import asset
from tests.handlers.models.flows import Talk, ask
from tests.viewer import runs
from tests.viewer.browser import listed, marked, select, selected, shell

pytestmark = pytest.mark.services

PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


def test_a_step_shows_its_prompt_reply_patch_state_tokens_and_time(visit):
    page = visit(runs.rag())
    select(page, "rewrite")
    assert page.locator("#details .turn").all_inner_texts() == [
        "system\nRewrite this as a search query.",
        "user\nCan I return headphones that I have opened?",
        "assistant\nreturn policy opened headphones",
    ]
    assert page.locator(".head .facts > span").all_inner_texts() == [
        "420 ms",
        "at 0 ms",
        "31 → 5 tokens",
        "scripted",
    ]
    expect(page.locator("[data-part=patch]")).to_contain_text("query =return policy opened headphones")
    expect(page.locator("[data-part=state]")).to_contain_text('hits[]answer""')
    assert page.get_attribute("#graph .selected", "data-place") == "rewrite"
    select(page, "docs/Search#0")
    assert page.locator(".hit-head").all_inner_texts() == ["1\nReturns policy\n0.92", "2\nHygiene exceptions\n0.81"]


def test_an_agents_tool_calls_show_their_arguments_and_run_in_lanes(visit):
    page = visit(runs.agent())
    select(page, "round:0/act")
    assert page.locator("[data-part^=request] .tree").all_inner_texts() == ["city\nGhent", "city\nBruges"]
    expect(page.locator("[data-part=reply-1]")).to_contain_text("Showers, 17 °C")
    first, second = (bar.bounding_box() for bar in page.locator(".lanes > span", has_text="weather").all())
    assert first["x"] == second["x"]
    assert first["y"] + first["height"] < second["y"]
    page.locator(".lanes > span", has_text="find_trains").click()
    assert selected(page) == "round:1/act/arm:0.0/CallTool#0"
    select(page, "round:2/think")
    page.get_by_text("3 earlier messages").click()
    expect(page.locator(".turn.user")).to_contain_text("Ghent or Bruges tomorrow?")


def test_keys_and_the_graph_step_through_the_run(visit):
    page = visit(runs.agent())
    seen = []
    for key in ("Home", "ArrowUp", "ArrowDown", "j", "k", "End", "ArrowDown"):
        page.keyboard.press(key)
        seen.append(selected(page))
    assert seen == [":input", ":input", "round:0/think", "round:0/think/Chat#0", "round:0/think", ":result", ":result"]
    for visited in ("round:0/act", "round:1/act", "round:0/act"):
        page.click('#graph [data-place="act"]')
        assert selected(page) == visited


def test_search_keeps_the_steps_that_match_and_marks_the_words(visit):
    page = visit(runs.rag())
    page.keyboard.press("/")
    page.keyboard.type("REFUNDED in")
    assert listed(page) == [
        "attempt:2/tickets",
        "attempt:2/tickets/Search#0",
        "answer",
        "answer/Chat#0",
        ":result",
    ]
    assert (page.inner_text("#count"), marked(page, "found")) == ("4 of 14 steps match", ["Refunded in"] * 2)
    page.keyboard.press("Shift+Enter")
    assert selected(page) == "answer"
    page.keyboard.type("(.*")
    page.keyboard.press("Enter")
    assert listed(page) == []
    page.keyboard.press("Escape")
    assert (len(listed(page)), selected(page)) == (14, "answer")


def test_a_failed_run_opens_on_its_failure(visit):
    page = visit(runs.failed())
    assert selected(page) == "attempt:2/risks/Chat#0"
    expect(page.locator("#alerts")).to_contain_text("Failed at attempt:2/risksThe provider said 429")
    expect(page.locator(".callout.failed")).to_contain_text("rate_limit")
    expect(page.locator("#runs")).to_contain_text("1 retry")
    stops = []
    for _ in range(3):
        page.keyboard.press("p")
        stops.append(selected(page))
    assert stops == ["attempt:2/risks", "attempt:2/risks#backoff", "risks/Chat#0"]


def test_a_paused_run_opens_on_its_question(visit):
    page = visit(runs.tangled())
    expect(page.locator("#alerts")).to_have_text("Waiting at confirmSend the report?")
    expect(page.locator(".callout.waiting")).to_contain_text("confirm/AskHuman#0")


def test_an_unfinished_run_shows_what_there_is(visit):
    page = visit(Recording(runs.rag().entries[:3]))
    assert listed(page) == [":input", "rewrite", "rewrite/Chat#0", ":result"]
    page.click("#alerts button")
    expect(page.locator("#details")).to_contain_text("The recording stops here")
    expect(page.locator("#details")).to_contain_text("return policy opened headphones")
    assert listed(visit(Recording(runs.rag().entries[:1]))) == [":input", ":result"]


def test_two_runs_open_side_by_side_on_their_first_difference(visit):
    page = visit(runs.rag(), runs.rag(terse=True))
    assert selected(page) == "answer/Chat#0"
    assert page.locator(".side .turn.system .text").all_inner_texts() == [
        "Answer from the passages, and cite them by number.",
        "Answer from the passages, in ten words at most.",
    ]
    assert marked(page, "changed")[:2] == ["and cite them by number.", "in ten words at most."]
    expect(page.locator(".changes")).to_contain_text("request system")
    page.keyboard.press("n")
    assert selected(page) == ":result"
    page.get_by_role("button", name="B", exact=True).click()
    expect(page.locator("#graph svg:visible")).to_have_count(1)
    expect(page.locator("#runs")).to_contain_text("b81d03c6")
    expect(visit(runs.rag(), runs.rag()).locator("#alerts")).to_have_text("The runs did the same.")


def test_every_step_of_every_run_can_be_shown(visit):
    journal = Journal()
    paused = run(runs.tangled_flow(), runs.Ledger(), runs.tangled_handlers(), journal=journal)
    done = resume(runs.tangled_flow(), journal, paused.id, runs.tangled_handlers(), answers={"confirm/AskHuman#0": "y"})
    walk = """() => {
        const press = (key) => document.dispatchEvent(new KeyboardEvent("keydown", { key }));
        const title = () => document.querySelector("#details h2 span").textContent;
        press("Home");
        const length = parseInt(document.getElementById("count").textContent) - 1;
        return Array.from({ length }, () => (press("j"), title()));
    }"""
    for shown in ([done], [paused, done], [runs.failed(), runs.agent()], [runs.hostile(), runs.rag()]):
        titles = visit(*shown).evaluate(walk)
        assert titles.index("result") == len(titles) - 1


def test_hostile_text_is_shown_as_text(visit):
    page = visit(runs.hostile())
    spelled = runs.HOSTILE.encode("ascii", "backslashreplace").decode().replace("\x1b", "\\x1b")
    expect(page.locator("#alerts")).to_contain_text(spelled)
    page.keyboard.press("Home")
    for _ in listed(page):
        page.keyboard.press("j")
        assert page.locator("body img, body b, body a").count() == 0
    page.locator(".row.node").first.click()
    assert page.locator(".turn .text").all_inner_texts() == [spelled] * 4
    assert "__proto__" in page.locator(".key").all_inner_texts()
    assert page.title() == "-</title>$x' · flowcore"
    expect(page.locator("#graph .selected")).to_contain_text("-<b>x</b>'\"; $(touch")


def test_attachments_are_shown_and_nothing_is_fetched(visit):
    parts = [Image(PIXEL), Image(url="http://localhost/cat.png"), File(b"%PDF-1", name="terms.pdf"), "y" * 5000 + "end"]

    def look(s):
        return Patch(answer=(yield from Chat([Message("user", parts)])).text)

    page = visit(run(node(look), runs.Question("?"), fake(Chat, "A pixel.")))
    expect(page.locator(".turn.user img")).to_have_js_property("naturalWidth", 1)
    expect(page.locator(".turn.user")).to_contain_text("http://localhost/cat.png")
    expect(page.locator(".turn.user")).to_contain_text("terms.pdf, 6 bytes")
    page.get_by_text("all 5,003 characters").click()
    expect(page.locator(".turn.user")).to_contain_text("yend")


def test_the_page_works_out_the_same_states_as_the_recording(visit):
    recording = runs.tangled()
    addresses = [entry.address for entry in recording.standing(Visit)]
    source = asset("values.js") + asset("state.js")
    states = visit(recording).evaluate(
        f"all => {{ {source}; return all.map(at => stateAfter(data.runs[0], [at])) }}", addresses
    )
    assert len(addresses) > 15
    assert states == [recording.state_after(address) for address in addresses]


def test_light_and_dark(visit):
    page = visit(runs.rag())
    light, dark = "rgb(255, 255, 255)", "rgb(25, 29, 35)"
    expect(page.locator("body")).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", dark)
    page.click("#theme")
    expect(page.locator("body")).to_have_css("background-color", light)


def test_the_copied_command_forks_the_run(view, tmp_path):
    runs.hostile().save(tmp_path / "my run.jsonl")
    (tmp_path / "it's.py").write_text(
        "from tests.viewer.runs import *\nflow, handlers = hostile_flow(), HOSTILE_HANDLERS"
    )
    page = view("my run.jsonl", "--flow", "it's.py", "--handlers", "it's.py")
    page.locator(".row.effect").nth(1).click()
    page.keyboard.press("c")
    expect(page.locator(".copy")).to_have_text("Copied")
    assert "1 reused, 2 live" in shell(page.evaluate("navigator.clipboard.readText()"), tmp_path).stderr
    assert not (tmp_path / "owned").exists()


def test_a_notebooks_frame_works(visit):
    page = visit(runs.hostile()._repr_mimebundle_()["text/html"])
    frame = page.frame_locator("iframe")
    frame.locator(".row.effect").last.click()
    expect(frame.locator(".turn.assistant")).to_contain_text("</script>")
    frame.locator(".copy").click()
    expect(frame.locator(".copy")).to_have_text("Copied")


def test_of_a_long_run_only_what_is_in_sight_is_drawn(visit):
    def ask(s, number):
        return Patch(log=((yield from Chat(f"question {number}.")).text,))

    page = visit(run(each(lambda s: range(1500), ask), runs.Ledger(), fake(Chat, lambda request: request.prompt)))
    assert page.inner_text("#count") == "3,002 steps"
    page.keyboard.press("End")
    page.get_by_text("1,450 more items").click()
    assert page.locator("body *").count() < 2000
    page.fill("#search", "question 777.")
    assert listed(page) == ["ask/item:777", "ask/item:777/Chat#0", ":result"]


def test_a_replys_reasoning_is_folded_above_its_text(visit):
    thought = Reply("Paris.", reasoning=Reasoning("France, so <b>Paris</b>.", "chat", "c2lnbmVk"))
    page = visit(run(ask, Talk(), fake(Chat, thought)).recording)
    select(page, "ask")
    page.locator("#details .turn.assistant").get_by_text("reasoning").click()
    expect(page.locator("#details .turn.assistant .text")).to_have_text(["France, so <b>Paris</b>.", "Paris."])
