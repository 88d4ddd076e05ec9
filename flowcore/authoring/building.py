"""A file's nodes: what each writes, and then, once the state is known, the node itself."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from string import Formatter
from typing import Any, get_type_hints

import attrs

from flowcore.authoring import grammar, state, talking
from flowcore.authoring.document import Item
from flowcore.authoring.forms import Declared
from flowcore.authoring.reading import nearest, options, read
from flowcore.authoring.servers import Model, node_model
from flowcore.authoring.stores import Source
from flowcore.core import EffectError, Node, Patch, node
from flowcore.core.values import Field
from flowcore.effects import Tool
from flowcore.effects.std import versioned
from flowcore.nodes import registry
from flowcore.retrieval.store import StoreError, conditions
from flowcore.steps.templates import placeholders, template
from flowcore.steps.verdicts import PASS_FAIL, distinct_labels


@attrs.frozen
class Configured:
    """A node whose config is valid in itself. That of a kind from another package is its factory's keywords."""

    kind: str
    config: Any
    item: Item
    name: str

    def outputs(self, declared: Mapping[str, state.Field]) -> Mapping[str, type]:
        """The type of each field that it writes. A score is text, unless the file has `declared` it a float."""
        match self.config:
            case grammar.Classify():
                return {"verdict": str, "confidence": state.score_type(declared.get("confidence"))}
            case grammar.Judge():
                return {"verdict": str, "score": state.score_type(declared.get("score")), "rationale": str}
            case grammar.Extract(fields=fields):
                return _typed(self.item["fields"], fields)
            case grammar.Agent(out=out, output=fields):
                return {self._field_name(out): str} | _typed(self.item["output"], fields)
            case grammar.AskHuman(field=field, type=name):
                return {self._field_name(field): state.TYPES[name]}
            case grammar.Template():
                return {state.checked_name(self.item["out"]): str}
        return grammar.KINDS[self.kind].outputs if self.kind in grammar.KINDS else {}

    def _field_name(self, name: str) -> str:
        return state.checked_name(attrs.evolve(self.item["out"], value=name, plain=False))

    @property
    def verdicts(self) -> Sequence[str]:
        """All that it can give, if that is known."""
        if isinstance(self.config, grammar.Classify):
            with self.item["labels"].blamed():
                return distinct_labels(self.config.labels)
        if isinstance(self.config, grammar.AskHuman) and self.config.field == "verdict":
            return self.config.choices
        return PASS_FAIL if isinstance(self.config, grammar.Judge | grammar.Code) else ()


def _typed(item: Item, fields: Mapping[str, str]) -> dict[str, type]:
    return {state.checked_name(item.keys[name]): state.TYPES[fields[name]] for name in fields}


def configured(declared: Declared) -> Configured:
    kind = read(str, declared.kind, "a node's kind")
    what = f"the {kind:.80} node {declared.at.value!r:.80}"
    name, is_the_users = str(declared.at.value), kind in grammar.LATER_KINDS and kind in registry.kinds.names()
    if kind in grammar.KINDS and not is_the_users:
        return Configured(kind, read(grammar.KINDS[kind].config, declared.config, what), declared.config, name)
    with declared.kind.blamed():
        factory = registry.kinds.find(kind)
    if factory is None:
        known = [*registry.kinds.names(), *grammar.KINDS]
        raise declared.kind.mistake(f"There is no kind {kind!r:.80}. {nearest(kind, dict.fromkeys(known))}")
    return Configured(kind, options(_parameters(factory), declared.config, what), declared.config, name)


def _parameters(factory: Callable[..., Any]) -> list[Field]:
    hints = get_type_hints(factory, include_extras=True) if inspect.isroutine(factory) else {}
    return [
        Field(name, name, hints.get(name, Any), required=parameter.default is parameter.empty)
        for name, parameter in inspect.signature(factory).parameters.items()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    ]


