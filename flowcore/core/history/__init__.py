"""Going through a recording again. Each way of doing so is a `Past`, which the machine asks."""

from flowcore.core.history.fork import Fork
from flowcore.core.history.recorded import shape_of
from flowcore.core.history.redaction import Redaction
from flowcore.core.history.replay import Replay, by_field, content_of
from flowcore.core.history.resume import Resume
from flowcore.core.history.superseding import Superseding
from flowcore.core.history.unseen import check_nothing_is_unseen
from flowcore.core.history.upgrade import check_renamed, plan_upgrade

__all__ = [
    "Fork",
    "Redaction",
    "Replay",
    "Resume",
    "Superseding",
    "by_field",
    "check_nothing_is_unseen",
    "check_renamed",
    "content_of",
    "plan_upgrade",
    "shape_of",
]
