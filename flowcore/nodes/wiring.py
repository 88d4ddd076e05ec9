"""What ties a built-in node to a user's state, and the checks of its options."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import attrs

from flowcore.core import Effect, FlowError, Patch, PatchError, did_you_mean

F = TypeVar("F", bound=Callable[..., Any])


class Wiring:
    """The fields that a node reads, and the field for each of its outputs. An output with None is left out."""

    def __init__(self, kind: str, reads: Iterable[str], /, **outputs: str | None) -> None:
        self.kind, self.reads = kind, tuple(reads)
        self.outputs = {output: field for output, field in outputs.items() if field is not None}
        for field in (*self.reads, *self.outputs.values()):
            if not (isinstance(field, str) and field.isidentifier()):
                raise FlowError(f"{kind} takes the name of a state field, not {field!r:.80}.")
        if len(set(self.outputs.values())) < len(self.outputs):
            raise FlowError(f"{kind} would write two of its outputs to one field: {self.outputs}. Rename one.")

    def values(self, state: Any) -> list[Any]:
        """What the node reads. A field that it could not write is refused now, before anything is paid for."""
        for field in self.reads:
            if not hasattr(state, field):
                raise FlowError(f"{self.kind} reads {_lacking(state, field)}")
        for field in self.outputs.values():
            if not hasattr(state, field):
                raise PatchError(
                    f"{self.kind} writes {_lacking(state, field)} Or add the field, or set that output None."
                )
        return [getattr(state, field) for field in self.reads]

    def text(self, state: Any) -> str:
        """The one field that the node reads, as text."""
        [value] = self.values(state)
        return str(value)

    def patch(self, values: Mapping[str, Any]) -> Patch[Any]:
        return Patch(**{field: values[output] for output, field in self.outputs.items()})


def _lacking(state: Any, field: str) -> str:
    cls = type(state)
    known = [each.name for each in (attrs.fields(cls) if attrs.has(cls) else dataclasses.fields(state))]
    return f"{field!r}, which {cls.__name__} does not have. {did_you_mean(field, known)}"


def whole_number(option: str, given: int, most: int | None = None) -> int:
    if type(given) is not int or given < 1 or (most is not None and given > most):
        span = f"from 1 to {most}" if most else "of 1 or more"
        raise FlowError(f"{option} takes a whole number {span}, not {given!r:.80}.")
    return given


def seconds(option: str, given: float, most: float) -> float:
    if type(given) not in (int, float) or not 0 < given <= most:
        raise FlowError(f"{option} takes a number of seconds, over 0 and up to {most:g}, not {given!r:.80}.")
    return float(given)


def declaring(fn: F, *, anything: bool) -> F:
    """A node's function. With `anything`, it runs effects of the user's, so its annotation cannot list its requests."""
    if anything:
        fn.__annotations__["return"] = Effect[Patch[Any]]
    return fn
