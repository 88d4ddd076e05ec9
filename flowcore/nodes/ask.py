"""The flow behind `flowcore ask`: search, then answer from what was found."""

from collections.abc import Mapping
from typing import Any

import attrs

from flowcore.core import Effect, Patch, node, required
from flowcore.effects import Chat, Hit, Search
from flowcore.steps.ask import answer_from, sources_of

PASSAGES = 3


@attrs.frozen
class Question:
    """The model reads the best `k` passages. `cut_short` says that it was stopped before the end of its answer.

    `where` filters the passages. With `numbered`, the model is asked to cite them, which a small one cannot do.
    """

    question: str = required()
    k: int = PASSAGES
    hits: tuple[Hit, ...] = ()
    answer: str = ""
    sources: tuple[str, ...] = ()
    cut_short: bool = False
    where: Mapping[str, Any] | None = attrs.field(default=None, hash=False)
    numbered: bool = False


@node
def retrieve(s: Question) -> Effect[Patch[Question], Search]:
    return Patch(Question, hits=(yield from Search(s.question, k=s.k, where=s.where)))


@node
def answer(s: Question) -> Effect[Patch[Question], Chat]:
    if not s.hits:
        return Patch(Question, answer="", sources=(), cut_short=False)
    reply = yield from answer_from(s.question, s.hits, numbered=s.numbered)
    sources = sources_of(reply.text, s.question, s.hits, numbered=s.numbered)
    return Patch(Question, answer=reply.text.strip(), sources=sources, cut_short=reply.finish_reason != "stop")


ask = (retrieve.retry() >> answer.retry(attempts=4, delay=0.5)).named("ask")
