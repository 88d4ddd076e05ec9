"""Working out what the user's message asks for, and what to search for."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, TypeAlias

import attrs
from annotated_types import MaxLen

from flowcore.core import Effect
from flowcore.effects import Extract, Message
from flowcore.steps.rag_chat.conversation import recent, transcript
from flowcore.steps.rag_chat.sizes import SMALL_PROMPTS, PromptSize, with_room_to_reason
from flowcore.steps.rag_chat.taxonomy import Category, mentioned
from flowcore.steps.rag_chat.words import clipped, one_line, terms, words

IntentName: TypeAlias = Literal["rag_search", "web_search", "translation", "identity", "direct"]

MAX_QUERIES, QUERY_CHARS, MAX_CONCEPTS, MAX_CATEGORIES = 3, 200, 10, 5
_MESSAGE_CHARS = 1000

INTENT_PROMPT = (
    "Read the last message. message: it, reworded to stand alone, in 25 words at most. "
    "search: keywords to look it up, or none. kind: question (about any subject), web (asks to search the web), "
    "translate, who are you, chat (greeting, thanks, or asks to shorten or rewrite). "
    "Where they apply, add new_topic, language (if not English), concepts (things named) and confidence (if below 1)."
)


# The bounds are what stops a small model that has begun to repeat itself. It labels a message far better after it has
# written the keywords, and with everyday words for labels.
@attrs.frozen
class Reading:
    message: Annotated[str, MaxLen(300)]
    search: Annotated[tuple[Annotated[str, MaxLen(100)], ...], MaxLen(2)]
    kind: Literal["question", "web", "translate", "who are you", "chat"]
    new_topic: bool = False
    language: Annotated[str, MaxLen(12)] = ""
    concepts: Annotated[tuple[Annotated[str, MaxLen(40)], ...], MaxLen(5)] = ()
    confidence: float = 1.0


@attrs.frozen(kw_only=True)
class Intent:
    """What `detect_intent` found. `text` is the message, cleaned and made to stand alone."""

    name: IntentName
    text: str
    language: str
    confidence: float = 1.0
    ignore_history: bool = False
    queries: tuple[str, ...] = ()
    concepts: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()


_KINDS: Mapping[str, IntentName] = {
    "question": "rag_search",
    "web": "web_search",
    "translate": "translation",
    "who are you": "identity",
    "chat": "direct",
}

# Whole messages that can mean only one thing. They cost no call, and a small model would search for some of them.
_IT = r"(it|that|this|(the|your) (last |previous )?(answer|reply|message))"
_STOCK_PHRASES: Mapping[IntentName, str] = {
    "translation": rf"(translate( {_IT})? (to|into|in) \w+( \w+)?|translate {_IT})",
    "identity": r"(who|what) are you|what can you do",
    "direct": (
        r"hi|hello|hey|thanks|thank you|ok|okay|bye|goodbye|shorter"
        rf"|make {_IT} (shorter|simpler|briefer|more (concise|formal|casual))"
        rf"|(shorten|simplify|rewrite|rephrase|summari[sz]e) {_IT}"
    ),
}
_QUESTION_WORDS = frozenset({"what", "who", "when", "where", "which", "why", "how"})
_TO_BE = frozenset({"is", "are", "was", "were"})
_ABOUT_THE_CHAT = frozenset({"i", "my", "we", "you", "your", "it", "that", "this"})

_BRIDGE = (Message("user", "Who built the Oslo bridge?"), Message("assistant", "Eva Lund built it."))
_COMET = (Message("user", "What is a comet?"), Message("assistant", "A ball of ice."))
_EXAMPLES: Sequence[tuple[Sequence[Message], str, list[str], str, dict[str, Any]]] = (
    (
        _BRIDGE,
        "When did it open?",
        ["Oslo bridge opening"],
        "question",
        {"message": "When did the Oslo bridge open?", "concepts": ["Oslo bridge"]},
    ),
    (_COMET, "Great, thank you!", [], "chat", {}),
    (_COMET, "¿Cuánto cuesta el curso?", ["precio curso"], "question", {"new_topic": True, "language": "es"}),
    ((), "What is your name?", [], "who are you", {}),
    (_BRIDGE, "Say that in French", [], "translate", {}),
    (_COMET, "Summarize the tax rules", ["tax rules"], "question", {"new_topic": True}),
)


def detect_intent(
    query: str,
    history: Sequence[Message] = (),
    *,
    taxonomy: Sequence[Category] = (),
    language: str = "en",
    prompt: str = "",
    size: PromptSize = SMALL_PROMPTS,
) -> Effect[Intent, Extract[Reading]]:
    """What `query` asks for, after the messages of `history`. `language` stands unless the model names another."""
    if stock := _stock_intent(query):
        return Intent(name=stock, text=query, language=language)
    earlier = recent(history, size.messages, size.message_chars)
    asked = [*_examples(), _asking(earlier, clipped(query, _MESSAGE_CHARS))]
    request = Extract(Reading, asked, system=prompt or INTENT_PROMPT, temperature=0.0, max_tokens=size.extract_tokens)
    reading: Reading = yield from with_room_to_reason(request)

    own = terms(query)
    text = reading.message.strip() if _keeps(own, reading.message) else query
    borrowed = (terms(" ".join([text, *reading.search])) - own) & terms(" ".join(turn.text for turn in earlier))
    found = mentioned(taxonomy, [query]) | mentioned(taxonomy, [text, *reading.concepts])
    concepts = _distinct([*found.values(), *reading.concepts])[:MAX_CONCEPTS]
    return Intent(
        name="rag_search" if reading.kind in ("chat", "who are you") and _asks_a_fact(query) else _KINDS[reading.kind],
        text=text,
        language=reading.language.strip() or language,
        confidence=min(1.0, max(0.0, reading.confidence)),
        ignore_history=reading.new_topic and not borrowed,
        queries=_distinct([text, *reading.search, " ".join(concepts[:3])])[:MAX_QUERIES],
        concepts=concepts,
        categories=tuple(found)[:MAX_CATEGORIES],
    )


def _stock_intent(query: str) -> IntentName | None:
    if not query.strip():
        return "direct"
    said = " ".join(words(query))
    polite = r"((please|now|can you|could you) )*({})( please)?"
    return next((name for name, phrase in _STOCK_PHRASES.items() if re.fullmatch(polite.format(phrase), said)), None)


def _asks_a_fact(query: str) -> bool:
    """Whether it is plainly about some subject. A small model that takes this for small talk makes up the answer."""
    said = words(query)
    enough = 1 if _TO_BE.intersection(said[1:2]) else 2  # "What is CRISPR?", but not "What else?"
    is_question = not _QUESTION_WORDS.isdisjoint(said[:1])
    return is_question and _ABOUT_THE_CHAT.isdisjoint(said) and len(terms(query)) >= enough


def _keeps(own: frozenset[str], rewritten: str) -> bool:
    """Whether a rewrite is still the user's question. A small model may give the one before it instead."""
    return bool(rewritten.strip()) and 2 * len(own & terms(rewritten)) > len(own) - (not own)


def _asking(earlier: Sequence[Message], query: str) -> Message:
    return Message("user", "\n".join([*transcript(earlier), f"Last message: {query}"]))


def _examples() -> Iterable[Message]:
    for earlier, query, search, kind, more in _EXAMPLES:
        yield _asking(earlier, query)
        reading = {"message": query, "search": search, "kind": kind} | more
        yield Message("assistant", json.dumps(reading, ensure_ascii=False))


def _distinct(texts: Iterable[str]) -> tuple[str, ...]:
    """The first of those that have the same words, each as one short line."""
    first: dict[tuple[str, ...], str] = {}
    for text in texts:
        first.setdefault(tuple(words(text)), one_line(text, QUERY_CHARS))
    return tuple(text for key, text in first.items() if key)
