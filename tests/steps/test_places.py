import pytest

from flowcore.effects import Hit
from flowcore.steps.places import place_of


@pytest.mark.parametrize(
    ("metadata", "place"),
    [
        ({"heading": "Linux", "headings": ["Manual", "Install", "Linux"]}, "Install > Linux"),
        ({"headings": ["Install", "Linux"]}, "Install > Linux"),
        ({"headings": ["Manual"]}, "Manual"),
        ({"heading": "Linux", "headings": 3}, "Linux"),
        ({"chapter": 2, "page_start": 0, "page": 9}, "chapter 2, page 0"),
        ({"timestamp": "00:01:05", "row": None}, "at 00:01:05"),
        ({}, ""),
    ],
)
def test_a_place_is_worded_for_a_reader(metadata, place):
    assert place_of(Hit("a", "", title="Manual", metadata=metadata)) == place
