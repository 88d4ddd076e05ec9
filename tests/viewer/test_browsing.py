"""`flowcore view --serve` and `--thread` in Chromium, with the real command as the server and a real worker."""

import asyncio
import threading
from contextlib import contextmanager
from typing import Annotated, Literal
from urllib.parse import urlencode, urlsplit

import attrs
import httpx
import pytest
from playwright.sync_api import expect

from flowcore import (
    EffectError,
    Engine,
    Handlers,
    Journal,
    Patch,
    append,
    current_call,
    fork,
    loop,
    node,
    parallel,
    run,
)
from flowcore.effects import AskHuman, CallTool, Chat, Message, Reply, Sleep, ToolCall, tool
from flowcore.nodes import agent
from flowcore.testing import fake
from tests.postgres import postgres_url  # noqa: F401
from tests.viewer import runs
from tests.viewer.browser import WIDE, listed, select, selected, served, shell
from tests.viewer.runs import HOSTILE, Ledger, Talk, writes

pytestmark = pytest.mark.services


@attrs.frozen
class Payment:
    pay: bool
    amount: int
    way: Literal["card", "voucher"] = "card"


@attrs.frozen
class Till:
    paid: Annotated[tuple[Payment, ...], append] = ()


@node
def ask_to_pay(s: Till):
    return Patch(paid=((yield from AskHuman(f"Payment {len(s.paid) + 1}?", Payment, key="pay")),))


paying = loop(ask_to_pay, until=lambda s: len(s.paid) == 2).named("paying")


@tool(approve=True)
def refund(amount: int) -> str:
    """Give money back."""
    return f"Refunded {amount}."


support = agent([refund]).named("support")


def model(request):
    last = request.prompt[-1]
    if last.role == "tool":
        return f"It says: {last.text}"
    return Reply("", (ToolCall("c", "refund", {"amount": 40}),)) if "refund" in last.text else f"You said {last.text}"


HANDLERS = fake(Chat, model) | fake(CallTool, lambda request: f"Refunded {request.arguments['amount']}.")


def says(text):
    return Patch(Talk, messages=(Message("user", text),))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """One journal and one server for the module. Each test keeps to runs of its own."""
    path = tmp_path_factory.mktemp("served") / "runs.db"
    path.touch()
    with Journal(path) as journal, served(path) as url:
        yield journal, url


@pytest.fixture(scope="module")
def online_tab(browser):
    context, trouble = browser.new_context(viewport=WIDE), []
    context.add_init_script(
        "{ const later = setTimeout; setTimeout = (act, ms) => later(act, ms / 4); }"
    )  # Poll sooner.
    context.on("weberror", lambda error: trouble.append(error.error))
    context.on("dialog", lambda dialog: trouble.append(dialog))
    context.on("console", lambda said: "status of 40" in said.text or trouble.append(said.text))
    context.on("request", lambda sent: urlsplit(sent.url).hostname in ("127.0.0.1", None) or trouble.append(sent.url))
    return context.new_page(), trouble


@pytest.fixture
def page(online_tab):
    page, trouble = online_tab
    trouble.clear()
    yield page
    for other in page.context.pages[1:]:
        other.close()
    page.goto("about:blank")
    assert trouble == []


@contextmanager
def working(journal, flow, handlers=HANDLERS):
    """A worker in a thread. This gives its engine, and a function that awaits a call there."""
    event_loop, engine = asyncio.new_event_loop(), Engine(journal)
    thread = threading.Thread(target=event_loop.run_forever)
    thread.start()

    def wait(call):
        return asyncio.run_coroutine_threadsafe(call, event_loop).result(30)

    async def work(stop):
        async with engine.worker(flow, handlers):
            await stop.wait()

    worker = asyncio.run_coroutine_threadsafe(work(stop := asyncio.Event()), event_loop)
    try:
        yield engine, wait
    finally:
        event_loop.call_soon_threadsafe(stop.set)
        worker.result(60)
        event_loop.call_soon_threadsafe(event_loop.stop)
        thread.join()
        event_loop.close()


def ids(page):
    return page.locator(".run-link").all_inner_texts()


