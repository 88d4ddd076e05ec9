"""`std.graph_invoke`: the tool that runs a YAML flow, with no more rights than the run that calls it."""

import os
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple, Never, NotRequired, TypedDict

import anyio.to_thread

from flowcore.core import EffectError, FlowcoreError, Handlers, Node, Patch, current_call
from flowcore.core.values import state_type, untagged
from flowcore.effects import INJECTED, Injected, Tool, tool
from flowcore.handlers.tools import Settings
from flowcore.runtime import Run, arun

MAX_DEPTH = 5

_depth = ContextVar("flowcore.graph_invoke.depth", default=0)


class Invocation(TypedDict):
    status: str
    final_state: dict[str, Any]
    run_id: str
    graph_hash: str
    error: NotRequired[str]
    in_doubt: NotRequired[bool]


class Invocable(NamedTuple):
    """A loaded file, with all that it needs to run."""

    flow: Node[Any, Any]
    state_class: type[Any]
    digest: str
    handlers: Handlers[Any]


def invoking_tool(prepare: Callable[[str, Settings], Invocable]) -> Tool[..., Invocation, Never]:
    """The tool. `prepare` loads the file that a call names, within the rights of the calling toolbox."""

    @tool(name="std.graph_invoke@1", capability="tools:std:graph_invoke")
    async def graph_invoke(
        graph: str, inputs: Mapping[str, Any] | None = None, settings: Injected[Settings] = INJECTED
    ) -> Invocation:
        """Run a flow that is written in YAML, and give the state that it ends in.

        Args:
            graph: The path of the YAML file.
            inputs: Values for fields of its state.
        """
        if _depth.get() >= MAX_DEPTH:
            raise EffectError(
                f"Flows may invoke each other {MAX_DEPTH} deep, so {graph!r:.200} did not run.", kind="denied"
            )
        outer = _depth.set(_depth.get() + 1)
        try:
            loaded = await anyio.to_thread.run_sync(prepare, graph, settings)
            run = await arun(loaded.flow, _first_state(loaded.state_class, inputs or {}), loaded.handlers, raises=False)
        except EffectError:
            raise
        except FlowcoreError as error:
            raise EffectError(str(error).replace(f"{settings.root}{os.sep}", ""), kind="invalid_arguments") from None
        finally:
            _depth.reset(outer)
        current_call().report(run.usage, cost=_cost(run))
        return _invocation(run, loaded.digest)

    return graph_invoke


def _cost(run: Run[Any]) -> float | None:
    """The run may have used several models, so its tokens together have no one price."""
    costs = [effect.cost for effect in run.recording.effects if effect.cost or effect.usage.total_tokens]
    return None if None in costs or not costs else sum(filter(None, costs))


def _invocation(run: Run[Any], digest: str) -> Invocation:
    state = untagged(run.recording.stored.last_state)
    ended = Invocation(status=run.status, final_state=state, run_id=run.id, graph_hash=digest)
    if run.error is not None:
        ended["error"] = str(run.error)
    elif run.status == "paused":
        ended["error"] = "The flow needs a person's answer, and an invoked flow cannot wait for one. Run it by itself."
    # To invoke an unfinished flow again would repeat the unsafe effects that it had got through.
    unsafe = [effect for effect in run.recording.stored.effects if not effect.safe]
    if any(effect.error.in_doubt if effect.error else run.status != "done" for effect in unsafe):
        ended["in_doubt"] = True
    return ended


def _first_state(cls: type, inputs: Mapping[str, Any]) -> Any:
    schema, who = state_type(cls), "The call"
    return schema.build(schema.check(Patch(**inputs), who)[0], who)
