import json
import re
from pathlib import Path

import pytest

from flowcore import FlowError
from flowcore.testing import evaluate
from flowcore.testing.evaluation.statistics import critical_t, interval
from tests.testing.evaluation.flows import Model, Ticket, asking, length

ECHO = asking("ask", lambda s: s.text)


def compared(was, now, **options):
    """An evaluation whose cases score so."""
    variants = {
        name: Model(lambda prompt, lengths=lengths: "x" * lengths[int(prompt)], "own").handlers
        for name, lengths in (("old", was), ("new", now))
    }
    return evaluate(ECHO, [Ticket(str(n)) for n in range(len(was))], variants, {"length": length}, **options)


# The expected values of the next two tests are those of SciPy 1.17: `t.ppf` and `ttest_rel`.


@pytest.mark.parametrize(
    ("freedom", "t"),
    [(1, 12.706204736174694), (2, 4.302652729749462), (3, 3.1824463052837078), (30, 2.0422724563012378)],
)
def test_the_critical_value_is_students(freedom, t):
    assert critical_t(freedom) == pytest.approx(t, rel=1e-11)


def test_the_interval_is_that_of_the_paired_differences():
    measure = compared([2, 5, 6, 4, 1, 3], [3, 5, 4, 9, 1, 7]).variants["new"].scores["length"]
    assert measure.interval == pytest.approx((-1.4564027019944155, 4.123069368661082))
    assert interval([1.0]) is None


def test_the_table_has_the_means_the_difference_the_cost_and_the_worst_cases_first():
    report = compared([5, 5, 5, 5], [4, 1, 6, 5], prices={"own": (10, 100)})
    lines = [re.split(r"  +", line.strip()) for line in str(report).splitlines()]
    assert ["length", "old", "5.000", "4"] in lines
    assert ["length", "new", "4.000", "4", "-1.000", "-4.437 to +2.437", "1", "2", "unclear"] in lines
    assert [line[-1] for line in lines if line[0] == "new"] == ["4 calls, 440 tokens, $0.0080"]
    assert [line[0] for line in lines if line[1:3] == ["new", "length"]] == ["2", "1"]


@pytest.mark.parametrize(
    ("now", "verdict"), [([6] * 6, "better"), ([4] * 6, "worse"), ([6] * 5, "unclear"), ([5] * 6, "same")]
)
def test_a_verdict_needs_more_cases_than_chance_would_move(now, verdict):
    assert re.search(f"length +new .* {verdict}\n", str(compared([5] * len(now), now)))


def test_a_model_with_no_price_has_tokens_and_no_dollars():
    paid = compared([1], [1]).variants["new"].paid
    assert (paid.tokens, paid.dollars) == (110, None)


def test_thresholds_hold_the_variants_and_not_the_baseline():
    report = compared([1, 1, 1], [1, 2, 3])
    assert report.shortfalls(at_least={"length": 2}, max_drop={"length": 0}) == []
    assert report.shortfalls(at_least={"length": 2.5}) == ["'new' has a mean 'length' of 2, which is below 2.5."]
    assert compared([3], [1]).shortfalls(max_drop={"length": 1}) == [
        "'new' lowers 'length' by 2, which is more than 1."
    ]
    with pytest.raises(FlowError, match="Did you mean 'length'"):
        report.shortfalls(at_least={"lenght": 1})


def test_a_lone_variant_is_held_to_a_level_and_cannot_pass_a_comparison():
    report = evaluate(ECHO, [Ticket("ab")], {"only": Model().handlers}, {"length": length})
    assert report.shortfalls(at_least={"length": 2}) == []
    assert len(report.shortfalls(at_least={"length": 3}, max_drop={"length": 1})) == 2


def test_the_folder_has_the_json_and_a_page_for_each_pair_and_none_that_is_stale():
    compared([1] * 5, [2] * 5, out="out")
    report = compared([1, 2], [2, 1], out="out")
    data = json.loads(Path("out/report.json").read_text())
    assert data["variants"]["new"]["scores"]["length"]["worse"] == [{"case": "2", "was": 2, "now": 1}]
    assert [trial["run"] for trial in data["trials"]] == [trial.recording.run_id for trial in report.trials]
    links = list(dict.fromkeys(re.findall(r'href="(pairs/.*?)"', Path("out/report.html").read_text())))
    assert len(links) == len(list(Path("out/pairs").iterdir())) == 2
    worst = Path("out", links[0]).read_text()
    assert [trial.recording.run_id in worst for trial in report.trials] == [False, False, True, True]
    assert "--journal out/trials.db" in worst


def test_names_and_inputs_stay_text():
    odd = "</td><script>alert(1)</script>\x1b[2J\n../$x\ud800"
    variants = {"old": Model().handlers, odd: Model(lambda _: "").handlers}
    report = evaluate(ECHO, {odd: Ticket(odd)}, variants, {odd: length}, out="out")
    page = Path("out/report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page
    assert "\x1b" not in str(report) and "\\x1b[2J\\n" in str(report)
