"""What clients may give a flow, and what they may see of it."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, get_args, get_origin

from starlette.exceptions import HTTPException

from flowcore.core import CodecError, FlowError, Node, Patch, did_you_mean
from flowcore.core.flow import check_node
from flowcore.core.values import Slot, form_of, json_schema, parse
from flowcore.effects import Message
from flowcore.serve.messages import check_given
from flowcore.serve.speakers import parts_of, speakers_of
from flowcore.steps.rag_chat import Citation

Turn = Callable[[Message], Patch[Any]]


class Exposure:
    """`spoken` is the field that has the flow's side of a chat: "messages", or one of text. It is None for no chat."""

    def __init__(
        self,
        flow: Node[Any, Any],
        state_type: type | None = None,
        *,
        turn: Turn | None = None,
        reply: str | None = None,
        inputs: Iterable[str] = (),
        fields: Iterable[str] = (),
        steps: Iterable[str] = (),
        speakers: Iterable[str] | None = None,
    ) -> None:
        compiled = check_node(flow, "app").compiled
        cls = state_type or compiled.widest_state
        if cls is None:
            raise FlowError("Nothing says what class the flow's state is. Annotate a node, or pass state_type=.")
        self.flow, self.schema, self.turn = flow, compiled.schema(cls), turn
        slots, parts = self.schema.slots, list(parts_of(compiled.shape))
        nodes = {part["name"] for part in parts if isinstance(part.get("name"), str)}
        self.keeps_messages = reply is None and _holds(slots.get("messages"), Message)
        self.cites = _holds(slots.get("citations"), Citation)
        self.spoken = "messages" if self.keeps_messages else self._reply_field(reply)
        required = {key for key, slot in slots.items() if slot.required and self.spoken is None}
        self.inputs = _among(slots, inputs, "inputs", "field") | required
        self.fields = _among(slots, fields, "fields", "field")
        self.steps = _among(nodes, steps, "steps", "node")
        self._subflows = {part["id"] for part in parts if part.get("type") == "subflow"}
        self._lists_speakers = speakers is not None
        if speakers is None:
            self.speakers = speakers_of(flow, [self.spoken] if self.spoken else self.fields)
        else:
            self.speakers = _among(nodes, speakers, "speakers", "node")
        appends = self.keeps_messages and slots["messages"].kind == "append"
        self.may_drop_writes = not appends or any(map(_may_undo, parts))  # Only the state then tells the reply.
        if self.keeps_messages:
            self._check_chat()

    def _check_chat(self) -> None:
        if "messages" in self.inputs:
            raise FlowError("inputs cannot have 'messages': a client could then forge a system message or a result.")
        if "messages" in self.fields:
            raise FlowError("Leave 'messages' out of fields. A client sees them anyway, without prompts and errors.")
        needed = {key for key, slot in self.schema.slots.items() if slot.required} - {"messages", *self.inputs}
        if needed and self.turn is None:
            raise FlowError(
                f"A chat's first message cannot give {self.schema.name} its {min(needed)!r}. "
                "Give that field a default, or set it with turn=, a function from the user's Message to a Patch."
            )

    def _reply_field(self, reply: str | None) -> str | None:
        if self.turn is None and reply is not None:
            raise FlowError("reply= is for a chat. Also give turn=, a function from the user's Message to a Patch.")
        if self.turn is None:
            return None
        if reply is None and "answer" not in self.schema.slots:
            raise FlowError(f"{self.schema.name} has no field 'answer'. Say which has the reply, as in reply='text'.")
        [field] = _among(self.schema.slots, [reply or "answer"], "reply", "field")
        return field

    @property
    def overwrites_messages(self) -> bool:
        """Whether `messages` has no reducer, so that a turn's patch must hold the whole conversation."""
        return self.keeps_messages and self.schema.slots["messages"].overwrites

    def patch_for(self, message: Message, earlier: Sequence[Message]) -> Patch[Any]:
        """The patch for a user's message. `earlier` is the conversation that the state does not have already."""
        if self.spoken is None:
            raise HTTPException(400, "This flow is no chat, so it takes no message. Start it with POST /runs.")
        patch: Patch[Any] = Patch(self.schema.cls)
        if self.turn is None:
            return patch + Patch(messages=(*earlier, message))
        own = self.turn(message)
        if not (earlier and self.keeps_messages):
            return patch + own
        if self.overwrites_messages and "messages" in own:
            return (patch + own).replace(messages=(*earlier, *own["messages"]))
        return patch + Patch(messages=tuple(earlier)) + own

    def patch_of(self, given: Mapping[str, Any]) -> Patch[Any]:
        """The patch for a client's JSON input."""
        values = {}
        for key, data in given.items():
            if key not in self.inputs:
                takes = ", ".join(sorted(self.inputs)) or "none, since its server lists no inputs"
                raise HTTPException(400, f"{key[:100]!r} is not an input of this flow. It takes: {takes}.")
            tp = self.schema.slots[key].type
            tp = get_args(tp)[0] if get_origin(tp) is Annotated else tp
            try:
                check_given(data, partial(json_schema, tp))
                values[key] = parse(tp, data)
            except CodecError as error:
                raise HTTPException(400, f"The input {key!r} does not fit: {error}") from None
        return Patch(self.schema.cls, **values)

    def shown(self, state: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in state.items() if key in self.fields}

    def is_own(self, address: str) -> bool:
        """Whether what is at `address` works on the run's own state, and not on a subflow's or inside another node."""
        around = address.split("/")[:-1]
        return self._subflows.isdisjoint(around) and not any(part.startswith(("call:", "arm:")) for part in around)

    def speaks(self, address: str, node: str) -> bool:
        """Whether the text of the effect at `address` is on its way to the conversation.

        A summary and a sub-agent make their calls under an `arm:`, so they never are.
        """
        if not address.rpartition("/")[2].startswith("Chat#") or "/arm:" in address:
            return False
        return node in self.speakers and (self._lists_speakers or self.is_own(address))


def _may_undo(part: Mapping[str, Any]) -> bool:
    """A node that fails has written nothing yet, but a flow of several may have."""
    return part.get("type") == "recover" or (part.get("type") == "retry" and part["body"]["type"] != "node")


def _holds(slot: Slot | None, cls: type) -> bool:
    return slot is not None and slot.form.kind == "sequence" and form_of(slot.form.args[0]).cls is cls


def _among(known: Collection[str], given: Iterable[str], option: str, what: str) -> frozenset[str]:
    names = frozenset([given] if isinstance(given, str) else given)
    for name in sorted(names.difference(known)):
        raise FlowError(f"{option} names {name!r}, but the flow has no such {what}. {did_you_mean(name, known)}")
    return names
