"""Single values as JSON and back. Nothing is coerced: `"false"` is no bool, None no str and 3.9 no int."""

import math
import reprlib
from base64 import b64decode, b64encode
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from types import CoroutineType, GeneratorType, NoneType
from typing import Any, TypeAlias
from uuid import UUID

from flowcore.core.request import Request

Hook: TypeAlias = Callable[[Any], Any]

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 60


class Mismatch(ValueError):
    """A part of a value is not what was declared. `path` grows as the error rises."""

    def __init__(self, problem: str, path: str = "") -> None:
        super().__init__(problem)
        self.problem, self.path = problem, path

    def under(self, step: str) -> "Mismatch":
        self.path = step + self.path
        return self

    def __str__(self) -> str:
        return f"{self.problem} (at {self.path})" if self.path else self.problem


def brief(value: object) -> str:
    """A short repr, for an error message."""
    try:
        return _short.repr(value)
    except ValueError:  # Python will not print a huge int.
        return "..."


def never_run(value: object) -> Mismatch | None:
    """The mistake of leaving out `yield from`, if that is what `value` shows."""
    if isinstance(value, Request | GeneratorType):
        name = getattr(value, "__name__", type(value).__name__)
        return Mismatch(f"{name}(...) is an effect that was never run. Add `yield from` before it")
    if isinstance(value, CoroutineType):
        value.close()
        return Mismatch(f"{value.__name__}(...) is a coroutine. Make it a @tool or a handler, and `yield from` that")
    return None


def expected(what: str, value: object) -> Mismatch:
    if mistake := never_run(value):
        return mistake
    got = "None" if value is None else f"{type(value).__name__.removeprefix('ReadOnly')} {brief(value)}"
    return Mismatch(f"expected {what}, got {got}")


def same(value: Any) -> Any:
    return value


def _exactly(cls: type) -> Hook:
    def read(data: Any) -> Any:
        if type(data) is not cls:
            raise expected("None" if cls is NoneType else cls.__name__, data)
        return data

    return read


def _from_text(what: str, parse: Callable[[str], Any]) -> Hook:
    def read(data: Any) -> Any:
        try:
            if type(data) is str:
                return parse(data)
        except (ValueError, ArithmeticError, LookupError, OSError):
            pass
        raise expected(what, data)

    return read


def _write_int(value: int) -> Any:
    return value if value.bit_length() < 4096 else {"$int": hex(value)}  # Python will not print huge decimals.


def _read_int(data: Any) -> int:
    if type(data) is int:
        return data
    if isinstance(data, dict) and data.keys() == {"$int"} and type(data["$int"]) is str:
        with suppress(ValueError):
            return int(data["$int"], 16)
    raise expected("int", data)


def _write_float(value: float) -> Any:
    return float(value) if math.isfinite(value) else {"$float": repr(value)}


def _read_float(data: Any) -> float:
    if type(data) is float or (type(data) is int and data.bit_length() < 1000):
        return float(data)
    if isinstance(data, dict) and data in ({"$float": "nan"}, {"$float": "inf"}, {"$float": "-inf"}):
        return float(data["$float"])
    raise expected("float", data)


def _write_fraction(value: Fraction) -> str:
    try:
        return str(value)
    except ValueError:  # Python will not print huge decimals.
        return f"{value.numerator:#x}/{value.denominator:#x}"


def _parse_fraction(text: str) -> Fraction:
    return Fraction(*(int(part, 16 if "0x" in part else 10) for part in text.split("/", 1)))


def _write_datetime(value: datetime) -> str:
    zone = getattr(value.tzinfo, "key", None)
    return value.isoformat() + (f"[{zone}]" if zone else "")


def _parse_datetime(text: str) -> datetime:
    stamp, _, zone = text.removesuffix("]").partition("[")
    moment = datetime.fromisoformat(stamp)
    if zone:
        from zoneinfo import ZoneInfo

        return moment.astimezone(ZoneInfo(zone))
    return moment


_MICROSECOND = timedelta(microseconds=1)

HOOKS: dict[type, tuple[Hook, Hook]] = {
    str: (same, _exactly(str)),
    bool: (same, _exactly(bool)),
    NoneType: (same, _exactly(NoneType)),
    int: (_write_int, _read_int),
    float: (_write_float, _read_float),
    bytes: (lambda v: b64encode(v).decode(), _from_text("base64 text", lambda t: b64decode(t, validate=True))),
    Decimal: (str, _from_text("a decimal number as text", Decimal)),
    Fraction: (_write_fraction, _from_text("a fraction as text", _parse_fraction)),
    UUID: (str, _from_text("a UUID", UUID)),
    datetime: (_write_datetime, _from_text("an ISO date and time", _parse_datetime)),
    date: (date.isoformat, _from_text("an ISO date", date.fromisoformat)),
    time: (time.isoformat, _from_text("an ISO time", time.fromisoformat)),
    timedelta: (
        lambda v: f"{Decimal(v // _MICROSECOND).scaleb(-6)}s",
        _from_text("seconds, as in '1.5s'", lambda t: round(Decimal(t.removesuffix("s")).scaleb(6)) * _MICROSECOND),
    ),
}


def hooks_of(cls: type) -> tuple[Hook, Hook]:
    """The writer and the reader of a scalar class. The only ones outside the table are paths."""
    return HOOKS.get(cls) or (str, _from_text("a path", cls))
