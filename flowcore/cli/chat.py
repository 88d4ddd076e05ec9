"""Chat with the documents in a folder. The folder's last conversation goes on, unless you ask for a new one.

Questions can be piped in, one on each line.
"""

import codecs
import io
import json
import secrets
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext, redirect_stdout, suppress
from importlib import import_module
from typing import Any, cast

import attrs

from flowcore import events
from flowcore.cli import exits, folders, live, options, outcome, terminal, values
from flowcore.cli.exits import UsageError
from flowcore.cli.loading import Loaded
from flowcore.core import Handlers, Node, Patch, ThreadBusy
from flowcore.core.values import decode, plain
from flowcore.handlers import sources
from flowcore.journal import Journal
from flowcore.nodes.rag_chat import LARGE_PROMPTS, SMALL_PROMPTS, Citation, RagChat, Retrieval, rag_chat, user_turn
from flowcore.retrieval.documents.decoding import as_text
from flowcore.runtime import Run, run
from flowcore.steps.rag_chat.markers import marked

HELP = "Type a question, or a suggestion's number. /new starts afresh, Ctrl-C stops an answer, Ctrl-D or /quit leaves."
_ANY_TYPE = Retrieval(general=True)  # A folder has one type of passage.
_STEPS = {
    "detect_intent": "reading the question ...",
    "retrieve": "searching ...",
    "generate": "answering ...",
    "suggest": "thinking of suggestions (Ctrl-C skips them) ...",
}


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="FOLDER")
    parser.add_argument("--new", action="store_true", help="start a new conversation")
    parser.add_argument("--thread", metavar="NAME", help="the conversation to go on with, or to start")
    parser.add_argument("-k", type=int, help="passages for the model (default: 3 for a local one, or else 15)")
    parser.add_argument("--no-suggestions", action="store_true", help="suggest no questions, which saves a model call")
    folders.add_where(parser)
    options.add_set(parser)
    options.add_flow(parser)
    options.add_handlers(parser)
    folders.add_index(parser)
    folders.add_reading(parser)
    options.add_journal(parser)
    options.add_json(parser)


def main(args: Namespace) -> int:
    if args.new and args.thread is not None:
        raise UsageError("Give either --new or --thread. A --thread that does not exist yet is a new conversation.")
    loaded = Loaded(rag_chat) if args.flow is None else options.flow(args)
    settings, where, given = _settings(args, loaded), folders.where(args), options.handlers(args, loaded)
    with options.journal(args) as journal:
        handlers = sources(docs=folders.searchable(args.folder, args.index, args)) | given
        chat = _Conversation(args, journal, loaded.flow, handlers, settings, where)
        chat.begin(args.thread if args.thread is not None or args.new else chat.last_thread())
        return _with_a_person(chat) if sys.stdin is not None and sys.stdin.isatty() else _with_a_pipe(chat)


def _settings(args: Namespace, loaded: Loaded) -> Patch[Any]:
    """What the options make of each turn's state."""
    cls = loaded.state_class
    if not issubclass(cls, RagChat):
        raise UsageError(f"{args.flow} is no chat: its state is a {cls.__name__}. Make one with rag_chat_with(...).")
    size = SMALL_PROMPTS if folders.has_small_model(args) else LARGE_PROMPTS
    if args.k is not None:
        size = attrs.evolve(size, passages=folders.checked_k(args.k, LARGE_PROMPTS.passages))
    usual = Patch(RagChat, prompt_size=size, enable_suggestions=not args.no_suggestions)
    chosen = values.patch_of(cls, args.set)
    try:
        RagChat(**{name: chosen[name] for name in attrs.fields_dict(RagChat) if name in chosen})
    except ValueError as error:
        raise UsageError(f"--set gives a value that is out of range: {error}.") from None
    return usual + chosen


