"""The two kinds that only a file has: an agent that reads and writes plain fields, and a question for a person."""

from collections.abc import Callable, Collection, Sequence
from typing import Annotated, Any, Literal

from flowcore.authoring import grammar, state
from flowcore.core import Budget, Effect, EffectError, Node, Patch, append, node
from flowcore.effects import AskHuman, Message, Tool, ToolCall
from flowcore.nodes import agent, compact
from flowcore.steps.calling import Ruling
from flowcore.steps.templates import placeholders, template

MESSAGES = state.Field(Annotated[tuple[Message, ...], append], tuple)
"""The conversation that all the agents of a file share."""


def agent_node(
    config: grammar.Agent, tools: Sequence[Tool], approved: Collection[Tool], input: str | None, model: str | None
) -> Node[Any, Any]:
    """Say the field `input`, if there is one, as the user. Then let the agent answer, and write that to `out`."""
    needs_approval = {tool.spec.name for tool in approved}

    def gate(_: Any, call: ToolCall) -> Ruling:
        return "ask" if call.name in needs_approval else "allow"

    def hear(state: Any) -> Patch[Any]:
        text = "" if input is None else str(getattr(state, input))
        has_spoken = bool(state.messages) and state.messages[-1].role == "user"
        if has_spoken and text in ("", state.messages[-1].text):
            return Patch()
        if not text.strip():
            where = (
                f"Give the field {input!r} some text" if input else "Add a user's message, or name a field as `input`"
            )
            raise EffectError(f"The agent has nothing to answer. {where}.", kind="bad_request")
        return Patch(messages=(Message("user", text),))

    def answer(state: Any) -> Patch[Any]:
        return Patch(**{config.out: state.messages[-1].text})

    thinking = agent(
        tools,
        _filled(config.system) if config.system else config.instructions,
        config.max_turns,
        gate=gate if needs_approval else None,
        model=model,
        output=config.output or None,
        context=None if config.context_tokens is None else compact(config.context_tokens),
        budget=None if config.budget is None else Budget(tokens=config.budget.tokens, cost=config.budget.cost),
    )
    return node(hear) >> thinking >> node(answer)


def asking_node(config: grammar.AskHuman, name: str) -> Node[Any, Any]:
    """The question's key is the node's `name`, so that is what a person answers to."""
    question, reply = _filled(config.question), Literal[config.choices] if config.choices else state.TYPES[config.type]

    def ask_human(state: Any) -> Effect[Patch[Any], AskHuman[Any]]:
        return Patch(**{config.field: (yield from AskHuman(question(state), reply, key=name))})

    return node(ask_human)


def _filled(text: str) -> Callable[[Any], str]:
    names = placeholders(text)
    return lambda state: template(text, {name: getattr(state, name) for name in names})
