"""`load`: a YAML file as a flow, the class of its state, and the handlers that it needs."""

import os
from collections.abc import Container, Iterable, Mapping
from hashlib import sha256
from typing import Any, Never, TypeAlias

import attrs

from flowcore.authoring import grammar, slips, state, talking
from flowcore.authoring.building import Builder, configured
from flowcore.authoring.document import Item, YamlError, parse, text_of
from flowcore.authoring.forms import outline
from flowcore.authoring.invoking import Invocable, Invocation, invoking_tool
from flowcore.authoring.routing import graph_of, ways_of
from flowcore.authoring.servers import file_model
from flowcore.authoring.stores import Source
from flowcore.core import Handlers, Node
from flowcore.effects import Tool
from flowcore.effects.std import STANDARD_TOOLS, versioned
from flowcore.handlers import llm, models, sources, toolbox
from flowcore.handlers.tools import Settings
from flowcore.steps.calling import offered

ModelLike: TypeAlias = str | Handlers[Any] | None


@attrs.frozen(eq=False, repr=False)
class Authored:
    """A file, loaded. `digest` is the SHA-256 of its text, and `unreached` the nodes that no route leads to."""

    path: str
    flow: Node[Any, Any]
    State: type[Any]
    digest: str
    unreached: Mapping[str, Item]
    _needs: Builder
    _allow_import: bool
    _tools: tuple[Tool, ...]
    _slips: tuple[YamlError, ...] = ()
    _inputs: tuple[str, ...] = ()

    @property
    def grants(self) -> tuple[str, ...]:
        """What a run may need the operator to allow, as far as the file shows it."""
        tools = [tool.capability for tool in self._needs.tools.values()]
        hosts = [model.grant for model in self._needs.models.values()]
        return tuple(dict.fromkeys(grant for grant in (*tools, *hosts) if isinstance(grant, str)))

    @property
    def sources(self) -> tuple[Source, ...]:
        """The stores that the file's `rag` nodes search."""
        return tuple(self._needs.sources.values())

    def warnings(self) -> list[str]:
        """What loads, but would not run as it seems to be meant."""
        found = [at.mistake(f"Nothing leads to {name!r}, so it never runs.") for name, at in self.unreached.items()]
        found += self._slips
        checks = [model.check for model in self._needs.models.values()]
        for check in (*checks, *(source.open for source in self.sources)):
            try:
                check()
            except YamlError as error:
                found.append(error)
        return list(map(str, found))

    def not_given(self, given: Container[str]) -> list[str]:
        """A warning for each field that a node reads and none writes, if it has no default and is not in `given`."""
        return [f"The input {name!r} was not given, so it is empty." for name in self._inputs if name not in given]

    @property
    def lacks_model(self) -> bool:
        """Whether some node asks a model, and the file does not say which."""
        return self._needs.without_model is not None

    def handlers(
        self,
        model: ModelLike = None,
        *,
        default_model: ModelLike = None,
        allow: Iterable[str] = (),
        **toolbox_options: Any,
    ) -> Handlers[Any]:
        """The file's models, tools and stores. A store that is missing, or a host that is not allowed, is an error now.

        `model` overrides every model in the file, and `default_model` serves the nodes for which it names none.
        `allow` grants capabilities, hosts and keys. The other options are `toolbox`'s, such as `root` and `deps`.
        """
        allow = frozenset([allow] if isinstance(allow, str) else allow)
        override = _llm(model)
        named = {} if override else self._models(_llm(default_model), allow)
        invoker = graph_invoker(
            override,
            default_model=named.get("") or default_model,
            allow_import=self._allow_import,
            tools=self._tools,
            deps=toolbox_options.get("deps"),
        )
        tools = [invoker if tool is graph_invoke else tool for tool in self._needs.tools.values()]
        handlers: Handlers[Any] = toolbox(dict.fromkeys([*tools, *self._tools]), allow=allow, **toolbox_options)
        if self.sources:
            handlers |= sources(**{source.name: source.open() for source in self.sources})
        return handlers | (override or (models(**named) if named else Handlers()))

    def _models(self, default: Handlers[Any] | None, allow: frozenset[str]) -> dict[str, Handlers[Any]]:
        """By the name that requests give. The run's own comes first, which makes it the default."""
        named = {name: model.handlers(allow) for name, model in sorted(self._needs.models.items())}
        if default is not None:
            return {"": default} | named
        if named and (at := self._needs.without_model):
            raise at.mistake("This node has no model, though others do. Add `model` or `lm`, or give default_model=.")
        return named

    def __repr__(self) -> str:
        return f"<flow {self.flow.name} from {self.path}>"


def load(path: str | os.PathLike[str], *, allow_import: bool = False, tools: Iterable[Tool] = ()) -> Authored:
    """Read a flow in either YAML form. A mistake is a `YamlError` with its line. No model or store is touched.

    `allow_import` lets `state_class` import code. `tools` are your own, which the file may list by name.
    """
    path, tools = os.fspath(path), offered("load", tools, least=0)
    text = text_of(path)
    root = parse(text, path)
    file = outline(root, allow_import)
    given = {name: configured(declared) for name, declared in file.nodes.items()}
    fields = dict(file.fields)
    for node in given.values():
        fields |= {name: state.holding(fields.get(name), cls) for name, cls in node.outputs(file.fields).items()}
    if talker := next((node for node in given.values() if isinstance(node.config, grammar.Agent)), None):
        if "messages" in fields:
            raise talker.item.mistake("An agent keeps its conversation in `messages`. Rename the other field.")
        fields["messages"] = talking.MESSAGES
    places = ways_of(file, fields, {name: node.verdicts for name, node in given.items()})
    known = {**STANDARD_TOOLS, graph_invoke.name: graph_invoke, **{versioned(tool.name): tool for tool in tools}}
    needs = Builder(fields, file.fields, file_model(file.lm, root.keys["lm"]) if file.lm else None, known, file.is_ir)
    nodes = {name: needs.node(node) for name, node in given.items()}
    with root.blamed():
        cls = state.state_class(fields)
        flow = graph_of(cls, nodes, places).named(file.id)
    unreached = {name: declared.at for name, declared in file.nodes.items() if name not in places}
    found = (*slips.falls(file, places), *(slip for node in given.values() for slip in slips.unfilled(node, fields)))
    inputs = slips.inputs(list(given.values()), file.fields, needs.reads)
    digest = sha256(text.encode()).hexdigest()
    return Authored(path, flow, cls, digest, unreached, needs, allow_import, tools, found, inputs)


def _llm(model: ModelLike) -> Handlers[Any] | None:
    return llm(model) if isinstance(model, str) else model


def graph_invoker(
    model: ModelLike = None,
    *,
    default_model: ModelLike = None,
    allow_import: bool = False,
    tools: Iterable[Tool] = (),
    deps: object = None,
) -> Tool[..., Invocation, Never]:
    """`graph_invoke` for a toolbox. It passes these options, and the toolbox's own, to the flows that it loads."""
    tools = tuple(tools)

    def prepare(graph: str, settings: Settings) -> Invocable:
        loaded = load(settings.locate_file(graph), allow_import=allow_import, tools=tools)
        for source in loaded.sources:
            source.check_under(settings.root)
        handlers = loaded.handlers(
            model,
            default_model=default_model,
            allow=settings.allow,
            deps=deps,
            root=settings.root,
            endpoints=settings.endpoints,
            memory_mb=settings.memory_mb,
        )
        return Invocable(loaded.flow, loaded.State, loaded.digest, handlers)

    return invoking_tool(prepare)


graph_invoke = graph_invoker()
"""The tool, for flows that name their own models or need none."""
