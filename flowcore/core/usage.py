"""What a model call cost."""

import attrs

from flowcore.core.editions import ADDED


@attrs.frozen
class Usage:
    """Tokens read and written. Usages add."""

    input_tokens: int = 0
    output_tokens: int = 0
    # Of the input, these were read from the provider's prompt cache, and written to it.
    cached_tokens: int = attrs.field(default=0, kw_only=True, metadata=ADDED)
    cache_write_tokens: int = attrs.field(default=0, kw_only=True, metadata=ADDED)
    # Of the output, these were spent on reasoning.
    reasoning_tokens: int = attrs.field(default=0, kw_only=True, metadata=ADDED)

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            cached_tokens=self.cached_tokens + other.cached_tokens,
            cache_write_tokens=self.cache_write_tokens + other.cache_write_tokens,
            reasoning_tokens=self.reasoning_tokens + other.reasoning_tokens,
        )
