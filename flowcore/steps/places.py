"""Telling a reader where to find a passage."""

from pathlib import PurePosixPath

from flowcore.core import edition
from flowcore.effects import Hit

_WORDING = {
    "chapter": "chapter {}",
    "page_start": "page {}",
    "page": "page {}",
    "slide": "slide {}",
    "sheet": "sheet {}",
    "heading": "{}",
    "cell": "cell {}",
    "timestamp": "at {}",
    "row": "row {}",
    "line": "line {}",
}
_SINCE_EDITION_2 = ("slide", "sheet", "cell")


def place_of(hit: Hit, *, with_title: bool = False, with_line: bool = True) -> str:
    """Where in its document a passage is, such as "page 3" or "Install > Linux".

    The heading that is the document's title is left out above others, unless `with_title`.
    """
    places = {key: value for key, value in hit.metadata.items() if edition() >= 2 or key not in _SINCE_EDITION_2}
    if isinstance(trail := places.get("headings"), list | tuple) and trail:
        under_title = trail[0] == hit.title and len(trail) > 1
        places["heading"] = " > ".join(map(str, trail[1:] if under_title and not with_title else trail))
    if places.get("page_start") not in (None, ""):
        places.pop("page", None)
    if not with_line:
        places.pop("line", None)
    return ", ".join(
        wording.format(places[key]) for key, wording in _WORDING.items() if places.get(key) not in (None, "")
    )


def topic_of(hit: Hit) -> list[str]:
    """What a model needs to know of a passage from a file, and its words leave out: the path, title and place."""
    path = str(hit.metadata.get("path", ""))
    title = "" if hit.title == PurePosixPath(path).stem else hit.title
    return list(dict.fromkeys(filter(None, (path, title, place_of(hit, with_line=False)))))
