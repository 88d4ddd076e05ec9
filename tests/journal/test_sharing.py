import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowcore import CodecError
from flowcore.journal.sharing import Packer, Unpacker, names_in

LONG = st.sampled_from(["a" * 300, "b" * 300, "c" * 90])
DATA = st.recursive(
    st.none() | st.integers() | st.text(max_size=3) | LONG,
    lambda inner: (
        st.lists(inner, max_size=12) | st.dictionaries(st.sampled_from(["$", "$+", "$=", "k"]), inner, max_size=2)
    ),
    max_leaves=40,
)


def gather(uses, blobs):
    for blob in uses:
        blobs[blob.name] = json.loads(blob.text)
        assert sorted(names_in(blobs[blob.name])) == sorted(inner.name for inner in blob.uses)
        gather(blob.uses, blobs)


@given(st.lists(DATA, max_size=30), st.lists(st.integers(0, 30), max_size=5), st.randoms())
def test_what_is_packed_comes_back_however_lists_grow_and_whatever_stays_named(items, lengths, rng):
    packer, blobs = Packer(), {}
    for length in lengths:
        entries = [{"type": "x", "value": items[:length]}]
        text, uses = packer.pack(entries)
        assert text == Packer().pack(entries)[0]
        assert sorted(names_in(json.loads(text))) == sorted(blob.name for blob in uses)
        gather(uses, blobs)
        partly = Unpacker(blobs.__getitem__, {name for name in sorted(blobs) if rng.random() < 0.5})
        assert Unpacker(blobs.__getitem__).unpack(partly.unpack(json.loads(text))) == entries


def test_a_list_of_a_hundred_thousand_links_needs_no_recursion():
    entries, blobs = [{"value": [f"{number:0199}" for number in range(100_000)]}], {}
    text, todo = Packer().pack(entries)
    while todo:
        blobs[todo[-1].name] = json.loads(todo[-1].text)
        todo += todo.pop().uses
    assert Unpacker(blobs.__getitem__).unpack(json.loads(text)) == entries


@pytest.mark.parametrize(
    ("blobs", "message"),
    [
        ({"0": [{"$": "0"}]}, "contains itself"),
        ({"0": {"$+": [{"$": "0"}, 1]}}, "contains itself"),
        ({"0": {"$+": [5, 1]}}, "what is no list"),
        ({"0": {"$=": 1}}, "malformed"),
        ({str(n): [{"$": str(n + 1)}] * 10 for n in range(30)} | {"30": "lol"}, "stands for more than"),
    ],
)
def test_damaged_or_explosive_content_is_refused(blobs, message):
    with pytest.raises(CodecError, match=message):
        Unpacker(blobs.__getitem__).unpack({"$": "0"})
