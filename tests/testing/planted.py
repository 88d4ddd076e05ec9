"""Small flows, each with one planted bug. `build(False)` has the bug, and `build(True)` is its corrected twin."""

import os
import random
import re
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal

import attrs
from annotated_types import Interval

from flowcore import (
    EffectError,
    Patch,
    append,
    branch,
    each,
    gather,
    loop,
    node,
    race,
    required,
)
from flowcore.effects import AskHuman, Chat, Extract, Hit, Message, Now, Random, Search, bind_call, tool


@attrs.define
class Basket:
    items: int = 0


@attrs.frozen
class Job:
    question: str = required()
    hits: tuple[Hit, ...] = ()
    label: str = ""
    answer: str = ""
    rounds: int = 0
    notes: Annotated[tuple[str, ...], append] = ()
    basket: Basket = attrs.field(factory=Basket)


@attrs.frozen
class Planted:
    """`holds(done, world)` is a property that finds the bug. With none, `check_flow` must, and say `symptom`."""

    build: Callable[[bool], Any]
    symptom: str
    holds: Callable[[Any, Any], None] | None


PLANTED: dict[str, Planted] = {}


def planted(symptom="", holds=None):
    def register(build):
        PLANTED[build.__name__] = Planted(build, symptom, holds)
        return build

    return register


@node
def retrieve(s: Job):
    return Patch(hits=(yield from Search(s.question, k=3)))


def says(text):
    return node(lambda s: Patch(answer=text), name=text)


@tool(safe_to_repeat=True)
def stock(item: str) -> int:
    """Count an item."""
    raise NotImplementedError


@tool
def refund(order: int) -> str:
    """Pay an order back."""
    raise NotImplementedError


@planted("IndexError")
def first_of_no_hits(fixed):
    @node
    def answer(s: Job):
        if fixed and not s.hits:
            return Patch(answer="Nothing found.")
        return Patch(answer=(yield from Chat(s.hits[0].text)).text)

    return retrieve >> answer


@attrs.frozen
class Topic:
    label: Literal["billing", "shipping", "returns", "other"]


@planted("got the key 'returns', which has no case")
def unhandled_label(fixed):
    @node
    def sort(s: Job):
        return Patch(label=(yield from Extract(Topic, s.question)).label)

    labels = ["billing", "shipping", "other", *["returns"] * fixed]
    return sort >> branch(lambda s: s.label, {label: says(label) for label in labels})


@planted("IndexError")
def citation_out_of_range(fixed):
    @node
    def answer(s: Job):
        if not s.hits:
            return Patch()
        reply = yield from Chat(f"Cite by number: {[hit.text for hit in s.hits]}")
        numbers = [int(number) for number in re.findall(r"\[(\d+)\]", reply.text)]
        return Patch(notes=[s.hits[n - 1].id for n in numbers if not fixed or 1 <= n <= len(s.hits)])

    return retrieve >> answer


@planted("has no result")
def tool_call_with_no_result(fixed):
    @node
    def agent(s: Job):
        messages = [Message("user", s.question)]
        reply = yield from Chat(messages, tools=[stock])
        messages.append(reply.message)
        for call in reply.tool_calls if fixed else reply.tool_calls[:1]:
            messages.append(Message("tool", str((yield from bind_call(call, [stock]))), tool_call_id=call.id))
        return Patch(answer=(yield from Chat(messages)).text)

    return agent


@attrs.frozen
class Grade:
    score: Annotated[float, Interval(ge=0, le=1)]


@planted("does not end")
def loop_with_no_exit(fixed):
    @node
    def improve(s: Job):
        grade = yield from Extract(Grade, s.question)
        return Patch(label="good" if grade.score >= (0.8 if fixed else 8) else "poor", rounds=s.rounds + 1)

    return loop(improve, until=lambda s: s.label == "good" or (fixed and s.rounds == 5))


@planted("changed the state's 'basket' in place")
def mutated_input(fixed):
    @node
    def add(s: Job):
        basket = attrs.evolve(s.basket) if fixed else s.basket
        basket.items += yield from stock(s.question)
        return Patch(basket=basket)

    return add


@planted("reads the clock, by datetime.now()")
def hidden_clock(fixed):
    @node
    def stamp(s: Job):
        now = datetime.fromtimestamp((yield from Now()), UTC) if fixed else datetime.now()
        return Patch(answer=(yield from Chat(f"It is {now.year}. {s.question}")).text)

    return stamp


@planted("draws a random value")
def hidden_chance(fixed):
    @node
    def sample(s: Job):
        chance = (yield from Random()) if fixed else random.uniform(0, 1)
        return Patch(label="audit" if chance < 0.001 else "")

    return sample