@attrs.define
class _Conversation:
    args: Namespace
    journal: Journal
    flow: Node[Any, Any]
    handlers: Handlers[Any]
    settings: Patch[Any]
    where: Mapping[str, Any] | None
    retrieval: Retrieval = _ANY_TYPE
    thread: str = ""
    suggestions: Sequence[str] = ()

    def last_thread(self) -> str | None:
        """The one that this folder's last chat was on."""
        earlier = self.journal.runs(meta={"folder": self._meta["folder"], "command": "chat"}, last=1)
        return earlier[0].thread if earlier else None

    def begin(self, thread: str | None) -> None:
        """Go on with `thread`, or without one, start afresh. A thread keeps its filter until another is given."""
        self.retrieval = _ANY_TYPE
        self.thread, self.suggestions = f"chat-{secrets.token_hex(4)}" if thread is None else thread, ()
        for last in self.journal.runs(thread=self.thread, last=1):
            if last.status == "interrupted":
                self.journal.cancel(last.id)
            state = self.journal.recording(last.id).stored.last_state
            self.retrieval = decode(Retrieval, state["retrieval"]) if "retrieval" in state else _ANY_TYPE
            asked = terminal.one_line(str(state.get("user_query", ""))[:80])
            terminal.note(f'Going on with thread {self.thread}, last about "{asked}". --new starts afresh.')
        if "retrieval" in self.settings:
            self.retrieval = self.settings["retrieval"]
        if self.where is not None:
            self.retrieval = attrs.evolve(self.retrieval, where=self.where)
        if self.retrieval.where:
            terminal.note(f"This thread searches only where {json.dumps(plain(self.retrieval.where))}.")

    def ask(self, question: str) -> int:
        """Run a turn, show it, and give its exit code."""
        show, self.suggestions = _Display(self.args.json), ()
        try:
            with redirect_stdout(sys.stderr) if self.args.json else nullcontext():
                done = run(
                    self.flow,
                    self.settings + user_turn(question, retrieval=self.retrieval),
                    self.handlers,
                    journal=self.journal,
                    thread=self.thread,
                    meta=self._meta,
                    observers=[show],
                    raises=False,
                )
        except ThreadBusy as error:
            raise UsageError(f"{error} Or start another conversation with --new.") from None
        if self.args.json:
            terminal.say_json(_as_data(done, self.thread))
        if done.status != "done":
            return _complain(done, self.args)
        show.finish(done.state)
        self.suggestions = done.state.search_suggestions
        return exits.DONE

    @property
    def _meta(self) -> dict[str, str]:
        return live.meta(self.args) | {"command": "chat"}


def _with_a_person(chat: _Conversation) -> int:
    with suppress(ImportError):
        import_module("readline")  # gives `input` editing and history
    terminal.note(HELP)
    while (line := _typed()) not in ("/quit", "/exit"):
        if line == "/new":
            chat.begin(None)
            terminal.note("This is a new conversation.")
        elif line.startswith("/") and line[1:].isalpha():
            terminal.note(HELP)
        elif line:
            if chosen := {str(number): text for number, text in enumerate(chat.suggestions, 1)}.get(line):
                terminal.note(f"> {chosen}")
            try:
                if (code := chat.ask(chosen or line)) in (exits.BAD_INPUT, exits.PAUSED):
                    return code
            except KeyboardInterrupt:
                terminal.note("(Stopped.)")
    return exits.DONE


def _typed() -> str:
    """The next line. `input` prompts on stdout, which is for results unless that is the terminal too."""
    prompts_itself = sys.stdout.isatty()
    terminal.note("\n" if prompts_itself else "\n> ", end="")
    try:
        return input("> " if prompts_itself else "").strip()
    except (EOFError, KeyboardInterrupt):
        terminal.note("")
        return "/quit"


def _with_a_pipe(chat: _Conversation) -> int:
    """One question's failure stops the rest only if they would all meet it, as they would a missing key."""
    worst = None
    for question in filter(None, _piped()):
        if not chat.args.json:
            terminal.say(f"{'' if worst is None else chr(10)}> {question}")
        if (worst := max(worst or exits.DONE, chat.ask(question))) > exits.FAILED:
            break
    if worst is None:
        terminal.note("There was no question. Pipe in one on each line, or run this in a terminal.")
    return worst or exits.DONE


