"""Text to vectors."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from flowcore.core import MissingExtra


def embedder(spec: str) -> Callable[[Sequence[str]], Sequence[Sequence[float]]]:
    """A plain function from texts to their vectors. It loads nothing until it is called."""

    @cache
    def encoder() -> Any:
        try:
            from flowcore.handlers.providers.onnx import Encoder
        except ImportError:
            raise MissingExtra("A local embedding model", "local") from None
        return Encoder(spec.partition("/")[2] or "Xenova/all-MiniLM-L6-v2")

    return lambda texts: encoder().embed([text.encode(errors="replace").decode() for text in texts])
