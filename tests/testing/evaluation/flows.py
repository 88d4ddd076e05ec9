"""Flows to evaluate, and a model that counts its calls."""

import attrs

from flowcore import Effect, Handlers, Patch, Request, Usage, current_call, node, run
from flowcore.effects import AskHuman, Chat, Reply
from flowcore.testing import fake


@attrs.frozen
class Ticket:
    text: str
    draft: str = ""
    receipt: str = ""


@attrs.frozen
class Charge(Request[str]):
    cents: int


class Model:
    """It answers with `answer(prompt)`, for 100 tokens in and 10 out."""

    def __init__(self, answer=str.upper, name="gpt-4o-mini"):
        self.prompts, self._answer, self._name = [], answer, name
        self.handlers = Handlers().on(Chat, self._reply, inline=True)

    def _reply(self, request):
        self.prompts.append(request.prompt)
        current_call().report(Usage(100, 10), model=self._name)
        return Reply(self._answer(request.prompt))


def asking(name, prompt):
    def step(s: Ticket) -> Effect[Patch[Ticket]]:
        return Patch(draft=(yield from Chat(prompt(s))).text)

    return node(step, name=name)


def five_calls(first=lambda s: f"one {s.text}", last=lambda s: f"five {s.draft}"):
    middle = [asking(name, lambda s, name=name: f"{name} {s.draft}") for name in ("two", "three", "four")]
    return asking("one", first) >> middle[0] >> middle[1] >> middle[2] >> asking("five", last)


def billing(prompt="draft", question="Charge?", cents=(500,)):
    """A model call, an approval, charges, and another model call."""

    @node
    def pay(s: Ticket) -> Effect[Patch[Ticket]]:
        receipts = []
        if (yield from AskHuman(question, bool)):
            for amount in cents:
                receipts.append((yield from Charge(amount)))
        return Patch(receipt=" ".join(receipts))

    return asking("draft", lambda s: f"{prompt} {s.text}") >> pay >> asking("thank", lambda s: f"thank {s.receipt}")


def recorded(flow, count, handlers=None):
    handlers = Model().handlers | (handlers or fake(AskHuman, lambda _: True) | fake(Charge, lambda _: "paid"))
    return [run(flow, Ticket(f"t{n}"), handlers, run_id=f"r{n}", raises=False).recording for n in range(count)]


def length(run, original):
    return len(run.state.draft)


def passes(run, original):
    return True
