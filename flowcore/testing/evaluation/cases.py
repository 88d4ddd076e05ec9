"""What is evaluated: the cases and the variants, checked before anything is paid for."""

from collections.abc import Iterable, Mapping
from itertools import product
from os import PathLike
from typing import Any, NamedTuple

from flowcore.core import FlowcoreError, FlowError, Handlers, Node
from flowcore.core.flow import check_node
from flowcore.core.values import brief, show, untagged
from flowcore.journal import Journal, Recording, RunSummary
from flowcore.journal.recording import as_recording
from flowcore.runtime import Run
from flowcore.runtime.states import first_state

RECORDED = "recorded"  # This is the name of the baseline when the cases are recordings.
_LONGEST_INPUT = 100
_FROM_A_JOURNAL = "Write [journal.recording(run.id) for run in journal.runs()]."


class Case(NamedTuple):
    """It has either an `original` or a `state`. `input` is the stored form of what its runs start from."""

    name: str
    input: Mapping[str, Any]
    original: Recording | None = None
    state: Any = None

    @property
    def summary(self) -> str:
        """The input in a few words. For a thread's turn, that is what the turn added."""
        patch = self.original.started.patch if self.original else None
        fields = untagged({write.field: write.value for write in patch} if patch else dict(self.input))
        texts = [text for value in fields.values() if (text := _text_in(value))]
        summary = texts[0] if texts else show(fields)
        return summary if len(summary) <= _LONGEST_INPUT else f"{summary[: _LONGEST_INPUT - 3]}..."


class Variant(NamedTuple):
    name: str
    flow: Node[Any, Any]
    handlers: Handlers[Any]


def cases_of(flow: Node[Any, Any], given: Any) -> list[Case]:
    if isinstance(given, Journal):
        raise FlowError(f"cases takes a list of recordings, not a journal. {_FROM_A_JOURNAL}")
    if isinstance(given, str | PathLike) or not isinstance(given, Iterable):
        raise FlowError(f"cases takes a list of recordings or of input states, or a dict of them, not {brief(given)}.")
    named = given.items() if isinstance(given, Mapping) else ((None, case) for case in given)
    cases: dict[str, Case] = {}
    for number, (name, one) in enumerate(named, 1):
        if isinstance(one, RunSummary):
            raise FlowError(f"Case {name or number} is a run's summary, not its recording. {_FROM_A_JOURNAL}")
        try:
            case = _case(flow, one, str(number))
        except FlowcoreError as error:
            raise FlowError(f"Case {name or number} is neither a recording nor an input of the flow. {error}") from None
        case = case if name is None else case._replace(name=str(name))
        if cases.setdefault(case.name, case) is not case:
            raise FlowError(f"Two cases are called {case.name!r}. Give each once, or name them in a dict.")
    if not cases:
        raise FlowError("There are no cases, so there is nothing to evaluate.")
    return list(cases.values())


def variants_of(flow: Node[Any, Any], given: Any) -> list[Variant]:
    if not isinstance(given, Mapping) or not given:
        raise FlowError(f'variants takes a dict such as {{"new": handlers}}, not {brief(given)}.')
    variants = []
    for name, variant in given.items():
        if not isinstance(name, str) or name == RECORDED:
            raise FlowError(f"A variant cannot be called {name!r}. Its name is any text but {RECORDED!r}.")
        match variant:
            case Handlers():
                variants.append(Variant(name, flow, variant))
            case (own, Handlers() as handlers):
                variants.append(Variant(name, check_node(own, f"The variant {name!r}"), handlers))
            case _:
                raise FlowError(f"The variant {name!r} must be Handlers or (flow, handlers), not {brief(variant)}.")
    return variants


def check_inputs(variants: Iterable[Variant], cases: Iterable[Case]) -> None:
    """A recording is read into each variant's own class of state, but an input state is given to it as it is."""
    states = {type(case.state): case.state for case in cases if case.original is None}
    for variant, state in product(variants, states.values()):
        try:
            first_state(variant.flow.compiled, state)
        except FlowcoreError as error:
            raise FlowError(f"The variant {variant.name!r} cannot take the cases. {error}") from None


def _case(flow: Node[Any, Any], given: Any, number: str) -> Case:
    if isinstance(given, Recording | Run | str | PathLike):
        original = as_recording(given)
        return Case(original.run_id, original.started.input, original)
    schema, state = first_state(flow.compiled, given)
    return Case(number, schema.encode(state), state=state)


def _text_in(value: Any) -> str:
    """A field's text. Of a conversation, that is the last message."""
    if isinstance(value, list) and value and isinstance(value[-1], dict):
        value = value[-1].get("content")
    return " ".join(value.split()) if isinstance(value, str) else ""