def browse_a_list(page, journal, url):
    flow = writes("a").named("listed")
    for number in range(52):
        run(flow, Ledger(), journal=journal, run_id=f"r{number}", meta={"user": f"u{number % 2}"})
    run(node(lambda s: {}["price"]).named("listed"), Ledger(), journal=journal, run_id="bad", raises=False)
    page.goto(url)
    assert ids(page)[:3] == ["bad", "r51", "r50"]
    expect(page.locator("tbody tr").first).to_contain_text("KeyError: 'price'")
    page.get_by_label("Flow").fill("listed")
    page.get_by_label("Status").select_option("done")
    expect(page.locator(".run-link")).to_have_text([f"r{number}" for number in range(51, 1, -1)])
    page.get_by_text("Older runs").click()
    expect(page.locator(".run-link")).to_have_text(["r1", "r0"])
    page.get_by_label("Meta").fill("user")
    page.keyboard.press("Enter")
    expect(page.locator(".callout")).to_contain_text("Meta takes KEY=TEXT")
    page.get_by_label("Meta").fill("user=u1")
    page.keyboard.press("Enter")
    expect(page.locator(".run-link")).to_have_count(26)
    page.get_by_role("link", name="r7", exact=True).click()
    expect(page.locator("h1")).to_have_text("listedr7")
    assert listed(page) == [":input", "listed", ":result"]


def test_runs_are_listed_filtered_and_paged(page, site):
    browse_a_list(page, *site)


def test_a_postgres_journal_is_browsed_alike_and_its_password_is_in_no_page(page, postgres_url):  # noqa: F811
    with Journal(postgres_url) as journal, served(postgres_url) as url:
        browse_a_list(page, journal, url)
        for query in ("", "run?id=r7", "run?id=none", "thread?name=none"):
            assert urlsplit(postgres_url).password not in httpx.get(url + query, trust_env=False).text
        page.goto("about:blank")


def test_a_fork_stands_beside_its_original_and_the_two_compare(page, site):
    journal, url = site
    first = run(support, says("hello"), HANDLERS, journal=journal, run_id="original")
    run(writes("a"), Ledger(), journal=journal, run_id="between")
    forked = fork(support, first.recording, fake(Chat, "Other."), at="llm_call", journal=journal)
    page.goto(url)
    assert ids(page)[:3] == ["original", forked.id, "between"]
    page.get_by_role("link", name="compare").first.click()
    expect(page.locator(".side .turn.assistant .text")).to_have_text(["You said hello", "Other."])
    page.get_by_role("link", name="open").first.click()
    expect(page.locator("#runs")).to_contain_text(f"forked as {forked.id}")


def test_a_running_run_is_shown_as_it_goes(page, site):
    (journal, url), gates = site, {name: threading.Event() for name in ("two", "three")}

    def answer(request):
        if request.prompt == "three":
            current_call().token("TH")
        assert request.prompt not in gates or gates[request.prompt].wait(60)
        return Reply(request.prompt.upper())

    def asking(name):
        return node(lambda s: Patch(last=(yield from Chat(name)).text), name=name)

    flow = (asking("one") >> asking("two") >> asking("three")).named("slow")
    with working(journal, flow, Handlers().on(Chat, answer)) as (engine, wait):
        page.goto(f"{url}run?id={wait(engine.start(flow, Ledger()))}")
        expect(page.locator("#details .turn.assistant")).to_contain_text("ONE")
        expect(page.locator("#runs .pill")).to_have_text("running")
        gates["two"].set()
        expect(page.locator("#details .turn.assistant")).to_contain_text("three is writing…TH")
        assert listed(page)[-2] == "two/Chat#0"
        select(page, "one")
        gates["three"].set()
        expect(page.locator("#runs .pill")).to_have_text("done")
    assert (selected(page), listed(page)[-2]) == ("one", "three/Chat#0")
    expect(page.locator('#graph [data-place="three"]')).to_contain_class("done")


def test_a_sleeping_run_says_when_it_wakes_and_its_question_can_be_answered(page, site):
    journal, url = site

    def nap(s):
        yield from Sleep(3 * 86_400)
        return Patch()

    def ask(s):
        return Patch(last=(yield from AskHuman("Anything to add?")))

    flow = parallel(node(nap), node(ask)).named("napping")
    with working(journal, flow) as (engine, wait):
        page.goto(f"{url}run?id={wait(engine.start(flow, Ledger()))}")
        expect(page.locator("#runs .pill")).to_have_text("sleeping")
        expect(page.locator("#alerts")).to_contain_text("sleeping until 20")
        page.goto(url + "waiting")
        form = page.locator("form", has_text="Anything to add?")
        form.locator("textarea").fill("No.")
        form.get_by_role("button").click()
        expect(form).to_have_count(0)


