"""The flow behind `flowcore ask`: search, then answer from what was found."""

import attrs

from flowcore.core import Effect, Patch, node, required
from flowcore.effects import Chat, Hit, Search
from flowcore.steps.ask import answer_from, source_of

PASSAGES = 3


@attrs.frozen
class Question:
    """The model reads the best `k` passages. `cut_short` says that it was stopped before the end of its answer."""

    question: str = required()
    k: int = PASSAGES
    hits: tuple[Hit, ...] = ()
    answer: str = ""
    sources: tuple[str, ...] = ()
    cut_short: bool = False


@node
def retrieve(s: Question) -> Effect[Patch[Question], Search]:
    return Patch(Question, hits=(yield from Search(s.question, k=s.k)))


@node
def answer(s: Question) -> Effect[Patch[Question], Chat]:
    if not s.hits:
        return Patch(Question, answer="", sources=(), cut_short=False)
    reply = yield from answer_from(s.question, s.hits)
    sources = tuple(dict.fromkeys(map(source_of, s.hits)))
    return Patch(Question, answer=reply.text.strip(), sources=sources, cut_short=reply.finish_reason != "stop")


ask = (retrieve.retry() >> answer.retry(attempts=4, delay=0.5)).named("ask")
