"""The words and the ruled tables that pdfplumber finds on a page, held against how the page looks."""

import re
import unicodedata
from collections import defaultdict
from typing import Any

from flowcore.retrieval.documents.formats.pdf.layout import Box, Word

_MOST_EDGES, _MOST_CROSSINGS = 4000, 5000  # Finding tables by their rules is quadratic in both.
_LEAST_CONTRAST = 16  # Of 255.
_UNMAPPED = re.compile(r"\(cid:\d+\)")
_BULLET = re.compile("^[\uf020-\uf0ff]$")  # Word's bullets are characters of the Symbol font.


def printed_words(page: Any, picture: Any, gaps: list[str]) -> list[Word]:
    """The words that show in `picture`, in the order in which the file draws them, which keeps columns apart."""
    rules: defaultdict[int, list[Any]] = defaultdict(list)
    for rule in (*page.lines, *page.rects)[:_MOST_EDGES]:
        if rule["height"] < 2 < rule["width"]:
            rules[round(rule["top"])].append(rule)
    for char in page.chars:
        char["struck"] = bool(rules) and _is_struck(char, rules)
    found = page.extract_words(
        use_text_flow=True, x_tolerance_ratio=0.15, extra_attrs=["size", "struck"], return_chars=True
    )
    words = []
    for word in found:
        chars = word["chars"]
        if any(unicodedata.bidirectional(char["text"][:1] or " ") in ("R", "AL") for char in chars):
            from_the_right = sorted(chars, key=lambda char: -char["x0"])
            word["text"] = unicodedata.normalize("NFKC", "".join(char["text"] for char in from_the_right))
        text = _BULLET.sub("-", _UNMAPPED.sub("", word["text"]))
        if _UNMAPPED.search(word["text"]) and len(chars) > 1:
            gaps.append("text in a font that does not name its letters")
        if text and _shows(word, page, picture):
            words.append(Word(text, word["x0"], word["top"], word["x1"], word["bottom"], word["struck"]))
        elif any(map(str.isalnum, text)):
            gaps.append("hidden text, which was left out,")
    return words


def ruled_tables(page: Any) -> list[list[Box]]:
    """The cells of each table that is drawn with lines."""
    xs, ys = ({edge[side] // 3 for edge in page.edges} for side in ("x0", "top"))
    is_drawing = len(page.edges) > _MOST_EDGES or len(xs) * len(ys) > _MOST_CROSSINGS
    return [] if is_drawing or len(page.edges) < 4 else [found.cells for found in page.find_tables()]


def _is_struck(char: Any, rules: dict[int, list[Any]]) -> bool:
    middle = (char["x0"] + char["x1"]) / 2
    baseline = char["bottom"] + char["y0"] - char["matrix"][5]
    top, bottom = baseline - 0.48 * char["height"], baseline - 0.15 * char["height"]
    near = (rule for y in range(int(top), int(min(bottom, top + 50)) + 2) for rule in rules.get(y, ()))
    return any(
        top <= (rule["top"] + rule["bottom"]) / 2 <= bottom and rule["x0"] < middle < rule["x1"] for rule in near
    )


def _shows(word: Any, page: Any, picture: Any) -> bool:
    """Text that is white on white, undrawn, covered or off the page leaves its place in the picture all one shade."""
    if max(word["text"]) >= "\u0590":  # This machine may have no font to draw it with.
        return True
    scale = picture.width / page.width
    # Only the middle of the letters is looked at, since the lines above and below may reach into their box.
    inset = 0.25 * (word["bottom"] - word["top"]) * any(map(str.isalnum, word["text"]))
    left, right = (min(max((word[x] - page.bbox[0]) * scale, 0), picture.width) for x in ("x0", "x1"))
    edges = (word["top"] + inset, word["bottom"] - inset)
    top, bottom = (min(max((y - page.bbox[1]) * scale, 0), picture.height) for y in edges)
    margin = 1 if right - left > 8 else 0
    box = (
        round(left) + margin,
        round(top),
        max(round(right) - margin, round(left) + 1),
        max(round(bottom), round(top) + 1),
    )
    darkest, lightest = picture.crop(box).getextrema()
    return bool(lightest - darkest >= _LEAST_CONTRAST)
