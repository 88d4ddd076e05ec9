"""How much goes into a prompt."""

import attrs
from attrs.validators import ge


@attrs.frozen(kw_only=True)
class PromptSize:
    """The most that a prompt holds, however long the thread and however much was found. The defaults suit `local`.

    With `numbered`, the model is asked to cite passages by number. A small one would copy them out instead.
    """

    passages: int = attrs.field(default=3, validator=ge(1))
    passage_chars: int = attrs.field(default=800, validator=ge(1))
    facts: int = attrs.field(default=8, validator=ge(0))
    messages: int = attrs.field(default=2, validator=ge(0))
    message_chars: int = attrs.field(default=400, validator=ge(1))
    answer_tokens: int | None = 300
    extract_tokens: int | None = 256
    numbered: bool = False


SMALL_PROMPTS = PromptSize()
"""For a small model, which reads slowly and is led astray by whatever is beside the point."""

LARGE_PROMPTS = PromptSize(
    passages=15,
    passage_chars=2000,
    facts=30,
    messages=10,
    message_chars=2000,
    answer_tokens=None,
    extract_tokens=None,
    numbered=True,
)
"""For a strong model. Its reasoning counts against a limit on tokens, and would leave none for the reply."""