def _piped() -> Iterator[str]:
    """The lines of stdin as they come, whatever their encoding and the locale."""
    if sys.stdin is None:
        return
    stream = cast(io.BufferedReader, sys.stdin.buffer)
    if stream.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        yield from map(str.strip, as_text(stream.read()).split("\n"))  # Its line ends are not single bytes.
    else:
        yield from (as_text(line).strip() for line in iter(stream.readline, b""))


@attrs.define
class _Display:
    """The observer that prints the answer as it comes, and its sources without waiting for the suggestions."""

    quiet: bool
    _watch: live.Watch = attrs.field(factory=lambda: live.Watch(terminal.is_terminal(sys.stdout)))
    _streamed: bool = False
    _answered: bool = False

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.EffectStarted(node=node):
                terminal.status(_STEPS.get(node, f"{node} ..."))
            case events.Token(node=node) if self.quiet or node != "generate":
                pass
            case events.NodeFinished(patch=Patch() as patch):
                for error in patch["failed_sources"].values() if "failed_sources" in patch else ():
                    self._say(terminal.one_line(f"(This answer lacks a source. {error})"))
                if "answer" in patch and "citations" in patch and patch["answer"]:
                    self._answer(patch["answer"], patch["citations"])
            case _:
                self._streamed |= isinstance(event, events.Token) and self._watch.streams
                self._watch(event)

    def finish(self, state: RagChat) -> None:
        replies = [message.text for message in state.messages[-1:] if message.role == "assistant"]
        self._answer(state.answer or "".join(replies), state.citations)
        if state.searched and not (state.retrieved_docs or state.graph_facts):
            self._say("\nNothing in the documents matches the question.")
        elif state.retrieved_docs and not state.citations:
            self._say("\nThis answer cites no passage.")
        if state.search_suggestions:
            self._say("\nYou could ask:")
        for number, question in enumerate(state.search_suggestions, 1):
            self._say(f"  {number}. {terminal.one_line(question)}")
        for warning in state.warnings:
            terminal.note(terminal.one_line(f"warning: {warning}"))

    def _answer(self, text: str, citations: Sequence[Citation]) -> None:
        if self._answered:
            return
        self._answered = True
        if not self._streamed:
            self._say(text.strip())
        if citations:
            self._say("\nSources:")
        for cited in citations:
            line = f"line {cited.metadata['line']}" if "line" in cited.metadata else ""
            place = cited.place.removesuffix(line).removesuffix(", ")
            where = ", ".join(filter(None, (cited.url or cited.title, place, line)))
            self._say(folders.source_line(where, sorted(cited.numbers) if marked(text) else []))

    def _say(self, text: str) -> None:
        if not self.quiet:
            terminal.say(text)


def _complain(done: Run[Any], args: Namespace) -> int:
    if done.status == "paused":
        terminal.note(f"Run {done.id} is paused. Go on with: {outcome.resume_command(done.id, args)}")
        return exits.PAUSED
    code = exits.FAILED if done.error is None else exits.complain(done.error)
    return exits.FAILED if getattr(done.error, "kind", None) == "too_long" else code  # the next may be shorter


def _as_data(done: Run[RagChat], thread: str) -> dict[str, Any]:
    state = done.last_state
    return {
        "id": done.id,
        "thread": thread,
        "status": done.status,
        "question": state.user_query,
        "answer": state.answer,
        "citations": [plain(cited, defaults=False) for cited in state.citations],
        "suggestions": state.search_suggestions,
        "failed_sources": dict(state.failed_sources),
        "warnings": state.warnings,
        "error": None if done.error is None else exits.explain(done.error),
        "usage": outcome.usage_data(done.usage),
    }
