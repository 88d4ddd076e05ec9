import json

import pytest

from flowcore import FlowError, perform
from flowcore.effects import Embed
from flowcore.handlers import embedder, embeddings
from tests.handlers.models.flows import failure
from tests.handlers.models.server import KEY, KEY_VARIABLE, Raw, Refuse, serving


def lengths(body):
    """Each text's length as its vector. OpenAI's come last first, as its `index` field allows."""
    if "input" in body:
        data = [{"index": at, "embedding": [len(text), 0.5]} for at, text in enumerate(body["input"])]
        reply = {"data": data[::-1], "usage": {"prompt_tokens": len(data)}}
    else:
        reply = {"embeddings": [{"values": [len(r["content"]["parts"][0]["text"]), 0.5]} for r in body["requests"]]}
    return Raw(json.dumps(reply), "application/json")


@pytest.fixture(params=["openai", "google"])
def server(request, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    with serving(request.param) as started:
        yield started


def model(server, *replies, make=embeddings):
    server.will(*replies)
    return make(f"{server.wire}/tiny", base_url=server.url, api_key_env=KEY_VARIABLE)


def test_many_texts_go_in_batches_and_come_back_in_order(server):
    vectors = perform(Embed(tuple("a" * n for n in range(1, 101))), model(server, lengths))
    assert vectors == tuple((float(n), 0.5) for n in range(1, 101))
    assert len(server.received) == 2
    assert server.connections_used == 1


def test_an_embedder_is_a_plain_function_that_takes_any_text(server):
    embed = model(server, lengths, make=embedder)
    assert (embed([]), server.received) == ([], [])
    assert embed(["", "a\ud800"]) == [[1.0, 0.5], [2.0, 0.5]]


def test_a_refusal_is_classified_after_one_try(server):
    error = failure(Embed(("a",)), model(server, Refuse(429, KEY, {"retry-after": "2"})))
    assert (error.kind, error.retry_after, KEY in error.message, len(server.received)) == ("rate_limit", 2, False, 1)


def test_too_few_vectors_are_an_error(server):
    one = lengths(
        {"input": ["a"]} if server.wire == "openai" else {"requests": [{"content": {"parts": [{"text": "a"}]}}]}
    )
    assert "1 vectors came for 2 texts" in failure(Embed(("a", "b")), model(server, one)).message


def test_mistakes_are_named():
    with pytest.raises(FlowError, match="no embedding models"):
        embeddings("anthropic/claude")
    with pytest.raises(FlowError, match=r"pass \[text\]"):
        embedder("local")("one text")


def test_a_folder_with_no_model_says_what_it_needs(tmp_path):
    assert "needs tokenizer.json" in failure(Embed(("a",)), embeddings(f"local/{tmp_path}")).message


@pytest.mark.services
def test_the_local_model_puts_like_meanings_together():
    texts = ("A cat sleeps on the sofa.", "The kitten is napping.", "Interest rates rose.", "", "word " * 100_000)
    cat, kitten, rates, *_ = vectors = perform(Embed(texts), embeddings())

    def dot(a, b):
        return sum(x * y for x, y in zip(a, b, strict=True))

    assert dot(cat, kitten) > dot(cat, rates) + 0.3
    assert [dot(vector, vector) for vector in vectors] == pytest.approx([1] * 5, abs=1e-4)
    assert embedder("local")(texts[:1]) == [list(cat)]
