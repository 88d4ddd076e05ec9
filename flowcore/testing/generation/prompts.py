"""Reading a prompt for the form of the reply that it asks for."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import attrs
import yaml

from flowcore.effects import Message

_END = 2000  # how many characters are read at each end of a message
_MOST_WORDS, _MOST_EXAMPLES, _MOST_MARKERS, _DEEPEST = 16, 4, 8, 12

_EMPHASISED = re.compile(r"""\b[A-Z][A-Z_]{1,19}\b:?|(?<=["'`])\w[\w -]{0,19}(?=["'`])""")
_LISTED = re.compile(r"(?:(?<=: )|(?<=one of ))[\w-]{1,30}(?:(?:,| or|, or) [\w-]{1,30})+|\b\w{1,30} or \w{1,30}\b")
_IDS = re.compile(r"""^\[([\w.-]{1,30})\]|^(\w{1,3})[:.)] |\bid["']?[=:] ?["']?([\w.-]{1,30})""", re.M)
_LABEL = r"[A-Z][A-Za-z_ ]{0,24}:"
_MARKERS = re.compile(rf"""(?<!\w)["'`]({_LABEL})([^"'`\n]{{0,60}})["'`]|^[ \t]*({_LABEL})([^\n]{{0,80}})$""", re.M)
_PLACEHOLDER = re.compile(r"<.*>|\[.*\]|\{.*\}|\(.*\)|\.\.\.|…|[A-Z]")
_TAGS = re.compile(r"<([a-z][\w-]{0,24})>")
_FENCES = re.compile(r"```(\w{1,12})")
_BRACKETS = re.compile(r"[\[\]{}]")


@attrs.frozen
class Asked:
    """What a prompt shows of its reply.

    `words` are those that it lists, quotes or has in capitals, and `ids` those that it numbers things with.
    `examples` are JSON data. `markers` are labels such as `"Action:"`, each with what stands after it.
    """

    words: tuple[str, ...]
    ids: tuple[str, ...]
    examples: tuple[Any, ...]
    names_json: bool
    markers: tuple[tuple[str, str], ...]
    tags: tuple[str, ...]
    fences: tuple[str, ...]


def asked_by(messages: Sequence[Message]) -> Asked:
    """Instructions stand at the ends of the first and the last message."""
    texts = [message.text for message in (*messages[:1], *messages[1:][-1:])]
    return _read("\n".join(text if len(text) <= 2 * _END else f"{text[:_END]}\n{text[-_END:]}" for text in texts))


@lru_cache(1024)
def _read(text: str) -> Asked:
    listed = (word for words in _LISTED.findall(text) for word in re.split(",? or |, ", words))
    return Asked(
        tuple(dict.fromkeys([*listed, *_EMPHASISED.findall(text)]))[:_MOST_WORDS],
        tuple(dict.fromkeys(map("".join, _IDS.findall(text))))[:_MOST_WORDS],
        tuple({repr(example): example for example in _examples(text)}.values())[-_MOST_EXAMPLES:],
        "JSON" in text,
        tuple(dict(_markers(text)).items())[:_MOST_MARKERS],
        tuple(tag for tag in dict.fromkeys(_TAGS.findall(text)) if _is_asked_for(tag, text))[:_MOST_MARKERS],
        tuple(dict.fromkeys(_FENCES.findall(text))),
    )


def _is_asked_for(tag: str, text: str) -> bool:
    return tag != "i" and (f"</{tag}>" in text or f"<{tag}> tag" in text)


def _markers(text: str) -> Iterator[tuple[str, str]]:
    """A label is the reply's if it is in quotes, or has a placeholder after it. Others belong to the prompt's data."""
    for quoted, shown, label, rest in _MARKERS.findall(text):
        if quoted or _PLACEHOLDER.fullmatch(rest.strip()):
            yield quoted or label, (shown or rest).strip()


def is_placeholder(text: str) -> bool:
    return not text or _PLACEHOLDER.fullmatch(text) is not None


def _examples(text: str) -> Iterator[Any]:
    for start, end in bracketed(text):
        example = _loosely(text[start:end]) if re.search(r"""["'](?:\s*[:,\]])""", text[start:end]) else None
        if example and isinstance(example, dict | list):
            yield example


def bracketed(text: str) -> list[tuple[int, int]]:
    """The outermost stretches of `text` that lie between matching brackets."""
    opened: list[int] = []
    found: list[tuple[int, int]] = []
    for bracket in _BRACKETS.finditer(text):
        if bracket[0] in "[{":
            opened = [*opened[-_DEEPEST:], bracket.start()]
        elif opened and text[start := opened.pop()] + bracket[0] in ("[]", "{}"):
            while found and found[-1][0] > start:
                found.pop()
            found.append((start, bracket.end()))
    return found


@lru_cache(1024)
def _loosely(text: str) -> Any:
    """People write examples such as `{"score": <0-10>, 'tags': [str, ...]}`, which YAML can read and JSON cannot."""
    with suppress(ValueError):
        return json.loads(text)
    tidied = re.sub(r",\s*(?:\.\.\.|…)\s*(?=[\]}])|(?<=\s)//[^\n]*", "", text)
    tidied = re.sub(r"""["']\s*(?:\||or|/)\s*["']""", "|", tidied)
    with suppress(yaml.YAMLError, ValueError, TypeError):
        return json.loads(json.dumps(yaml.safe_load(tidied.replace("*", "").replace("&", ""))))
    return None
