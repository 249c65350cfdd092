"""Nodes for a LangGraph graph whose state has `messages`.

The scope comes from the node's arguments or the run's `configurable`, never from the state, which a model can write to.
"""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Unpack

from contextengine.adapters.runs import Run
from contextengine.core.advice import from_extra
from contextengine.core.payloads import Json
from contextengine.models.messages import to_langchain, to_openai
from contextengine.sdk.engine import ContextEngine
from contextengine.sdk.turn.request import TurnOptions

Node = Callable[[Any], Awaitable[Json]]

_PER_RUN = ("role", "workspace", "entity_id")


def langgraph_nodes(engine: ContextEngine, model: Any, **options: Unpack[TurnOptions]) -> tuple[Node, Node]:
    """The node that asks a LangChain chat model with an assembled prompt, and the one that runs its tool calls.

    The state keeps the whole conversation; only the prompt is trimmed. What is given here cannot be changed by a run.
    """
    get_config = from_extra("langgraph.config", "langchain").get_config

    def this_run() -> Run:
        given = get_config().get("configurable", {})
        return Run(engine, {**{name: given[name] for name in _PER_RUN if name in given}, **options})

    async def agent(state: Any) -> Json:
        prompt = await this_run().prompt(_messages(state))
        bound = model.bind_tools(to_openai.chat_request(prompt)["tools"]) if prompt.tools else model
        return {"messages": [await bound.ainvoke(to_langchain.messages(prompt))]}

    async def tools(state: Any) -> Json:
        run, asking = this_run(), _messages(state)[-1]
        # In order, as a later call may rest on an earlier one's effect. A broken one gets an error that it can mend.
        results = [await run.execute(call) for call in (*asking.tool_calls, *asking.invalid_tool_calls)]
        return {"messages": [result.to_langchain() for result in results]}

    return agent, tools


def _messages(state: Any) -> list[Any]:
    return list(state["messages"] if isinstance(state, Mapping) else state.messages)
