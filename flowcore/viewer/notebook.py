"""What a notebook shows for a flow, a run or a recording."""

from html import escape
from typing import Any

from flowcore.core import Node
from flowcore.viewer.page import as_html
from flowcore.viewer.svg import as_svg


def bundle_of(subject: Any) -> dict[str, str]:
    if isinstance(subject, Node):
        return {"image/svg+xml": as_svg(subject)}
    # The frame keeps the page's script, style and keys apart from the notebook's.
    frame = 'sandbox="allow-scripts" allow="clipboard-write" title="A flowcore run"'
    style = "width: 100%; height: 640px; border: 1px solid #8884; border-radius: 8px"
    return {"text/html": f'<iframe {frame} style="{style}" srcdoc="{escape(as_html(subject))}"></iframe>'}
