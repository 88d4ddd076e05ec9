"""A thread's turns as a conversation. No state's class is at hand, so messages are known by their shape."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from flowcore.core.values import canonical, untagged
from flowcore.journal import Recording
from flowcore.viewer import wording
from flowcore.viewer.pool import Pool
from flowcore.viewer.story import caught_in, story_of

_EMPTY: tuple[Any, ...] = ("", None, [], {})


def turn_of(recording: Recording, earlier: Recording | None, pool: Pool) -> dict[str, Any]:
    """What a turn was given, and what it added. A flow that holds no messages shows the fields that it wrote."""
    started, ended = recording.started, recording.ended
    first, last = started.input, recording.stored.last_state
    writes = {write.field: write for write in started.patch or ()}
    given = {field: write.value for field, write in writes.items()}
    if started.patch is None:
        given = {field: value for field, value in first.items() if value not in _EMPTY}
    field = next((name for name in ("messages", *last) if _messages(given.get(name) or last.get(name))), None)
    messages, written = [], {}
    if field is None:
        written = {name: value for name, value in last.items() if canonical(value) != canonical(first.get(name))}
    else:
        messages = _messages(given.pop(field, None))
        was_added = field in writes and not writes[field].replace and started.reducers.get(field) != "overwrite"
        if earlier is not None and not was_added:
            messages = _beyond(messages, _messages(earlier.stored.last_state.get(field)))
        messages = [*messages, *_beyond(_messages(last.get(field)), _messages(first.get(field)))]
        given = given if started.patch is not None else {}  # The rest of a whole state is its settings.
    error = ended.error if ended else None
    return {
        "messages": pool.add(messages) if messages else None,
        "given": pool.add(given) if given else None,
        "written": pool.add(written) if written else None,
        "error": wording.raised(error) if error and recording.status == "failed" else None,
        "partial": _partial(recording) if error else "",
        "replaces": started.replaces,
        "caught": len(list(caught_in(story_of(recording), error))),
    }


def _messages(value: Any) -> list[Any]:
    items = value if isinstance(value, list) else [value]
    ends = untagged([*items[:1], *items[-1:]])
    are_messages = all(isinstance(item, Mapping) for item in items) and all(_has_role(item) for item in ends)
    return items if are_messages else []


def _has_role(item: Any) -> bool:
    return isinstance(item, Mapping) and "role" in item


def _beyond(messages: list[Any], known: list[Any]) -> list[Any]:
    """The `messages` that are not among the `known` ones, of which a flow may have dropped or summed up some."""
    if messages[: len(known)] == known:
        return messages[len(known) :]
    left, new = Counter(map(canonical, known)), []
    for message in messages:
        left[key := canonical(message)] -= 1
        if left[key] < 0:
            new.append(message)
    return new


def _partial(recording: Recording) -> str:
    """The text that had arrived of the reply that was under way when the run stopped."""
    last = next((made for made in reversed(recording.stored.effects) if made.kind == "Chat"), None)
    return last.error.partial if last and last.error else ""