def test_the_form_answers_its_own_pause_and_no_later_one(page, site):
    journal, url = site

    def fill_in(tab, amount):
        form = tab.locator("form", has_text="Payment 1?")
        form.get_by_label("yes").check()
        form.get_by_label("amount").fill(amount)

    with working(journal, paying) as (engine, wait):
        run_id = wait(engine.start(paying, Till()))
        wait(engine.wait(paying, run_id))
        page.goto(url + "waiting")
        stale = page.context.new_page()
        stale.goto(f"{url}run?id={run_id}")
        fill_in(stale, "5")  # A page is left as it is while somebody types in it.
        page.locator("form", has_text="Payment 1?").get_by_role("button").click()
        expect(page.locator(".outcome", has_text="not complete")).to_be_visible()
        fill_in(page, str(2**60 + 1))
        page.keyboard.press("Enter")
        expect(page.get_by_text("Payment 2?")).to_be_visible()
        with stale.expect_response("**/answer") as sent:
            stale.keyboard.press("Enter")
        assert sent.value.json() == {"taken": False}
        expect(stale.get_by_text("Payment 2?").first).to_be_visible()
        assert wait(engine.wait(paying, run_id)).last_state == Till((Payment(True, 2**60 + 1),))


def test_an_answer_that_does_not_fit_is_refused_and_can_be_given_again(page, site):
    journal, url = site

    def ask(s):
        return Patch(total=sum((yield from AskHuman("Which numbers?", list[int]))))

    flow = node(ask).named("summing")
    with working(journal, flow) as (engine, wait):
        wait(engine.wait(flow, run_id := wait(engine.start(flow, Ledger()))))
        page.goto(f"{url}run?id={run_id}")
        page.locator("form textarea").fill('["one"]')
        page.get_by_role("button", name="Answer", exact=True).click()
        expect(page.locator(".outcome .failed, .alert:has-text('A worker says')").first).to_contain_text("one")
        page.locator("form:not([inert]) textarea").fill("[1, 2]")
        page.get_by_role("button", name="Answer", exact=True).click()
        expect(page.locator("#runs .pill")).to_have_text("done")
        assert wait(engine.wait(flow, run_id)).state.total == 3


def test_an_effect_in_doubt_can_be_done_again(page, site):
    journal, url = site

    def pay(s):
        return Patch(last=(yield from CallTool("charge", {"cents": 500})))

    flow = node(pay).named("charging")
    lost = EffectError("The connection was lost.", in_doubt=True)
    with working(journal, flow, fake(CallTool, lost, "Charged.")) as (engine, wait):
        wait(engine.wait(flow, run_id := wait(engine.start(flow, Ledger())), raises=False))
        assert wait(engine.aresume(flow, run_id)).status == "paused"
        page.goto(url + "waiting")
        entry = page.locator(".exchange", has_text=run_id)
        expect(entry).to_contain_text("cents500")
        entry.get_by_label("It did not happen").check()
        entry.get_by_role("button", name="Answer").click()
        expect(entry).to_have_count(0)
        assert wait(engine.wait(flow, run_id)).state.last == "Charged."


def test_a_thread_is_a_conversation_in_which_a_tool_can_be_approved(page, site):
    journal, url = site
    with working(journal, support) as (engine, wait):
        first = wait(engine.start(support, says("hello"), thread="ada"))
        wait(engine.start(support, says("a refund"), thread="ada", if_busy="queue"))
        page.goto(url + "thread?name=ada")
        page.get_by_label("yes, with other arguments").check()
        page.locator("form textarea").fill('{"amount": 25}')
        page.get_by_role("button", name="Answer").click()
        said = ["hello", "You said hello", "a refund", "It says: Refunded 25."]
        expect(page.locator(".chat > .turn .text")).to_contain_text([*said[:3], "Refunded 25."])
    page.get_by_text("1 tool call: refund").click()
    expect(page.locator(".turn.tool")).to_contain_text("Refunded 25.")
    page.get_by_role("link", name=first).click()
    expect(page.locator("#details .turn.assistant")).to_contain_text("You said hello")
    expect(page.get_by_role("link", name="thread ada")).to_be_visible()


