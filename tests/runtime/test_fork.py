import pytest

from flowcore import (
    AnswerError,
    EffectError,
    FlowError,
    Journal,
    JournalError,
    Patch,
    RunAgain,
    Usage,
    diff,
    each,
    fork,
    node,
    parallel,
    redact,
    replay,
    resume,
    run,
    subflow,
)
from flowcore.effects import AskHuman, Chat, Reply
from flowcore.testing import fake
from tests.stories import Charge, Desk, Echo, Story, asks, flaky, says

THREE = asks("a") >> asks("b") >> asks("c")


def forked(before, after=None, **options):
    """The fork, and the calls that it made."""
    original, desk = run(before, Story(), Desk().handlers | fake(AskHuman, "yes")), Desk()
    entries = original.recording.entries
    made = fork(after or before, original.recording, desk.handlers, **options)
    assert original.recording.entries == entries and made.recording.started.forked_from == original.id != made.id
    assert replay(after or before, made.recording, raises=False).last_state == made.last_state
    return made, desk.calls


def test_changing_the_last_prompt_costs_one_call():
    made, calls = forked(THREE, asks("a") >> asks("b") >> asks("c", text="new"))
    assert (made.state.log, calls) == (("a", "b", "new"), ["new"])


def test_safe_outcomes_after_a_change_are_reused_if_their_requests_are_the_same():
    assert forked(THREE, asks("a", text="new") >> asks("b") >> asks("c"))[1] == ["new"]


@pytest.mark.parametrize("at", ["b", "b/Echo#0"])
def test_at_goes_live_from_there(at):
    assert forked(THREE, at=at)[1] == ["b", "c"]


def test_at_leaves_parallel_work_alone_and_can_name_a_flow():
    assert forked(parallel((asks("a") >> asks("b")).named("both"), asks("x")) >> asks("c"), at="both")[1] == list("abc")


def test_at_is_an_address_before_it_is_a_name():
    flow = subflow(asks("a", text="inner") >> asks("b")) >> asks("a")
    assert (forked(flow, at="a")[1], forked(flow, at="b")[1]) == (["a"], ["b", "a"])


def test_a_patch_is_written_at_the_fork_and_survives_a_resume():
    flow = THREE >> node(lambda s: Patch(text=(yield from AskHuman("?"))))
    made, _ = forked(flow, at="b", patch=Patch(log=("patched",)))
    done = resume(flow, made.journal, made.id, answers={made.pending[0].id: "yes"})
    assert done.state.log == ("a", "patched", "b", "c")
    assert forked(THREE, patch=Patch(n=5))[0].state.n == forked(THREE, state=Story(n=5))[0].state.n == 5


def test_a_patch_survives_a_retry_a_pause_before_its_place_and_redaction():
    flow = node(lambda s: Patch(text=(yield from AskHuman("?"))), name="q") >> asks("a").retry(delay=0)
    original = run(flow, Story(), Desk().handlers | fake(AskHuman, "yes"))
    made = fork(flow, original, at="a", patch=Patch(log=("secret",)), live=(AskHuman,))
    done = resume(flow, made.journal, made.id, Desk(a=[flaky()]).handlers, answers={made.pending[0].id: "yes"})
    assert done.state.log == ("secret", "a")
    safe = redact(flow, done.recording, lambda text: text.replace("secret", "X"))
    assert replay(flow, safe).state.log == ("X", "a") and "secret" not in repr(safe.entries)


def test_a_charge_that_was_refunded_is_not_reused():
    @node
    def sell(s):
        yield from Charge("charge")
        try:
            return Patch(text=(yield from Echo("ship")))
        except EffectError:
            yield from Charge("refund")
            raise

    original = run(sell, Story(), Desk(ship=[flaky()]).handlers, raises=False)
    assert fork(sell, original, Desk().handlers).pending[0].request == Charge("charge")


