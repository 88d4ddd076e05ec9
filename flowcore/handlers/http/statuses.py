"""What any server says when it turns a request down: what the status means, how long to wait, and why."""

import math
import re
import time
from collections.abc import Iterable, Mapping

MAX_DETAIL = 400
TRANSIENT_KINDS = frozenset({"rate_limit", "server", "timeout", "connection"})

_KINDS = {
    401: "auth",
    402: "quota",
    403: "auth",
    408: "timeout",
    429: "rate_limit",
    501: "bad_request",
    504: "timeout",
    505: "bad_request",
}


def kind_of(status: int) -> str:
    """The kind of `EffectError` that a failing status stands for."""
    return _KINDS.get(status, "server" if status >= 500 else "bad_request")


def is_transient(status: int) -> bool:
    return kind_of(status) in TRANSIENT_KINDS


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
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= 4:  # anything shorter is a placeholder, and part of ordinary words
            text = text.replace(secret, "[key]")
        if len(secret) > 12:  # A quotation may have been cut short in the middle of it.
            text = re.sub(rf"{re.escape(secret[:12])}[\w-]*", "[key]", text)
    line = " ".join("".join(c if c.isprintable() else " " for c in text[: MAX_DETAIL * 4]).split()).rstrip(".")
    return line if len(line) <= MAX_DETAIL else f"{line[:MAX_DETAIL]}..."
