"""Going through a recording again. Each way of doing so is a `Past`, which the machine asks."""

from flowcore.core.history.fork import Fork
from flowcore.core.history.redaction import Redaction
from flowcore.core.history.replay import Replay, by_field, content_of
from flowcore.core.history.resume import Resume

__all__ = ["Fork", "Redaction", "Replay", "Resume", "by_field", "content_of"]
