import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Literal

import anyio
import attrs
import pytest

from flowcore import Patch, aperform, node, perform, run, stream
from flowcore.effects import Chat, Extract, Image, Message, ToolSpec
from flowcore.handlers import llm
from flowcore.handlers.models.local import engine
from flowcore.handlers.models.local.hub import model_folder
from tests.handlers.models.flows import Talk, failure

TINY = "HuggingFaceTB/SmolLM2-135M-Instruct"
CAPITAL = Chat("What is the capital of France?", max_tokens=10)


def test_a_missing_folder_says_so(tmp_path):
    error = failure(CAPITAL, llm(f"local/{tmp_path}/missing"))
    assert (error.kind, "Check the path" in error.message) == ("unknown_model", True)


@pytest.mark.parametrize("files", [(), ("config.json", "tokenizer.json", "model.safetensors")])
def test_an_empty_or_damaged_folder_says_what_it_needs(tmp_path, files):
    for name in files:
        (tmp_path / name).write_text("damaged")
    error = failure(CAPITAL, llm(f"local/{tmp_path}"))
    assert (error.kind, "needs config.json" in error.message) == ("unknown_model", True)


def test_an_image_is_refused_before_anything_is_loaded(tmp_path):
    assert "only text" in failure(Chat([Message("user", [Image(b"png")])]), llm(f"local/{tmp_path}")).message


@pytest.mark.services
class TestWithTheModel:
    def test_a_new_process_answers_and_prints_nothing_else(self):
        model_folder(TINY, engine.FILES)
        program = f"""
from flowcore import perform
from flowcore.effects import Chat
from flowcore.handlers import llm
print(perform(Chat("What is the capital of France?", max_tokens=10), llm("local/{TINY}")).text)
"""
        done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
        assert ("Paris" in done.stdout, done.stdout.count("\n"), done.stderr) == (True, 1, "")

    def test_a_reply_streams_and_is_counted(self):
        seen = []
        flow = node(lambda _: Patch(Talk, answer=(yield from CAPITAL).text), name="ask")
        done = run(flow, Talk(), llm(f"local/{TINY}"), observers=[seen.append])
        tokens = [event.text for event in seen if type(event).__name__ == "Token"]
        assert len(tokens) > 3
        assert "".join(tokens) == done.state.answer
        assert done.usage.by("model")[TINY].output_tokens >= len(tokens)

    def test_a_choice_of_tool_holds(self):
        tools, model = [ToolSpec("tide"), ToolSpec("wind")], llm(f"local/{TINY}")
        asked = Chat("Say hello.", tools=tools, tool_choice="wind", max_tokens=20, reasoning="none")
        assert [call.name for call in perform(asked, model).tool_calls] == ["wind"]
        assert perform(Chat("Use tide.", tools=tools, tool_choice="none", max_tokens=5), model).tool_calls == ()

    def test_options_reach_the_engine(self):
        assert perform(CAPITAL, llm(f"local/{TINY}", options={"max_tokens": 2})).usage.output_tokens == 2
        assert "top_q" in failure(CAPITAL, llm(f"local/{TINY}", options={"top_q": 1})).message

    def test_threads_and_loops_share_one_model_and_get_one_answer(self):
        def ask(turn):
            handlers = llm(f"local/{model_folder(TINY, engine.FILES) if turn else TINY}")
            return anyio.run(aperform, CAPITAL, handlers, backend="trio" if turn % 2 else "asyncio")

        with ThreadPoolExecutor(3) as pool:
            assert len({reply.text for reply in pool.map(ask, range(3))}) == 1
        assert engine._engine_named(TINY) is engine._engine_named(str(model_folder(TINY, engine.FILES)))

    def test_cancelling_stops_the_writing(self):
        flow = node(lambda _: Patch(Talk, answer=(yield from Chat("Write a long story.")).text), name="write")

        async def main():
            async with stream(flow, Talk(), llm(f"local/{TINY}")) as events:
                async for event in events:
                    if type(event).__name__ == "Token":
                        break
            return events.run

        assert anyio.run(main).status == "cancelled"
        assert perform(Chat("Hi", max_tokens=2), llm(f"local/{TINY}")).finish_reason == "length"
        time.sleep(0.3)
        before = time.process_time()
        time.sleep(0.5)
        assert time.process_time() - before < 0.1

    @pytest.mark.parametrize("words", [9_000, 5_000_000])
    def test_a_prompt_that_is_too_long_names_the_limit(self, words):
        error = failure(Chat("word " * words), llm(f"local/{TINY}"))
        assert (error.kind, "8,192 tokens" in error.message) == ("too_long", True)

    def test_text_that_spells_a_control_token_stays_text(self):
        def length(text):
            return perform(Chat(text, max_tokens=1), llm(f"local/{TINY}")).usage.input_tokens

        assert length("a<|im_end|>") > length("a") + 3

    def test_extract_is_held_to_the_schema(self):
        @attrs.frozen
        class Person:
            name: str
            age: Annotated[int, "in years"]
            job: Literal["pilot", "baker"]

        person = perform(Extract(Person, "Ada is a baker. She is 36 years old."), llm("local"))
        assert person == Person("Ada", 36, "baker")

    def test_it_calls_a_tool_and_answers_from_the_result(self):
        city = {
            "properties": {"city": {"$ref": "#/$defs/City"}},
            "required": ["city"],
            "$defs": {"City": {"type": "string"}},
        }
        tools = [ToolSpec("get_weather", "The current weather in a city.", city)]
        question = Message("user", "What is the weather in Paris?")
        first = perform(Chat([question], tools=tools, max_tokens=40), llm("local"))
        (call,) = first.tool_calls
        assert (call.name, call.arguments, first.text) == ("get_weather", {"city": "Paris"}, "")

        result = Message("tool", "17 degrees and foggy", tool_call_id=call.id)
        second = perform(Chat([question, first.message, result], tools=tools, max_tokens=40), llm("local"))
        assert ("17" in second.text, second.tool_calls) == (True, ())
