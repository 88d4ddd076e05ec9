"""Where a run's errors came from."""

from collections.abc import Iterable, Iterator, Mapping
from types import CodeType
from typing import Any

import attrs

from flowcore.core.errors import EffectError
from flowcore.core.machine.drafts import addresses_in
from flowcore.core.machine.entries import Ended, Failure, Raised
from flowcore.core.machine.fiber import Fiber

_OUTER_LINES, _INNER_LINES = 3, 5
_PLUMBING = ("flowcore.core.", "flowcore.runtime.", "flowcore.handlers.tools.dispatch", "concurrent.futures.", "anyio.")


class Blame:
    """Errors are known by their ids, since an exception need not be hashable. Each is kept, so that its id stays."""

    def __init__(self) -> None:
        self._origins: dict[int, tuple[BaseException, str]] = {}
        self._overtaken: dict[int, list[BaseException]] = {}
        self._logged: set[tuple[str, Failure]] | None = None  # These are the failures that a resumed run has already.
        self.sent: set[str] = set()  # Sends have set these fields, in writes that no visit has.

    def note(self, error: BaseException, address: str) -> None:
        """Remember where `error` first rose."""
        self._origins.setdefault(id(error), (error, address))

    def record(self, fiber: Fiber, error: BaseException, address: str, fn: object = None) -> None:
        """Note `error`, and log it with what `fiber` saw. `fn` is the function at fault if no line of it raised."""
        self.note(error, address)
        self._log(fiber, error, address, fn)

    def record_retried(self, fiber: Fiber, error: BaseException, wait: str) -> None:
        """Log an error that a node retried within itself, at the address of the `wait` that follows it."""
        if not effect_behind(error):  # An effect's outcome has its own.
            self._log(fiber, error, wait, None)

    def _log(self, fiber: Fiber, error: BaseException, address: str, fn: object) -> None:
        scheduler = fiber.scheduler
        if scheduler.rules.edition < 2:  # Its history on Temporal has no such entries.
            return
        if self._logged is None:
            earlier = scheduler.past.earlier if scheduler.past else ()
            fatal = {entry.error for entry in earlier if isinstance(entry, Ended)}  # Its line may have moved since.
            caught = (entry for entry in earlier if isinstance(entry, Raised) and entry.error not in fatal)
            self._logged = {(entry.address, entry.error) for entry in caught}
        failure = self.failure_of(error)
        if (address, failure) not in self._logged:
            sent = [slot for key, slot in fiber.schema.slots.items() if key in self.sent] if "send:" in address else ()
            values = {slot.key: slot.write(getattr(fiber.state, slot.name)) for slot in sent} or None
            scheduler.log.append(Raised(address, failure, addresses_in(fiber.after), values, _trace(error, fn)))

    def failure_of(self, error: BaseException) -> Failure:
        return attrs.evolve(Failure.of(error), node=self.node_of(error), effect=effect_behind(error))

    def node_of(self, error: BaseException) -> str:
        _, address = self._origins.get(id(error), (error, ""))
        return address

    def note_overtaken(self, error: BaseException, others: Iterable[BaseException]) -> None:
        """`others` were on their way up when `error` was raised in their place."""
        self._overtaken.setdefault(id(error), [error]).extend(others)

    def effects_overtaken_by(self, error: BaseException | None) -> tuple[str, ...]:
        """A resume tries these effects again, as it does the one behind `error` itself."""
        found, seen = [error], {id(error)}
        for each in found:
            found += [other for other in self._overtaken.get(id(each), ()) if id(other) not in seen]
            seen.update(map(id, self._overtaken.get(id(each), ())))
        return tuple(other.address for other in found[1:] if isinstance(other, EffectError) and other.address)


def effect_behind(error: BaseException | None) -> str:
    """The address of the effect whose failure led to `error`, if one did."""
    seen = set()
    while error is not None and id(error) not in seen:
        if isinstance(error, EffectError) and error.address:
            return error.address
        seen.add(id(error))
        error = error.__context__ if error.__cause__ is None else error.__cause__
    return ""


def _trace(error: BaseException, fn: object) -> tuple[str, ...]:
    lines = list(_lines(error))
    if isinstance(error, EffectError) and (cause := error.__cause__) is not None and error.kind == type(cause).__name__:
        lines += _lines(cause)  # A handler or a tool raised this, and the fault lies there.
    if not lines and isinstance(code := getattr(fn, "__code__", None), CodeType):
        lines = [_line(getattr(fn, "__globals__", {}), code, code.co_firstlineno)]
    if len(lines) > _OUTER_LINES + _INNER_LINES:
        lines[_OUTER_LINES:-_INNER_LINES] = ["..."]
    return tuple(lines)


def _lines(error: BaseException) -> Iterator[str]:
    """The lines of a traceback that are not the machine's own."""
    link = error.__traceback__
    while link is not None:
        frame = link.tb_frame
        if not str(frame.f_globals.get("__name__")).startswith(_PLUMBING):
            yield _line(frame.f_globals, frame.f_code, link.tb_lineno)
        link = link.tb_next


def _line(module: Mapping[str, Any], code: CodeType, number: int) -> str:
    """The file is named from its top package down. The folders above that would tell whose machine this was."""
    package = module.get("__package__")
    depth = str(package).count(".") + 2 if package else 1
    file = "/".join(code.co_filename.replace("\\", "/").split("/")[-depth:])
    return f"{file}:{number} in {code.co_name}"
