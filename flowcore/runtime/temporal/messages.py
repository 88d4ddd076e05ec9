"""What clients, workflows and activities send each other.

All of it is JSON text or bytes, made here: Temporal's own converter would sort the keys of a reply.
"""

import gzip
import json
from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import Any, TypeVar

import attrs

from flowcore.core import AnswerError, CodecError, FlowError, Limits, RunAgain
from flowcore.core.machine import Entry, Job
from flowcore.core.values import Json, Sent, alike, decode, encode, identity_of, plain
from flowcore.journal import Recording
from flowcore.journal.files import newer
from flowcore.journal.forms import FORMAT, from_data, to_data
from flowcore.journal.sharing import Packer, Unpacker

T = TypeVar("T")


def dumps(message: object) -> str:
    return json.dumps(encode(type(message), message), separators=(",", ":"))


def loads(cls: type[T], text: str) -> T:
    message: T = decode(cls, json.loads(text))
    return message


def digest(text: str) -> str:
    return blake2b(text.encode(), digest_size=12).hexdigest()


def fingerprint(job: Job) -> str:
    """Equal for two jobs exactly when they are the same request at the same address."""
    return digest(ascii(job.address) + identity_of(job.kind.tag, job.request_data))


@attrs.frozen
class Resumption:
    """How a run is to go on: with `answers` by pending id, and performing those in `again` once more.

    `dues` and `deadline` are the timers of a run that goes on only because its history was full.
    """

    answers: Json = attrs.field(factory=dict)
    again: tuple[str, ...] = ()
    limits: Limits | None = None
    dues: Json = attrs.field(factory=dict)
    deadline: float | None = None
    typed: Mapping[str, Sent] = attrs.field(factory=dict, metadata={"flowcore.added": True})  # These are no plain JSON.

    @classmethod
    def of(cls, answers: Mapping[str, Any], limits: Limits | None) -> "Resumption":
        if not isinstance(answers, Mapping):
            raise FlowError(f"answers is a dict from each pending id to its answer, not a {type(answers).__name__}.")
        again = tuple(name for name, value in answers.items() if isinstance(value, RunAgain) or value is RunAgain)
        try:
            data = {name: plain(value) for name, value in answers.items() if name not in again}
            typed = {name: Sent.of(answers[name]) for name in data if not alike(answers[name], data[name])}
            return cls({name: part for name, part in data.items() if name not in typed}, again, limits, typed=typed)
        except CodecError as error:
            raise AnswerError(f"An answer cannot be sent: {error} Nothing was changed.") from None

    @property
    def all_answers(self) -> dict[str, Any]:
        return {**self.answers, **self.typed, **dict.fromkeys(self.again, RunAgain())}


@attrs.frozen
class ActivityInput:
    """One effect, for any worker. With no `request`, the worker must get it from the flow's code."""

    run_id: str
    address: str
    fingerprint: str
    request: Json
    deadline: float | None


class Transcript:
    """A recording as gzipped JSON Lines. It only ever grows at its end, so what is stored of it is stored once.

    A line is the format, a piece of shared content as `[name, value]`, or `[[entry, ...]]`.
    """

    def __init__(self, data: bytes = b"") -> None:
        self.data = data or _zipped([json.dumps(FORMAT)])
        version, *lines = map(json.loads, gzip.decompress(self.data).splitlines())
        if version > FORMAT:
            raise newer("This run on Temporal", version)
        blobs = dict(line for line in lines if len(line) == 2)
        unpack = Unpacker(blobs.__getitem__).unpack
        self.recording = Recording(from_data(unpack(entry)) for line in lines if len(line) == 1 for entry in line[0])
        self._names = frozenset(blobs)

    def plus(self, entries: Sequence[Entry]) -> bytes:
        text, todo = Packer().pack([to_data(entry) for entry in entries])
        lines: dict[str, str] = {}
        while todo:
            blob = todo.pop()
            if blob.name not in self._names and blob.name not in lines:
                lines[blob.name] = f'["{blob.name}",{blob.text}]'
                todo += blob.uses
        return self.data + _zipped([*lines.values(), f"[{text}]"])


def _zipped(lines: list[str]) -> bytes:
    return gzip.compress("".join(f"{line}\n" for line in lines).encode(), 3, mtime=0)
