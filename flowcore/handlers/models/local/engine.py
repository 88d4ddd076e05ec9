"""A language model that runs in this process, on mistral.rs."""

import json
import os
import re
import threading
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import anyio.to_thread
import attrs

from flowcore.core import EffectError, MissingExtra, Usage
from flowcore.effects.chat import Message
from flowcore.handlers.models.content import merged, parts_of, sendable
from flowcore.handlers.models.endpoint import Endpoint
from flowcore.handlers.models.exchange import Ask, drain_on_thread
from flowcore.handlers.models.local import prompted_tools
from flowcore.handlers.models.local.hub import model_folder
from flowcore.handlers.models.once import once
from flowcore.handlers.models.reply import PartialReply

DEFAULT = "HuggingFaceTB/SmolLM2-360M-Instruct"
FILES = ("config.json", "generation_config.json", "*token*.json", "chat_template.*", "model*.safetensors*")
MAX_TOKENS = 1024  # a small model that starts to repeat itself would go on to the end of its context
MAX_CHARACTERS_PER_TOKEN = 100  # past this, a prompt is refused without being tokenised
PREFIXES = 2  # past prompts kept for reuse; each may hold hundreds of megabytes
SMALL = 1 << 30  # bytes of weights. F32 reads a prompt fastest on a CPU, but takes twice the memory of F16

# One way to write the JSON, so that no token is spent on white space. What a grammar cannot say, the codec checks.
_JSON_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": ", "lenient": True}


@attrs.frozen
class Local:
    endpoint: Endpoint

    @property
    def model(self) -> str:
        return self.endpoint.model or DEFAULT

    async def answer(self, ask: Ask, reply: PartialReply) -> None:
        offered = [tool for tool in ask.tools if ask.tool_choice in (None, "auto", "required", tool.name)]
        ask = attrs.evolve(ask, tools=tuple(offered))
        turns = _turns(ask, self.endpoint.name)
        engine = await anyio.to_thread.run_sync(_engine_named, self.model, abandon_on_cancel=True)
        schema = prompted_tools.reply_schema(ask.tools, ask.tool_choice in (None, "auto")) if ask.tools else ask.schema
        reader = prompted_tools.ReplyReader(reply)
        write = reader.write if ask.tools else reply.write

        def take(chunk: Any) -> None:
            if chunk is None:
                return
            choice = chunk.choices[0]
            reply.think(choice.delta.reasoning_content)
            write(choice.delta.content)
            if chunk.usage:
                reply.usage = Usage(chunk.usage.prompt_tokens, chunk.usage.completion_tokens)
            if choice.finish_reason in ("stop", "length"):
                reply.finish_reason = choice.finish_reason

        await drain_on_thread(lambda: engine.generate(turns, schema, ask, self.endpoint), take)
        if not reply.finish_reason:
            raise EffectError(f"{self.endpoint.name} broke off its reply. Try again.", kind="server", transient=True)
        reader.finish()


