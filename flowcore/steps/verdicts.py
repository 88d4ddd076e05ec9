"""Steps that pick one of a few words: classify, judge and intent_classifier.

`instructions` replaces the wording of the task. The labels and the rubric always reach the model.
"""

import math
import re
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from typing import Annotated, Any, Literal

import attrs

from flowcore.core import Effect, EffectError, FlowError, edition
from flowcore.effects import Chat, Extract
from flowcore.steps.replies import whole_text

PASS_FAIL = ("pass", "fail")


@attrs.frozen
class Classification:
    verdict: str
    confidence: float


@attrs.frozen
class Judgement:
    verdict: str
    score: float
    rationale: str


def classify(
    text: str, labels: Sequence[str], *, instructions: str | None = None, model: str | None = None
) -> Effect[Classification, Extract[Any]]:
    """The one of `labels` that fits `text`, as it is spelt there, and a confidence from 0 to 1."""
    labels = distinct_labels(labels)
    system = f"{instructions or 'Choose the label that best fits the text.'}\n\nLabels: {', '.join(labels)}"
    chosen = yield from Extract(_classification(labels), text, system=system, model=model)
    return Classification(chosen.verdict, chosen.confidence)


def judge(
    content: str, rubric: str, *, instructions: str | None = None, model: str | None = None
) -> Effect[Judgement, Extract[Any]]:
    """Grade `content` against `rubric`: "pass" or "fail", a score from 0 to 1, and why."""
    system = f"{instructions or 'Judge whether the text meets the rubric.'}\n\nRubric: {rubric}"
    graded = yield from Extract(_judgement(), content, system=system, model=model)
    return Judgement(graded.verdict, graded.score, graded.rationale)


def intent_classifier(
    message: str,
    routes: Sequence[str],
    *,
    prompt: str | None = None,
    default: str | None = None,
    model: str | None = None,
) -> Effect[str, Chat]:
    """The one of `routes` that the model names. A reply that is anything else gives `default`, or else fails."""
    routes = distinct_labels(routes, "routes", 1)
    system = f"{prompt or 'Say what the user wants.'}\n\nReply with only one of these: {', '.join(routes)}"
    # A model's reasoning counts against a limit on tokens, and would leave none for the route.
    reply = yield from Chat(
        message, system=system, model=model, temperature=0, max_tokens=None if edition() > 1 else 20
    )
    said = reply.text
    if edition() > 1:
        said = re.sub(r"(?s)\A(.*</think>|\s*<think>.*)", "", said)
        if reply.finish_reason == "length" and not said.strip():  # It never chose, so the default is no answer.
            whole_text(reply, "route")
    route = spelling(said, routes) or spelling(_bare(said).strip("\"'`*"), routes) or default
    if route is None:
        raise EffectError(
            f"The model named none of the routes ({', '.join(routes)}), but said {reply.text!r:.200}. "
            "Describe the routes in the prompt, or give a default.",
            kind="invalid_reply",
        )
    return route


def spelling(said: str, labels: Iterable[str]) -> str | None:
    """The label that `said` is, but for case, outer space and final dots."""
    return {_bare(label): label for label in labels}.get(_bare(said))


def distinct_labels(labels: Sequence[str], what: str = "labels", least: int = 2) -> tuple[str, ...]:
    """`labels`, if there are enough and a reply can tell them apart."""
    given = tuple(labels) if isinstance(labels, Iterable) and not isinstance(labels, str | set | frozenset) else ()
    if len(given) < least or not all(isinstance(label, str) and _bare(label) for label in given):
        raise FlowError(f"{what} takes a list of {least} or more words, not {labels!r:.200}.")
    seen: dict[str, str] = {}
    for label in given:
        if _bare(label) in seen:
            raise FlowError(f"The {what} {seen[_bare(label)]!r} and {label!r} read the same. Rename or remove one.")
        seen[_bare(label)] = label
    return tuple(map(str.__str__, given))


def _bare(text: str) -> str:
    return text.strip().rstrip(".").rstrip().casefold()


# The schemas list the labels and bound the scores, which grammars and simulations go by.
# Their validators let a model's "Spam." or 1.2 through as "spam" or 1.0, with no second call.


@lru_cache(64)
def _classification(labels: tuple[str, ...]) -> type[Any]:
    from pydantic import create_model

    return create_model("Classification", verdict=_one_of(labels), confidence=_share("How sure you are, from 0 to 1."))


@cache
def _judgement() -> type[Any]:
    from pydantic import Field, create_model

    rationale = Annotated[str, Field(description="Why, in a sentence or two.")]
    score = _share("How well it meets the rubric, from 0 to 1.")
    return create_model("Judgement", rationale=rationale, verdict=_one_of(PASS_FAIL), score=score)


def _one_of(labels: tuple[str, ...]) -> Any:
    from pydantic import BeforeValidator

    return Annotated[Literal[labels], BeforeValidator(lambda said: spelling(str(said), labels) or said)]


def _share(description: str) -> Any:
    from pydantic import BeforeValidator, Field

    bounds = Field(ge=0, le=1, description=description, json_schema_extra={"multipleOf": _Hundredths.multiple_of})
    return Annotated[float, bounds, _Hundredths(), BeforeValidator(_clamped)]


class _Hundredths:
    """For the schema alone: under a grammar with no last digit, a small model writes 1.000... until it is stopped."""

    multiple_of = 0.01


def _clamped(said: Any) -> float:
    number = float(said) if isinstance(said, str) else said
    if type(number) not in (int, float) or (type(number) is float and math.isnan(number)):
        raise ValueError("it must be a number from 0 to 1")
    return float(min(1, max(0, number)))
