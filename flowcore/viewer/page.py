"""The page: one HTML file with its script, its style and its data. It shows a run, two runs, a thread or a list.

The recording's text enters the page only as JSON, and the script sets it only as text. Should that ever fail, the
page's content security policy lets no other script run and nothing load.
"""

import json
from base64 import b64encode
from collections.abc import Mapping, Sequence
from hashlib import sha256
from html import escape
from string import Template
from typing import Any, Literal

from flowcore.core import FlowError
from flowcore.journal import Recording
from flowcore.journal.runs.rows import flow_name
from flowcore.journal.runs.summaries import Tally
from flowcore.viewer.diagram import diagram_of
from flowcore.viewer.forking import ForkCommand, resume_parts
from flowcore.viewer.pool import Pool
from flowcore.viewer.rows import asks_of, pairs_of, rows_of, visits_of
from flowcore.viewer.story import story_of
from flowcore.viewer.subjects import Past, asset, recording_of, shape_of
from flowcore.viewer.svg import svg_of
from flowcore.viewer.trail import Trail
from flowcore.viewer.wording import visible

_STYLES = ("page", "graph", "timeline", "details", "sheets", "narrow")
_SCRIPTS = (
    *("values", "text", "state", "spots", "marks", "content", "answering", "details"),
    *("timeline", "lanes", "heading", "app", "keys", "sheets", "main"),
)


def as_html(run: Past, other: Past | None = None, /, *, forks: Sequence[ForkCommand] = ()) -> str:
    """A page that needs no other file and no network. `forks` has, for each run, the command that forks it."""
    recordings = [recording_of(given) for given in (run, other) if given is not None]
    if forks and len(forks) != len(recordings):
        raise FlowError(f"forks takes one ForkCommand for each run: {len(recordings)} here, not {len(forks)}.")
    page = Page()
    for recording, fork in zip(recordings, forks or map(ForkCommand.of, recordings), strict=True):
        page.add_run(recording, fork)
    return page.of_runs()


class Page:
    """A page in the making. One that is `served` has what the server says of itself, and may fetch from that server."""

    def __init__(self, served: Mapping[str, Any] | None = None) -> None:
        self.pool, self._served = Pool(), served
        self._recordings: list[Recording] = []
        self._runs: list[dict[str, Any]] = []
        self._graphs: list[str] = []

    def add_run(self, recording: Recording, fork: ForkCommand, token: str | None = None, **more: Any) -> None:
        """Let the page show all of a run. With the `token` of its pause, answers go to the server."""
        story, diagram = story_of(recording), diagram_of(shape_of(recording))
        started, usage = recording.started, recording.usage
        run = {
            "id": recording.run_id,
            "name": flow_name(started.flow),
            "status": recording.status,
            "time": started.time,
            "thread": started.thread,
            "forkedFrom": started.forked_from,
            "tokens": [usage.input_tokens, usage.output_tokens],
            "cost": Tally(recording.entries).progress.cost,
            "rows": rows_of(recording, story, self.pool),
            "asks": self.asks(recording, fork, token),
            "fork": fork.parts(),
        }
        self._recordings.append(recording)
        self._runs.append(run | visits_of(recording, self.pool) | more)
        self._graphs.append(svg_of(diagram, Trail(diagram, recording, story)))

    def asks(self, recording: Recording, fork: ForkCommand, token: str | None) -> list[dict[str, Any]]:
        return asks_of(recording, self.pool, resume=resume_parts(recording, fork), token=token)

    def of_runs(self) -> str:
        """The page of the one run that was added, or of the two side by side."""
        pairs = pairs_of(self._recordings, [run["rows"] for run in self._runs]) if len(self._runs) > 1 else None
        return self.html("run", " and ".join(run["id"] for run in self._runs), pairs=pairs)

    def html(self, kind: Literal["run", "thread", "runs", "waiting", "problem"], title: str, **content: Any) -> str:
        data = {"page": kind, "served": self._served, "runs": self._runs, "pool": self.pool.entries, **content}
        style = "\n".join(asset(f"{name}.css") for name in _STYLES)
        script = "\n".join(asset(f"{name}.js") for name in _SCRIPTS)
        policy = f"default-src 'none'; img-src data:; style-src '{_digest(style)}'; script-src '{_digest(script)}'"
        return Template(asset("page.html")).substitute(
            title=escape(visible(title)),
            policy=f"{policy}; form-action 'none'; base-uri 'none'" + "; connect-src 'self'" * bool(self._served),
            style=style,
            script=script,
            graphs="".join(self._graphs),
            data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        )


def _digest(text: str) -> str:
    return f"sha256-{b64encode(sha256(text.encode()).digest()).decode()}"
