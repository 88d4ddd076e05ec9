"""Testing flows with no model, no mocks and no network. Only `fake` works without the `testing` extra."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from flowcore.core import MissingExtra
from flowcore.testing.fakes import fake

if TYPE_CHECKING:
    from flowcore.testing.checking import check_flow
    from flowcore.testing.exploring import explore
    from flowcore.testing.recordings import Recorded
    from flowcore.testing.report import Report
    from flowcore.testing.strategies import states, worlds
    from flowcore.testing.world import World

__all__ = ["Recorded", "Report", "World", "check_flow", "explore", "fake", "states", "worlds"]

_MODULES = {
    "Recorded": "recordings",
    "Report": "report",
    "World": "world",
    "check_flow": "checking",
    "explore": "exploring",
    "states": "strategies",
    "worlds": "strategies",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        try:
            return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
        except ModuleNotFoundError as error:
            if (error.name or "").partition(".")[0] not in ("hypothesis", "pytest"):
                raise
            raise MissingExtra(f"{__name__}.{name}", "testing") from None
