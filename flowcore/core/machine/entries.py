"""The entries of a recording. They hold plain JSON data, so they can be read without the user's code.

To add a kind of entry, define its class here and add it to `Entry`: the journal stores each member of that union under
its class's name. Have the scheduler append it to the log, through a draft if it holds values (see `drafts`), and give
it its events in `log`. A replay or a resume ignores it until `RecordedPast` sorts it into a table. An earlier release
cannot read it, so it needs a new `FORMAT` in `journal/forms.py`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import attrs

from flowcore.core.errors import Cancelled, EffectError, FlowcoreError, LimitExceeded, MissingHandler, text_of
from flowcore.core.limits import Limits
from flowcore.core.usage import Usage
from flowcore.core.values import Json

Status: TypeAlias = Literal["done", "paused", "failed", "cancelled"]
NO_USAGE = Usage()


@attrs.frozen
class Failure:
    """An error as it is recorded. At a run's end, `node` raised it, and `effect` is the failed effect behind it.

    An `unconfirmed` one is an exception that looked like an unsafe handler's own refusal. Its node is told that the
    effect did not happen, but flowcore does not rely on that.
    """

    message: str
    kind: str = "error"
    type: str = "EffectError"
    transient: bool = False
    in_doubt: bool = False
    retry_after: float | None = None
    partial: str = ""
    node: str = ""
    effect: str = ""
    unconfirmed: bool = False

    @property
    def may_have_run(self) -> bool:
        """Whether only a person may have this effect started again."""
        return self.in_doubt or self.unconfirmed

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        if not isinstance(error, EffectError):
            return cls(text_of(error), type=type(error).__name__)
        return cls(
            str(error.message or text_of(error)),
            str(error.kind),
            transient=bool(error.transient),
            in_doubt=bool(error.in_doubt),
            retry_after=_seconds(error.retry_after),
            partial=str(error.partial),
            unconfirmed=error.unconfirmed,
        )

    def error(self, address: str = "", usage: Usage = NO_USAGE) -> BaseException:
        """The exception again. One that is not flowcore's own comes back as a `FlowcoreError` that names it."""
        for own in (LimitExceeded, MissingHandler, Cancelled):
            if self.type == own.__name__:
                return own(self.message)
        if self.type != "EffectError":
            return FlowcoreError(f"{self.type}: {self.message}")
        error = EffectError(
            self.message,
            kind=self.kind,
            transient=self.transient,
            in_doubt=self.in_doubt,
            retry_after=self.retry_after,
            usage=usage,
            partial=self.partial,
        )
        error.address, error.unconfirmed = address or self.effect, self.unconfirmed
        return error


def _seconds(wait: Any) -> float | None:
    """A handler may pass on a header as it came, which can be a date."""
    try:
        return float(wait)
    except (TypeError, ValueError):
        return None


@attrs.frozen
class Forgotten:
    """An unsafe effect that happened, or may have, in a flow that failed. So the state does not show it.

    It is `recent` until a turn of its thread has gone through with no failure.
    """

    kind: str
    request: Json
    recent: bool = True


@attrs.frozen
class Write:
    """One write of a patch. `replace` says that it went past the field's reducer."""

    field: str
    value: Json
    replace: bool = False


@attrs.frozen
class Send:
    """A patch's sends to one node: the private writes of each copy."""

    to: str
    copies: tuple[tuple[Write, ...], ...]


@attrs.frozen
class ForkPatch:
    """What a fork writes when it first comes to `at`, which is an address or else a node's name."""

    at: str
    by_name: bool
    writes: tuple[Write, ...]


@attrs.frozen
class Started:
    """The first entry. `flow` is the flow's shape, and `reducers` each field's kind of reducer.

    A thread's turn has the `patch` that made `input` of the last state, and what the earlier turns have `forgotten`.
    In a `guarded` run, which is a fork, every unsafe effect waits for a person.
    """

    run_id: str
    time: float
    flow: Json
    state_type: str
    reducers: Mapping[str, str]
    input: Json
    thread: str | None = None
    patch: tuple[Write, ...] | None = None
    meta: Json = attrs.field(factory=dict)
    limits: Limits = attrs.field(default=Limits())
    forked_from: str | None = None
    guarded: bool = False
    fork_patch: ForkPatch | None = None
    edition: int = 1
    forgotten: tuple[Forgotten, ...] | None = None
    replaces: str | None = None  # This turn of a thread takes the place of that one, whose writes it does not have.


