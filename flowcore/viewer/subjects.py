"""What can be looked at, and the files that the looks are made of."""

from functools import cache
from importlib.resources import files
from typing import Any, Protocol, TypeAlias

from flowcore.core import FlowError, Graph, Node, history
from flowcore.journal import Recording


class HasRecording(Protocol):
    """A `Run`."""

    @property
    def recording(self) -> Recording: ...


Past: TypeAlias = Recording | HasRecording
Drawable: TypeAlias = Node[Any, Any] | Graph[Any] | Past


def recording_of(given: Past, wanted: str = "a run or a recording") -> Recording:
    recording = getattr(given, "recording", given)
    if not isinstance(recording, Recording):
        raise FlowError(f"Give {wanted}, not a {type(given).__name__}. Recording.load(path) reads one from a file.")
    return recording


def shape_of(given: Drawable) -> Any:
    flow = given.compile() if isinstance(given, Graph) else given
    if isinstance(flow, Node):
        return flow.compiled.shape
    recording = recording_of(flow, "a flow, a run or a recording")
    return recording.started.flow and history.shape_of(recording.entries)


@cache
def asset(name: str) -> str:
    return (files("flowcore.viewer") / "assets" / name).read_text(encoding="utf-8")
