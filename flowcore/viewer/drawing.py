"""A flow's graph on its own."""

from flowcore.viewer.diagram import diagram_of
from flowcore.viewer.mermaid import mermaid_of
from flowcore.viewer.subjects import Drawable, asset, shape_of
from flowcore.viewer.svg import svg_of


def as_mermaid(flow: Drawable) -> str:
    """A Mermaid flowchart of a flow, or of the flow that made a run."""
    return mermaid_of(diagram_of(shape_of(flow)))


def as_svg(flow: Drawable) -> str:
    """A picture of a flow, or of the flow that made a run. It is ASCII, so it can be saved in any encoding."""
    picture = svg_of(diagram_of(shape_of(flow)), style=asset("graph.css"))
    return picture.encode("ascii", "xmlcharrefreplace").decode()
