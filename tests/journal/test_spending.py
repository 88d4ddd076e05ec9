"""What a run cost, at the prices that genai-prices lists."""

from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from flowcore import FlowError, Handlers, Usage, current_call, run
from flowcore.effects import Chat, Reply
from flowcore.journal import RunUsage
from tests.handlers.models.flows import Talk, ask

THEN = datetime(2026, 6, 1, tzinfo=UTC).timestamp()  # Prices change, and a call has those of its day.


def usage_of(model, *usages):
    return RunUsage.of(SimpleNamespace(node="ask", model=model, usage=usage, time=THEN) for usage in usages)


def test_a_run_is_priced_by_the_model_that_answered():
    def answer(request):
        current_call().report(Usage(1000, 1000), model="gpt-6-luna")
        return Reply("ok")

    assert 0 < run(ask, Talk(), Handlers().on(Chat, answer)).usage.cost() < 0.1


def test_a_cost_needs_no_table():
    assert usage_of("gpt-4o-mini-2024-07-18", Usage(1_000_000, 1_000_000)).cost() == pytest.approx(0.15 + 0.6)


def test_the_cache_has_its_own_prices():
    usage = Usage(100_000, 0, cached_tokens=50_000, cache_write_tokens=10_000)
    assert usage_of("claude-sonnet-4-6", usage).cost() == pytest.approx(0.04 * 3 + 0.05 * 0.3 + 0.01 * 3.75)


def test_two_short_prompts_are_not_priced_as_one_long_one():
    assert usage_of("gemini-2.5-pro", Usage(150_000, 0), Usage(150_000, 0)).cost() == pytest.approx(0.3 * 1.25)
    assert usage_of("gemini-2.5-pro", Usage(300_000, 0)).cost() == pytest.approx(0.3 * 2.5)


@pytest.mark.parametrize(
    "model", ["anthropic/claude-sonnet-4.5", "us.anthropic.claude-sonnet-4-6", "models/gemini-2.5-pro"]
)
def test_a_resellers_name_is_known(model):
    assert 1 < usage_of(model, Usage(0, 100_000)).cost() * 10 < 20


@pytest.mark.parametrize("model", ["my-own-model", "deepseek-r1:8b", "HuggingFaceTB/SmolLM2-360M-Instruct", None])
def test_an_unknown_price_is_said_and_can_be_given(model):
    usage = usage_of(model, Usage(1_000_000, 0))
    with pytest.raises(FlowError, match="no price for the model"):
        usage.cost()
    assert usage.cost({model or "unknown": (2, 0)}) == 2
