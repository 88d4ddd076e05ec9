"""A flow or a recording as text, Mermaid, SVG or HTML. A recording is all that it needs of a run."""

from flowcore.viewer.forking import ForkCommand
from flowcore.viewer.mermaid import as_mermaid
from flowcore.viewer.page import as_html
from flowcore.viewer.svg import as_svg
from flowcore.viewer.text import as_text

__all__ = ["ForkCommand", "as_html", "as_mermaid", "as_svg", "as_text"]
