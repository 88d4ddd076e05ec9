"""The commands that the page offers: to fork a run, and to answer it."""

import shlex
from collections.abc import Mapping

import attrs

from flowcore.core import without_attempts
from flowcore.journal import Recording

PLACEHOLDER = "FLOW"


@attrs.frozen
class ForkCommand:
    """`run` is the run's id, or its file. `options` are by name, as in `{"journal": "runs.db"}`."""

    run: str
    options: Mapping[str, str] = attrs.field(factory=dict)
    hint: str = ""

    @classmethod
    def of(cls, recording: Recording) -> "ForkCommand":
        """As much as the recording knows: one that the command line made says where its code was."""
        meta = recording.started.meta
        known = {name: meta.get(name) for name in ("flow", "state", "handlers")}
        usable = {name: text for name, text in known.items() if isinstance(text, str) and text.isprintable()}
        return cls(recording.run_id, {"flow": PLACEHOLDER} | usable)

    def parts(self) -> dict[str, str]:
        """What goes before and after a step's `at_option`, quoted for a POSIX shell, and what is left to the user."""
        return _parts("fork", self.run, self.options, [self.hint, "Add --set, --model or --handlers."])


def resume_parts(recording: Recording, fork: ForkCommand) -> dict[str, str]:
    """What goes before and after an answer in the command that resumes a run. It finds the code as `fork` does."""
    options, address = fork.options, recording.started.meta.get("temporal")
    if isinstance(address, str) and address.isprintable() and not recording.started.forked_from:
        options = {name: text for name, text in options.items() if name != "handlers"} | {"temporal": address}
    hints = ["Add the --journal that has the run." * (fork.run != recording.run_id), fork.hint]
    return _parts("resume", recording.run_id, options, hints)


def _parts(command: str, run: str, options: Mapping[str, str], hints: list[str]) -> dict[str, str]:
    dashed, quoted = run.startswith("-"), shlex.quote(run)
    words = ["flowcore", command, *[quoted] * (not dashed), *(_option(*pair) for pair in options.items())]
    hints = [f"For {PLACEHOLDER}, put file.py:name." * (options.get("flow") == PLACEHOLDER), *hints]
    return {"before": " ".join(words), "after": f" -- {quoted}" * dashed, "hint": " ".join(filter(None, hints))}


def at_option(address: str) -> str:
    return _option("at", without_attempts(address))


def _option(name: str, value: str) -> str:
    return f"--{name}{'=' if value.startswith('-') else ' '}{shlex.quote(value)}"
