"""What to do differently when a server refuses a request over something that the reply can do without.

No list of which model takes what would stay true for long, so the server's own complaint decides.
"""

import json
import re
from collections.abc import Callable, Hashable
from typing import Any

import attrs

from flowcore.handlers.models.content import sendable
from flowcore.handlers.models.exchange import Ask

_REFUSED = (
    r"(?=.*(unsupported|not support|n't support|deprecated|unavailable|not enabled|not permitted|not allowed|unknown"
    r"|unrecognized|unexpected|forbidden))"
)
_PLAINER_EFFORTS = {"none": "low", "minimal": "low", "xhigh": "high", "max": "high"}


def _unchanged(ask: Ask) -> Ask:
    return ask


def _without_reasoning(ask: Ask) -> Ask:
    return ask.addressed_to("nobody")


def _reasoned(ask: Ask) -> bool:
    return any(message.reasoning for message in ask.messages)


def _schema_of(ask: Ask) -> str:
    return json.dumps(sendable(ask.schema))


@attrs.frozen
class Workaround:
    """It is for requests of which `applies` holds, and whose refusal matches `complaint`.

    It may `change` the request, or else a format looks for its name in `Ask.workarounds`. Once it has worked, it is
    used at once for every request of the same `scope`. One with no scope is never remembered.
    """

    name: str
    complaint: str
    applies: Callable[[Ask], object] = lambda ask: True
    change: Callable[[Ask], Ask] = _unchanged
    scope: Callable[[Ask], Hashable] | None = lambda ask: ()


WORKAROUNDS = (
    Workaround(
        "no_temperature",
        rf"({_REFUSED}|(?=.*\bonly\b)).*temperature",
        lambda ask: ask.temperature is not None,
        lambda ask: attrs.evolve(ask, temperature=None),
        lambda ask: ask.effort,  # Some models take one only while they do not reason.
    ),
    Workaround(
        "no_schema",
        rf"({_REFUSED}|(?=.*invalid schema))"
        r".*(response_format|output_config(?!\.effort)|text\.format|json.schema|json mode)"
        r"|.*(schemas? contains? too many|schema is too complex|grammar is too large|too many states)",
        lambda ask: ask.schema is not None,
        lambda ask: attrs.evolve(ask, schema=None),  # The prompt has it too.
        _schema_of,
    ),
    Workaround("other_limit_name", rf"{_REFUSED}.*max_(completion_)?tokens", lambda ask: ask.max_tokens),
    Workaround(
        "least_limit",
        r".*max_output_tokens.*minimum",
        lambda ask: ask.max_tokens and ask.max_tokens < 16,
        lambda ask: attrs.evolve(ask, max_tokens=16),
    ),
    Workaround("no_stream_options", rf"{_REFUSED}.*stream_options"),
    Workaround("no_caching", rf"{_REFUSED}.*(cache_control|prompt caching)"),
    Workaround("no_encrypted_reasoning", r".*encrypted content is not supported|.*'include'"),
    Workaround("no_summary", r".*reasoning[. ]summar", lambda ask: ask.effort),
    # Another provider, or an earlier release, made a call in this conversation, so it has no reasoning to send back.
    Workaround("blank_reasoning", r".*reasoning_content.*(passed back|missing)|.*missing.*reasoning_content"),
    Workaround("placeholder_signature", r".*missing.*thought.signature"),
    Workaround(
        "no_reasoning",
        rf"{_REFUSED}(.*reasoning_(content|details)|(?=.*(messages|assistant)).*reasoning)",
        _reasoned,
        _without_reasoning,
    ),
    # A signature stops being valid when the conversation before it is edited, or under another account's key.
    Workaround(
        "stale_reasoning",
        r".*(signature|different conversation|encrypted.content|thinking.{0,40}block|type 'reasoning')",
        _reasoned,
        _without_reasoning,
        None,
    ),
    # These come last, since a complaint about reasoning that was sent back has their words too.
    Workaround(
        "plainer_effort",
        rf"({_REFUSED}|(?=.*(invalid|must be|should be))).*(effort|thinking|budget)",
        lambda ask: ask.effort in _PLAINER_EFFORTS,
        lambda ask: attrs.evolve(ask, effort=_PLAINER_EFFORTS[str(ask.effort)]),  # type: ignore[arg-type]
        lambda ask: ask.effort,
    ),
    Workaround(
        "no_effort",
        rf"{_REFUSED}.*(effort|thinking|'reasoning')",
        lambda ask: ask.effort,
        lambda ask: attrs.evolve(ask, effort=None),
        lambda ask: ask.effort,
    ),
)


@attrs.define
class Workarounds:
    """What one model has turned out to need."""

    _learnt: set[tuple[str, Any]] = attrs.field(factory=set)

    def known(self, ask: Ask) -> Ask:
        """`ask`, with all that has helped such a request before."""
        changed = ask
        for workaround in WORKAROUNDS if self._learnt else ():
            if workaround.scope and workaround.applies(changed) and _key(workaround, ask) in self._learnt:
                changed = _applied(workaround, changed)
        return changed

    def learn(self, ask: Ask, answered: Ask) -> None:
        """Remember what turned `ask` into a request that was `answered`."""
        self._learnt |= {_key(used, ask) for used in WORKAROUNDS if used.scope and used.name in answered.workarounds}


def worked_around(ask: Ask, complaint: str) -> Ask | None:
    """The changed request that a server's `complaint` suggests, if any. No workaround is tried twice."""
    for workaround in WORKAROUNDS:
        untried = workaround.name not in ask.workarounds and workaround.applies(ask)
        if untried and re.match(workaround.complaint, complaint, re.IGNORECASE):
            return _applied(workaround, ask)
    return None


def _key(workaround: Workaround, ask: Ask) -> tuple[str, Any]:
    return workaround.name, workaround.scope and workaround.scope(ask)


def _applied(workaround: Workaround, ask: Ask) -> Ask:
    return attrs.evolve(workaround.change(ask), workarounds=ask.workarounds | {workaround.name})
