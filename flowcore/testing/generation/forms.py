"""Text in the form that a prompt shows, or that the flow's code parses. Without it, no run gets past a parser."""

import json
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from flowcore.core import CodecError
from flowcore.core.values import encode
from flowcore.testing.analysis.hints import Hints
from flowcore.testing.generation.arguments import arguments_for
from flowcore.testing.generation.dice import Dice
from flowcore.testing.generation.flaws import flawed_text
from flowcore.testing.generation.patterns import matching
from flowcore.testing.generation.prompts import Asked, is_placeholder
from flowcore.testing.generation.scalars import Unfit, any_text, number
from flowcore.testing.generation.values import inventor

Form: TypeAlias = Callable[[Dice], str]

_CASES = re.compile(r"[\w-]+(?:(?: ?[|/] ?|,? or |, )[\w-]+)+")
_RANGE = re.compile(r"(\d+(?:\.\d+)?) ?(?:-|–|to|\.\.) ?(\d+(?:\.\d+)?)")
_NUMBERS = {"int": 7, "integer": 7, "n": 7, "number": 7, "score": 7, "float": 0.5}
_WHOLE, _FRACTION = number(int, {}), number(float, {})


def shown_forms(asked: Asked) -> list[Form]:
    """The forms that a prompt has an example of."""
    forms: list[Form] = [partial(_like_example, example, asked) for example in asked.examples]
    forms += [partial(_marked, asked.markers, asked)] * bool(asked.markers)
    forms += [partial(_in_tags, asked.tags, asked)] * bool(asked.tags)
    forms += [partial(_fenced, language) for language in asked.fences if language != "json"]
    return forms


def parsed_forms(hints: Hints, asked: Asked) -> list[Form]:
    """The forms that the code can read, somewhere in the flow."""
    forms: list[Form] = [partial(_of_schema, schema) for schema in hints.schemas]
    forms += [_of_keys] * bool(hints.keys or asked.names_json) * bool(hints.reads_json)
    forms += [matching] * bool(hints.patterns)
    if labels := [(word.strip(), "") for word in hints.words if re.fullmatch(r"\s*\w[\w ]*:\s*", word)]:
        forms.append(partial(_marked, labels, asked))
    if fences := [word for word in hints.words if word.startswith("```")]:
        forms.append(partial(_fenced, max(fences, key=len)[3:].strip()))
    if tags := [word[1:-1] for word in hints.words if re.fullmatch(r"<\w+>", word)]:
        forms.append(partial(_in_tags, tags, asked))
    return forms


def in_form(forms: Sequence[Form], dice: Dice) -> str:
    """Text in one of the `forms`. One in three has a flaw, unless the model is careful."""
    make, flawed = dice.flavour(forms), dice.vary(9 if dice.is_careful else 3) == 2
    text = make(dice)
    if text.startswith(("{", "[")) and _wants_fence(dice.hints) and dice.vary(4) < 3:
        text = f"```json\n{text}\n```"
    return flawed_text(text, dice) if flawed else text


def _wants_fence(hints: Hints) -> bool:
    return any("```" in text for text in (*hints.words, *(pattern.pattern for pattern in hints.patterns)))


def _like_example(example: Any, asked: Asked, dice: Dice) -> str:
    if isinstance(example, dict) and isinstance(example.get("properties"), dict):
        try:
            return _dumped(arguments_for(example)(dice))
        except (Unfit, TypeError, AttributeError):  # It only looks like a JSON Schema.
            pass
    return _dumped(_filled(example, asked, dice))


def _filled(example: Any, asked: Asked, dice: Dice) -> Any:
    """A value of the example's shape and types."""
    match example:
        case dict():
            return {key: _filled(part, asked, dice) for key, part in example.items()}
        case list():
            shown = example or ["..."]
            count = dice.flavour((len(shown), len(shown), len(shown) + 1, 1, 3, 0))
            return [_filled(shown[place % len(shown)], asked, dice) for place in range(count)]
        case bool():
            return dice.flavour((example, not example))
        case int() | float() if dice.vary(2):
            return (_WHOLE if isinstance(example, int) else _FRACTION)(dice)
        case str():
            return _in_place_of(example, asked, dice)
    return example


def _in_place_of(shown: str, asked: Asked, dice: Dice) -> Any:
    """What a model puts where a prompt has `"yes|no"`, `<0-10>`, `bool`, `...` or a word."""
    bare = shown.strip("<>[]{}() ")
    if bare.lower() in ("bool", "boolean", "true/false", "true|false", "true or false"):
        return dice.flavour((True, False))
    if span := _RANGE.search(bare):
        low, high = (float(end) if "." in span[0] or span[2] == "1" else int(end) for end in span.groups())
        return dice.flavour((high, low, type(low)((low + high) / 2)))
    if bare.lower() in _NUMBERS:
        return _filled(_NUMBERS[bare.lower()], asked, dice)
    if _CASES.fullmatch(bare):
        return dice.flavour(re.split(r" ?[|/] ?|,? or |, ", bare))
    blank = is_placeholder(shown)
    words = (*asked.ids, *dice.hints.words, *asked.words)
    match dice.vary(4 if blank else 8):
        case 1 | 2 if words:
            return dice.flavour(words)
        case 3:
            return any_text(dice)
    return "text" if blank else shown


def _marked(markers: Sequence[tuple[str, str]], asked: Asked, dice: Dice) -> str:
    """A line for each marker, or for some that stand together, since a prompt may show several forms in a row."""
    start = dice.vary(len(markers)) if dice.vary(2) else 0
    some = markers[start : len(markers) - dice.vary(len(markers) - start)]
    return "\n".join(f"{label} {_said(shown, asked, dice)}" for label, shown in some)


def _said(shown: str, asked: Asked, dice: Dice) -> str:
    if dice.hints.reads_json and shown.startswith("{"):
        return _of_keys(dice)
    return str(_in_place_of(shown, asked, dice))


def _in_tags(tags: Sequence[str], asked: Asked, dice: Dice) -> str:
    some = tags if dice.vary(3) < 2 else [dice.flavour(tags)]
    return "\n".join(f"<{tag}>{_in_place_of('...', asked, dice)}</{tag}>" for tag in some)


def _fenced(language: str, dice: Dice) -> str:
    return f"```{language}\n{any_text(dice)}\n```"


def _of_schema(schema: type, dice: Dice) -> str:
    try:
        return _dumped(encode(schema, inventor(schema)(dice)))
    except (Unfit, CodecError):
        return "{}"


def _of_keys(dice: Dice) -> str:
    """The code shows which keys it wants, but neither their types nor which lies within which."""
    shape = dice.vary(4) if dice.hints.keys else 3
    return _dumped(["text", any_text(dice)] if shape == 3 else [_object(dice, 1)] if shape == 2 else _object(dice, 0))


def _object(dice: Dice, depth: int) -> dict[str, Any]:
    return {key: _guess(dice, depth) for key in dice.hints.keys}


def _guess(dice: Dice, depth: int) -> Any:
    match dice.vary(7 if depth else 9):
        case 1 | 2 | 3:
            return dice.flavour([word for word in dice.hints.words if word not in dice.hints.keys] or ["text"])
        case 4:
            return _WHOLE(dice)
        case 5:
            return ["text"]
        case 6:
            return dice.flavour((True, False))
        case 7:
            return [_object(dice, depth + 1)]
        case 8:
            return _object(dice, depth + 1)
    return "text"


def _dumped(data: Any) -> str:
    return json.dumps(data, ensure_ascii=False)
