"""Whether each way would carry a run on under new code. Finding out calls no handler and writes nothing."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from flowcore.core import Divergence, Node
from flowcore.core.machine import Machine, Resumed, Upgrade, entry_of
from flowcore.journal import Recording
from flowcore.runtime.options import Setup, any_but_built_ins
from flowcore.runtime.starting import NewRun, fork_of, go_through, start, start_resume

WAYS = ("resume", "upgrade", "supersede")


class Outlook(NamedTuple):
    """The `error` that would refuse a run, if any. It `is_unsure` if that depends on replies that are yet to come."""

    error: Exception | None = None
    is_unsure: bool = False
    upgrade: Upgrade | None = None


def outlook(
    flow: Node[Any, Any],
    recording: Recording,
    way: str,
    *,
    state_type: type | None = None,
    renamed: Mapping[str, str] | None = None,
) -> Outlook:
    setup = Setup(state_type=state_type, find=any_but_built_ins, clock=lambda: 0.0)
    try:
        if way == "supersede":
            return _superseding(flow, recording, setup)
        setup = setup._replace(upgrade=True, renamed=renamed) if way == "upgrade" else setup
        go_through(machine := start_resume(flow, recording, {}, setup).machine)
    except Exception as error:  # It is a Divergence, or the state class's own refusal of what was recorded.
        return Outlook(error)
    return Outlook(upgrade=upgrade_of(machine))


def upgrade_of(resume: Machine) -> Upgrade | None:
    resumed = entry_of(resume.log[0])
    assert isinstance(resumed, Resumed)
    return resumed.upgrade


def _superseding(flow: Node[Any, Any], recording: Recording, setup: Setup) -> Outlook:
    new = fork_of(NewRun(flow, None), recording, state_type=setup.state_type, supersede=True)
    machine = start(new, setup._replace(limits=recording.limits)).machine
    machine.advance(release=False)
    goes_live = machine.has_queue and not machine.is_finished
    try:
        machine.end(0.0)
    except Divergence as error:
        return Outlook(error, goes_live)
    return Outlook()
