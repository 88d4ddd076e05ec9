"""One agent on each library, as that library's own guide builds it. `conversations.py` runs it against its server.

`python real_agent.py LIBRARY URL` makes a run for each number that it reads, in which the model asks for the one tool
so many times and then streams its answer. It prints the CPU seconds for each model call. Only flowcore records to disk.
"""

import asyncio
import json
import os
import sys
import tempfile
import time
from functools import cache
from itertools import count
from typing import Annotated

ANSWER = "word " * 50

_reads = count()  # No two results are equal, since a journal would store those once.


async def page(n: int) -> str:
    """Read a page."""
    return f"{n:04} {next(_reads):04} " * 100


def sdk(url, calls):
    from openai import AsyncOpenAI

    client = AsyncOpenAI(base_url=url)
    parameters = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    tools = [{"type": "function", "function": {"name": "page", "description": page.__doc__, "parameters": parameters}}]

    async def once():
        messages = [{"role": "user", "content": "Read."}]
        while True:
            stream = await client.chat.completions.create(model="m", messages=messages, tools=tools, stream=True)
            deltas = [chunk.choices[0].delta async for chunk in stream]
            if not deltas[0].tool_calls:
                return "".join(delta.content or "" for delta in deltas)
            [call] = deltas[0].tool_calls
            result = await page(**json.loads(call.function.arguments))
            messages.append({"role": "assistant", "tool_calls": [call.model_dump(exclude={"index"})]})
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})

    return once


def flowcore(url, calls, on_disk=True):
    import attrs

    from flowcore import Journal, append, arun
    from flowcore.effects import Message, tool
    from flowcore.handlers import llm, toolbox
    from flowcore.nodes import agent

    @attrs.frozen
    class Talk:
        messages: Annotated[tuple[Message, ...], append] = ()

    read = tool(safe_to_repeat=True)(page)
    flow, handlers = agent([read], max_turns=calls + 2), llm("m", base_url=url) | toolbox(read)
    journal = Journal(os.path.join(tempfile.mkdtemp(), "runs.db")) if on_disk else None

    async def once():
        done = await arun(flow, Talk((Message("user", "Read."),)), handlers, journal=journal)
        return done.state.messages[-1].text

    return once


def flowcore_in_memory(url, calls):
    return flowcore(url, calls, on_disk=False)


def langgraph(url, calls):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    graph = create_agent(ChatOpenAI(model="m", base_url=url, streaming=True), [page])

    async def once():
        state = await graph.ainvoke({"messages": [("user", "Read.")]}, {"recursion_limit": 2 * calls + 10})
        return state["messages"][-1].content

    return once


def openai_agents(url, calls):
    from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
    from openai import AsyncOpenAI

    set_tracing_disabled(True)
    model = OpenAIChatCompletionsModel("m", AsyncOpenAI(base_url=url))
    reader = Agent("reader", model=model, tools=[function_tool(page)])

    async def once():
        result = Runner.run_streamed(reader, "Read.", max_turns=calls + 2)
        async for _ in result.stream_events():
            pass
        return result.final_output

    return once


def pydantic_ai(url, calls):
    from pydantic_ai import Agent, UsageLimits
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    reader = Agent(OpenAIChatModel("m", provider=OpenAIProvider(base_url=url)), tools=[page])

    async def once():
        async with reader.run_stream("Read.", usage_limits=UsageLimits(request_limit=None)) as result:
            return await result.get_output()

    return once


def main(library, url):
    """The loop stands still between runs, so that waiting costs nothing."""
    agents = cache(lambda calls: library(f"{url}/{calls}", calls))
    with asyncio.Runner() as runner:
        for calls in map(int, sys.stdin):
            once, start = agents(calls), time.process_time()
            assert runner.run(once()) == ANSWER
            print((time.process_time() - start) / (calls + 1), flush=True)


if __name__ == "__main__":
    os.environ.update(OPENAI_API_KEY="unused", LANGSMITH_TRACING="false")
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        main(globals()[sys.argv[1]], sys.argv[2])
