"""How far a run has got that is still running. Its summary does not say."""

from typing import Any

from flowcore.journal import Journal, Outcome, Recording, Resumed, RunSummary
from flowcore.journal.queue import pieces
from flowcore.journal.runs import rows


def progress_of(journal: Journal, run: RunSummary) -> object:
    """Something that changes with each step of `run`, and with each piece of a reply."""
    if run.status != "running":
        return run
    with journal.database.reading() as db:
        return run, pieces.glance(journal.database, db, [rows.find(journal.database, db, run.id).number])


def replies_so_far(journal: Journal, run: RunSummary, recording: Recording) -> list[dict[str, Any]]:
    """The text of each call in flight. Only an engine's worker stores that."""
    if run.status != "running" or run.queue is None:
        return []
    with journal.database.reading() as db:
        found = pieces.read(db, rows.find(journal.database, db, run.id).number, -1)
    life = max((at for at, entry in enumerate(recording.entries) if isinstance(entry, Resumed)), default=0)
    finished = {outcome.address for outcome in recording.standing(Outcome)}
    texts: dict[tuple[str, str], list[str]] = {}
    for of_life, piece in found:
        if of_life == life and piece.address not in finished:
            if piece.kind == "reset":
                texts.pop((piece.address, piece.node), None)
            elif piece.kind == "text":
                texts.setdefault((piece.address, piece.node), []).append(piece.text)
    return [{"node": node, "text": "".join(text)} for (_, node), text in texts.items()]
