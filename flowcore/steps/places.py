"""Telling a reader where to find a passage."""

from flowcore.effects import Hit

_WORDING = {
    "chapter": "chapter {}",
    "page_start": "page {}",
    "page": "page {}",
    "heading": "{}",
    "timestamp": "at {}",
    "row": "row {}",
    "line": "line {}",
}


def place_of(hit: Hit, *, with_title: bool = False) -> str:
    """Where in its document a passage is, such as "page 3" or "Install > Linux".

    The heading that is the document's title is left out above others, unless `with_title`.
    """
    places = dict(hit.metadata)
    if isinstance(trail := places.get("headings"), list | tuple) and trail:
        under_title = trail[0] == hit.title and len(trail) > 1
        places["heading"] = " > ".join(map(str, trail[1:] if under_title and not with_title else trail))
    if places.get("page_start") not in (None, ""):
        places.pop("page", None)
    return ", ".join(
        wording.format(places[key]) for key, wording in _WORDING.items() if places.get(key) not in (None, "")
    )
