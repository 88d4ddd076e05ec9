"""What observers and streams are told. Each event has `.to_json()`."""

from flowcore.core.machine import (
    EffectFinished,
    EffectStarted,
    Emitted,
    Event,
    NodeFinished,
    NodeStarted,
    ReasoningToken,
    Retrying,
    Routed,
    RunEnded,
    RunPaused,
    Token,
    TokenReset,
)

__all__ = [
    "EffectFinished",
    "EffectStarted",
    "Emitted",
    "Event",
    "NodeFinished",
    "NodeStarted",
    "ReasoningToken",
    "Retrying",
    "Routed",
    "RunEnded",
    "RunPaused",
    "Token",
    "TokenReset",
]
