"""What is doubtful in a run, though a sound flow may do it on purpose. It is reported, and fails no test."""

import re

from flowcore.core.values import state_type
from flowcore.effects import Chat, Extract
from flowcore.testing.laws.trial import Trial
from flowcore.testing.rules import name_of_effect, swallowed_faults
from flowcore.testing.simulation.adversary import size_of

_BIG = 100_000  # characters, or about 25,000 tokens
_UNFILLED = re.compile(r"(?<!\{)\{(?:\w+\.)?(\w{2,})\}|<generator object \w+")


def remark(trial: Trial) -> None:
    fields = state_type(type(trial.state)).slots
    for job in trial.story.simulator.calls:
        if isinstance(job.request, Chat | Extract) and job.request.messages:
            if (size := size_of(job.request)) > _BIG and not trial.outside.bad:
                trial.remarks["size", job.node] = (
                    f"When results are long, {trial.named(job.node)} sends a prompt of {size:,} characters."
                )
            for message in (job.request.messages[0], job.request.messages[-1]):
                for found in _UNFILLED.finditer(message.text):
                    if found[1] is None or found[1] in fields:
                        said = f"{trial.named(job.node)} sends a prompt with {found[0]!r} in it, never filled in."
                        trial.remarks["unfilled", job.node] = said
    if any(job.failure for job in trial.story.simulator.calls):
        for fault in swallowed_faults(trial.run):
            trial.remarks["swallowed", fault.node, name_of_effect(fault)] = (
                f"A fault is swallowed: {name_of_effect(fault)} fails in {trial.named(fault.node)}, and the run ends "
                "done, with no word of it in the state or in a later request."
            )
