import sys

import pytest

from flowcore import FlowError, nodes
from flowcore.nodes import registry
from flowcore.nodes.registry import Registry


@pytest.fixture
def things(tmp_path, monkeypatch):
    """A registry, beside an installed package that adds to it."""
    info = tmp_path / "shop-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: shop\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[shop.things]\ncart = shop_things:cart\npi = math:e\nlost = nowhere:x\n")
    (tmp_path / "shop_things.py").write_text("cart = 'a cart'")
    monkeypatch.syspath_prepend(tmp_path)
    yield Registry("thing", "shop.things", {"pi": "math:pi"})
    sys.modules.pop("shop_things", None)


def test_another_packages_entry_is_imported_only_when_asked_for(things):
    assert (things.names(), "shop_things" in sys.modules) == (["cart", "lost", "pi"], False)
    assert things.get("cart") == "a cart"


def test_a_built_in_is_replaced_by_register_and_not_by_an_installed_package(things):
    assert round(things.get("pi")) == 3 < things.get("pi")
    assert things.register("pi")("pie") == things.get("pi") == "pie"


def test_an_unknown_or_broken_name_is_explained(things):
    assert things.find("cort") is None
    with pytest.raises(FlowError, match="There is no thing 'cort'. Did you mean 'cart'"):
        things.get("cort")
    with pytest.raises(FlowError, match="'lost' cannot be loaded from nowhere:x"):
        things.get("lost")


def test_every_built_in_loads():
    assert [registry.kinds.get(name) for name in registry.KINDS] == [getattr(nodes, name) for name in registry.KINDS]
    assert [registry.registered_flow(name).name for name in registry.FLOWS] == list(registry.FLOWS)
    assert registry.registered_flow("nothing") is None
