"""All that touches the outside world: models, search, tools and middleware."""

from flowcore.handlers.tools import toolbox

__all__ = [
    "toolbox",
]
