"""Keeping a password out of messages, for the journal and the stores, neither of which may import the other."""

import re
from collections.abc import Mapping
from typing import Any

_SIGNS = {"user": "[:=]", "password": r"\?(.*&)?password=", "host": "[@=]", "port": r"[^\d,]", "dbname": "[@=]"}


def spills_password(options: Mapping[str, Any]) -> bool:
    """Whether a slip in a URL's punctuation may have put its password into the libpq `options` that errors quote."""
    return any(re.search(sign, options.get(key, "")) for key, sign in _SIGNS.items())
