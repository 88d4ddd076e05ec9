"""A page's values, each stored once.

A conversation's prompts each hold all the turns before them, so written out they would grow with the square of its
length. Here a list is the list before its last item, and that item. assets/values.js reads the entries:

    "text", 1.5, true, null          themselves
    ["object", key, value, ...]      the numbers of earlier entries
    ["list"], ["list", rest, last]   likewise
    ["numbers", 1.5, 2, ...]         a vector
    ["integer", "123..."]            one that JavaScript's numbers cannot hold
"""

from typing import Any

from flowcore.core.values import untagged
from flowcore.viewer.wording import may_be_tagged

_EXACT = 2**53


class Pool:
    def __init__(self) -> None:
        self.entries: list[Any] = []
        self._numbers: dict[Any, int] = {}
        self._known: dict[int, tuple[Any, int]] = {}  # by identity; holding the value keeps its id from being reused

    def add(self, value: Any, is_plain: bool = False) -> int:
        """The number of the entry for `value`, which is stored data unless it `is_plain`."""
        if not isinstance(value, dict | list | tuple):
            return self._entry(("integer", str(value)) if type(value) is int and abs(value) > _EXACT else value)
        if id(value) not in self._known:
            self._known[id(value)] = (value, self._container(value, is_plain))
        return self._known[id(value)][1]

    def _container(self, value: Any, is_plain: bool) -> int:
        if isinstance(value, dict):
            if not is_plain and may_be_tagged(value):
                return self.add(untagged(value), True)
            return self._entry(("object", *(self.add(part, is_plain) for pair in value.items() for part in pair)))
        if value and all(type(item) is float for item in value):
            return self._entry(("numbers", *value))
        number = self._entry(("list",))
        for item in value:
            number = self._entry(("list", number, self.add(item, is_plain)))
        return number

    def _entry(self, entry: Any) -> int:
        number = self._numbers.setdefault((type(entry), entry), len(self.entries))  # or True would be 1
        if number == len(self.entries):
            self.entries.append(entry)
        return number
