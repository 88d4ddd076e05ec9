"""The runs that a search found worth keeping, in a file, so that the next search can try them first."""

import json
from collections.abc import Sequence
from pathlib import Path

import attrs

from flowcore.core import CodecError, FlowError
from flowcore.core.values import decode
from flowcore.testing.generation.tape import Choices


@attrs.frozen
class Case:
    """All that decides a run. `seed` picks the values that the user's strategies offer to its `choices`."""

    seed: int
    choices: Choices


def load(path: Path) -> list[Case]:
    try:
        stored = decode(list[tuple[int, dict[str, list[int]]]], json.loads(path.read_bytes())["cases"])
    except FileNotFoundError:
        return []
    except (OSError, ValueError, LookupError, TypeError, RecursionError, CodecError) as error:
        raise FlowError(f"{path} is no corpus that can be read ({error}). Delete it, or name another file.") from None
    return [Case(seed, choices) for seed, choices in stored]


def save(cases: Sequence[Case], path: Path) -> None:
    """The file is replaced whole, so a search that is killed leaves the old one."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f"{path.name}.new")
        draft.write_text(json.dumps({"cases": [[case.seed, case.choices] for case in cases]}), encoding="utf-8")
        draft.replace(path)
    except OSError as error:
        raise FlowError(f"The corpus cannot be saved as {path} ({error}). Name another file.") from None
