"""The six nodes. Each works on a `RagChat`, or on any state with `messages` and the other fields that it wants."""

from typing import Any

import attrs

from flowcore.core import Effect, Node, Patch, node
from flowcore.effects import Chat, Extract, Message, Neighbours, Rerank, Search
from flowcore.nodes.rag_chat.state import RagChat, TurnResults, appended, read, written
from flowcore.steps import rag_chat as steps


@node
def extract_query(state: Any) -> Patch[Any]:
    """Begin a turn: take the user's last message, and clear the results of the turn before."""
    fresh = TurnResults(user_query=steps.extract_query(read(state).messages))
    return written(state, **attrs.asdict(fresh, recurse=False))


@node
def detect_intent(state: Any) -> Effect[Patch[Any], Extract[steps.Reading]]:
    """Work out what the message asks for, and what to search for."""
    s = read(state)
    found = yield from steps.detect_intent(
        _query(s),
        steps.last_turn(s.messages)[0],
        taxonomy=s.taxonomy,
        language=s.default_language,
        prompt=s.intent_prompt,
        size=s.prompt_size,
    )
    return written(
        state,
        intent=found.name,
        confidence=found.confidence,
        intent_text=found.text,
        user_language=found.language,
        ignore_history=found.ignore_history,
        retrieval_queries=found.queries,
        taxonomy_concepts=found.concepts,
        taxonomy_categories=found.categories,
    )


def should_retrieve(state: Any) -> str:
    """The name of the next node: "retrieve" for a search that has somewhere to look, or else "generate"."""
    s = read(state)
    return "retrieve" if s.intent in ("rag_search", "web_search") and (s.enable_rag or _domains(s)) else "generate"


def retriever(*, rerank: bool = False, facts: bool = False) -> Node[Any, Any]:
    """The node `retrieve`, which with `rerank` also asks for a `Rerank`, and with `facts` for `Neighbours`."""

    def retrieve(state: Any) -> Effect[Patch[Any], Any]:
        s = read(state)
        found = yield from steps.retrieve(
            s.retrieval_queries or (_query(s),),
            s.retrieval,
            documents=s.enable_rag,
            web_domains=_domains(s),
            max_web_results=s.max_web_results,
            categories=s.taxonomy_categories,
            concepts=s.taxonomy_concepts if facts and s.enable_rag else (),
            rerank=rerank,
        )
        return written(
            state,
            searched=True,
            retrieved_docs=found.hits,
            graph_facts=found.facts,
            failed_sources=found.failed_sources,
        ) + _warning(state, found.warnings)

    # A run needs a handler for each request that a node declares, so this one declares only those that it can make.
    requests: Any = Search | (Rerank if rerank else Search) | (Neighbours if facts else Search)
    retrieve.__annotations__["return"] = Effect[Patch[Any], requests]
    return node(retrieve)


retrieve: Node[Any, Search] = retriever()


@node
def generate(state: Any) -> Effect[Patch[Any], Chat]:
    """Append the answer to the messages, and cite what it used."""
    s = read(state)
    voice = steps.Voice(
        identity=s.identity,
        style=s.style_prompt,
        language=s.default_language,
        answer_prompt=s.answer_prompt,
        no_results_prompt=s.no_results_prompt,
    )
    answer = yield from steps.generate(
        s.messages,
        s.retrieved_docs,
        s.graph_facts,
        searched=s.searched or should_retrieve(s) == "retrieve",
        intent=s.intent,
        ignore_history=s.ignore_history,
        cited_types=s.citations_allowed_types,
        voice=voice,
        size=s.prompt_size,
    )
    results = written(state, answer=answer.text, citations=answer.citations) + _warning(state, answer.warnings)
    return appended(state, Message("assistant", answer.text)) + results


@node
def suggest(state: Any) -> Effect[Patch[Any], Extract[steps.Suggestions]]:
    """Offer questions that what was retrieved can answer."""
    s = read(state)
    if not s.enable_suggestions:
        return Patch()
    questions = yield from steps.suggest(
        s.messages, s.retrieved_docs, s.graph_facts, s.taxonomy_concepts, prompt=s.suggestion_prompt, size=s.prompt_size
    )
    return Patch(search_suggestions=questions)


def _query(s: RagChat) -> str:
    return steps.extract_query(s.messages) or s.user_query


def _domains(s: RagChat) -> tuple[str, ...]:
    return s.web_allowed_domains if s.enable_web_search else ()


def _warning(state: Any, warnings: tuple[str, ...]) -> Patch[Any]:
    return written(state, warnings=(*read(state).warnings, *warnings)) if warnings else Patch()