@attrs.frozen
class Visit:
    """A node finished. It saw the writes of the visits in `after`, in that order, and of theirs.

    `values` holds each field that it wrote through a custom reducer, as that then stood. The other kinds are no nodes:
    a `"join"` merges concurrent visits, an `"input"` is a subflow's first state, and a `"patch"` is a fork's.
    """

    address: str
    node: str
    after: tuple[str, ...] = ()
    writes: tuple[Write, ...] = ()
    values: Json = None
    goto: tuple[str, ...] = ()
    sends: tuple[Send, ...] = ()
    kind: Literal["node", "join", "input", "patch"] = "node"
    reducers: Json = None  # These are those of an input's state.


@attrs.frozen
class Opened:
    """An effect that has no outcome yet, and must not be forgotten.

    It is an unsafe effect that `"started"`, a `"question"`, an unsafe effect that is `"held"` for a person,
    or the `"deadline"` of a question's timeout, which is due at `time`.
    """

    address: str
    node: str
    kind: str
    request: Json
    why: Literal["started", "question", "held", "deadline"]
    time: float | None = None
    call: Json = attrs.field(default=None, hash=False)  # An approval has its tool call, as in `Waiting`.


@attrs.frozen
class Outcome:
    """An effect ended, with a `reply` or an `error`. If `cancelled`, its node was no longer waiting.

    `time` is when it started, if it did. `source` says where the outcome came from, if not from a handler.
    """

    address: str
    node: str
    kind: str
    request: Json
    reply: Json = None
    error: Failure | None = None
    safe: bool = True
    cancelled: bool = False
    time: float | None = None
    seconds: float = 0.0
    usage: Usage = NO_USAGE
    model: str | None = None
    source: Literal["handler", "machine", "answer", "retry", "fork", "what_if"] = "handler"
    clean_up: bool = False  # It is an unsafe effect that its node made after it was cancelled.
    edition: int | None = None  # This is that of the release which got the outcome, if it is later than the run's own.
    cost: float | None = None  # This is in US dollars. It is None if nothing was used, or if the model had no price.


@attrs.frozen
class Decision:
    """A choice that code or timing made.

    An `"undo"` is a failure that the flow went on from. It lists the `visits` whose writes were taken back,
    the `effects` that were made, and those of them that are `kept` for later attempts.
    """

    address: str
    kind: Literal["route", "until", "items", "winner", "undo"]
    value: Json


@attrs.frozen
class Raised:
    """A node or a router raised `error`, which the flow may have gone on from. It is only for readers of a recording.

    It saw the writes of the visits in `after`, and then `values`: the fields that a send had set for it alone.
    `trace` has the files and lines that the error came through, innermost last. Code moves, so that is never compared.
    """

    address: str
    error: Failure
    after: tuple[str, ...] = ()
    values: Json = None
    trace: tuple[str, ...] = attrs.field(default=(), eq=False)


@attrs.frozen
class Due:
    """The timer at `address`, which is `seconds` long, runs out at `time`, however often the run is resumed.

    A sleep has one from its start. A timeout has one if a worker put the run aside while it was counting.
    """

    address: str
    time: float
    seconds: float
    is_sleep: bool = False


@attrs.frozen
class Stopped:
    """The whole run was cancelled, by its caller or by a limit."""

    error: Failure


@attrs.frozen
class Waiting:
    """What a paused run waits for. A question that is under a timeout is `due` when that runs out."""

    id: str
    kind: Literal["question", "in_doubt", "unsafe"]
    address: str
    due: float | None = None
    call: Json = attrs.field(default=None, hash=False)  # An approval has its tool call's `id`, `name` and `arguments`.


@attrs.frozen
class Ended:
    """The run ended or paused, with this last `state`. The effects in `also_failed` lost to its `error`.

    A thread's turn says what the thread has `forgotten` by now. A run that was `cut_short` did not finish its clean-up.
    """

    status: Status
    time: float
    state: Json
    error: Failure | None = None
    pending: tuple[Waiting, ...] = ()
    wake_at: float | None = None
    also_failed: tuple[str, ...] = ()
    forgotten: tuple[Forgotten, ...] | None = None
    cut_short: bool = False


