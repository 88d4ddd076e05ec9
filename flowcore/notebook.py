"""Has flows, runs and recordings drawn by the viewer, which is imported only when a notebook first shows one."""

from typing import Any

from flowcore.core.display import Displayable


def _bundle(subject: Any) -> dict[str, str]:
    from flowcore.viewer.notebook import bundle_of

    return bundle_of(subject)


Displayable._bundle = _bundle
