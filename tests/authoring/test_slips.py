from pathlib import Path

import pytest

from flowcore import run
from flowcore.authoring import YamlError, load
from flowcore.effects import Chat
from flowcore.handlers import Index
from flowcore.testing import fake
from tests.retrieval.documents.samples import write

TICKET = """
state: {text: str, verdict: {route: true}}
nodes:
  draft: {kind: echo}
  urgent: {kind: classify, labels: [yes, no]}
  page: {kind: echo}
  log: {kind: echo}
  queue: {kind: echo}
routes:
"""
GREET = "state: {text: %s, tone: {default: dry}}\nnodes:\n  t: {kind: template, template: '%s', out: line}"


def test_a_target_that_runs_on_into_another_is_named(loaded):
    [warning] = loaded(TICKET + "  urgent: {yes: page, no: queue}").warnings()
    assert "line 6: 'urgent' goes to 'page' or to 'queue', but 'log' then runs on into 'queue'" in warning
    assert "`log: done`" in warning


@pytest.mark.parametrize(
    "routes",
    ["{yes: page, no: queue}\n  log: done", "{yes: page, no: queue}\n  log: queue", "{yes: page, no: draft}"],
)
def test_a_route_that_says_what_follows_or_that_loops_is_no_slip(loaded, routes):
    assert loaded(f"{TICKET}  urgent: {routes}").warnings() == []


@pytest.mark.parametrize(
    ("template", "warned"),
    [
        *((slip, 1) for slip in ("{{ text }}", "{{text}}", "{{ text | upper }}", "{{ state.text }}")),
        *((meant, 0) for meant in ("{{{text}}}", '{{"a": {text}}}')),
    ],
)
def test_doubled_braces_are_warned_of_unless_they_are_meant(loaded, template, warned):
    warnings = loaded(GREET % ("str", template)).warnings()
    assert ["single braces: {text}" in warning for warning in warnings] == [True] * warned


@pytest.mark.parametrize(("text", "warned"), [("For {text} readers", 1), ("{{ a.b }}", 1), ('As {"a": 1}', 0)])
def test_a_placeholder_in_instructions_is_warned_of(loaded, text, warned):
    warnings = loaded(f"state: {{text: str}}\nnodes:\n  s: {{kind: summarize, instructions: '{text}'}}").warnings()
    assert ["`instructions` is sent as it is written" in warning for warning in warnings] == [True] * warned


def test_edges_points_to_routes(loaded):
    with pytest.raises(YamlError, match=r"line 8: .*'edges'.*`routes`"):
        loaded(TICKET.replace("routes:", "edges: {urgent: page}"))


def test_a_required_field_must_be_given(loaded, flowcore):
    loaded(GREET % ("{required: true}", "{text}"))
    flowcore("run", "flow.yaml").refused("--set text=VALUE")
    assert "line: hi" in flowcore("run", "flow.yaml", "--set", "text=hi").out
    with pytest.raises(YamlError, match="not both"):
        loaded(GREET % ("{required: true, default: a}", "{text}"))


def test_a_run_says_which_input_was_not_given(loaded, flowcore):
    loaded(GREET % ("str", "{text} {tone}"))
    [warning] = [line for line in flowcore("run", "flow.yaml").err.splitlines() if line.startswith("warning")]
    assert "The input 'text' was not given" in warning
    assert "warning" not in flowcore("run", "flow.yaml", "--set", "text=").err


@pytest.mark.parametrize("path", sorted((Path(__file__).parents[2] / "examples").glob("*.yaml")), ids=lambda p: p.name)
def test_the_examples_have_no_slip_and_need_only_their_first_field(path):
    file = load(path)
    assert [warning for warning in file.warnings() if "There is no index" not in warning] == []
    assert len(file.not_given(())) <= 1


def test_a_rag_node_searches_where_it_is_told(loaded):
    files = {"a.md": "---\nteam: hr\n---\nLeave is 25 days.", "b.md": "Leave the servers alone."}
    Index.open("ix").sync(write(Path("docs"), files))
    text = "state: {query: str}\nnodes:\n  a: {kind: rag, stores: [{provider: index, path: ix}], where: %s}"
    file = loaded(text % "{team: hr}")
    assert list(run(file.flow, file.State(query="leave"), file.handlers(fake(Chat, "25."))).state.citations) == [
        "a.md#1"
    ]
    with pytest.raises(YamlError, match="line 3: `where` cannot filter 'team'"):
        loaded(text % "{team: {not: hr}}")
