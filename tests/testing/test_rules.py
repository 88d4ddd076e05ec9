import re
from contextlib import suppress

import pytest

from flowcore import EffectError, FlowError, Patch, node, retry, run
from flowcore.effects import Chat, Hit, Message, Search
from flowcore.testing import (
    at_most_once,
    check_flow,
    cites_only_hits,
    explore,
    fake,
    hits_reach_prompt,
    never_empty,
    no_swallowed_faults,
    prompts_within,
)
from tests.testing.planted import Job, refund, retrieve


def answers(s: Job, fixed):
    return Patch(answer=(yield from Chat(s.question)).text.strip() or "I do not know." * fixed)


def cites(s: Job, fixed):
    text = (yield from Chat(s.question)).text
    return Patch(answer=re.sub(r"[\[\]]", "", text) + "[1]" * bool(s.hits) if fixed else text)


def lists_sources(s: Job, fixed):
    return Patch(notes=[hit.id if fixed else hit.title for hit in s.hits])


def pays(s: Job, fixed):
    yield from retry(refund(1))
    return Patch(answer="" if fixed else (yield from refund(2)))


def grounds(s: Job, fixed):
    passages = [hit.text[:100] if fixed else hit.id for hit in s.hits]
    return Patch(answer=(yield from Chat([Message("user", f"{passages}")])).text)


def stuffs(s: Job, fixed):
    yield from Chat("Why?", system="".join(hit.text[: 5000 if fixed else None] for hit in s.hits))
    return Patch()


def shrugs(s: Job, fixed):
    with suppress(EffectError):
        return Patch(answer=(yield from Chat(s.question, model="small")).text)
    try:
        return Patch(answer=(yield from Chat(s.question, model="large")).text)
    except EffectError as error:
        if fixed:
            raise
        return Patch(label=type(error).__name__)


@pytest.mark.parametrize(
    ("step", "rule", "said"),
    [
        (answers, never_empty("answer"), "'answer' is empty"),
        (cites, cites_only_hits("answer"), "'answer' cites 1, which is not among the 0 hits"),
        (lists_sources, cites_only_hits("notes"), "'notes' cites ''"),
        (pays, at_most_once(refund), "refund may have taken effect 2 times"),
        (grounds, hits_reach_prompt(), "nothing that 'retrieve/Search#0' found is in a later prompt"),
        (stuffs, prompts_within(20_000), "characters, over 20,000"),
        (shrugs, no_swallowed_faults(), "failed, and the run ended done with no word of it"),
    ],
)
def test_a_rule_finds_its_bug_and_passes_the_fix(step, rule, said):
    def flow(fixed):
        return retrieve >> node(lambda s: step(s, fixed), name="step")

    with pytest.raises(AssertionError, match=f"The invariant does not hold: .*{said}"):
        check_flow(flow(False), Job, invariant=rule)
    assert check_flow(flow(True), Job, invariant=rule, examples=30).done


def test_a_rule_serves_explore_and_a_scripted_run_too():
    with pytest.raises(AssertionError, match="'hits' is empty"):
        explore(retrieve, Job(question="Why?"), [at_most_once(Search), never_empty("hits")])
    done = run(retrieve, Job(question="Why?"), fake(Search, (Hit("a", "A passage."),)))
    with pytest.raises(AssertionError, match="is in a later prompt"):
        hits_reach_prompt()(done)


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: never_empty("anwser"), "Did you mean 'answer'"),
        (lambda: never_empty(), "names of fields"),
        (lambda: at_most_once("refund"), "a tool or a class of request"),
        (lambda: prompts_within(0), "1 or more"),
    ],
)
def test_a_rule_that_cannot_be_meant_is_refused(make, said):
    with pytest.raises(FlowError, match=said):
        check_flow(retrieve, invariant=make())
