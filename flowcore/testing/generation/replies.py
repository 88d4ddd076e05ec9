"""Inventing replies and faults. A reply is valid for its request, and as awkward as real ones are."""

import json
from collections.abc import Mapping
from typing import Any
from zlib import crc32

import attrs

from flowcore.core import EffectError, Request, Usage
from flowcore.effects import Chat, Embed, Extract, Fact, Hit, Neighbours, Reply, Rerank, Search, ToolCall
from flowcore.testing.analysis.hints import Hints
from flowcore.testing.generation.arguments import arguments_for
from flowcore.testing.generation.dice import Dice, Inventor
from flowcore.testing.generation.flaws import flawed_data, flawed_text
from flowcore.testing.generation.forms import in_form, parsed_forms, shown_forms
from flowcore.testing.generation.prompts import Asked, asked_by
from flowcore.testing.generation.scalars import LONG_TEXT, Unfit, any_text
from flowcore.testing.generation.values import inventor

_MOST_CALLS, _MOST_HITS = 3, 8
_CUT_SHORT = (("It was cut sh", "length"), ('{"see": "[9] and [', "length"), ("", "length"), ("", "content_filter"))
_USAGE = Usage(10, 5)
_SCORES = (1.0, 0.5, 0.0, -2.5, 17.0)

_PASSAGES = (
    Hit("a", "A passage.", 1.0),
    Hit("b", "Another passage.", 0.5, "A title", "https://example.org/b", "web", {"page": 3}),
    Hit("c", "Another passage.", 0.5, "A title"),
    Hit("notes/é 漢.md#2", 'Cites [7], has {braces}, "quotes" and <i>tags</i>.\n', 17.0, "İß 🙂", source_type="book"),
    Hit("e", "", 0.0),
    Hit("f", LONG_TEXT, -2.5),
)


def reply_to(request: Request[Any], address: str, dice: Dice) -> Any:
    """Raises `Unfit`."""
    match request:
        case Chat():
            return _chat(request, address, dice)
        case Extract() if not dice.is_restless:
            return _knowing(asked_by(request.messages), inventor(request.reply_type()), dice)
        case Search():
            return _hits(request, dice)
        case Embed():
            return tuple(map(_vector, request.texts))
        case Rerank():
            return tuple(dice.flavour(_SCORES) for _ in request.hits)
        case Neighbours():
            return _facts(request, dice)
    if request.reply_type() is str and dice.hints.reads_json and dice.vary(3) == 2:
        return in_form(parsed_forms(dice.hints, asked_by(())) or [any_text], dice)
    return inventor(request.reply_type())(dice)


def lengthened(request: Request[Any], reply: Any, hints: Hints) -> Any:
    """In place of a search's hits or a tool's text, as much as real ones can be. What may end a loop stays."""
    if isinstance(request, Search):
        name = f"{crc32(ascii(request.query).encode()):08x}"
        pages = (Hit(f"{name}-{rank}", LONG_TEXT, 1 / rank) for rank in range(1, min(request.k, _MOST_HITS) + 1))
        return tuple(_matching(page, request.where) for page in pages) if reply else reply
    return reply if not reply or reply in hints.words else LONG_TEXT


def _knowing(asked: Asked, invent: Inventor, dice: Dice) -> Any:
    """What `invent` makes when the words and ids of a prompt are among its hints."""
    hints = dice.hints
    dice.hints = attrs.evolve(hints, words=(*hints.words, *asked.ids, *asked.words))
    try:
        return invent(dice)
    finally:
        dice.hints = hints


def fault_of(request: Request[Any], dice: Dice) -> EffectError:
    """One of the ways in which `request` can fail."""
    if not request.is_safe() and dice.maybe(50):
        return EffectError("The line dropped after it was sent.", kind="connection", transient=True, in_doubt=True)
    if dice.maybe(35):
        kinds = ("truncated", "invalid_reply") if isinstance(request, Extract) else ()
        return EffectError("The service refused.", kind=dice.flavour(("bad_request", "auth", *kinds)))
    kind, wait = dice.flavour((("server", None), ("rate_limit", 2.0), ("connection", None)))
    return EffectError("The service is down.", kind=kind, transient=True, in_doubt=False, retry_after=wait)