@attrs.frozen
class Upgrade:
    """How a run's past was fitted to changed code.

    `skipped` has the addresses of the new nodes that lay in its past, `removed` those of the visits that keep their
    writes although the flow has no place for them now, and `renamed` each node's new name by its old one.

    The rest is for resumes and replays. The earlier entries' addresses have `moved`. What was `decided` leads through
    the new flow to where the run went. The past's writes keep their `order`, and a node that had begun is shown the
    visits that it `saw`.
    """

    skipped: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    renamed: Mapping[str, str] = attrs.field(factory=dict)
    moved: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    decided: Mapping[str, Json] = attrs.field(factory=dict, repr=False)
    order: tuple[str, ...] = attrs.field(default=(), repr=False)
    saw: Mapping[str, tuple[str, ...]] = attrs.field(factory=dict, repr=False)


@attrs.frozen
class Resumed:
    """The run went on. `void` has the positions of the earlier entries that count no longer.

    `flow` is the flow's shape, if that has changed. `restated` has the values of earlier visits, and at the address ""
    of the input, where a changed state class reads them differently.
    """

    time: float
    void: tuple[int, ...] = ()
    limits: Limits = attrs.field(default=Limits())
    flow: Json = None
    upgrade: Upgrade | None = None
    restated: Mapping[str, Visit] | None = None


@attrs.frozen
class Closed:
    """`Journal.cancel` ended the run for good."""

    time: float


Entry: TypeAlias = Started | Visit | Opened | Outcome | Decision | Due | Raised | Stopped | Ended | Resumed | Closed


def standing(entries: Sequence[Entry]) -> Iterable[tuple[int, Entry]]:
    """The entries that no resume has made void, as they have been `amended`, with their positions."""
    void = {position for entry in entries if isinstance(entry, Resumed) for position in entry.void}
    return ((position, entry) for position, entry in enumerate(amended(entries)) if position not in void)


def amended(entries: Sequence[Entry]) -> Sequence[Entry]:
    """The entries, at the addresses that upgrades have moved them to, and with the writes that were restated."""
    for position, entry in enumerate(entries):
        if isinstance(entry, Resumed) and (entry.restated or (entry.upgrade and entry.upgrade.moved)):
            entries = [*(_amend(earlier, entry) for earlier in entries[:position]), *entries[position:]]
    return entries


def addresses_of(entry: Entry) -> set[str]:
    """All the addresses that an entry names."""
    found: set[str] = set()

    def note(address: str) -> str:
        found.add(address)
        return address

    _readdressed(entry, note, {})
    return found - {""}


def _amend(entry: Entry, resumed: Resumed) -> Entry:
    if (upgrade := resumed.upgrade) and (moved := upgrade.moved):
        entry = _readdressed(entry, lambda address: moved.get(address, address), upgrade.renamed)
    restated = resumed.restated or {}
    if isinstance(entry, Started) and (now := restated.get("")):
        return attrs.evolve(entry, input={write.field: write.value for write in now.writes}, reducers=now.reducers)
    if isinstance(entry, Visit) and (now := restated.get(entry.address)):
        return attrs.evolve(entry, writes=now.writes, values=now.values, reducers=now.reducers)
    return entry


def _readdressed(part: Any, move: Callable[[str], str], names: Mapping[str, str]) -> Any:
    """An entry, or a part of one, with its addresses moved and its nodes renamed."""

    def renamed(name: str) -> str:
        return names.get(name, name)

    changes: dict[str, Any] = {"address": move(part.address)} if hasattr(part, "address") else {}
    if isinstance(part, Visit | Opened | Outcome):
        changes["node"] = renamed(part.node)
    match part:
        case Visit():
            sends = tuple(Send(renamed(send.to), send.copies) for send in part.sends)
            changes |= {"after": tuple(map(move, part.after)), "goto": tuple(map(renamed, part.goto)), "sends": sends}
        case Decision(kind="undo"):
            changes["value"] = {key: list(map(move, addresses)) for key, addresses in part.value.items()}
        case Raised():
            changes |= {"after": tuple(map(move, part.after)), "error": _readdressed(part.error, move, names)}
        case Failure():
            changes |= {"node": move(part.node), "effect": move(part.effect)}
        case Waiting():
            changes["id"] = changes["address"] + part.id.removeprefix(part.address)
        case Ended():
            changes["error"] = part.error and _readdressed(part.error, move, names)
            changes["pending"] = tuple(_readdressed(one, move, names) for one in part.pending)
            changes["also_failed"] = tuple(map(move, part.also_failed))
        case Started(fork_patch=ForkPatch(at=at, by_name=by_name) as patch):
            changes["fork_patch"] = attrs.evolve(patch, at=renamed(at) if by_name else move(at))
    return attrs.evolve(part, **changes) if changes else part
