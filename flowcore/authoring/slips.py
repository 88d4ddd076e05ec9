"""What is valid in a file, but is seldom what its author meant."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

from flowcore.authoring import grammar
from flowcore.authoring.building import Configured
from flowcore.authoring.document import YamlError
from flowcore.authoring.forms import Outline
from flowcore.authoring.routing import Way
from flowcore.authoring.state import Field

_FILLED = ("template", "system", "question")
_SENT_AS_WRITTEN = ("instructions", "rubric")
_DOUBLED = re.compile(r"(?<!\{)\{\{ *([^\W\d][\w.]*) *(?:\|[^{}]{0,80})?\}\}")
_PLACEHOLDER = re.compile(r"\{\{? *[^\W\d][\w.]*(?:![rsa])? *\}\}?")


def unfilled(node: Configured, fields: Mapping[str, object]) -> Iterator[YamlError]:
    """Text that looks like a placeholder, and is never filled in."""
    for key, item in node.item.entries.items() if node.kind in grammar.KINDS else ():
        text = item.value if isinstance(item.value, str) else ""
        for found in _DOUBLED.finditer(text) if key in _FILLED else ():
            if found[1] in fields or " " in found[0]:
                name = found[1].removeprefix("state.")
                yield item.mistake(f"{found[0]:.80} is not filled in. A placeholder has single braces: {{{name}}}.")
        if key in _SENT_AS_WRITTEN and (placeholder := _PLACEHOLDER.search(text)):
            instead = "Use `system`" if node.kind == "agent" else "Fill it in a template node, and give that as `input`"
            yield item.mistake(f"{placeholder[0]:.80} is not filled in: `{key}` is sent as it is written. {instead}.")


def inputs(nodes: Sequence[Configured], declared: Mapping[str, Field], reads: Iterable[str]) -> tuple[str, ...]:
    """The fields that stay empty unless a run is given them. One that a node writes is meant to start empty."""
    if any(node.kind not in grammar.KINDS for node in nodes):  # Such a node may write any field.
        return ()
    unwritten = declared.keys() - {name for node in nodes for name in node.outputs(declared)}
    return tuple(name for name in dict.fromkeys(reads) if name in unwritten and declared[name].starts_empty)


def falls(outline: Outline, places: Mapping[str, tuple[str, list[Way]]]) -> Iterator[YamlError]:
    """Two targets of one node's routes, where the first goes on into the second only because that comes next."""
    names = list(outline.nodes)
    position = {name: at for at, name in enumerate(names)}

    def is_routed(way: Way) -> bool:
        return way.rank[1] < len(outline.rules)

    reach = list(range(len(names)))  # The last node that each one comes to with no route.
    for at in reversed(range(len(names) - 1)):
        if names[at] in places and not is_routed(places[names[at]][1][-1]):
            reach[at] = reach[at + 1]
    for name in filter(places.__contains__, names):
        targets = {position[way.target] for way in places[name][1] if is_routed(way) and way.target in position}
        for first, second in pairwise(sorted(targets)):
            if reach[first] >= second and not first <= position[name] < second:
                last, other = names[second - 1], names[second]
                fix = f"a rule that halts after {last!r}" if outline.is_ir else f"`{last}: done` to `routes`"
                yield outline.nodes[last].at.mistake(
                    f"{name!r} goes to {names[first]!r} or to {other!r}, but {last!r} then runs on into {other!r}, "
                    f"the next node. Add {fix}, or if that is meant, a route from it to {other!r}."
                )
