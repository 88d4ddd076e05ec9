"""The JSON in a model's text, apart from its prose and its thinking aloud."""

import json
import re
from typing import Any

MAX_FALSE_STARTS = 64  # Each bracket in prose that opens no JSON may cost a pass over the rest of the reply.

_THOUGHT_BEGINS = r"<(?:think|thinking|thought)>|\[THINK\]"
_THOUGHT_ENDS = r"</(?:think|thinking|thought)>|\[/THINK\]"
_JSON_BEGINS = r"""\{\s*["}]|\[\s*(?:[-\d"{\[]|null|true|false|//|/\*)"""

_NEXT = re.compile(f"(?P<thought>{_THOUGHT_BEGINS})|(?P<end>{_THOUGHT_ENDS})|{_JSON_BEGINS}", re.IGNORECASE)
_END = re.compile(_THOUGHT_ENDS, re.IGNORECASE)
_NESTING = re.compile(
    rf'"(?:[^"\\\n]|\\.)*+"?|(?P<end>{_THOUGHT_ENDS})|(?P<open>[{{\[])|(?P<close>[}}\]])', re.IGNORECASE
)


def json_in(text: str) -> list[Any]:
    """The outermost objects and arrays in `text`. What is inside a broken one is only a part, and does not count.

    Nor does what is inside `<think>`. A chat template may open that tag, so a lone `</think>` voids all before it.
    """
    decoder, position, false_starts = json.JSONDecoder(strict=False), 0, 0
    found: list[Any] = []
    while mark := _NEXT.search(text, position):
        if mark["thought"]:
            end = _END.search(text, mark.end())
            position = end.end() if end else len(text)
        elif mark["end"]:
            found, position = [], mark.end()
        elif false_starts >= MAX_FALSE_STARTS:
            end = _END.search(text, mark.start())
            position = end.start() if end else len(text)
        else:
            try:
                data, position = decoder.raw_decode(text, mark.start())
                found.append(data)
            except json.JSONDecodeError as error:
                position, false_starts = _past_broken(text, mark, error.pos), false_starts + 1
            except (ValueError, RecursionError):
                false_starts = MAX_FALSE_STARTS
    return found


def _past_broken(text: str, start: re.Match[str], error_at: int) -> int:
    """Where a broken value ends. An array of objects that never closes runs to the end; an object, to its mistake."""
    depth = 0
    for mark in _NESTING.finditer(text, start.start()):
        if mark["end"]:
            return mark.start()
        depth += bool(mark["open"]) - bool(mark["close"])
        if depth == 0:
            return mark.end()
    is_array = start[0][0] == "[" and start[0][-1] in "{["
    return len(text) if is_array else max(error_at, start.end())
