"""What any process can do to a run that it does not own: answer it, have it resumed, and cancel it."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from flowcore.core import AnswerError, FlowcoreError, JournalError, Limits, Node, RunBusy
from flowcore.core.machine import Entry, Pending
from flowcore.journal import Journal, Recording, batches
from flowcore.journal.database import Connection
from flowcore.journal.queue import adding, orders
from flowcore.journal.queue.orders import Order, Standing
from flowcore.journal.runs import rows
from flowcore.journal.runs.summaries import ENDED, is_on_temporal
from flowcore.runtime.engine.answers import Resumption, dumps, loads, resolve, waiting
from flowcore.runtime.options import Setup, any_but_built_ins
from flowcore.runtime.starting import rehearse


class Sent(NamedTuple):
    """An order that was stored. Unless its answers `are_checked`, a worker may yet refuse them."""

    number: int
    order: Order
    are_checked: bool


def pending(journal: Journal, run_id: str) -> tuple[Pending, ...]:
    """What has been answered waits no longer, even if no worker has taken the answer yet."""
    _, entries, sent = _read(journal, run_id)
    answered = _answered(sent)
    return tuple(one for one in waiting(entries) if one.id not in answered)


def answer(
    journal: Journal,
    run_id: str,
    answers: Mapping[str, Any],
    token: str | None,
    flows: Mapping[str, tuple[Node[Any, Any], type | None]],
) -> Sent | None:
    """`flows` has the code that this process knows, by name, with which answers are checked before they are sent."""
    run, entries, sent = _read(journal, run_id)
    _check_is_served(run, run_id)
    if token is None and run.status in ENDED:
        raise AnswerError(f"Run {run_id!r} has ended, so it waits for no answer.")
    if not (by_id := resolve(entries, answers, token, _answered(sent))):
        return None
    known = flows.get(str(run.queue))
    are_checked = known is not None and _check(*known, entries, by_id, None)

    order = _send(journal, run_id, "answer", by_id, token)
    return order and Sent(run.number, order, are_checked)


def resume(
    journal: Journal,
    flow: Node[Any, Any],
    run_id: str,
    answers: Mapping[str, Any],
    limits: Limits | None,
    cls: type | None,
) -> Sent | None:
    run, entries, sent = _read(journal, run_id)
    _check_is_served(run, run_id)
    if run.status == "done" and answers:
        raise AnswerError(f"Run {run_id!r} is done, and its questions have been answered already.")
    if run.status in ENDED and run.status != "done" and run.closed:
        why = "it was cancelled for good, or a later turn of its thread has begun"
        raise JournalError(f"Run {run_id!r} can no longer resume: {why}. Fork it instead.")
    is_under_way = run.status not in ("paused", *ENDED)
    if is_under_way and limits is not None:
        raise JournalError("A run's limits can change only while it is paused or has ended. Nothing was changed.")
    if run.status == "done" or (is_under_way and not answers):
        return None
    # What a failure left in doubt is pending only once the run has been resumed, so only the code can tell.
    by_id = answers if run.status in ENDED else resolve(entries, answers, None, _answered(sent))
    are_checked = _check(flow, cls, entries, by_id, limits)
    order = _send(journal, run_id, "answer" if is_under_way else "resume", by_id, None, limits)
    return order and Sent(run.number, order, are_checked)


def cancel(journal: Journal, run_id: str, *, keeping_its_place: bool = False) -> None:
    """A turn that is `keeping_its_place` still begins, so that its thread gets its patch."""
    database = journal.database
    with database.reading() as db:
        run = orders.standing(database, db, run_id)
        is_new = run.status == "queued" and batches.count(db, run.number) == 1
    if run.status in ENDED:
        return
    needs_no_worker = run.queue is None or run.status == "paused" or is_new or (run.note and run.status != "running")
    if is_on_temporal(run.queue):  # Only Temporal may end a run that it has.
        needs_no_worker = run.unbegun
    if needs_no_worker and not (run.unbegun and keeping_its_place):
        try:
            journal.cancel(run_id)
        except RunBusy:
            if run.queue is None:
                raise RunBusy(
                    f"Run {run_id!r} is in a plain `run` or `resume`, which only its caller can cancel."
                ) from None
        except JournalError:
            if (summary := journal.summary(run_id)) is None or summary.status not in ENDED:
                raise
        else:
            if run.thread is not None:
                adding.unblock(database, thread=run.thread)
            return

    def make(_: Connection, now: Standing, others: list[Order]) -> Order | None:
        is_needless = now.status in ENDED or any(order.kind == "cancel" for order in others)
        return None if is_needless else Order.new("cancel")

    orders.send(database, run_id, make)


def interrupt(journal: Journal, run_ids: list[str]) -> None:
    """Cancel the turns that a new one was put behind, the last first, so that none starts as another ends."""
    for run_id in reversed(run_ids):
        with suppress(RunBusy):  # A plain run can only be waited for.
            cancel(journal, run_id, keeping_its_place=True)


def _send(
    journal: Journal,
    run_id: str,
    kind: Literal["answer", "resume"],
    by_id: Mapping[str, Any],
    token: str | None,
    limits: Limits | None = None,
) -> Order | None:
    """Of two callers who answer at once, only one does, even if a worker takes that answer before the other sends."""

    def make(db: Connection, run: Standing, others: list[Order]) -> Order | None:
        left = by_id
        if by_id and not (kind == "resume" and run.status in ("failed", "cancelled")):
            entries = rows.entries(journal.database, db, run_id, run.number)
            still_open = {one.id for one in waiting(entries)} - _answered(others)
            if token is None and (late := sorted(by_id.keys() - still_open)):
                raise AnswerError(f"{late[0]!r} has been answered already. Nothing was changed.")
            if not (left := {name: value for name, value in by_id.items() if name in still_open}):
                return None
        return Order.new(kind, dumps(Resumption.of(left, limits)))

    return orders.send(journal.database, run_id, make)


def _read(journal: Journal, run_id: str) -> tuple[Standing, list[Entry], list[Order]]:
    database = journal.database
    with database.reading() as db:
        run = orders.standing(database, db, run_id)
        sent = orders.of_run(db, run.number) if run.queue else []
        return run, rows.entries(database, db, run_id, run.number), sent


def _answered(sent: list[Order]) -> set[str]:
    return {name for order in sent if order.text for name in loads(Resumption, order.text).all_answers}


def _check_is_served(run: Standing, run_id: str) -> None:
    if run.queue is None:
        raise JournalError(
            f"No worker will take run {run_id!r}, since no Engine started it. "
            f"Go on with resume(flow, journal, {run_id!r}, handlers, answers=...)."
        )


def _check(
    flow: Node[Any, Any], cls: type | None, entries: list[Entry], answers: Mapping[str, Any], limits: Limits | None
) -> bool:
    """Raise if this code refuses the answers. If it cannot resume the run at all, a worker's code may."""
    setup = Setup(limits=limits, state_type=cls, clock=lambda: 0.0, find=any_but_built_ins)
    try:
        rehearse(flow, Recording(entries), answers, setup)
    except AnswerError:
        raise
    except FlowcoreError:
        return False
    return True
