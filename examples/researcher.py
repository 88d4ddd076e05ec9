"""A researcher: a lead sends sub-agents into a folder of documents, all at once, and ends with a typed report.

    python examples/researcher.py docs "How do budgets differ from limits? Keep my reports short."
    python examples/researcher.py docs    # with no question, this finishes a run that was cut off

It remembers the user's wishes from one question to the next. Its index, memories and runs are in the folder research/.
FLOWCORE_MODEL picks the model, which is `local` by default.
"""

import os
import sys
from pathlib import Path
from typing import Annotated

import attrs
from annotated_types import MaxLen

from flowcore import Budget, Effect, Journal, Limits, append, resume, run, steps
from flowcore.effects import Message, Recall, Search, tool
from flowcore.handlers import Index, llm, memory, sources
from flowcore.nodes import agent, compact, memory_tools

CONTEXT = compact(tokens=3000)


@attrs.frozen
class Finding:
    claim: Annotated[str, MaxLen(300)]
    source: Annotated[str, MaxLen(100), "The id of the passage that says so."]


@attrs.frozen
class Report:
    title: Annotated[str, MaxLen(100)]
    findings: Annotated[tuple[Finding, ...], MaxLen(5)]


@attrs.frozen
class State:
    messages: Annotated[tuple[Message, ...], append] = ()
    report: Report | None = None


@tool(safe_to_repeat=True)
def search(query: str) -> Effect[dict[str, str], Search]:
    """Find passages in the documents. It gives the text of each by its id."""
    return {hit.id: hit.text for hit in (yield from Search(query, k=3))}


@tool(safe_to_repeat=True)
def research(topic: str) -> Effect[str]:
    """Have an assistant research one topic. Call it once for each topic, all in one turn."""
    system = "Search the documents for the topic. Then say briefly what you found, with the ids of the passages."
    return (yield from steps.agent(topic, [search], system=system, context=CONTEXT, budget=Budget(tokens=6000)))


def brief(state: State) -> Effect[str, Recall]:
    wishes = "".join(f"\n- {known.text}" for known in (yield from Recall()))
    system = "You lead a research team. Split the question into topics, and have each researched. Then answer it."
    return f"{system} Remember any lasting wish of the user's." + (wishes and f"\nYou know of the user:{wishes}")


flow = agent(
    [research, *memory_tools],
    brief,
    max_turns=4,
    output={"report": Report},
    context=CONTEXT,
    budget=Budget(tokens=30_000),
).named("researcher")

LIMITS = Limits(tokens=100_000)
"""The budgets end the research with a report. This is the hard stop behind them."""


def handlers(documents: Path, home: Path = Path("research")):
    """All but the model."""
    index = Index.open(home / "index")
    index.sync(documents)
    return sources(documents=index) | memory(Index.open(home / "memories"))


def main(words: list[str], model, user: str = "guest") -> int:
    if not words:
        print(__doc__)
        return 2
    folder, *question = words
    everything = model | handlers(Path(folder))
    with Journal("research/runs.db") as journal:
        if question:
            asked = State((Message("user", " ".join(question)),))
            done = run(flow, asked, everything, journal=journal, limits=LIMITS, meta={"user": user})
        elif last := journal.runs(last=1):
            done = resume(flow, journal, last[0].id, everything)
        else:
            print("No run was cut off. Ask a question.")
            return 2
    print(done.state.report.title)
    for finding in done.state.report.findings:
        print(f"- {finding.claim} [{finding.source}]")
    print(f"({done.usage.total_tokens} tokens)")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:], llm(os.environ.get("FLOWCORE_MODEL", "local"))))
