"""The state of a chat, and how its nodes make do with another."""

from collections.abc import Mapping
from typing import Annotated, Any

import attrs
from attrs.validators import ge

from flowcore.core import FlowError, Patch, append
from flowcore.effects import Fact, Hit, Message
from flowcore.steps.rag_chat import IDENTITY, SMALL_PROMPTS, Category, Citation, IntentName, PromptSize, Retrieval


@attrs.frozen(kw_only=True)
class TurnResults:
    """What a turn works out. The next begins by clearing all of it."""

    user_query: str = ""
    intent: IntentName | None = None
    confidence: float = 0.0
    intent_text: str = ""
    user_language: str = ""
    ignore_history: bool = False
    retrieval_queries: tuple[str, ...] = ()
    taxonomy_concepts: tuple[str, ...] = ()
    taxonomy_categories: tuple[str, ...] = ()
    searched: bool = False
    retrieved_docs: tuple[Hit, ...] = ()
    graph_facts: tuple[Fact, ...] = ()
    failed_sources: Mapping[str, str] = attrs.field(factory=dict, hash=False)
    answer: str = ""
    citations: tuple[Citation, ...] = ()
    search_suggestions: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


@attrs.frozen(kw_only=True)
class RagChat(TurnResults):
    """A conversation, its settings, and the results of its last turn. An empty prompt means the built-in one."""

    messages: Annotated[tuple[Message, ...], append] = ()
    enable_rag: bool = True
    enable_web_search: bool = True
    enable_suggestions: bool = True
    web_allowed_domains: tuple[str, ...] = ()
    max_web_results: int = attrs.field(default=10, validator=ge(0))
    citations_allowed_types: tuple[str, ...] | None = None
    identity: str = IDENTITY
    style_prompt: str = ""
    default_language: str = "en"
    taxonomy: tuple[Category, ...] = ()
    retrieval: Retrieval = attrs.field(factory=Retrieval)
    prompt_size: PromptSize = SMALL_PROMPTS
    intent_prompt: str = ""
    answer_prompt: str = ""
    no_results_prompt: str = ""
    suggestion_prompt: str = ""


def user_turn(text: str, /, **settings: Any) -> Patch[Any]:
    """The patch for a thread's next turn. `settings` are fields of the state, and hold for later turns too."""
    return Patch(RagChat, messages=(Message("user", text),)) + Patch(**settings)


def read(state: Any) -> RagChat:
    """Any state that has `messages`, as a `RagChat`: a field that it lacks has its default."""
    if isinstance(state, RagChat):
        return state
    if not hasattr(state, "messages"):
        raise FlowError(
            f"A chat's nodes read 'messages', which {type(state).__name__} does not have. "
            "Add `messages: Annotated[tuple[Message, ...], append] = ()`, or make it a subclass of RagChat."
        )
    return RagChat(**{name: getattr(state, name) for name in attrs.fields_dict(RagChat) if hasattr(state, name)})


def written(state: Any, /, **fields: Any) -> Patch[Any]:
    """The patch that sets those of `fields` that the state has, whatever reducers it gives them."""
    return Patch().replace(**{name: value for name, value in fields.items() if hasattr(state, name)})


def appended(state: Any, message: Message) -> Patch[Any]:
    """The patch that adds a message. Another state's `messages` may have no reducer, so it gets them all."""
    if isinstance(state, RagChat):
        return Patch(messages=(message,))
    return written(state, messages=(*state.messages, message))
