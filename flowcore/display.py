"""Showing oneself in a notebook. The viewer draws what the lowest packages define, so `flowcore` joins the two."""

from collections.abc import Callable
from typing import Any, ClassVar


class Displayable:
    _draw: ClassVar[Callable[[Any], dict[str, str]]]

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        return Displayable._draw(self)
