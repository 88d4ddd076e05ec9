"""Things that are slow to make, and are shared once made."""

import threading
from collections.abc import Callable
from functools import cache, wraps
from typing import ParamSpec, TypeVar, cast

P = ParamSpec("P")
T = TypeVar("T")


def once(make: Callable[P, T]) -> Callable[P, T]:
    """Like `functools.cache`, but threads that come together wait for one result. A failure is not kept."""
    lock, remembered = threading.Lock(), cast(Callable[P, T], cache(make))

    @wraps(make)
    def get(*args: P.args, **kwargs: P.kwargs) -> T:
        with lock:
            return remembered(*args, **kwargs)

    return get
