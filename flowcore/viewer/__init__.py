"""A flow or a recording as text, Mermaid or HTML. A recording is all that it needs of a run."""

from flowcore.viewer.text import as_text

__all__ = ["as_text"]
