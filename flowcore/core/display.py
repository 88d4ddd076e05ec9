"""Showing oneself in a notebook. The core cannot know the viewer, so `flowcore.notebook` supplies the drawing."""

from collections.abc import Callable
from typing import Any, ClassVar


class Displayable:
    """`_bundle(subject)` gives the subject in each of its media types."""

    _bundle: ClassVar[Callable[[Any], dict[str, str]]]

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        return Displayable._bundle(self)
