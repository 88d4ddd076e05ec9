"""Testing flows with no model, no mocks and no network. Simulation and `Recorded` need the `testing` extra."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from flowcore.core import MissingExtra
from flowcore.testing.fakes import fake
from flowcore.testing.rules import (
    at_most_once,
    cites_only_hits,
    hits_reach_prompt,
    never_empty,
    no_swallowed_faults,
    prompts_within,
)

if TYPE_CHECKING:
    from flowcore.testing.evaluation.evaluating import Evaluation, evaluate
    from flowcore.testing.recordings import Recorded
    from flowcore.testing.replaying import Replays, replay_all
    from flowcore.testing.search.checking import check_flow
    from flowcore.testing.search.exploring import explore
    from flowcore.testing.search.report import Report
    from flowcore.testing.simulation.strategies import states, worlds
    from flowcore.testing.simulation.world import World

__all__ = [
    "Evaluation",
    "Recorded",
    "Replays",
    "Report",
    "World",
    "at_most_once",
    "check_flow",
    "cites_only_hits",
    "evaluate",
    "explore",
    "fake",
    "hits_reach_prompt",
    "never_empty",
    "no_swallowed_faults",
    "prompts_within",
    "replay_all",
    "states",
    "worlds",
]

_MODULES = {
    "Evaluation": "evaluation.evaluating",
    "Recorded": "recordings",
    "Replays": "replaying",
    "Report": "search.report",
    "World": "simulation.world",
    "check_flow": "search.checking",
    "evaluate": "evaluation.evaluating",
    "explore": "search.exploring",
    "replay_all": "replaying",
    "states": "simulation.strategies",
    "worlds": "simulation.strategies",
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
