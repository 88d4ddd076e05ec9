import numpy
import pytest

from flowcore import perform
from flowcore.core import EffectError
from flowcore.effects import Hit, Rerank
from flowcore.handlers import reranker

HITS = (Hit("a", "otter"), Hit("b", "otter otter"))


def test_a_function_scores_the_hits():
    def count(query, hits):
        return numpy.array([hit.text.count(query) for hit in hits], "float32")

    assert perform(Rerank("otter", HITS), reranker(count)) == (1.0, 2.0)


def test_no_hits_means_no_call():
    assert perform(Rerank("otter", ()), reranker(lambda query, hits: pytest.fail("called"))) == ()


@pytest.mark.parametrize("scores", [[1.0], [1.0, float("nan")], [1.0, float("-inf")]])
def test_too_few_scores_or_one_that_is_no_number_is_an_error(scores):
    with pytest.raises(EffectError, match="number for each"):
        perform(Rerank("otter", HITS), reranker(lambda query, hits: scores))
