"""The chat that `serving.py` has `langgraph dev` serve. Its model streams the words of the user's message back."""

import asyncio

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langgraph.graph import START, MessagesState, StateGraph


class Echo(BaseChatModel):
    _llm_type = "echo"

    def _generate(self, messages, **_):
        raise NotImplementedError("It only streams.")

    async def _astream(self, messages, **_):
        for word in messages[-1].content.split():
            yield ChatGenerationChunk(message=AIMessageChunk(f"{word} "))
            await asyncio.sleep(0)


model = Echo()


async def reply(state):
    return {"messages": [await model.ainvoke(state["messages"])]}


graph = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply").compile()
