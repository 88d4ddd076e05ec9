"""The smallest flows that call a model, for tests that need a whole run."""

import attrs
import pytest

from flowcore import EffectError, Patch, node, perform
from flowcore.effects import Chat


@attrs.frozen
class Talk:
    answer: str = ""


@node
def ask(_: Talk):
    return Patch(Talk, answer=(yield from Chat("Hello?")).text)


def failure(request, handlers):
    with pytest.raises(EffectError) as caught:
        perform(request, handlers)
    return caught.value
