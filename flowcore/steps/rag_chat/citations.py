"""Which passages an answer used, and how to find them."""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import attrs

from flowcore.core import edition
from flowcore.effects import Hit
from flowcore.steps.places import place_of, topic_of
from flowcore.steps.rag_chat.markers import marked, sentences, unmarked
from flowcore.steps.rag_chat.words import one_line, terms, words

CITED_BY_TYPE: Mapping[str, int] = {"book": 10, "video": 10, "qa": 10, "knowledge": 0, "web": 3}

_NUMBER = re.compile(r"[1-9]\d*")
_IDENTITY = {"book": ("book_title", "page_start"), "video": ("video_id", "timestamp"), "qa": ("question",)}


@attrs.frozen(kw_only=True)
class Citation:
    """A source that the answer used. `numbers` count its passages in the prompt; `metadata` has its type's fields."""

    numbers: tuple[int, ...]
    id: str
    source_type: str
    title: str
    url: str
    place: str
    content: str
    relevance: float
    metadata: Mapping[str, Any] = attrs.field(factory=dict, hash=False)

    @property
    def snippet(self) -> str:
        return one_line(str(self.metadata.get("snippet") or self.content), 200)


def title_of(hit: Hit) -> str:
    named = (hit.metadata.get(key) for key in ("book_title", "session_title", "question"))
    return hit.title or str(next(filter(None, named), hit.url or hit.id))


def label_of(hit: Hit) -> str:
    """What the model is told of where a passage is from."""
    if edition() >= 2 and hit.metadata.get("path"):
        return one_line(", ".join(topic_of(hit)), 400)
    return one_line(", ".join(dict.fromkeys(filter(None, (title_of(hit), place_of(hit))))), 150)


def is_citable(hit: Hit, allowed_types: Collection[str] | None = None) -> bool:
    return CITED_BY_TYPE.get(hit.source_type) != 0 and (allowed_types is None or hit.source_type in allowed_types)


def cite(
    answer: str,
    passages: Sequence[Hit],
    question: str = "",
    allowed_types: Collection[str] | None = None,
    *,
    numbered: bool = True,
) -> tuple[Citation, ...]:
    """A citation for each source among `passages` that `answer` used, in the order of first use.

    `numbered` says that the model saw them numbered from 1, and then an answer with no marker cites nothing. Otherwise
    its words decide, and a marker can only be a copy of a document's own.
    """
    if numbered and edition() >= 2 and not any(0 < number <= len(passages) for number in marked(answer)):
        return ()
    citations: dict[Hashable, Citation] = {}
    counts: Counter[str] = Counter()
    for number in _used(answer if numbered else unmarked(answer), passages, terms(question)):
        hit = passages[number - 1]
        if known := citations.get(key := _identity(hit)):
            citations[key] = attrs.evolve(known, numbers=(*known.numbers, number))
        elif is_citable(hit, allowed_types) and counts[hit.source_type] != CITED_BY_TYPE.get(hit.source_type):
            counts[hit.source_type] += 1
            citations[key] = _citation(number, hit)
    return tuple(citations.values())


def unmentioned(question: str, passages: Sequence[Hit]) -> list[str]:
    """The question's uncommon words that are in no passage, if those are most of them.

    A small model answers such a question all the same, with whatever in the passages looks like an answer.
    """
    asked = terms(question)
    absent = asked.difference(*map(_terms_of, passages))
    return [word for word in dict.fromkeys(words(question)) if terms(word) & absent and 2 * len(absent) > len(asked)]


def _terms_of(hit: Hit) -> frozenset[str]:
    return terms(f"{label_of(hit)} {hit.text}" if edition() >= 2 else f"{title_of(hit)} {place_of(hit)} {hit.text}")


def _used(answer: str, passages: Sequence[Hit], asked: frozenset[str]) -> list[int]:
    """The answer's markers say, unless a sentence plainly comes from another passage. With none, its words say."""
    held = {number: _terms_of(hit) for number, hit in enumerate(passages, 1)}
    has_markers = any(number in held for number in marked(answer))
    used: list[int] = []
    for sentence in sentences(answer):
        named = [number for number in marked(sentence) if number in held]
        if held and (named or not has_markers):
            found = _sources(terms(unmarked(sentence)), named, held, asked)
            used += (n for n in found if n in named or _bears_out(passages[n - 1], unmarked(sentence), asked))
    return list(dict.fromkeys(used))


def _bears_out(hit: Hit, sentence: str, asked: frozenset[str]) -> bool:
    """A passage that the model did not name is no source for a sentence that gives other numbers than it has."""
    stated = {number for number in _NUMBER.findall(sentence) if not terms(number) or terms(number) - asked}
    return edition() < 2 or stated <= set(_NUMBER.findall(f"{label_of(hit)} {hit.text}"))


def _sources(
    said: frozenset[str], named: list[int], held: Mapping[int, frozenset[str]], asked: frozenset[str]
) -> list[int]:
    # Words that repeat the question are no evidence: "I found nothing on X" has them too.
    news = said - asked or said
    support = {number: len(news & known) for number, known in held.items()}
    best = max(held, key=lambda number: (support[number], len(said & held[number])))
    is_drawn_from_best = 0 < len(news) <= 2 * support[best]
    is_named_well = any(2 * support[number] >= support[best] for number in named)
    return [best] if is_drawn_from_best and not is_named_well else named


def _identity(hit: Hit) -> Hashable:
    fields = [hit.metadata.get(key) for key in _IDENTITY.get(hit.source_type, ())]
    if fields and None not in fields:
        return hit.source_type, *map(str, fields)
    return hit.source_type, hit.url or hit.id, "" if hit.source_type == "web" else place_of(hit)


def _citation(number: int, hit: Hit) -> Citation:
    return Citation(
        numbers=(number,),
        id=hit.id,
        source_type=hit.source_type,
        title=title_of(hit),
        url=hit.url or str(hit.metadata.get("video_url", "")),
        place=place_of(hit, with_line=edition() < 2 or not hit.metadata.get("headings")),
        content=hit.text,
        relevance=hit.score,
        metadata=hit.metadata,
    )
