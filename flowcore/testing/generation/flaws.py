"""The small ways in which a model gets a form wrong. Each flaw leaves the rest of the reply as it was."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from flowcore.testing.generation.dice import Dice
from flowcore.testing.generation.prompts import bracketed

_SENTENCES = ("{} is one answer, of several.", "It is not {}.", "I would say {}, but see below.", "NOT {}", "{}.")

_TEXT_FLAWS: tuple[Callable[[str], str], ...] = (
    lambda text: f"{text}\n{text}",
    lambda text: f"Sure! Here it is:\n{text}",
    lambda text: f"```json\n{text}\n```" if text.startswith(("{", "[")) else f"```\n{text}\n```",
    lambda text: f"{text}\n\nI hope that this helps [1].",
    lambda text: f"<think>\nPerhaps {text}\n</think>\n{text}",
    lambda text: re.sub(r"(?m)^([^:\n]{1,30}:|[\w ]{1,30}$)", r"**\1**", text),
    lambda text: re.sub(r"(?m)^(?=.)", "1. ", text),
    lambda text: f"\n {text} \n",
    lambda text: text.title() if text.islower() else text.lower(),
    lambda text: text.partition("\n")[2] or text.partition(":")[0],
    lambda text: text.rpartition("\n")[0] or "".join(text.partition(":")[:2]),
    lambda text: re.sub(r"\d+", r"\g<0>.5", text, count=1),
    lambda text: re.sub(r"\d+", "99", text, count=1),
    lambda text: text.replace('"', "'").replace(": ", "："),
    lambda text: text[: len(text) * 2 // 3],
)


def in_a_sentence(word: str, dice: Dice) -> str:
    """A keyword among other words, or in its own negation."""
    return dice.flavour(_SENTENCES).format(word)


def flawed_text(text: str, dice: Dice) -> str:
    """`text` with one flaw. If it holds JSON, the flaw is most often in that."""
    for start, end in bracketed(text)[:4]:
        with suppress(ValueError, RecursionError):
            data = json.loads(text[start:end])
            if (isinstance(data, dict) or end - start > len(text) // 2) and dice.vary(8) < 7:
                return text[:start] + json.dumps(flawed_data(data, dice), ensure_ascii=False) + text[end:]
    if re.fullmatch(r"[\w -]{1,30}", text) and dice.vary(2):
        return in_a_sentence(text, dice)
    return dice.flavour(_TEXT_FLAWS)(text)


def flawed_data(data: Any, dice: Dice) -> Any:
    """JSON data with one part missing, or of another type, or with a value that nobody offered."""
    paths = list(_paths(data))
    return _replaced(data, dice.flavour([*paths[1:] * 2, ()]), dice)


def _paths(data: Any) -> Iterator[tuple[Any, ...]]:
    yield ()
    parts = data.items() if isinstance(data, dict) else enumerate(data[:3]) if isinstance(data, list) else ()
    for key, part in parts:
        yield from ((key, *path) for path in _paths(part))


def _replaced(data: Any, path: tuple[Any, ...], dice: Dice) -> Any:
    if not path:
        return dice.flavour(_near_misses(data))
    copy = data.copy()
    if len(path) == 1 and dice.vary(2 if isinstance(data, dict) else 3) == 0:
        del copy[path[0]]
    else:
        copy[path[0]] = _replaced(data[path[0]], path[1:], dice)
    return copy


def _near_misses(value: Any) -> list[Any]:
    match value:
        case bool():
            return [str(value).lower(), None, "no", int(value)]
        case int():
            return [value + 0.5, str(value), None, 99, -1, f"{value}/10"]
        case float():
            return [str(value), None, 85, -1.0, "high"]
        case str():
            return ["99" if value.isdigit() else "made_up", None, "", value.swapcase(), [value], 7, {"text": value}]
        case list():
            return [[], None, value[0] if value else "text", value * 2, {"items": value}, [value]]
        case dict():
            return [{}, [value], {"result": value}, {**value, "note": "text"}, None, "text"]
    return ["null", "", 0]
