"""The little of CSS that changes what a page says: what is hidden, raised, lowered or struck out."""

import re
from collections.abc import Mapping

_MATTERS = re.compile(
    r"(?<![\w-])(display|visibility|opacity|font-size|vertical-align|text-decoration|left|text-indent|transform)"
    r"(?:-line)?\s*:([^;!]{0,80})"
)
_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)|<!--|-->", re.DOTALL)
_NAME = re.compile(r"[.#][\w-]+")
_SIMPLE = re.compile(r"\w*[.#][\w-]+")
_ZERO = re.compile(r"0(?:\.0+)?[a-z%]*")
_FAR_LEFT = re.compile(r"-\d{4,}px|-\d{3,}r?em")


class Styles:
    """A page's rules for one class or id, such as `.draft` or `p.draft`. Other selectors are not matched."""

    def __init__(self) -> None:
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
        style.pop("opacity", None)  # In a sheet, it is mostly where an animation starts.
        shows = style.get("display", "none") != "none" or style.get("visibility") == "visible"
        for selector in map(str.strip, selectors.split(",")):
            if style and not is_conditional and _SIMPLE.fullmatch(selector):
                self._rules.setdefault(selector, {}).update(style)
            elif shows:  # As a tab is, once it is chosen.
                self._sometimes_shown.update(_NAME.findall(selector))

    def of(self, tag: str, attributes: Mapping[str, str]) -> dict[str, str]:
        style: dict[str, str] = {}
        if self._rules:
            for name in [*(f".{name}" for name in attributes.get("class", "").split()), f"#{attributes.get('id')}"]:
                rule = self._rules.get(name, {}) | self._rules.get(tag + name, {})
                if name in self._sometimes_shown:
                    rule = {key: value for key, value in rule.items() if key not in ("display", "visibility")}
                style |= rule
        return style | _declared(attributes["style"]) if "style" in attributes else style


def hides(style: Mapping[str, str]) -> bool:
    """Whether nothing inside an element with this style is seen."""
    is_clear = is_zero(style.get("opacity", "")) and "transform" not in style
    is_away = any(_FAR_LEFT.fullmatch(style.get(name, "")) for name in ("left", "text-indent"))
    return style.get("display") == "none" or is_clear or is_away


def is_zero(value: str) -> bool:
    return bool(_ZERO.fullmatch(value))


def _declared(text: str) -> dict[str, str]:
    return {name: value.strip() for name, value in _MATTERS.findall(text.lower())}
