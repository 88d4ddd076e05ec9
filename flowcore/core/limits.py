"""How much a run may do."""

from typing import Any

import attrs

from flowcore.core.errors import FlowError, LimitExceeded


def _at_least(least: int, kind: Any, optional: bool = False) -> Any:
    def check(_: object, field: Any, value: Any) -> None:
        if not (optional and value is None) and (
            type(value) is bool or not isinstance(value, kind) or not value >= least
        ):
            what = "a whole number" if kind is int else "a number"
            raise FlowError(f"Limits({field.name}=...) takes {what} of at least {least}, not {value!r}.")

    return check


@attrs.frozen(kw_only=True)
class Limits:
    """Reaching one ends the run with `LimitExceeded`. It can be resumed under higher ones.

    `rounds` counts per loop, `effects` per node visit and `tokens` per run, all across resumes. `seconds` starts again
    on a resume. `concurrency` caps the handler calls in flight. `grace` is how many seconds an unsafe effect gets to
    finish once it is cancelled.
    """

    rounds: int = attrs.field(default=10_000, validator=_at_least(1, int))
    effects: int = attrs.field(default=10_000, validator=_at_least(0, int))
    seconds: float | None = attrs.field(default=None, validator=_at_least(0, int | float, optional=True))
    tokens: int | None = attrs.field(default=None, validator=_at_least(0, int, optional=True))
    concurrency: int = attrs.field(default=64, validator=_at_least(1, int))
    grace: float = attrs.field(default=30.0, validator=_at_least(0, int | float))


def exceeded(limit: str, value: float, what: str) -> LimitExceeded:
    return LimitExceeded(f"{what}: the limit is Limits({limit}={value}). Resume the run under a higher one to go on.")
