"""Answering a question from passages."""

from collections.abc import Sequence

from flowcore.core import Effect, edition
from flowcore.effects import Chat, Hit, Reply
from flowcore.steps.places import place_of, topic_of
from flowcore.steps.rag_chat.citations import cite

# Short, since reading the prompt is most of the time that a small model takes.
SYSTEM = "Answer the question from the passages, in a sentence or two. If they do not hold the answer, say so."
NUMBERED_SYSTEM = f"{SYSTEM} After each claim, cite its passages by number, like [1]."


def answer_from(question: str, hits: Sequence[Hit], *, numbered: bool = False) -> Effect[Reply, Chat]:
    """A model's answer to `question`, from `hits` alone. With `numbered`, it is asked to cite them by number."""
    labels = (
        f"[{n}] {_topic(hit)}" if numbered else _topic(hit) and f"[{_topic(hit)}]" for n, hit in enumerate(hits, 1)
    )
    passages = "\n\n".join(f"{label}\n{hit.text}".strip() for label, hit in zip(labels, hits, strict=True))
    system = NUMBERED_SYSTEM if numbered else SYSTEM
    return (yield from Chat(f"{passages}\n\nQuestion: {question}", system=system, temperature=0.0))


def sources_of(answer: str, question: str, hits: Sequence[Hit], *, numbered: bool = False) -> tuple[str, ...]:
    """Where a reader finds the passages that `answer` used."""
    if edition() >= 2:
        hits = [hits[cited.numbers[0] - 1] for cited in cite(answer, hits, question, numbered=numbered)]
    return tuple(dict.fromkeys(map(source_of, hits)))


def source_of(hit: Hit) -> str:
    """Where a reader finds a passage: its file, and the headings, line, page or row within that."""
    return ": ".join(filter(None, [hit.url or hit.id, place_of(hit, with_title=True)]))


def _topic(hit: Hit) -> str:
    """What a passage is about, which its own words often leave out."""
    if edition() >= 2 and hit.metadata.get("path"):
        return ": ".join(topic_of(hit))
    return ": ".join(dict.fromkeys(filter(None, [hit.title, str(hit.metadata.get("heading", ""))])))
