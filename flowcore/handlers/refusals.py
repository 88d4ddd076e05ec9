"""What any server says when it turns a request down: how long to wait, and why."""

import math
import time
from collections.abc import Iterable, Mapping

MAX_DETAIL = 400


def retry_after(headers: Mapping[str, str], default: float | None = None) -> float | None:
    """The seconds that the headers ask for, as a number or as a date."""
    from email.utils import parsedate_to_datetime

    for header, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        try:
            seconds = float(headers.get(header, "")) / per_second
        except ValueError:
            continue
        if 0 <= seconds < math.inf:
            return seconds
    try:
        return max(0.0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    except (ValueError, OverflowError):
        return default


def shown(text: str, secrets: Iterable[str]) -> str:
    """A server's words, made fit for a terminal and a journal: one short line, with no key."""
    for secret in secrets:
        if len(secret) >= 4:  # anything shorter is a placeholder, and part of ordinary words
            text = text.replace(secret, "[key]")
    line = " ".join("".join(c if c.isprintable() else " " for c in text[: MAX_DETAIL * 4]).split()).rstrip(".")
    return line if len(line) <= MAX_DETAIL else f"{line[:MAX_DETAIL]}..."
