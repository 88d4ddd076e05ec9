"""All that is read from one flow's code, once."""

import os
from types import CodeType
from typing import Any
from weakref import WeakKeyDictionary

import attrs

from flowcore.core import Node
from flowcore.testing.analysis.files import is_users
from flowcore.testing.analysis.functions import functions_in
from flowcore.testing.analysis.hints import Hints, hints_in
from flowcore.testing.analysis.routes import labels_in


@attrs.frozen
class Source:
    """`functions` has the code of each function of the flow, with the name of its node."""

    functions: tuple[tuple[CodeType, str], ...] = ()
    hints: Hints = attrs.field(factory=Hints)

    def line_of(self, node: str) -> str:
        """Where the user wrote a node, as in `" (qa.py:12)"`. It is empty for a node of flowcore's."""
        own = [(code, name) for code, name in self.functions if is_users(code.co_filename)]
        found = [code for code, _ in own if code.co_name == node] or [code for code, name in own if name == node]
        return f" ({os.path.basename(found[0].co_filename)}:{found[0].co_firstlineno})" if found else ""


_sources: WeakKeyDictionary[Node[Any, Any], Source] = WeakKeyDictionary()


def source_of(flow: Node[Any, Any]) -> Source:
    if flow not in _sources:
        functions = functions_in(flow)
        hints = hints_in(functions, labels_in(flow.compiled.shape), flow.compiled.states)
        _sources[flow] = Source(tuple((fn.__code__, node) for fn, node in functions.items()), hints)
    return _sources[flow]
