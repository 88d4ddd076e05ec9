import pytest

from flowcore.testing import check_flow
from tests.testing.reported import BUGS, SOUND, Work


@pytest.mark.parametrize("name", BUGS)
def test_one_line_finds_the_bug(name):
    build, symptom = BUGS[name]
    with pytest.raises(AssertionError) as caught:
        check_flow(build(False), Work, examples=300)  # The search stops at its first find.
    assert symptom in str(caught.value).partition("\n\n")[0]


@pytest.mark.parametrize("name", BUGS)
def test_its_twin_passes(name):
    assert check_flow(BUGS[name][0](True), Work, examples=20).runs == 20


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_flow_that_looks_like_a_bug_passes(name):
    assert check_flow(SOUND[name](), Work, examples=30).done
