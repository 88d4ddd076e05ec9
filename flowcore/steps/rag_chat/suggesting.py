"""Questions that the user might ask next."""

from collections.abc import Sequence
from typing import Annotated

import attrs
from annotated_types import MaxLen

from flowcore.core import Effect
from flowcore.effects import Extract, Fact, Hit, Message
from flowcore.steps.rag_chat.answering import fact_line
from flowcore.steps.rag_chat.citations import label_of
from flowcore.steps.rag_chat.conversation import recent, transcript
from flowcore.steps.rag_chat.sizes import SMALL_PROMPTS, PromptSize, with_room_to_reason
from flowcore.steps.rag_chat.words import one_line, terms

MAX_SUGGESTIONS, SUGGESTION_CHARS, _SEEN = 4, 100, 12

SUGGESTION_PROMPT = "Write 3 short new questions that the notes answer, in the user's language."


@attrs.frozen
class Suggestions:
    questions: Annotated[tuple[Annotated[str, MaxLen(SUGGESTION_CHARS)], ...], MaxLen(MAX_SUGGESTIONS)]


_EXAMPLE = (
    Message(
        "user",
        "User: Who built the bridge?\nNotes:\n- Eva Lund built the bridge in 1931.\n- The toll is 4 crowns.",
    ),
    Message("assistant", '{"questions": ["When was the bridge built?", "How much is the toll?", "Who was Eva Lund?"]}'),
)


def suggest(
    messages: Sequence[Message],
    hits: Sequence[Hit],
    facts: Sequence[Fact] = (),
    concepts: Sequence[str] = (),
    *,
    prompt: str = "",
    size: PromptSize = SMALL_PROMPTS,
) -> Effect[tuple[str, ...], Extract[Suggestions]]:
    """Up to four questions that what was found can answer. Those that were just asked or answered are left out."""
    if not hits and not facts:
        return ()
    earlier = recent(messages, max(size.messages, 2), size.message_chars)
    passages, glimpse = hits[: min(size.passages, _SEEN)], size.passage_chars // 4 + 1
    notes = [
        *(f"{label_of(hit)}: {one_line(hit.text, glimpse)}" for hit in passages),
        *map(fact_line, facts[: min(size.facts, _SEEN)]),
        *([f"Subjects: {', '.join(concepts[:_SEEN])}"] if concepts else []),
    ]
    asked = Message("user", "\n".join([*transcript(earlier), "Notes:", *(f"- {note}" for note in notes)]))
    request = Extract(
        Suggestions,
        (*_EXAMPLE, asked),
        system=prompt or SUGGESTION_PROMPT,
        temperature=0.2,
        max_tokens=size.extract_tokens,
    )
    reply: Suggestions = yield from with_room_to_reason(request)
    seen = [terms(message.text) for message in earlier]
    new = []
    for question in reply.questions:
        if not any(terms(question) <= known for known in (frozenset[str](), *seen)):
            seen.append(terms(question))
            new.append(one_line(question, SUGGESTION_CHARS))
    return tuple(new[:MAX_SUGGESTIONS])
