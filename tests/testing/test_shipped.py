from pathlib import Path

import pytest

from flowcore.authoring import load
from flowcore.nodes.registry import FLOWS, registered_flow
from flowcore.testing import check_flow

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("name", FLOWS)
def test_a_ready_flow_keeps_the_laws(name):
    assert check_flow(registered_flow(name), examples=30).untaken == ()


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.name)
def test_an_example_keeps_the_laws(path):
    file = load(path)
    assert check_flow(file.flow, file.State, examples=10).done
