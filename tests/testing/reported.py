"""Flows with the kinds of bug that people report in LLM applications, and sound flows that look like them.

In `BUGS`, `build(False)` has the bug and `build(True)` is its corrected twin. All were written by a model.
"""

import json
import operator
import re
from contextlib import suppress
from typing import Annotated, Literal

import attrs
import pydantic

from flowcore import EffectError, Patch, append, each, gather, loop, merge, node, parallel, required, retry
from flowcore.effects import AskHuman, Chat, Extract, Message, Now, Search, Sleep, bind_call, tool

BUGS = {}
SOUND = {}


def bug(symptom):
    def register(build):
        BUGS[build.__name__] = build, symptom
        return build

    return register


def sound(build):
    SOUND[build.__name__] = build
    return build


def latest(old, new):
    return new or old


def best(old, new):
    return max(old, new, key=len)


@attrs.frozen
class Work:
    task: str = required()
    text: str = ""
    rounds: int = 0
    over: bool = False
    messages: Annotated[tuple[Message, ...], append] = ()
    log: Annotated[tuple[str, ...], operator.add] = ()
    error: Annotated[str, latest] = ""
    longest: Annotated[str, best] = ""
    found: Annotated[dict[str, str], merge] = attrs.field(factory=dict)


@tool(safe_to_repeat=True)
def look(path: str) -> str:
    """Read something."""


@tool
def mail(to: str) -> str:
    """Send a letter."""


@tool
def charge(cents: int, idempotency_key: str) -> str:
    """Take a payment."""


def object_in(text):
    with suppress(ValueError):
        if isinstance(data := json.loads(text), dict):
            return data
    return {}


def observed(call, tools):
    try:
        text = yield from bind_call(call, tools)
    except EffectError as error:
        text = error.message
    return Message("tool", text, tool_call_id=call.id)


