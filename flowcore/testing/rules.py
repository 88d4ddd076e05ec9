"""Rules that many applications have, ready for `invariant=`. Each is a function of a `Run`, which asserts."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

from flowcore.core import FlowError, Request, did_you_mean
from flowcore.core.machine import Outcome
from flowcore.core.values import canonical, state_type
from flowcore.effects import CallTool, Chat, Extract, Hit, Search, Tool
from flowcore.runtime import Run

Rule: TypeAlias = Callable[[Run[Any]], None]

_PROMPTS = (Chat.request_tag, Extract.request_tag)
_OPENING = 20  # characters of a passage that must be in a prompt, which may cut it


def never_empty(*fields: str) -> Rule:
    """In a run that is done, none of these fields is None, blank text or an empty collection."""
    if not fields or not all(isinstance(field, str) for field in fields):
        raise FlowError(f"never_empty takes the names of fields, as in never_empty('answer'), not {fields!r}.")

    def rule(run: Run[Any]) -> None:
        for field in fields:
            value = _field(run, field)
            value = value.strip() if isinstance(value, str) else value
            if run.status == "done" and (value is None or (hasattr(value, "__len__") and not len(value))):
                raise AssertionError(f"the run is done, and {field!r} is empty.")

    return rule


def cites_only_hits(field: str) -> Rule:
    """In a run that is done, a field cites only what a `Search` found.

    The field holds hits, or their ids or URLs, or numbers that count them from 1, or text with marks such as `[2]`.
    """

    def rule(run: Run[Any]) -> None:
        cited, hits = _field(run, field), [hit for _, hit in _hits(run)]
        if isinstance(cited, str):
            cited = map(int, re.findall(r"\[(\d{1,9})\]", cited))
        known = [*range(1, len(hits) + 1), *(hit[key] for hit in hits for key in ("id", "url") if hit.get(key))]
        for citation in (cited or ()) if run.status == "done" else ():
            if (name := citation.id if isinstance(citation, Hit) else citation) not in known:
                raise AssertionError(f"{field!r} cites {name!r}, which is not among the {len(hits)} hits.")

    return rule


def at_most_once(what: Tool | type[Request[Any]]) -> Rule:
    """A tool, or a class of request, takes effect at most once in a run. A call that is in doubt counts."""
    if not (isinstance(what, Tool) or (isinstance(what, type) and issubclass(what, Request))):
        raise FlowError(f"at_most_once takes a tool or a class of request, not {what!r}.")
    name = what.name if isinstance(what, Tool) else what.request_tag

    def rule(run: Run[Any]) -> None:
        made = [
            effect.address
            for effect in run.recording.stored.effects
            if name in (effect.kind, name_of_effect(effect))
            and effect.source != "retry"
            and (effect.error is None or effect.error.in_doubt)
        ]
        if len(made) > 1:
            raise AssertionError(f"{name} may have taken effect {len(made)} times, at {made[0]!r} and {made[1]!r}.")

    return rule


def hits_reach_prompt() -> Rule:
    """In a run that is done, some text of what each `Search` found is in a later prompt. It may be cut."""

    def rule(run: Run[Any]) -> None:
        effects = run.recording.stored.effects
        found: dict[int, list[str]] = {}
        for place, hit in _hits(run):
            if opening := _letters(hit["text"])[:_OPENING]:
                found.setdefault(place, []).append(opening)
        prompts = [(place, _letters(_prompt(made))) for place, made in enumerate(effects) if made.kind in _PROMPTS]
        for searched, openings in found.items() if run.status == "done" else ():
            if not any(opening in text for place, text in prompts if place > searched for opening in openings):
                raise AssertionError(f"nothing that {effects[searched].address!r} found is in a later prompt.")

    return rule


def prompts_within(characters: int) -> Rule:
    """No prompt, with its system text, is longer than this. A token is about four characters."""
    if type(characters) is not int or characters < 1:
        raise FlowError(f"prompts_within takes a number of characters, 1 or more, not {characters!r}.")

    def rule(run: Run[Any]) -> None:
        for effect in run.recording.stored.effects:
            if effect.kind in _PROMPTS and (size := len(_prompt(effect))) > characters:
                raise AssertionError(f"the prompt at {effect.address!r} has {size:,} characters, over {characters:,}.")

    return rule


def no_swallowed_faults() -> Rule:
    """A run that is done has made up for each fault by another try, or tells of it: in its state, or in a request."""

    def rule(run: Run[Any]) -> None:
        for fault in swallowed_faults(run):
            raise AssertionError(f"{fault.address!r} failed, and the run ended done with no word of it.")

    return rule


def swallowed_faults(run: Run[Any]) -> Iterator[Outcome]:
    if run.status != "done":
        return
    effects = run.recording.stored.effects
    for place, fault in enumerate(effects):
        if fault.error is None or fault.cancelled or fault.error.kind == "cancelled":
            continue
        later = effects[place + 1 :]
        if not any(_makes_up_for(fault, made) for made in later):
            told = canonical([list(run.recording.stored.last_state.values()), [made.request for made in later]])
            if json.dumps(fault.error.message)[1:-1] not in told and f'"{fault.error.kind}' not in told:
                yield fault


def _makes_up_for(fault: Outcome, later: Outcome) -> bool:
    """Another try asks the same of anyone, or is made where the fault was, in a later round or attempt.

    If that fails too, it is the one that must be told of.
    """
    if later.kind != fault.kind:
        return False
    places = {re.sub(r"(round|attempt):[^/]*/|#\d+$", "", made.address) for made in (fault, later)}
    first, second = (_prompt(made) if made.kind in _PROMPTS else made.request for made in (fault, later))
    return (len(places) == 1 and name_of_effect(fault) == name_of_effect(later)) or first == second


def name_of_effect(effect: Outcome) -> str:
    """The tool's name, or else the kind of request."""
    return str(effect.request["name"]) if effect.kind == CallTool.request_tag else effect.kind


def _field(run: Run[Any], key: str) -> Any:
    slots = state_type(type(run.last_state)).slots
    if key not in slots:
        raise FlowError(f"A rule names {key!r}, which the state does not have. {did_you_mean(key, slots)}")
    return getattr(run.last_state, slots[key].name)


def _hits(run: Run[Any]) -> Iterator[tuple[int, Mapping[str, Any]]]:
    """Each hit that a node was given, with the place of its search among the effects."""
    for place, effect in enumerate(run.recording.stored.effects):
        if effect.kind == Search.request_tag and not effect.cancelled and effect.source != "retry":
            yield from ((place, hit) for hit in effect.reply or ())


def _prompt(effect: Outcome) -> str:
    prompt = effect.request["prompt"]
    contents = [prompt] if isinstance(prompt, str) else [message["content"] for message in prompt]
    parts = (part for content in contents for part in (content if isinstance(content, list) else [content]))
    return (effect.request.get("system") or "") + "".join(part for part in parts if isinstance(part, str))


def _letters(text: str) -> str:
    """What is left of text however it is quoted, escaped or wrapped."""
    return re.sub(r"\\u[0-9a-f]{4}|\\[nrt]|&#?\w{1,8};|\[\d+\]|[^A-Za-z]", "", text)