def test_a_run_that_no_worker_will_take_has_the_command(page, site, tmp_path):
    journal, url = site
    run(paying, Till(), journal=journal, run_id="plain", meta={"flow": f"{__name__}:paying"})
    page.goto(url + "waiting")
    form = page.locator(".exchange", has_text="plain").locator("form")
    expect(form).to_contain_text("No worker will take this run.")
    form.get_by_label("no", exact=True).check()
    form.get_by_label("amount").fill("0")
    assert "Payment 2?" in shell(form.locator(".command").inner_text(), tmp_path).stdout


def test_a_threads_file_holds_every_turn_and_its_run(view, tmp_path):
    with Journal(tmp_path / "runs.db") as journal:
        for text in ("one", "one", "a refund"):
            run(support, says(text), HANDLERS, journal=journal, thread="t")
        for last in ("x", "y"):
            run(writes("a"), Patch(Ledger, last=last), journal=journal, thread="no chat")
    page = view("--thread", "t", "--journal", "runs.db")
    assert page.locator(".chat > .turn .text").all_inner_texts() == [*["one", "You said one"] * 2, "a refund"]
    expect(page.locator(".ask .command")).to_contain_text("flowcore resume")
    page.locator(".run-link").nth(1).click()
    expect(page.locator("#details .turn")).to_have_count(4)
    page.reload()
    page.get_by_role("link", name="Thread").click()
    expect(page.locator(".exchange:visible")).to_have_count(3)
    page = view("--thread", "no chat", "--journal", "runs.db")
    expect(page.locator(".exchange").last.locator(".part")).to_contain_text(["Givenlasty", "Writtenlog"])


def test_text_from_users_and_models_stays_text_on_every_page(page, site):
    journal, url = site
    name, text = "</title><img src=x onerror=alert(1)>&id=#'\"", HOSTILE.replace("\ud800", "")
    choice = attrs.make_class("Choice", {"pick": attrs.field(type=Literal[text, "b"])}, frozen=True)

    def ask(s):
        yield from AskHuman(text, choice)

    echo = agent([]).named(text)
    first = run(echo, says(text), fake(Chat, text), journal=journal, thread=name, run_id=name)
    run(node(ask).named(name), says(text), journal=journal, thread=name)
    run(runs.hostile_flow(), runs.Question(HOSTILE), runs.HOSTILE_HANDLERS, journal=journal, raises=False)
    fork(echo, first.recording, fake(Chat, text), journal=journal)
    pages = [("", {}), ("", {"flow": name, "status": name}), ("waiting", {}), ("thread", {"name": name})]
    for path, query in [*pages, ("run", {"id": name}), ("run", {"id": text}), ("thread", {"name": text})]:
        page.goto(f"{url}{path}?{urlencode(query)}")
        assert "<img src=x" in page.inner_text("body"), (path, query)
        assert page.locator("body img, body b").count() == 0
        assert all(href.startswith(url) for href in page.locator("a").evaluate_all("all => all.map(a => a.href)"))
    page.goto(url)
    page.locator("td.name a", has_text="<img").first.click()
    expect(page.locator("h1 code")).to_have_text(name)


def test_the_server_wants_its_token_its_host_and_its_origin(site):
    journal, url = site
    run(paying, Till(), journal=journal, run_id="guarded")
    root, answer = url.rsplit("/", 2)[0], {"run": "guarded", "id": "pay", "token": "1-00000000", "value": "true"}
    with httpx.Client(trust_env=False) as client:
        refused = [
            *(client.get(f"{root}/{path}") for path in ("", "wrong/", "wrong/run?id=guarded", "é/waiting")),
            client.post(f"{root}/wrong/answer", json=answer),
            client.get(url, headers={"host": "elsewhere.example"}),
            client.post(url + "answer", json=answer, headers={"origin": "http://elsewhere.example"}),
            client.post(url + "answer", json=answer, headers={"origin": "null"}),
        ]
        assert [reply.status_code for reply in refused] == [403] * len(refused)
        for body in ({}, answer | {"value": "{"}, answer | {"token": None}, answer | {"run": "none"}, answer):
            assert client.post(url + "answer", json=body).status_code in (400, 409)
        assert [client.get(url + path).status_code for path in ("other", "run", "run?id=%00", "thread")] == [404] * 4
        shown = client.get(url + "run?id=guarded")
        assert client.get(shown.url, headers={"if-none-match": shown.headers["etag"]}).status_code == 304
    assert urlsplit(url).hostname == "127.0.0.1"
    assert journal.summary("guarded").status == "paused"
