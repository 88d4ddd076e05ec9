"""The handler that runs tools, and the work of the standard ones."""

from flowcore.handlers.tools.dispatch import toolbox
from flowcore.handlers.tools.settings import Settings

__all__ = ["Settings", "toolbox"]
