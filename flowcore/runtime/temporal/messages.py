"""What clients, workflows and activities send each other.

All of it is JSON text or bytes, made here: Temporal's own converter would sort the keys of a reply.
"""

import gzip
import json
from collections.abc import Sequence
from datetime import timedelta
from hashlib import blake2b

import attrs

from flowcore.core.machine import Entry, Job
from flowcore.core.values import Json, identity_of
from flowcore.journal import Recording
from flowcore.journal.files import newer
from flowcore.journal.forms import FORMAT, from_data, to_data
from flowcore.journal.sharing import Packer, Unpacker

NAME = "flowcore.run"
"""The type of a run's workflow."""

# A run refuses an update with one of these types if it has had those answers, or if it is to be sent again.
REPEATED, NOT_NOW = "Repeated", "NotNow"

_ADDED = {"flowcore.added": True}


def task_timeout(lease: float, entries: int) -> timedelta:
    """A workflow task may have to catch up with the whole run. Temporal allows it two minutes at most."""
    return timedelta(seconds=min(120, max(10, lease) + entries / 1000))


def digest(text: str) -> str:
    return blake2b(text.encode(), digest_size=12).hexdigest()


def fingerprint(job: Job) -> str:
    """Equal for two jobs exactly when they are the same request at the same address."""
    return digest(ascii(job.address) + identity_of(job.kind.tag, job.request_data))


@attrs.frozen
class ActivityInput:
    """One effect, for any worker. With no `request`, the worker must get it from the flow's code.

    Its tokens go to the run's copy in a journal if it has a `life`, which is as `queue.pieces` has it.
    """

    run_id: str
    address: str
    fingerprint: str
    request: Json
    deadline: float | None
    node: str = attrs.field(default="", metadata=_ADDED)
    life: int | None = attrs.field(default=None, metadata=_ADDED)


@attrs.frozen
class Terms:
    """What an execution is told beside its recording, if the run starts later, `at` a time, or has a copy in a journal.

    `copied` counts the entries that the copy has. A turn that was `interrupted` while it waited ends as it begins.
    """

    at: float | None = None
    copied: int | None = None
    interrupted: bool = False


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
