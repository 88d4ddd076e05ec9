"""The two forms of a file, read into one outline."""

import re
from pathlib import Path

import attrs

from flowcore.authoring import state
from flowcore.authoring.document import Item
from flowcore.authoring.grammar import UNSUPPORTED_ACTIONS, UNSUPPORTED_KEYS, AuthoringForm, IrForm, Lm
from flowcore.authoring.reading import read

_QUOTED = r'"((?:[^"\\]|\\.)*+)"'
_NODE = re.compile(r'\s*+(?:\?[\w-]++\s*+<-\s*+)?\(\s*+node-id\s*+\(\s*+id\s++("?)([^\s()"]++)\1\s*+\)\s*+\)')
_VALUE = re.compile(rf"\s*+(?:\?[\w-]++\s*+<-\s*+)?\(\s*+(\w++)\s*+\(\s*+value\s*+{_QUOTED}\s*+\)\s*+\)", re.DOTALL)
_INITIAL = re.compile(r"\s*+(?:\?[\w-]++\s*+<-\s*+)?\(\s*+initial-fact\s*+\)\s*+")


@attrs.frozen
class Declared:
    """A node as the file gives it. `at` is its name."""

    at: Item
    kind: Item
    config: Item


@attrs.frozen(kw_only=True)
class Rule:
    """After `node`, or any if that is None, go to `target`, or halt if that is None, if each field has its value.

    An `initial` rule holds only after the first node's first visit. One that is `idle` has no action.
    """

    node: Item | None = None
    tests: tuple[tuple[Item, Item], ...] = ()
    initial: bool = False
    idle: bool = False
    target: Item | None = None


@attrs.frozen
class Outline:
    id: str
    fields: dict[str, state.Field]
    nodes: dict[str, Declared]
    rules: list[Rule]
    lm: Lm | None
    is_ir: bool


def outline(root: Item, allow_import: bool) -> Outline:
    if "edges" in root.entries:
        instead = "`rules`" if "ir_version" in root.entries else "`routes`, as in {sort: {spam: done, mail: digest}}"
        raise root.keys["edges"].mistake(f"The file takes no key 'edges'. Say what follows a node under {instead}.")
    return _ir(root, allow_import) if "ir_version" in root.entries else _authoring(root)


def _authoring(root: Item) -> Outline:
    if root["nodes"].members:
        raise root["nodes"].mistake(
            "`nodes` is a list only in the IR form. Add ir_version, or write `name: {kind: ...}`."
        )
    form: AuthoringForm = read(AuthoringForm, root, "the file")
    state.check_type_names(root["state"])
    fields, nodes = state.declared(root["state"]), {}
    for name, item in root["nodes"].entries.items():
        at = root["nodes"].keys[name]
        if name == "done":
            raise at.mistake("A route to 'done' ends the run, so no node can have that name. Rename it.")
        if item["kind"].is_null:
            raise at.mistake(f"The node {name!r:.80} needs a kind, as in {{kind: summarize}}.")
        nodes[name] = Declared(at, item["kind"], attrs.evolve(_without(item, "kind"), line=at.line))
    routes = root["routes"]
    rules = [rule for name, item in routes.entries.items() for rule in _routes(routes.keys[name], item, fields)]
    return Outline(form.id or Path(root.path).stem, fields, nodes, rules, form.lm, is_ir=False)


def _routes(node: Item, route: Item, fields: dict[str, state.Field]) -> list[Rule]:
    def target(item: Item) -> Item | None:
        return None if read(str, item, "a route's target") == "done" else item

    if not route.entries:
        return [Rule(node=node, target=target(route))]
    if not ("verdict" in fields and fields["verdict"].route):
        raise node.mistake("This route tests the verdict. Allow that under `state`, with `verdict: {route: true}`.")
    verdict = attrs.evolve(node, value="verdict")
    return [
        Rule(node=node, tests=((verdict, route.keys[value]),), target=target(item))
        for value, item in route.entries.items()
    ]