@attrs.define
class Builder:
    """Makes a file's nodes, and gathers what their handlers will need. The model named "" is the run's own."""

    fields: Mapping[str, state.Field]
    declared: Mapping[str, state.Field]
    usual: Model | None
    known_tools: Mapping[str, Tool]
    is_ir: bool
    models: dict[str, Model] = attrs.field(factory=dict)
    without_model: Item | None = None  # the first node that has none
    tools: dict[str, Tool] = attrs.field(factory=dict)
    sources: dict[str, Source] = attrs.field(factory=dict)
    reads: list[str] = attrs.field(factory=list)  # the fields that the nodes so far read

    def node(self, given: Configured) -> Node:
        if isinstance(given.config, grammar.Nothing):
            return node(_change_nothing)
        with given.item.blamed():
            if isinstance(given.config, grammar.Agent):
                return self._agent(given.config, given.item)
            if isinstance(given.config, grammar.AskHuman):
                return self._question(given.config, given.item, given.name)
            made = registry.kinds.get(given.kind)(**self._options(given))
        if not isinstance(made, Node):
            raise given.item.mistake(f"The kind {given.kind!r} gave a {type(made).__name__}. It must give a node.")
        return made if isinstance(given.config, grammar.Template) else made.retry()

    def _options(self, given: Configured) -> dict[str, Any]:
        config, item = given.config, given.item
        if isinstance(config, grammar.Template):
            self._check_template(config.template, item["template"])
            return attrs.asdict(config)
        if not isinstance(config, grammar.Asking):
            if self.usual:  # a kind from another package may ask it too
                self.models[""] = self.usual
            return dict(config)
        model = self._model(config, item)
        key = "query" if getattr(config, "query", None) else "input"
        field = self._field(getattr(config, key) or grammar.KINDS[given.kind].input, item[key])
        return {"input": field, "instructions": config.instructions, "model": model} | self._own(config, item)

    def _model(self, config: grammar.Asking, item: Item) -> str | None:
        """The name by which a node's requests pick its model."""
        name, model = node_model(config, item, self.usual) or ("", self.usual)
        if model is None:
            self.without_model = self.without_model or item
        else:
            self.models.setdefault(name, model)
        return name or None

    def _agent(self, config: grammar.Agent, item: Item) -> Node:
        if config.system and config.instructions:
            raise item["system"].mistake("Give `system` or `instructions`, not both.")
        self._check_template(config.system or "", item["system"])
        tools, approved = (list(map(self._tool, item[key].members)) for key in ("tools", "approve"))
        for tool, at in zip(approved, item["approve"].members, strict=True):
            if tool not in tools:
                raise at.mistake(f"{at.value!r:.80} is not among this agent's `tools`. Add it there.")
        input = config.input or ("question" if "question" in self.fields else None)
        field = input and self._field(input, item["input"])
        return talking.agent_node(config, tools, approved, field, self._model(config, item))

    def _question(self, config: grammar.AskHuman, item: Item, name: str) -> Node:
        if config.choices and config.type != "str":
            raise item["type"].mistake("`choices` are text. Give them or a `type`, not both.")
        self._check_template(config.question, item["question"])
        return talking.asking_node(config, name)

    def _own(self, config: grammar.Asking, item: Item) -> dict[str, Any]:
        match config:
            case grammar.Classify():
                return {"labels": config.labels, "score_type": state.score_type(self.declared.get("confidence"))}
            case grammar.Judge():
                return {"rubric": config.rubric, "score_type": state.score_type(self.declared.get("score"))}
            case grammar.Extract():
                return {"fields": config.fields}
            case grammar.React():
                return {"tools": list(map(self._tool, item["tools"].members)), "max_iters": config.max_iters}
            case grammar.Code():
                self._tool(attrs.evolve(item, value="std.python_exec@1"))
                return {"timeout_s": config.timeout_s}
            case grammar.Rag():
                listed = zip(item["stores"].members, config.stores, strict=True)
                found = {source.name: source for source in (Source(*pair, config.scan_limit) for pair in listed)}
                self.sources |= found
                try:
                    conditions(config.where)
                except StoreError as error:
                    raise item["where"].mistake(str(error)) from None
                return {"stores": list(found), "k": config.k} | ({"where": config.where} if config.where else {})
        return {}

    def _field(self, name: Any, at: Item) -> str:
        if name not in self.fields:
            where = "state_schema" if self.is_ir else "state"
            raise at.mistake(
                f"This reads {name!r:.80}, which the state does not have. {nearest(name, self.fields)} "
                f"Or declare it under `{where}`."
            )
        self.reads.append(name)
        return str(name)

    def _tool(self, item: Item) -> Tool:
        name = str(item.value) if self.is_ir else versioned(str(item.value))
        with item.blamed():
            find = registry.tools.find
            found = self.known_tools.get(name) or find(name) or find(name.removesuffix("@1"))
        if found is None:
            known = [*self.known_tools, *registry.tools.names()]
            raise item.mistake(f"There is no tool {item.value!r:.80}. {nearest(name, known)}")
        return self.tools.setdefault(name, found)

    def _check_template(self, text: str, at: Item) -> None:
        with at.blamed():
            types = {name: self.fields[self._field(name, at)].type for name in placeholders(text)}
        # A nested placeholder's value is part of a format, and only a run knows it.
        if all(cls in state.TYPES.values() for cls in types.values()) and not _has_nested(text):
            try:
                template(text, {name: cls() for name, cls in types.items()})
            except EffectError as error:
                raise at.mistake(
                    f"{error.message} Check the field's type: a score is text unless it is declared a float."
                ) from None


def _has_nested(text: str) -> bool:
    return any("{" in (spec or "") for _, _, spec, _ in Formatter().parse(text))


def _change_nothing(state: Any) -> Patch[Any]:
    return Patch()
