"""SRT and WebVTT."""

import html
import re
from collections.abc import Iterator

import pysubs2

from flowcore.retrieval.documents.document import Document, Section, Source

_LONGEST_SECONDS = 60
_SPEAKER = re.compile(r"<v(?:\.[\w.-]+)? ([^<>]{1,100})>")
_MARKUP = re.compile(r"</?[a-zA-Z0-9][^<>\n]{0,200}>|\{\\[^{}\n]{0,200}\}")


def read_subtitles(source: Source) -> Document:
    return Document(_sections(source.text(), source.passage_bytes))


def _sections(text: str, limit: int) -> Iterator[Section]:
    """A passage covers at most a minute, so that its timestamp is near to what it says."""
    lines: list[str] = []
    start = size = 0
    for seconds, line in _lines(text):
        if lines and (size + len(line.encode()) > limit or seconds - start >= _LONGEST_SECONDS):
            yield _section(lines, start)
            lines = []
        if not lines:
            start, size = seconds, 0
        lines.append(line)
        size += len(line.encode()) + 1
    yield _section(lines, start)


def _section(lines: list[str], seconds: int) -> Section:
    timestamp = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return Section([" ".join(lines)], {"timestamp": timestamp, "timestamp_seconds": seconds})


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line once: automatic captions roll, repeating the last line in the next cue."""
    text = _MARKUP.sub("", _SPEAKER.sub(r"\1: ", text))
    kind = "vtt" if text.lstrip().startswith("WEBVTT") else "srt"
    if kind == "vtt":  # pysubs2 would take notes, styles and cues' names for speech
        cues = (block for block in text.split("\n\n") if "-->" in block)
        text = "\n\n0\n".join(cue[cue.rfind("\n", 0, cue.index("-->")) + 1 :] for cue in cues)
    # It also drops a number that ends a cue, taking it for the next cue's; so the last cue gets a next number too.
    text = "\n".join(filter(None, map(str.strip, text.split("\n")))) + "\n0"
    last = ""
    for cue in pysubs2.SSAFile.from_string(text, kind, keep_html_tags=True):
        for line in map(html.unescape, cue.text.split(r"\N")):
            if line and line != last:
                yield cue.start // 1000, line
                last = line
