"""The laws about what is sent to a model: in this run, and in a turn that begins where this one ended."""

from collections.abc import Sequence
from typing import Any

from flowcore.core import EffectError
from flowcore.core.values import form_of, state_type
from flowcore.effects import Chat, Extract, Message
from flowcore.testing.generation.tape import Tape
from flowcore.testing.laws.trial import Broken, Trial, with_items
from flowcore.testing.simulation.improviser import Improviser
from flowcore.testing.simulation.story import raised


def answers_every_tool_call(trial: Trial) -> None:
    for job in trial.story.simulator.calls:
        if isinstance(job.request, Chat) and (fault := _unpaired(job.request.messages)):
            verdict = f"{trial.named(job.node)} sent a conversation that providers refuse: {fault[0]}"
            raise trial.broken("tool_results", verdict, None, job.address, *_calling(trial, fault[1]))


def starts_another_turn(trial: Trial) -> None:
    """Only a conversation is taken to have more turns: the user's next message must come after the old ones."""
    state = trial.run.last_state
    if trial.run.status != "done" or not any(getattr(state, slot.name) for slot in _conversations(state)):
        return
    tape = Tape({}, None, trial.tape.samples)
    tape.hints = trial.tape.hints
    if not (story := trial.attempt(Improviser(trial.subject.setting, tape), lambda: _next_input(trial))):
        return
    for job in story.simulator.calls:
        messages = job.request.messages if isinstance(job.request, Chat | Extract) else ()
        if messages and messages[-1].role == "user" and _is_kept(messages[-1], story.run.last_state):
            if fault := _unpaired(messages):
                raise Broken(
                    "next_turn",
                    f"The state at the end cannot start another turn. In that, {trial.named(job.node)} sends a "
                    f"conversation that providers refuse: {fault[0]}",
                    {"The story": trial.story, "The next turn": story},
                    marked=[job.address, *_calling(trial, fault[1])],
                )
            break
    if (error := story.run.error) and not isinstance(error, (EffectError, *trial.subject.allow)):
        trial.remarks["next turn"] = f"A second turn, from the state that a run ended in, raises {raised(error)}"


def _conversations(state: Any) -> list[Any]:
    """The fields of a state that hold messages."""
    slots = state_type(type(state)).slots.values()
    return [slot for slot in slots if slot.form.kind == "sequence" and form_of(slot.form.args[0]).cls is Message]


def _is_kept(message: Message, state: Any) -> bool:
    return any(message in getattr(state, slot.name) for slot in _conversations(state))


def _next_input(trial: Trial) -> Any:
    """The last state. Where the input had the user's message, it gets another."""
    state = trial.run.last_state
    for slot in _conversations(state):
        first = getattr(trial.state, slot.name)
        if slot.reducer and first and first[-1].role == "user":
            state = with_items(state, slot, [*getattr(state, slot.name), first[-1]])
    return state


def _calling(trial: Trial, call_id: str) -> list[str]:
    """The address of the reply that made a tool call."""
    outcomes = trial.story.simulator.outcomes.items()
    return [at for at, reply in outcomes if any(call.id == call_id for call in getattr(reply, "tool_calls", ()))][:1]


def _unpaired(messages: Sequence[Message]) -> tuple[str, str] | None:
    """What is wrong, and the id of its call. Each call must have one result, before the conversation goes on."""
    waiting: dict[str, str] = {}
    for message in messages:
        if message.role == "tool" and waiting.pop(call_id := message.tool_call_id, None) is None:
            return f"the tool message for {call_id!r} answers no call that is waiting for a result.", call_id
        if message.role != "tool" and waiting:
            break
        waiting |= {call.id: call.name for call in message.tool_calls}
    for call_id, name in waiting.items():
        fix = "Answer every call with a tool message, a failed one too."
        return f"the call {call_id!r} of {name} has no result. {fix}", call_id
    return None
