"""The little of CSS that changes what a page says: what is hidden, raised, lowered or struck out."""

import re
from collections.abc import Mapping

_MATTERS = re.compile(
    r"(?<![\w-])(display|visibility|opacity|font-size|vertical-align|text-decoration(?!-color)|left|top|text-indent"
    r"|transform|position|color|background|overflow|height|max-height|list-style)"
    r"(?:-line|-color|-type|-image)?\s*:([^;!]{0,80})"
)
_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)|<!--|-->", re.DOTALL)
_NAME = re.compile(r"[.#][\w-]+")
_TAG = re.compile(r"(?<![\w.#:-])\w+")
_SIMPLE = re.compile(r"\w*(?:[.#][\w-]+)?")
_ZERO = re.compile(r"0(?:\.0+)?[a-z%]*")
_FAR_LEFT = re.compile(r"-\d{4,}px|-\d{3,}r?em")
_SMALL = re.compile(r"[1-8]\d(?:\.\d+)?%|0?\.[1-8]\d*r?em|(?:x+-)?small(?:er)?")
_WHITE = re.compile(r"white|#f{3}|#f{6}|rgb\(255, ?255, ?255\)")
_SHIFTS = {"sup": 1, "super": 1, "sub": -1}


class Styles:
    """A page's rules for one tag, class or id, such as `.draft` or `p.draft`. Other selectors are not matched."""

    def __init__(self) -> None:
        self.is_white = True  # Whether nothing on the page so far may have a background of another colour.
        self._rules: dict[str, dict[str, str]] = {}
        self._sometimes_shown: set[str] = set()

    def add(self, sheet: str) -> None:
        opened: list[str] = []
        pieces = re.split(r"([{}])", _COMMENT.sub("", sheet))
        for text, brace in zip(pieces[::2], pieces[1::2], strict=False):
            if brace == "{":
                opened.append(text.rpartition(";")[2])
            elif opened:
                self._add_rule(opened.pop(), _declared(text), is_conditional=bool(opened))

    def _add_rule(self, selectors: str, style: dict[str, str], *, is_conditional: bool) -> None:
        self._note_background(style)
        for name in ("opacity", "height", "max-height"):  # In a sheet, these are mostly where an animation starts.
            style.pop(name, None)
        shows = style.get("display", "none") != "none" or style.get("visibility") == "visible"
        for selector in map(str.strip, selectors.split(",")):
            if style and not is_conditional and _SIMPLE.fullmatch(selector):
                self._rules.setdefault(selector, {}).update(style)
            elif shows:  # As a tab is, once it is chosen.
                self._sometimes_shown.update(_NAME.findall(selector), _TAG.findall(selector))

    def of(self, tag: str, attributes: Mapping[str, str]) -> dict[str, str]:
        style: dict[str, str] = {}
        if self._rules:
            names = [f".{name}" for name in attributes.get("class", "").split()]
            for name in [tag, *names, f"#{attributes.get('id')}"]:
                rule = self._rules.get(name, {}) | self._rules.get(tag + name, {})
                if name in self._sometimes_shown or (name == tag and (names or "id" in attributes)):
                    rule = {key: value for key, value in rule.items() if key not in ("display", "visibility")}
                style |= rule
        if "style" in attributes:
            self._note_background(own := _declared(attributes["style"]))
            style |= own
        if "bgcolor" in attributes:
            self._note_background({"background": attributes["bgcolor"].lower()})
        if tag in ("img", "video") or "background" in attributes or attributes.get("rel") == "stylesheet":
            self.is_white = False
        return style

    def is_unreadable(self, colour: str) -> bool:
        return self.is_white and (colour == "transparent" or bool(_WHITE.fullmatch(colour)))

    def _note_background(self, style: Mapping[str, str]) -> None:
        self.is_white &= bool(_WHITE.fullmatch(style.get("background", "white")))


def hides(style: Mapping[str, str]) -> bool:
    """Whether nothing inside an element with this style is seen."""
    is_clear = is_zero(style.get("opacity", "")) and "transform" not in style
    is_away = any(_FAR_LEFT.fullmatch(style.get(name, "")) for name in ("left", "text-indent"))
    is_flat = style.get("overflow") == "hidden" and any(is_zero(style.get(n, "")) for n in ("height", "max-height"))
    return style.get("display") == "none" or is_clear or is_away or is_flat


def shift_of(tag: str, style: Mapping[str, str]) -> int:
    """1 for a superscript, -1 for a subscript, and otherwise 0."""
    align, is_moved = style.get("vertical-align", tag), style.get("position") == "relative"
    is_raised = align in ("top", "text-top") or (is_moved and style.get("top", "").startswith("-"))
    if is_raised and _SMALL.fullmatch(style.get("font-size", "")):
        return 1
    return _SHIFTS.get(align) or (_SHIFTS.get(tag, 0) if is_moved else 0)


def is_zero(value: str) -> bool:
    return bool(_ZERO.fullmatch(value))


def _declared(text: str) -> dict[str, str]:
    return {name: value.strip() for name, value in _MATTERS.findall(text.lower())}