def test_a_what_if_replaces_one_reply():
    made, calls = forked(THREE, replies={"b/Echo#0": "what if"})
    assert (made.state.log, calls) == (("a", "what if", "c"), [])
    assert forked(THREE, replies={"b/Echo#0": EffectError("down")}, raises=False)[0].error.message == "down"


def test_live_kinds_are_never_reused():
    assert forked(THREE, live=(Echo,))[1] == list("abc")


def test_items_with_keys_are_reused_wherever_they_move():
    def flow(*items):
        return each(lambda s: items, lambda s, item: Patch(log=((yield from Echo(item)),)), key=str)

    assert forked(flow("a", "b"), flow("new", "b", "a"))[1] == ["new"]


def test_what_succeeded_on_a_later_attempt_is_reused():
    original = run(asks("a").retry(delay=0), Story(), Desk(a=[flaky()]).handlers)
    assert fork(asks("a"), original.recording).state.log == ("a",)


def test_a_fork_with_an_earlier_prompt_changed_pauses_before_a_second_refund():
    before, after = (asks("a", text=text) >> asks("refund", Charge) >> asks("again", Charge) for text in ("old", "new"))
    assert forked(before)[1] == []
    made, calls = forked(before, after)
    assert ([(p.kind, p.request) for p in made.pending], calls) == ([("unsafe", Charge("refund"))], ["new"])
    desk = Desk()
    made = resume(after, made.journal, made.id, desk.handlers, answers={made.pending[0].id: RunAgain()})
    assert (desk.calls, made.pending[0].request) == (["refund"], Charge("again"))
    assert forked(before, after, allow_unsafe=True)[1] == ["new", "refund", "again"]


def test_a_human_answer_is_reused_only_if_all_upstream_was():
    ask = node(lambda s: Patch(text=(yield from AskHuman("?"))))
    assert forked(parallel(asks("a"), ask), parallel(asks("a", text="new"), ask))[0].status == "done"
    assert forked(asks("a") >> ask, asks("a", text="new") >> ask)[0].status == "paused"


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"at": "bb"}, FlowError, "Did you mean 'b'"),
        ({"at": "b/Echo#0", "patch": Patch()}, FlowError, "is an effect"),
        ({"replies": {"b/Echo": ""}}, AnswerError, "Did you mean 'b/Echo#0'"),
        ({"replies": {"b/Echo#0": 5}}, AnswerError, "expected str"),
    ],
)
def test_a_mistaken_fork_is_refused(options, error, message):
    with pytest.raises(error, match=message):
        forked(THREE, **options)


def test_a_fork_cannot_take_the_originals_id():
    journal = Journal()
    original = run(says("a"), Story(), journal=journal)
    with pytest.raises(JournalError, match="another id"):
        fork(says("a"), original.recording, journal=journal, run_id=original.id)


def test_a_diff_shows_requests_replies_state_and_usage():
    def flow(prompt):
        return asks("a") >> node(lambda s: Patch(text=(yield from Chat(prompt)).text), name="talk")

    model = fake(Chat, lambda chat: Reply(chat.prompt.upper(), usage=Usage(len(chat.prompt), 1)))
    original = run(flow("hi"), Story(), Desk().handlers | model)
    made = fork(flow("hello") >> says("extra"), original.recording, model)
    found = diff(original.recording, made.recording)
    assert [(d.what, d.address, d.path, d.a, d.b) for d in found][:2] == [
        ("request", "talk/Chat#0", "prompt", '"hi"', '"hello"'),
        ("reply", "talk/Chat#0", "text", '"HI"', '"HELLO"'),
    ]
    assert {(d.what, d.address) for d in found} >= {("patch", "talk"), ("patch", "extra"), ("state", "")}
    assert str(found).endswith("tokens: 2 in, 1 out -> 5 in, 1 out\nsecond run: 1 reused, 1 live")
    assert not diff(original, original.recording)