class Engine:
    """A loaded model. It writes one reply at a time: in a batch, a reply would depend on its neighbours."""

    def __init__(self, folder: Path) -> None:
        weights = sum(file.stat().st_size for file in folder.glob("*.safetensors"))
        try:
            self._runner = _runner(folder, weights)
            added = json.loads((folder / "tokenizer.json").read_bytes()).get("added_tokens", ())
        except (ValueError, OSError) as error:
            raise EffectError(
                f"{folder} holds no chat model that flowcore can run ({str(error).strip().splitlines()[0]})."
                " It needs config.json, tokenizer.json, a chat template and weights as safetensors.",
                kind="unknown_model",
            ) from None
        special = [re.escape(token["content"]) for token in added if token.get("special") and token["content"][1:]]
        self._special = re.compile("|".join(special) or "(?!)")
        self._context: int = self._runner.max_sequence_length()
        self._turn = threading.Lock()

    def generate(
        self, turns: list[tuple[str, str]], schema: Mapping[str, Any] | None, ask: Ask, endpoint: Endpoint
    ) -> Iterator[Any]:
        """The reply's chunks, after a None: the moment for a caller who gave up waiting to leave. Closing stops it."""
        import mistralrs

        name = endpoint.name
        if sum(len(text) for _, text in turns) > self._context * MAX_CHARACTERS_PER_TOKEN:
            raise self._too_long(name)
        settings = {
            "messages": [{"role": role, "content": self._defused(text)} for role, text in turns],
            "model": "default",
            "stream": True,
            "max_tokens": min(ask.max_tokens or MAX_TOKENS, self._context),
            "temperature": ask.temperature or 0.0,
            "top_k": None if ask.temperature else 1,
            "grammar_type": None if schema is None else "json_schema",
            "grammar": None if schema is None else json.dumps({"x-guidance": _JSON_STYLE, **sendable(schema)}),
        }
        if ask.effort:
            settings["enable_thinking"] = ask.effort != "none"
        try:
            request = mistralrs.ChatCompletionRequest(**merged(settings, endpoint.options))
        except TypeError as error:
            raise EffectError(f"{name} cannot take these options ({error}).", kind="bad_request") from None
        with self._turn:
            yield None
            try:
                yield from self._runner.send_chat_completion_request(request)
            except ValueError as error:
                if "sequence length" in str(error):
                    raise self._too_long(name) from None
                problem = f"{name} refused the request ({str(error).strip().splitlines()[0]})."
                raise EffectError(f"{problem} Change it, or use another model.", kind="bad_request") from None

    def _defused(self, text: str) -> str:
        """Text that spells a control token, such as the end of a turn, stays text: a zero-width space splits it."""
        return self._special.sub(lambda token: f"{token[0][0]}\u200b{token[0][1:]}", text)

    def _too_long(self, name: str) -> EffectError:
        return EffectError(
            f"The prompt is too long for {name}, which reads at most {self._context:,} tokens."
            " Shorten it, or use a model with a longer context.",
            kind="too_long",
        )


@once
def _engine_named(name: str) -> Engine:
    if find_spec("mistralrs") is None:  # before the download, not after it
        raise MissingExtra("A local model", "local")
    return _engine_in(model_folder(name, FILES).resolve())


_engine_in = once(Engine)


def _runner(folder: Path, weights: int) -> Any:
    if not weights:
        raise ValueError("it has no weights")
    quietened = "RUST_LOG" not in os.environ  # mistral.rs reads it once, and otherwise logs to the terminal
    os.environ.setdefault("RUST_LOG", "off")
    try:
        import mistralrs

        dtype = mistralrs.ModelDType.F32 if weights < SMALL else mistralrs.ModelDType.F16
        which: Any = mistralrs.Which.Plain(str(folder), dtype=dtype)
        return mistralrs.Runner(which, token_source="none", prefix_cache_n=PREFIXES)
    finally:
        if quietened:
            del os.environ["RUST_LOG"]


def _turns(ask: Ask, name: str) -> list[tuple[str, str]]:
    """The conversation as any chat template takes it: text only, one system turn, and no role twice running."""
    system = "\n\n".join(filter(None, (ask.system, prompted_tools.instruction(ask.tools) if ask.tools else "")))
    messages = [_text_only(message, name) for message in ask.turns]
    turns = [("system", system)] * bool(system) + prompted_tools.as_plain_turns(messages, offered=bool(ask.tools))
    return [(role, sendable("\n".join(text for _, text in run))) for role, run in groupby(turns, itemgetter(0))]


def _text_only(message: Message, name: str) -> Message:
    parts = parts_of(message)
    if not all(isinstance(part, str) for part in parts):
        problem = f"{name} reads only text. For an image or a PDF, use a provider's model that takes them."
        raise EffectError(problem, kind="bad_request")
    return attrs.evolve(message, content=parts)
