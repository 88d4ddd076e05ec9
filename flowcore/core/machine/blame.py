"""Where a run's errors came from."""

from collections.abc import Iterable

from flowcore.core.errors import EffectError


class Blame:
    """Errors are known by their ids, since an exception need not be hashable. Each is kept, so that its id stays."""

    def __init__(self) -> None:
        self._origins: dict[int, tuple[BaseException, str]] = {}
        self._overtaken: dict[int, list[BaseException]] = {}

    def note(self, error: BaseException, address: str) -> None:
        """Remember where `error` first rose."""
        self._origins.setdefault(id(error), (error, address))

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
