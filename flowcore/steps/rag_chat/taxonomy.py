"""A tree of subjects, and finding them in a question."""

from collections.abc import Iterator, Sequence

import attrs

from flowcore.steps.rag_chat.words import words


@attrs.frozen
class Category:
    """A subject, the other words for it, and the subjects under it."""

    name: str
    synonyms: tuple[str, ...] = ()
    children: "tuple[Category, ...]" = ()


def mentioned(taxonomy: Sequence[Category], texts: Sequence[str]) -> dict[str, str]:
    """The name of each category that one of `texts` mentions in whole words, by its path: "science.biology"."""
    searched = [_phrase(text) for text in texts]
    return {
        path: category.name
        for path, category in _walk(taxonomy, "")
        for phrase in map(_phrase, (category.name, *category.synonyms))
        if phrase.strip() and any(phrase in text for text in searched)
    }


def _phrase(text: str) -> str:
    return f" {' '.join(words(text))} "


def _walk(categories: Sequence[Category], above: str) -> Iterator[tuple[str, Category]]:
    for category in categories:
        yield above + category.name, category
        yield from _walk(category.children, f"{above}{category.name}.")
