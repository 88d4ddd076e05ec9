"""The handler that runs tools, the work of the standard ones, and the tools and agents of other servers."""

from flowcore.handlers.tools.dispatch import toolbox
from flowcore.handlers.tools.settings import Settings

__all__ = ["Settings", "toolbox"]
