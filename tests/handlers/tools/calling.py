"""Two ways to call a tool in a test."""

import pytest

from flowcore import perform
from flowcore.core import EffectError
from flowcore.handlers import toolbox


def result_of(call, *tools, **options):
    return perform(call, toolbox(*tools, **options))


def failure_of(call, *tools, **options):
    with pytest.raises(EffectError) as caught:
        result_of(call, *tools, **options)
    return caught.value