def spoiled(reply: Reply, dice: Dice) -> Reply:
    """`reply`, with a mistake that models make in its first tool call."""
    call, *rest = reply.tool_calls
    mistakes: tuple[dict[str, Any], ...] = ({"arguments": '{"cut'}, {"arguments": {"made_up": 1}}, {"name": "made_up"})
    mistake = dice.among(mistakes)
    if mistake is mistakes[1] and isinstance(call.arguments, Mapping) and dice.vary(3):
        flawed = flawed_data(dict(call.arguments), dice)
        mistake = {"arguments": flawed if isinstance(flawed, dict) else json.dumps(flawed)}
    return attrs.evolve(reply, tool_calls=(attrs.evolve(call, **mistake), *rest))


def _chat(request: Chat, address: str, dice: Dice) -> Reply:
    choice = request.tool_choice or "auto"
    if request.tools and choice != "none" and (choice != "auto" or dice.maybe(55)):
        calls = [_call(request, f"{address}0", dice)]
        while len(calls) < _MOST_CALLS and dice.maybe(45 if len(calls) == 1 else 30):
            calls.append(_call(request, f"{address}{len(calls)}", dice))
        return Reply(dice.flavour(("", "Let me see.")), tuple(calls), _USAGE, "tool_calls")
    asked = asked_by(request.messages)
    shown, parsed = shown_forms(asked), parsed_forms(dice.hints, asked)
    # Where the prompt shows a form, two replies in three are in one. Where only the code does, one in two is.
    # A loop's exit is more often a word, which must not be crowded out.
    in_forms = 0 if not (shown or parsed) else 3 if dice.is_restless else 18 if shown else 9
    match dice.vary(9 + in_forms * (6 if dice.is_careful else 1)):
        case 5 | 6 if asked.words:
            word = dice.flavour(asked.words)
            text = f"{word} text" if word.endswith(":") else word
            return Reply(flawed_text(text, dice) if dice.vary(4) == 3 else text, usage=_USAGE)
        case 7 | 8:
            text, why = dice.flavour(_CUT_SHORT)
            return Reply(text, usage=_USAGE, finish_reason=why)
        case case if case >= 9:
            forms = parsed if case % 6 == 5 and not dice.is_careful else shown
            return Reply(in_form(forms or parsed or shown, dice), usage=_USAGE)
    return Reply(any_text(dice), usage=_USAGE)


def _call(request: Chat, place: str, dice: Dice) -> ToolCall:
    """Its id goes by its place, so that it is the same whoever finishes first."""
    tool = dice.among([tool for tool in request.tools if tool.name == request.tool_choice] or request.tools)
    try:
        arguments = arguments_for(tool.parameters)(dice)
    except Unfit as error:
        raise error.under(f"tool_calls[{tool.name}]") from None
    return ToolCall(f"call_{crc32(ascii(place).encode()):08x}", tool.name, arguments)


def _hits(request: Search, dice: Dice) -> tuple[Hit, ...]:
    """From a handful of passages, so that hits repeat, in one reply and across replies."""
    hits: list[Hit] = []
    more = request.k > 0 and dice.maybe(75)
    while more:
        hits.append(_matching(dice.flavour(_PASSAGES), request.where))
        more = len(hits) < min(request.k, _MOST_HITS) and dice.vary(3) > 0
    return tuple(sorted(hits, key=lambda hit: -hit.score))


def _matching(hit: Hit, where: Mapping[str, Any] | None) -> Hit:
    if not where:
        return hit
    wanted = {key: value[0] if isinstance(value, list | tuple) and value else value for key, value in where.items()}
    own = {key: wanted.pop(key) for key in ("title", "url", "source_type") if isinstance(wanted.get(key), str)}
    return attrs.evolve(hit, metadata={**hit.metadata, **wanted}, **own)


def _vector(text: str) -> tuple[float, ...]:
    """The same for the same text, and zero for none."""
    return tuple(byte / 128 - 1 if text else 0.0 for byte in crc32(ascii(text).encode()).to_bytes(4))


def _facts(request: Neighbours, dice: Dice) -> tuple[Fact, ...]:
    facts: list[Fact] = []
    more = bool(request.concepts) and request.k > 0 and dice.maybe(70)
    while more:
        ends = (dice.flavour(request.concepts), dice.flavour(("another concept", *request.concepts)))
        source, target = dice.flavour((ends, ends[::-1]))
        facts.append(Fact(source, dice.flavour(request.relations or ("relates to", "is a")), target))
        more = len(facts) < min(request.k, _MOST_HITS) and dice.vary(2) == 1
    return tuple(dict.fromkeys(facts))
