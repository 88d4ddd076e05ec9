import pytest

from flowcore import Patch, PatchError, run
from flowcore import node as make_node
from tests.stories import Story


def after(patch, state=None):
    return run(make_node(lambda s: patch, name="writer"), state or Story()).state


def test_patches_concatenate_and_compare_by_what_they_write():
    assert Patch(n=1) + Patch(text="a") == Patch(Story, text="a", n=1)
    assert Patch(n=1) + Patch(n=2) != Patch(n=2) + Patch(n=1)
    assert Patch(n=1) != {"n": 1}
    assert (Patch(n=1) + Patch(n=2))["n"] == 2
    assert "n" in Patch(n=1) and "text" not in Patch(n=1)


def test_a_patch_reads_as_it_was_written():
    patch = (Patch(Story, n=1) + Patch(n=2)).replace(log=()).goto("a").send("b", Patch(n=3))
    assert repr(patch) == "Patch(n=1) + Patch(n=2).replace(log=()).goto('a').send('b', *(Patch(n=3),))"


def test_only_patches_can_be_added_or_sent():
    with pytest.raises(TypeError):
        Patch() + {"n": 1}
    with pytest.raises(PatchError, match="takes a Patch for each copy"):
        Patch().send("a", {"n": 1})


def test_replace_writes_past_the_reducer():
    assert after(Patch(log=("b",)), Story(("a",))).log == ("a", "b")
    assert after(Patch(log=("b",)).replace(log=("c",)) + Patch(log=("d",)), Story(("a",))).log == ("c", "d")


def test_a_patch_of_fifty_thousand_parts_needs_no_recursion():
    assert len(after(sum((Patch(log=("x",)) for _ in range(50_000)), Patch())).log) == 50_000
