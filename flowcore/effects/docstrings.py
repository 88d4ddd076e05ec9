"""What a function's docstring tells a model."""

import re

import attrs

_INDENTED = r"(?:\n*^[ \t]+.*\n?)*"
_SECTIONS = "Args|Arguments|Parameters|Params|Keyword Args"
_PARAMETERS = re.compile(
    "|".join(
        [
            rf"^(?:{_SECTIONS}):[ \t]*\n(?=\n*[ \t]){_INDENTED}",  # Google's style
            rf"^(?:{_SECTIONS})\n-+\n(?:\n*^[\w, ]+(?: ?:.*\n?|\n(?=[ \t])){_INDENTED})*",  # NumPy's
            rf"^[:@](?:param|parameter|arg|argument|key|keyword|type) .*\n?{_INDENTED}",  # Sphinx's and Epydoc's
        ]
    ),
    re.MULTILINE,
)


@attrs.frozen
class Docstring:
    """`description` is all of it but the `parameters`. `opening` is what comes before its first section."""

    description: str
    opening: str
    parameters: dict[str, str]


def read_docstring(text: str) -> Docstring:
    from docstring_parser import parse

    parsed = parse(text)
    opening = (parsed.description or "").strip()
    parameters = {p.arg_name: " ".join((p.description or "").split()) for p in parsed.params}
    whole = re.sub(r"\n{3,}", "\n\n", _PARAMETERS.sub("", text)).strip()
    return Docstring(opening if whole.split() == opening.split() else whole, opening, parameters)