@planted("uses the file system")
def hidden_file_read(fixed):
    def read():
        return Path(__file__).read_text(encoding="utf-8")[:20]

    prompt = read()

    @node
    def answer(s: Job):
        return Patch(answer=(yield from Chat(prompt if fixed else read())).text)

    return answer


@planted("reads the environment")
def hidden_setting(fixed):
    model = os.environ.get("ANSWER_MODEL")

    @node
    def answer(s: Job):
        return Patch(answer=(yield from Chat(s.question, model=model if fixed else os.getenv("ANSWER_MODEL"))).text)

    return answer


@planted("depends on who finishes first")
def finishing_order(fixed):
    @node
    def consult(s: Job):
        arrived = []

        def ask(model):
            reply = yield from Chat(s.question, model=model)
            arrived.append(f"{model}: {reply.text}")
            return arrived[-1]

        in_order = yield from gather(ask("cheap"), ask("strong"))
        return Patch(notes=in_order if fixed else arrived)

    return consult


@planted("A replay differs")
def memory_between_runs(fixed):
    cache = {}

    @node
    def answer(s: Job):
        known = {} if fixed else cache
        if s.question not in known:
            known[s.question] = (yield from Chat(s.question)).text
        return Patch(answer=known[s.question])

    return answer


@planted("A crash after")
def memory_between_nodes(fixed):
    scratch = []

    @node
    def draft(s: Job):
        text = (yield from Chat(s.question)).text
        scratch[:] = [text]
        return Patch(label=text)

    @node
    def publish(s: Job):
        yield from Search(s.question)
        return Patch(answer=s.label if fixed else scratch.pop() if scratch else "lost")

    return draft >> publish


@planted("WriteConflict")
def two_writers(fixed):
    def summarise(s: Job, hit):
        text = (yield from Chat(hit.text)).text
        return Patch(notes=(text,)) if fixed else Patch(answer=text)

    return retrieve >> each(lambda s: s.hits, summarise)


@planted("Give each item a text or number of its own")
def repeated_hit(fixed):
    def note(s: Job, hit):
        return Patch(notes=(hit.id,))

    def items(s):
        return list({hit.id: hit for hit in s.hits}.values()) if fixed else s.hits

    return retrieve >> each(items, note, key=lambda hit: hit.id)


@planted("ValueError")
def reply_is_no_number(fixed):
    @node
    def count(s: Job):
        text = (yield from Chat(f"How many? {s.question}")).text
        return Patch(rounds=0 if fixed and not re.fullmatch("[0-9]+", text) else int(text))

    return count


@planted("ZeroDivisionError")
def edge_of_a_schema(fixed):
    @node
    def odds(s: Job):
        score = (yield from Extract(Grade, s.question)).score
        return Patch(answer="certain" if fixed and score == 1 else f"{score / (1 - score):.1f} to 1")

    return odds


@planted("PatchError")
def slip_on_the_timeout_path(fixed):
    def apologise(s: Job, error):
        if error.kind == "timeout":
            return Patch(answer="Too slow.") if fixed else Patch(anwser="Too slow.")
        return Patch(answer="Sorry.")

    return retrieve.timeout(5).recover(apologise)


def refunds_once(done, world):
    assert world.performed.count(refund(7)) <= 1


@planted(holds=refunds_once)
def refund_sent_twice(fixed):
    @node
    def pay(s: Job):
        try:
            return Patch(answer=(yield from refund(7)))
        except EffectError as error:
            if not error.transient or (fixed and error.in_doubt):
                raise
            return Patch(answer=(yield from refund(7)))

    return pay


def refunds_only_with_leave(done, world):
    if refund(7) in world.requests:
        assert done.recording.effects[0].reply in (True, "yes")


@planted(holds=refunds_only_with_leave)
def any_answer_is_a_yes(fixed):
    @node
    def pay(s: Job):
        if (yield from AskHuman("Refund order 7?", bool if fixed else str)):
            yield from refund(7)
        return Patch()

    return pay


def answers_if_either_did(done, world):
    if done.status == "done" and any(effect.reply and effect.kind == "Search" for effect in done.recording.effects):
        assert done.state.hits
    if done.status == "done" and not done.state.hits:
        assert len(world.performed) == 2


@planted(holds=answers_if_either_did)
def quickest_source_has_nothing(fixed):
    @node
    def look(s: Job):
        both = Search(s.question, source="cache"), Search(s.question, source="web")
        return Patch(hits=sum((yield from gather(*both)), ()) if fixed else (yield from race(*both)))

    return look


def publishes_whole_answers(done, world):
    if done.status == "done" and done.state.answer:
        assert done.recording.effects[-1].reply["finish_reason"] == "stop"


@planted(holds=publishes_whole_answers)
def truncated_answer(fixed):
    @node
    def answer(s: Job):
        reply = yield from Chat(s.question, max_tokens=50)
        return Patch(answer="" if fixed and reply.finish_reason != "stop" else reply.text)

    return answer
