"""`check_flow`: a search for a run that breaks one of the laws."""

import math
from collections.abc import Callable, Collection, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import attrs
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.errors import Unsatisfiable

from flowcore.core import FlowError, Limits, Node, did_you_mean
from flowcore.core.flow import check_node
from flowcore.core.values import state_type
from flowcore.journal import Recording
from flowcore.runtime.states import read_state, recorded_schema
from flowcore.testing.analysis.source import source_of
from flowcore.testing.generation.sampling import as_a_test
from flowcore.testing.generation.tape import Tape
from flowcore.testing.laws.judging import NAMES
from flowcore.testing.laws.trial import INPUT, Subject
from flowcore.testing.search import corpus as corpora
from flowcore.testing.search.corpus import Case
from flowcore.testing.search.exploring import Invariants, check_counts, invariants_in
from flowcore.testing.search.fuzzing import Search
from flowcore.testing.search.report import Report
from flowcore.testing.simulation import strategies
from flowcore.testing.simulation.improviser import LIKE, Like, Replies, Setting, recordings_in
from flowcore.testing.simulation.story import without_our_frames

_SCOUTS = 12


def check_flow(
    flow: Node[Any, Any],
    states: Any = None,
    *,
    replies: Replies | None = None,
    like: Like | None = None,
    faults: bool = True,
    bad_calls: bool = True,
    trusted: Collection[str] = (),
    limits: Limits | None = None,
    examples: int | None = None,
    seed: int | None = 0,
    invariant: Invariants[Any] | None = None,
    allow: type[Exception] | Sequence[type[Exception]] = (),
    skip: str | Collection[str] = (),
    minutes: float = 0,
    corpus: str | PathLike[str] | None = None,
) -> Report:
    """Test what should hold for any flow, and raise `AssertionError` with the smallest story of a run where it fails.

    The flow must end; raise nothing but an `EffectError` or what you `allow`; leave its input, the clock, chance and
    the outside alone; give every tool call a result; repeat nothing that is in doubt; lose and double no write; and
    reach the same state in any order, in a replay, and after a pause or a crash. `skip` names laws to leave out.
    `invariant` is a rule of your own, or a list of them: a function of a `Run`, which asserts.

    `states` is a strategy, a state or its class. Left out, it is the input of `like`, or the class that the nodes are
    annotated with. `examples` defaults to Hypothesis's setting, and `seed=None` makes each search a new one.
    The search goes on for at least `minutes`. It first tries the runs in the file `corpus`, and saves its own there.
    `trusted` names packages and functions that may be impure, such as a tokenizer that loads its file once.
    The other options are those of `worlds`.
    """
    __tracebackhide__ = True
    if examples is not None:
        check_counts("check_flow", examples=examples)
    if type(minutes) not in (int, float) or not 0 <= minutes < math.inf:
        raise FlowError(f"check_flow takes minutes=0 or more, not {minutes!r}.")
    source, real = source_of(check_node(flow, "check_flow")), recordings_in(like)
    setting = Setting.of(faults, bad_calls, replies, real or None)
    rules = invariants_in(invariant, "check_flow")
    subject = Subject(flow, source, setting, limits, trusted, _allowed(allow), _skipped(skip), rules)
    first = [] if corpus is None else corpora.load(Path(corpus))
    first += [Case(0, {LIKE: [number]}) for number in range(1, len(real))]
    search = _search(_with_inputs(subject, states, real, seed), seed, first, examples, minutes, corpus)
    return search.tally.full_report(search.steps, search.remarks.values())


def _search(
    subject: Subject,
    seed: int | None,
    first: Sequence[Case],
    examples: int | None,
    minutes: float = 0,
    corpus: str | PathLike[str] | None = None,
) -> Search:
    __tracebackhide__ = True
    search = Search(subject, seed)
    examples = examples or settings().max_examples
    try:
        as_a_test(lambda _: search.run(first, examples, 60 * minutes))
    except Unsatisfiable:
        raise AssertionError("Nothing was tested: the strategies gave no example. Loosen their filters.") from None
    finally:
        if corpus is not None and search.cases:
            # A search that stopped early has not come to all that the last one kept.
            corpora.save([*search.cases, *first[search.tried :]], Path(corpus))
    if search.failure:
        broken = search.failure[1]
        if isinstance(broken.cause, FlowError) and broken.law == "invariant":
            raise broken.cause
        raise AssertionError(broken.tell()) from broken.cause and without_our_frames(broken.cause)
    return search


def _allowed(allow: Any) -> tuple[type[Exception], ...]:
    classes = tuple(allow) if isinstance(allow, tuple | list) else (allow,)
    if not all(isinstance(cls, type) and issubclass(cls, Exception) for cls in classes):
        raise FlowError(f"allow takes classes of exception, as in allow=(ValueError,), not {allow!r}.")
    return classes


def _skipped(skip: Any) -> frozenset[str]:
    names = list(skip) if isinstance(skip, Collection) and not isinstance(skip, str) else [skip]
    for name in names:
        if name not in NAMES:
            raise FlowError(f"skip names {name!r}, which is no law. {did_you_mean(str(name), NAMES)}")
    return frozenset(names)


def _with_inputs(subject: Subject, states: Any, real: Sequence[Recording], seed: int | None) -> Subject:
    __tracebackhide__ = True
    if states is None and real:
        inputs = [_input_of(run, subject.flow) for run in real]
        return attrs.evolve(subject, inputs=lambda tape: tape.at(LIKE).flavour(inputs))
    if states is None:
        states = subject.flow.compiled.widest_state
    if states is None:
        raise FlowError("The flow's nodes are not annotated with a state. Write check_flow(flow, states(State)).")
    if isinstance(states, type):
        states = _states_of(states, subject, seed)
    guessed = isinstance(states, st.SearchStrategy) and states in strategies.GUESSED
    return attrs.evolve(subject, inputs=_drawing(states), guessed=guessed)


def _input_of(run: Recording, flow: Node[Any, Any]) -> Any:
    known = run.state_class
    fits = known is not None and all(issubclass(known, cls) for cls in flow.compiled.states)
    return read_state(recorded_schema(flow.compiled, run, known if fits else None), run.started.input, run.run_id)


def _drawing(states: Any) -> Callable[[Tape], Any]:
    return lambda tape: tape.at(INPUT).draw(states) if isinstance(states, st.SearchStrategy) else states


def _states_of(cls: type, subject: Subject, seed: int | None) -> st.SearchStrategy[Any]:
    """Where any field may be an input, a few runs show which ones loops keep count in. Those keep their defaults."""
    __tracebackhide__ = True
    slots = state_type(cls).slots
    if any(slot.required for slot in slots.values()):
        return strategies.states(cls)
    counters = set[str]()

    def note_counters(run: Any) -> None:
        counters.update(
            write.field for visit in run.recording.stored.visits if "round:" in visit.address for write in visit.writes
        )

    _search(attrs.evolve(subject, inputs=_drawing(cls()), invariants=(note_counters,)), seed, (), _SCOUTS)
    return strategies.guessed_states(cls, [key for key, slot in slots.items() if slot.reducer or key not in counters])
