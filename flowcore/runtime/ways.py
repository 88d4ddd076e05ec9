"""Which ways would carry a run on under new code. Finding out calls no handler and writes nothing."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from flowcore.core import Node
from flowcore.journal import Recording
from flowcore.runtime.options import Setup, any_but_built_ins
from flowcore.runtime.starting import NewRun, fork_of, rehearse, start

Way = Literal["resume", "upgrade", "supersede"]


class Obstacle(NamedTuple):
    """The `error` that would refuse a run. It `is_unsure` if that depends on the replies to calls not yet made."""

    error: Exception
    is_unsure: bool = False


def ways_on(
    flow: Node[Any, Any],
    recording: Recording,
    *,
    state_type: type | None = None,
    renamed: Mapping[str, str] | None = None,
) -> dict[Way, Obstacle | None]:
    """Each way, with what stands in it."""
    setup = Setup(state_type=state_type, find=any_but_built_ins)
    upgrading = setup._replace(upgrade=True, renamed=renamed)
    return {
        "resume": _obstacle(lambda: rehearse(flow, recording, {}, setup)),
        "upgrade": _obstacle(lambda: rehearse(flow, recording, {}, upgrading)),
        "supersede": _obstacle(lambda: _rehearse_superseding(flow, recording, setup)),
    }


def _obstacle(attempt: Callable[[], object]) -> Obstacle | None:
    try:
        found = attempt()
    except Exception as error:  # It is a Divergence, or the state class's own refusal of what was recorded.
        return Obstacle(error)
    return found if isinstance(found, Obstacle) else None


def _rehearse_superseding(flow: Node[Any, Any], recording: Recording, setup: Setup) -> Obstacle | None:
    new = fork_of(NewRun(flow, None), recording, state_type=setup.state_type, supersede=True)
    machine = start(new, setup._replace(limits=recording.limits)).machine
    machine.advance(release=False)
    goes_live = machine.has_queue and not machine.is_finished
    found = _obstacle(lambda: machine.end(0.0))
    return found and found._replace(is_unsure=goes_live)