def _ir(root: Item, allow_import: bool) -> Outline:
    root = _supported(root)
    form: IrForm = read(IrForm, root, "the file")
    _check_unique(root["nodes"], "node")
    _check_unique(root["rules"], "rule")
    nodes = {
        str(item["id"].value): Declared(item["id"], item["kind"], item["config"]) for item in root["nodes"].members
    }
    rules = [rule for item in root["rules"].members for rule in _rules(item)]
    if form.state_class and form.state_schema:
        raise root["state_class"].mistake("Give state_schema or state_class, not both.")
    fields = (
        state.imported(root["state_class"], allow_import) if form.state_class else state.declared(root["state_schema"])
    )
    return Outline(form.id, fields, nodes, rules, form.lm, is_ir=True)


def _supported(root: Item) -> Item:
    """`root` without the keys that only Stargraph knows, which must be empty: to skip one would change the flow."""
    for action in (action for rule in root["rules"].members for action in rule["then"].members):
        if (kind := action["kind"]).value in UNSUPPORTED_ACTIONS:
            raise kind.mistake(
                f"The action {kind.value!r} is not supported. Use goto or halt, or write the flow in Python."
            )
    if nodes := [_emptied(node, "spec") for node in root["nodes"].members]:
        root = attrs.evolve(root, value=root.entries | {"nodes": attrs.evolve(root["nodes"], value=nodes)})
    return _emptied(root, *UNSUPPORTED_KEYS)


def _emptied(item: Item, *keys: str) -> Item:
    for key in keys:
        if item[key].data():
            raise item.keys[key].mistake(f"The key {key!r} is not supported. Remove it, or write the flow in Python.")
    return _without(item, *keys) if item.entries else item


def _without(item: Item, *keys: str) -> Item:
    return attrs.evolve(item, value={key: entry for key, entry in item.entries.items() if key not in keys})


def _check_unique(listed: Item, what: str) -> None:
    first: dict[object, int] = {}
    for id in (item["id"] for item in listed.members):
        if id.value in first:
            raise id.mistake(
                f"The {what} {id.value!r:.80} is given twice, first on line {first[id.value]}. Rename one."
            )
        first[id.value] = id.line


def _rules(item: Item) -> list[Rule]:
    """One for each action, or else an idle one, whose names are checked all the same."""
    condition, rules = _condition(item["when"]), []
    for action in item["then"].members:
        goes = action["kind"].value == "goto"
        if goes == action["target"].is_null or (goes and not action["reason"].is_null):
            raise action.mistake("An action is {kind: goto, target: NODE} or {kind: halt, reason: TEXT}.")
        rules.append(attrs.evolve(condition, target=action["target"] if goes else None))
    return rules or [attrs.evolve(condition, idle=True)]


def _condition(when: Item) -> Rule:
    if isinstance(when.value, str):
        return _clips(when, when.value)
    if not when.entries:
        raise when.mistake("`when` takes a node, fields or both, as in {node: grade, verdict: pass}.")
    for key, value in when.entries.items():
        if not isinstance(value.value, str):
            raise value.mistake(f"`when` compares {key!r:.80} with one word or number. For more, write more rules.")
    tests = tuple((when.keys[key], value) for key, value in when.entries.items() if key != "node")
    return Rule(node=when.entries.get("node"), tests=tests)


def _clips(when: Item, text: str) -> Rule:
    def word(value: str) -> Item:
        return Item(value, when.path, when.line)

    if _INITIAL.fullmatch(text):
        return Rule(initial=True)
    node, tests, at = None, [], 0
    while True:
        if node is None and (found := _NODE.match(text, at)):
            node = word(found[2])
        elif found := _VALUE.match(text, at):
            tests.append((word(found[1]), word(re.sub(r"(?s)\\(.)", r"\1", found[2]))))
        else:
            break
        at = found.end()
    if node is None or text[at:].strip():
        raise when.mistake(
            'Of CLIPS, only (initial-fact) and (node-id (id NODE)) (FIELD (value "TEXT")) are supported. '
            "Write this as a mapping, such as {node: grade, verdict: pass}."
        )
    return Rule(node=node, tests=tuple(tests))
