"""The state, requests and nodes that the tests of the core tell their stories with."""

from typing import Annotated

import attrs

from flowcore import EffectError, Handlers, Patch, Request, append, node
from flowcore.runtime.options import Setup
from flowcore.runtime.starting import NewRun
from flowcore.runtime.stored import open_run


@attrs.frozen
class Story:
    log: Annotated[tuple[str, ...], append] = ()
    n: int = 0
    text: str = ""


@attrs.frozen
class Echo(Request[str]):
    safe_to_repeat = True
    text: str


@attrs.frozen
class Charge(Request[str]):
    text: str


def says(name):
    """A pure node that logs its name."""
    return node(lambda s: Patch(log=(name,)), name=name)


def asks(name, kind=Echo, text=None):
    """A node that logs the reply to one request."""

    def fn(s):
        return Patch(log=((yield from kind(text or name)),))

    return node(fn, name=name)


def fails(name, error):
    def fn(s):
        raise error

    return node(fn, name=name)


def flaky():
    return EffectError("try again", transient=True)


class Desk:
    """Handlers that echo, note each call, and raise what `faults` holds for a text, once each."""

    def __init__(self, **faults):
        self.calls = []
        self.faults = {text: list(errors) for text, errors in faults.items()}
        self.handlers = Handlers().on(Echo, self.answer, inline=True).on(Charge, self.answer, inline=True)

    def answer(self, request):
        self.calls.append(request.text)
        if self.faults.get(request.text):
            raise self.faults[request.text].pop(0)
        return request.text


class Stage:
    """A run whose calls finish when the test says, on a clock that moves when the test says."""

    def __init__(self, flow, state, handlers=None, journal=None, thread=None, run_id=None, **options):
        self.now = 1000.0
        setup = Setup(handlers or Desk().handlers, clock=lambda: self.now, **options)
        self.session = open_run(NewRun(flow, state, run_id), setup, journal, thread)
        self.step()

    def step(self):
        self.session.advance()
        self.session.take()
        return self

    @property
    def calls(self):
        return [job.request.text for job in self.session.running]

    def finish(self, text, error=None):
        job = next(job for job in self.session.running if job.request.text == text)
        self.session.settle(job, text, error)
        return self.step()

    def wait(self, seconds):
        self.now += seconds
        return self.step()

    def end(self):
        assert self.session.over
        return self.session.finish()
