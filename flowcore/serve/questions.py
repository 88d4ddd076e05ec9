"""What a paused run waits for, as a client sees it, and what a client may answer."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Self, TypeAlias, cast, get_args
from urllib.parse import quote, unquote

import attrs
from starlette.exceptions import HTTPException

from flowcore.core import Pending, RunAgain
from flowcore.effects import CallTool, ToolCall
from flowcore.serve.messages import check_given

Kind: TypeAlias = Literal["approval", "confirmation", "question", "in_doubt", "unsafe"]

_WHY = {
    "in_doubt": "{} was interrupted, and may or may not have happened. Do it again?",
    "unsafe": "{} has been done before in this conversation. Do it again?",
}


class Ticket(NamedTuple):
    """Names one thing in one pause of one run. So an answer that is sent twice cannot reach a later question."""

    run: str
    token: str
    kind: Kind
    pending: str

    def __str__(self) -> str:
        return "|".join(quote(part, safe="/:#") for part in self)

    @classmethod
    def read(cls, text: str) -> Self | None:
        parts = [unquote(part) for part in text.split("|", 3)]
        if len(parts) < 4 or parts[2] not in get_args(Kind):
            return None
        return cls(parts[0], parts[1], cast(Kind, parts[2]), parts[3])

    def answer(self, yes: bool, reason: str | None = None) -> Any:
        """A yes or a no, as this kind takes it. The object is the JSON form of `Deny`."""
        return {"reason": reason} if self.kind == "approval" and not yes and reason else yes


@attrs.frozen
class Question:
    """`schema` is the JSON Schema of the answer. Of a request, a client sees no more than a tool's call."""

    ticket: Ticket
    text: str
    schema: Mapping[str, Any]
    call: ToolCall | None

    @classmethod
    def of(cls, run: str, pending: Pending) -> Self:
        call, fields = pending.call, pending.request["fields"]
        if pending.kind == "question":
            text, schema = fields["question"], fields.get("reply", {"type": "string"})
            kind = "approval" if call else "confirmation" if schema == {"type": "boolean"} else "question"
        else:
            if call is None and pending.request["kind"] == CallTool.request_tag:
                call = ToolCall("", fields["name"], fields.get("arguments", {}))
            text = _WHY[pending.kind].format(call.name if call else pending.request["kind"])
            kind, schema = pending.kind, {"type": "boolean"}
        return cls(Ticket(run, str(pending.token), cast(Kind, kind), pending.id), text, schema, call)

    @property
    def is_yes_or_no(self) -> bool:
        return self.ticket.kind != "question"

    @property
    def is_about_an_unsafe_effect(self) -> bool:
        return self.ticket.kind in _WHY

    def taken(self, answer: Any) -> Any:
        """A client's `answer` as the engine takes it. The engine would accept more than a client may say.

        For an unsafe effect, any value would be its result. For an approval, new arguments would make it another call.
        """
        name = self.ticket.pending
        if self.is_about_an_unsafe_effect:
            if not isinstance(answer, bool):
                raise HTTPException(400, f"{name!r} is an unsafe effect, which takes only true or false.")
            return answer and RunAgain()
        if self.is_yes_or_no and isinstance(answer, dict) and answer.keys() != {"reason"}:
            raise HTTPException(400, f'{name!r} takes true, false or {{"reason": ...}}. A call cannot be changed.')
        check_given(answer, lambda: self.schema)
        return answer
