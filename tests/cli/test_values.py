from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Any, Literal

import attrs
import pytest

from flowcore.cli.exits import UsageError
from flowcore.cli.values import from_text


class Colour(Enum):
    RED = "red"


@attrs.frozen
class Point:
    x: int
    y: int = 0


@pytest.mark.parametrize(
    ("tp", "text", "value"),
    [
        (str, "007", "007"),
        (str, ' "quoted" ', ' "quoted" '),
        (str | None, "no", "no"),
        (int, " 12 ", 12),
        (int | None, "null", None),
        (float, "2", 2.0),
        (bool, "no", False),
        (bool, "False", False),
        (bool, " YES", True),
        (Literal["spam", "mail"], "Spam ", "spam"),
        (Colour | None, "RED", Colour.RED),
        (Decimal, "0.10", Decimal("0.10")),
        (date, "2026-01-31", date(2026, 1, 31)),
        (tuple[str, ...], '["a", "b"]', ("a", "b")),
        (Point, '{"x": 1}', Point(1)),
        (Any, "[1]", [1]),
        (Any, "yes", "yes"),
    ],
)
def test_text_is_read_as_the_declared_type(tp, text, value):
    read = from_text(tp, text, "--set x")
    assert (read, type(read)) == (value, type(value))


@pytest.mark.parametrize(
    ("tp", "text", "said"),
    [
        (bool, "maybe", "yes or no"),
        (bool, "", "yes or no"),
        (int, "3.9", "a whole number"),
        (int, "yes", "a whole number"),
        (int, "9" * 10_000, "a whole number"),
        (Literal["spam", "mail"], "ham", "one of spam, mail"),
        (Point, '{"y": 1}', "needs the field 'x'"),
        (Point, "1, 2", "a JSON object with the keys x, y"),
        (list[int], "[" * 100_000, "JSON for a list"),
    ],
    ids=lambda part: str(part)[:20],
)
@pytest.mark.usefixtures("collector_off")
def test_what_does_not_fit_is_refused_with_what_would(tp, text, said):
    with pytest.raises(UsageError, match=f"--set x takes .*{said}") as refusal:
        from_text(tp, text, "--set x")
    assert len(str(refusal.value)) < 300
