import pytest

from flowcore.testing import check_flow, states, worlds
from tests.testing.planted import PLANTED, Job
from tests.testing.searching import recordings_in, search, told


def hunt(bug, fixed, seed):
    flow = bug.build(fixed)
    if bug.holds is None:
        check_flow(flow, states(Job), seed=seed, examples=12 if fixed else None)
    else:
        search(lambda state, world: bug.holds(world.run(flow, state), world), states(Job), worlds(True), seed=seed)


@pytest.mark.parametrize("name", PLANTED)
def test_the_bug_is_found_under_three_seeds_and_its_story_is_short(name):
    for seed in range(3):
        with pytest.raises(AssertionError) as caught:
            hunt(PLANTED[name], False, seed)
        assert PLANTED[name].symptom in told(caught.value)
        effects = max(len(recording.effects) for recording in recordings_in(caught.value))
        assert effects <= 5 or name == "loop_with_no_exit"


@pytest.mark.parametrize("name", PLANTED)
def test_its_twin_passes(name):
    hunt(PLANTED[name], True, seed=0)
