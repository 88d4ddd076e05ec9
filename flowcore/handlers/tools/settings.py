"""What the operator lets tools do."""

import os
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path

import attrs

from flowcore.core import EffectError

ENDPOINTS = {
    "web_search": "https://html.duckduckgo.com/html/",
    "wikipedia": "https://{lang}.wikipedia.org",
    "arxiv": "https://export.arxiv.org/api/query",
}


@attrs.frozen
class Settings:
    """The options of a toolbox. A tool gets them by declaring an `Injected[Settings]` parameter."""

    allow: frozenset[str]
    root: Path
    endpoints: Mapping[str, str]
    memory_mb: int

    def grants(self, capability: str) -> bool:
        """Whether a grant matches `capability`."""
        return any(fnmatchcase(capability, grant) for grant in self.allow)

    @staticmethod
    def denial(subject: str, capability: str) -> EffectError:
        """The error for a `capability` that was not granted."""
        return EffectError(
            f"{subject} needs the capability {capability!r}. "
            f"The operator can grant it with toolbox(allow={{{capability!r}}}) or --allow {capability}.",
            kind="denied",
        )

    def locate(self, path: str) -> Path:
        """Where `path` really is, once links are followed. Anything outside the root is refused."""
        try:
            real = Path(os.path.realpath(self.root / path))
            # At a loop of links realpath gives up and leaves the rest unresolved, which a second pass shows.
            inside = real.is_relative_to(self.root) and os.path.realpath(real) == str(real)
        except ValueError as error:
            raise EffectError(f"{path!r:.200} is not a path: {error}.", kind="invalid_arguments") from None
        if not inside:
            raise EffectError(f"{path!r:.200} is outside the tools' root folder. Use a path under it.", kind="denied")
        return real

    def locate_file(self, path: str) -> Path:
        """As `locate`, for a plain file that exists. Opening a pipe or a device could block for ever."""
        real = self.locate(path)
        if not os.path.exists(real):
            raise EffectError(f"There is no file {path!r:.200} under the tools' root folder.", kind="not_found")
        if not os.path.isfile(real):
            what = "a folder" if os.path.isdir(real) else "a pipe or a device"
            raise EffectError(f"{path!r:.200} is {what}, not a file.", kind="invalid_arguments")
        return real
