"""Answering a question from passages."""

from collections.abc import Sequence

from flowcore.core import Effect
from flowcore.effects import Chat, Hit, Reply
from flowcore.steps.places import place_of

# Short, since reading the prompt is most of the time that a small model takes.
SYSTEM = "Answer the question from the passages, in a sentence or two. If they do not hold the answer, say so."


def answer_from(question: str, hits: Sequence[Hit]) -> Effect[Reply, Chat]:
    """A model's answer to `question`, from `hits` alone."""
    passages = "\n\n".join(f"{_topic(hit)}\n{hit.text}".strip() for hit in hits)
    return (yield from Chat(f"{passages}\n\nQuestion: {question}", system=SYSTEM, temperature=0.0))


def source_of(hit: Hit) -> str:
    """Where a reader finds a passage: its file, and the headings, page or row within that."""
    return ": ".join(filter(None, [hit.url or hit.id, place_of(hit, with_title=True)]))


def _topic(hit: Hit) -> str:
    """What a passage is about, which its own words often leave out."""
    topic = ": ".join(dict.fromkeys(filter(None, [hit.title, str(hit.metadata.get("heading", ""))])))
    return topic and f"[{topic}]"
