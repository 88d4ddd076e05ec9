"""An agent as a node, and a team of them that hand a conversation to one another."""

from collections.abc import Iterable, Mapping, Set
from contextvars import ContextVar
from typing import Any, NamedTuple

import attrs

from flowcore.core import Budget, Effect, FlowError, Node, Patch, branch, did_you_mean, loop, node
from flowcore.core.flow import build_as, check_node
from flowcore.effects import AskHuman, CallTool, Chat, Extract, Tool
from flowcore.nodes.turns import Gate, System, conversation, instructions_for, speaking, tool_dispatch
from flowcore.nodes.wiring import Wiring, declaring, whole_number
from flowcore.steps.agents import Speaker
from flowcore.steps.calling import offered
from flowcore.steps.conversation.compaction import Compaction
from flowcore.steps.conversation.handoffs import Handoff, handoff, holder_among, is_handed_off
from flowcore.steps.writing import record_of


class _Seat(NamedTuple):
    """The `name` of the member whose plan is being built, among all the `names` of its team."""

    name: str
    names: tuple[str, ...]


# A member may be any flow with an agent somewhere inside it, so this is the only way for that agent to find its team.
_SEAT: ContextVar[_Seat | None] = ContextVar("flowcore.seat", default=None)


def agent(
    tools: Iterable[Tool | str] = (),
    system: System = None,
    max_turns: int = 10,
    *,
    gate: Gate | None = None,
    messages: str = "messages",
    model: str | None = None,
    temperature: float | None = None,
    max_tokens: int | None = None,
    output: Mapping[str, Any] | None = None,
    handoffs: Mapping[str, str] | Iterable[str] = (),
    context: Compaction | None = None,
    budget: Budget | None = None,
) -> Node[Any, Chat | CallTool[Any] | AskHuman[bool]]:
    """Let the model call `tools` until it answers. The last of `max_turns` model calls is offered none.

    `system` may be a function of the state. `output` maps fields to the types of the checked values that they end with.
    `handoffs` maps other agents of its `team` to what they are for. `context=compact(...)` keeps what is sent within a
    size. Once its `budget` is spent, it answers from what it has.
    """
    listed = offered("agent", [*offered("agent", tools, least=0), *_handoff_tools(handoffs)], least=0)
    speaker = Speaker(
        tools=listed,
        max_turns=whole_number("max_turns", max_turns),
        model=model,
        temperature=temperature,
        max_tokens=max_tokens,
        context=context,
    )
    if output is not None and not (isinstance(output, Mapping) and output):
        raise FlowError(f"output maps a field to its type, as in output={{'report': Report}}, not {output!r:.80}.")
    outputs: dict[str, Any] = {field: field for field in output or ()}
    wiring = Wiring("agent" if output else "llm_call", [messages], **outputs)

    def answered(state: Any) -> bool:
        said = getattr(state, messages)
        return bool(said[-1].role != "tool") or is_handed_off(said)

    def named(name: str) -> Node[Any, Any]:
        flow: Node[Any, Any] = speaking(attrs.evolve(speaker, name=name), system, wiring)
        if context is None:  # Compaction retries each of its own requests, so that no summary is made twice.
            flow = flow.retry()
        if listed:
            flow = loop(flow >> tool_dispatch(listed, gate=gate, messages=messages), answered, ends_with_budget=False)
        if output:
            flow >>= _concluding(speaker, system, wiring, output)
        return (flow if budget is None else flow.within(budget)).named("agent")

    alone, targets = named(""), [tool.to for tool in listed if isinstance(tool, Handoff)]
    return Node("agent", lambda scope: named(_own_name(targets)).build(scope), [alone]) if targets else alone


def team(members: Mapping[str, Node[Any, Any]], *, messages: str = "messages") -> Node[Any, Any]:
    """Agents by name. The first has the conversation until it hands off, and whoever has it keeps it across turns."""
    if not (isinstance(members, Mapping) and members and all(isinstance(name, str) and name for name in members)):
        raise FlowError(f"team takes a dict from each name to its agent, not {members!r:.80}.")
    names, wiring = tuple(members), Wiring("team", [messages])

    def who(state: Any) -> str:
        return holder_among(names, conversation(wiring, state)) or names[0]

    def answered(state: Any) -> bool:
        return not is_handed_off(getattr(state, messages))

    seated = {name: _seated(check_node(member, "team"), _Seat(name, names)) for name, member in members.items()}
    flow = loop(branch(who, seated), answered, ends_with_budget=False).named("team")
    _ = flow.compiled  # This refuses a hand-off to nobody now.
    return flow


def _seated(member: Node[Any, Any], seat: _Seat) -> Node[Any, Any]:
    def build(scope: Any) -> Any:
        outer = _SEAT.set(seat)
        try:
            return build_as(seat.name, member, scope)
        finally:
            _SEAT.reset(outer)

    return Node(seat.name, build, [member])


def _own_name(targets: Iterable[str]) -> str:
    """The name of the agent that is being built, once it is sure that all its `targets` are in its team."""
    if (seat := _SEAT.get()) is None:
        raise FlowError(
            f"An agent hands off to {min(targets)!r}, but it is in no team, so nobody would take over. "
            f"Put them together: team({{'first': agent(...), {min(targets)!r}: agent(...)}})."
        )
    others = [name for name in seat.names if name != seat.name]
    for target in targets:
        if target not in others:
            raise FlowError(
                f"Agent {seat.name!r} hands off to {target!r}, which is no other member of its team. "
                + did_you_mean(target, others)
            )
    return seat.name


def _handoff_tools(handoffs: Mapping[str, str] | Iterable[str]) -> list[Tool]:
    if isinstance(handoffs, Mapping):
        return [handoff(name, purpose) for name, purpose in handoffs.items()]
    is_several = isinstance(handoffs, Iterable) and not isinstance(handoffs, str)
    names: Iterable[Any] = handoffs if is_several else [handoffs]
    # A set has another order in each process, and a replay must offer the same tools.
    return [handoff(name) for name in (sorted(names, key=str) if isinstance(names, Set) else names)]


def _concluding(speaker: Speaker, system: System, wiring: Wiring, types: Mapping[str, Any]) -> Node[Any, Any]:
    [first, *more] = types
    schema = record_of(types) if more or isinstance(types[first], str) else None

    def output(state: Any) -> Effect[Patch[Any], Extract[Any]]:
        if is_handed_off(said := conversation(wiring, state)):
            return Patch()
        instructions = yield from instructions_for(system, state, retries=True)
        value = yield from speaker.conclusion(said, instructions, schema or types[first])
        return wiring.patch({field: getattr(value, field) if schema else value for field in types})

    return node(declaring(output, anything=callable(system)))