@bug("ZeroDivisionError")
def behind_five_gates(fixed):
    def gate(key):
        def ask(s: Work):
            data = object_in((yield from Chat(f'Reply as {{"{key}": "..."}}')).text)
            if not isinstance(data.get(key), str):
                raise EffectError("Unreadable.")
            return Patch(text=data[key])

        return node(ask, name=key)

    @node
    def average(s: Work):
        scores = object_in((yield from Chat('Mark them: {"scores": [4, 5]}')).text).get("scores")
        if not isinstance(scores, list) or not all(type(n) is int for n in scores) or (fixed and not scores):
            return Patch()
        return Patch(rounds=sum(scores) // len(scores))

    return gate("topic") >> gate("audience") >> gate("outline") >> gate("draft") >> gate("title") >> average


class Commands:
    def __init__(self):
        self.pattern = re.compile(r"RUN=(\w+);TIMES=\d")

    def first(self, text):
        return self._all(text)[:1]

    def _all(self, text):
        return self.pattern.findall(text)

    def unused(self):
        raise NotImplementedError


@bug("KeyError")
def parser_is_an_object(fixed):
    commands, known = Commands(), {"build": "make"}

    @node
    def obey(s: Work):
        names = commands.first((yield from Chat(s.task)).text)
        return Patch(log=[known.get(name, "") if fixed else known[name] for name in names])

    return obey


@bug("invalid literal for int")
def score_in_a_tag(fixed):
    @node
    def judge(s: Work):
        said = (yield from Chat("Think in <why></why>, then put the mark in <mark></mark>.")).text
        if "<mark>" not in said or "</mark>" not in said:
            return Patch()
        mark = said.split("<mark>")[1].split("</mark>")[0]
        return Patch(rounds=0 if fixed and not re.fullmatch("[0-9]{1,9}", mark) else int(mark))

    return judge


@bug("too many values to unpack")
def marker_said_twice(fixed):
    @node
    def answer(s: Work):
        said = (yield from Chat(f"{s.task}\nUse this format:\nThought: <why>\nVerdict: <yes or no>")).text
        if not said.startswith("Thought:") or "Verdict:" not in said:
            return Patch()
        _, verdict = said.split("Verdict:", 1 if fixed else -1)
        return Patch(text=verdict)

    return answer


@bug("KeyError")
def supervisor_names_nobody(fixed):
    workers = {"coder": "Write code.", "critic": "Find faults."}

    @node
    def supervise(s: Work):
        data = object_in((yield from Chat("Who is next? {'next': 'coder' | 'critic', 'reason': <why>}")).text)
        if not isinstance(data.get("next"), str) or "reason" not in data:
            return Patch()
        return Patch(text=workers.get(data["next"], "") if fixed else workers[data["next"]])

    return supervise


class Step(pydantic.BaseModel):
    title: str
    needs: list[int]


class Plan(pydantic.BaseModel):
    steps: list[Step]


@bug("IndexError")
def step_needs_one_that_is_not_there(fixed):
    @node
    def plan(s: Work):
        try:
            steps = Plan.model_validate_json((yield from Chat(f"Plan: {s.task}")).text).steps
        except pydantic.ValidationError:
            return Patch()
        needs = [n for step in steps for n in step.needs if not fixed or 0 <= n < len(steps)]
        return Patch(log=[steps[n].title for n in needs])

    return plan


@bug("AttributeError")
def null_in_a_reply_that_no_prompt_shows(fixed):
    @node
    def route(s: Work):
        data = object_in((yield from Chat(s.task)).text)
        if data.get("action") != "search" or "query" not in data or (fixed and not isinstance(data["query"], str)):
            return Patch()
        return Patch(text=data["query"].strip())

    return route


@bug("KeyError: 'made_up'")
def tool_that_does_not_exist(fixed):
    tools = {"look": look}

    @node
    def act(s: Work):
        calls = (yield from Chat(s.task, tools=[look])).tool_calls
        known = [call for call in calls if not fixed or call.name in tools]
        return Patch(messages=(yield from gather(*(observed(call, [tools[call.name]]) for call in known))))

    return act


@bug("kept saying 'text'")
def asks_again_until_it_parses(fixed):
    @node
    def ask(s: Work):
        tries = 0
        while not (data := object_in((yield from Chat('Reply as {"city": "..."}')).text)):
            if (tries := tries + 1) == 3 and fixed:
                break
        return Patch(text=str(data))

    return ask


@bug("look in node 'fetch' (reported.py")
def failures_are_not_counted(fixed):
    @node
    def fetch(s: Work):
        try:
            return Patch(text=(yield from look(s.task)), rounds=s.rounds + 1)
        except EffectError:
            return Patch(rounds=s.rounds + fixed)

    return loop(fetch, until=lambda s: s.rounds >= 3)


@attrs.frozen
class Handoff:
    to: Literal["sales", "support", "user"]


@bug("kept saying Handoff(to='sales')")
def agents_hand_off_for_ever(fixed):
    @node
    def agent(s: Work):
        return Patch(text=(yield from Extract(Handoff, s.task)).to, rounds=s.rounds + 1)

    return loop(agent, until=lambda s: s.text == "user" or (fixed and s.rounds >= 25))


@bug("while the first was in doubt")
def fallback_sends_again(fixed):
    @node
    def send(s: Work):
        return Patch(text=(yield from mail("ada")))

    def once_more(s: Work, error):
        return Patch() if fixed and error.in_doubt else Patch(text=(yield from mail("ada")))

    return send.timeout(10).recover(once_more)


@bug("its reducer keeps only one of the two")
def one_error_hides_another(fixed):
    def check(s: Work, path):
        said = yield from look(path)
        return Patch(log=(said,)) if fixed else Patch(error=said)

    return each(lambda s: ("lint", "types"), check)


@bug("every item is there twice")
def whole_history_is_appended(fixed):
    @node
    def hear(s: Work):
        return Patch(messages=[Message("user", s.task)])

    @node
    def reply(s: Work):
        said = (yield from Chat(s.messages)).message
        return Patch(messages=[said] if fixed else [*s.messages, said])

    return hear >> reply


@bug("cannot start another turn")
def refusal_leaves_a_call_open(fixed):
    @node
    def turn(s: Work):
        asked = Message("user", s.task)
        reply = yield from Chat([*s.messages, asked], tools=[look])
        if reply.tool_calls and not (yield from AskHuman("May it?", bool)):
            refusals = [Message("tool", "Refused.", tool_call_id=call.id) for call in reply.tool_calls if fixed]
            return Patch(messages=[asked, reply.message, *refusals])
        results = yield from gather(*(observed(call, [look]) for call in reply.tool_calls))
        return Patch(messages=[asked, reply.message, *results])

    return turn


@bug("pop from empty list")
def trims_until_nothing_is_left(fixed):
    @node
    def answer(s: Work):
        passages = [hit.text for hit in (yield from Search(s.task[:100], k=2))]
        for _ in range(5):
            try:
                return Patch(text=(yield from Chat("\n".join([*passages, s.task]))).text)
            except EffectError as error:
                if error.kind != "too_long" or (fixed and not passages):
                    raise
                passages.pop()
        return Patch()

    return answer


@node
def improve(s: Work):
    return Patch(over="DONE" in (yield from Chat("Improve it, or say DONE.")).text, rounds=s.rounds + 1)


@attrs.frozen
class Settings:
    most: int = 700


@sound
def has_a_high_cap():
    settings = Settings()
    return loop(improve, until=lambda s: s.over or s.rounds >= settings.most)


@sound
def has_a_cap_of_thousands():
    return loop(improve, until=lambda s: s.over or s.rounds >= 3000)


@sound
def has_a_timeout():
    return loop(improve, until=lambda s: s.over).timeout(3600)


@sound
def has_a_deadline():
    @node
    def work(s: Work):
        deadline = (yield from Now()) + 4 * 3600
        while (yield from Now()) < deadline and "DONE" not in (yield from Chat("Say DONE.")).text:
            pass
        return Patch()

    return work


@sound
def has_a_budget_of_tokens():
    @node
    def spend(s: Work):
        reply = yield from Chat("Say DONE.")
        return Patch(over="DONE" in reply.text, rounds=s.rounds + reply.usage.total_tokens)

    return loop(spend, until=lambda s: s.over or s.rounds > 500_000)


@sound
def asks_a_person_each_round():
    @node
    def ask(s: Work):
        return Patch(text=(yield from AskHuman("And now?", str)))

    return loop(ask >> improve, until=lambda s: s.over)


@sound
def sleeps_while_a_service_is_down():
    @node
    def poll(s: Work):
        while True:
            with suppress(EffectError):
                return Patch(text=(yield from look("status")))
            yield from Sleep(30)

    return poll


@sound
def reads_pages_until_the_last():
    @node
    def read(s: Work):
        cursor = "start"
        while cursor:
            cursor = yield from look(cursor[:10])
        return Patch()

    return read


@sound
def halves_its_prompt_until_it_fits():
    @node
    def shorten(s: Work):
        prompt = s.task + (yield from look("notes"))
        while True:
            try:
                return Patch(text=(yield from Chat(prompt)).text)
            except EffectError as error:
                if error.kind != "too_long":
                    raise
                prompt = prompt[: len(prompt) // 2]

    return shorten


@sound
def writes_twice_to_one_who_is_listed_twice():
    @node
    def send(s: Work):
        for to in ("ada", "ada", "bo"):
            with suppress(EffectError):
                yield from retry(mail(to))
                yield from look("receipt")
        return Patch()

    return send


@sound
def looks_or_asks_before_it_sends_again():
    @node
    def send(s: Work):
        try:
            yield from mail("ada")
        except EffectError as error:
            if (yield from look("outbox")) != "sent" if error.transient else (yield from AskHuman("Again?", bool)):
                yield from mail("ada")
        return Patch()

    return send


@sound
def repeats_under_one_idempotency_key():
    @node
    def pay(s: Work):
        with suppress(EffectError):
            return Patch(text=(yield from charge(5, "order-1")))
        return Patch(text=(yield from charge(5, "order-1")))

    return pay


@sound
def leaves_a_repeat_to_the_model():
    @node
    def agent(s: Work):
        messages = [Message("user", s.task)]
        for _ in range(4):
            reply = yield from Chat(messages, tools=[mail])
            messages.append(reply.message)
            for call in reply.tool_calls:
                messages.append((yield from observed(call, [mail])))
        return Patch()

    return agent


@sound
def merges_by_value_by_key_and_by_adding():
    def read(s: Work):
        text = yield from look("a")
        return Patch(longest=text, found={"a": text}, log=(text, text))

    return parallel(node(read, name="one"), node(read, name="other")) >> node(read) >> node(read)


@sound
def appends_the_same_items_after_it_starts_afresh():
    def add(s: Work):
        return Patch(log=("a", "b"))

    return node(lambda s: Patch().replace(log=())) >> node(add) >> node(add)


@sound
def is_meant_for_one_turn():
    @node
    def once(s: Work):
        assert not s.messages
        return Patch(messages=[(yield from Chat(s.task, tools=[look])).message])

    return once
