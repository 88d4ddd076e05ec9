"""A run, or two side by side, as one HTML file.

The recording's text enters the page only as JSON, and the script sets it only as text. Should that ever fail, the
page's content security policy lets no other script run and nothing load.
"""

import json
from base64 import b64encode
from collections.abc import Sequence
from hashlib import sha256
from html import escape
from string import Template
from typing import Any

from flowcore.core import FlowError
from flowcore.journal import Recording
from flowcore.viewer.diagram import diagram_of
from flowcore.viewer.forking import ForkCommand
from flowcore.viewer.pool import Pool
from flowcore.viewer.rows import pairs_of, rows_of, visits_of
from flowcore.viewer.story import Step, story_of
from flowcore.viewer.subjects import Past, asset, recording_of
from flowcore.viewer.svg import svg_of
from flowcore.viewer.trail import Trail
from flowcore.viewer.wording import visible

_STYLES = ("page.css", "graph.css", "timeline.css", "details.css", "narrow.css")
_SCRIPTS = ("values.js", "text.js", "state.js", "content.js", "details.js", "timeline.js", "lanes.js", "app.js")


def as_html(run: Past, other: Past | None = None, /, *, forks: Sequence[ForkCommand] = ()) -> str:
    """A page that needs no other file and no network. `forks` has, for each run, the command that forks it."""
    recordings = [recording_of(given) for given in (run, other) if given is not None]
    if forks and len(forks) != len(recordings):
        raise FlowError(f"forks takes one ForkCommand for each run: {len(recordings)} here, not {len(forks)}.")
    pool, graphs = Pool(), []
    runs: list[dict[str, Any]] = []
    for recording, fork in zip(recordings, forks or map(ForkCommand.of, recordings), strict=True):
        story, diagram = story_of(recording), diagram_of(recording.started.flow)
        runs.append(_run(recording, story, pool) | {"fork": fork.parts()})
        graphs.append(svg_of(diagram, Trail(diagram, recording, story)))
    pairs = pairs_of(recordings, [run["rows"] for run in runs]) if other is not None else None
    data = json.dumps({"runs": runs, "pairs": pairs, "pool": pool.entries}, separators=(",", ":"))
    style, script = "\n".join(map(asset, _STYLES)), "\n".join(map(asset, _SCRIPTS))
    return Template(asset("page.html")).substitute(
        title=escape(visible(" and ".join(recording.run_id for recording in recordings))),
        policy=f"default-src 'none'; img-src data:; style-src '{_digest(style)}'; script-src '{_digest(script)}'",
        style=style,
        script=script,
        graphs="".join(graphs),
        data=data.replace("<", "\\u003c"),
    )


def _run(recording: Recording, story: Sequence[Step], pool: Pool) -> dict[str, Any]:
    started, usage = recording.started, recording.usage
    return {
        "id": recording.run_id,
        "name": started.flow.get("name") if started.flow["type"] == "group" else None,
        "status": recording.status,
        "time": started.time,
        "thread": started.thread,
        "forkedFrom": started.forked_from,
        "tokens": [usage.input_tokens, usage.output_tokens],
        "rows": rows_of(recording, story, pool),
        **visits_of(recording, pool),
    }


def _digest(text: str) -> str:
    return f"sha256-{b64encode(sha256(text.encode()).digest()).decode()}"
