"""Nodes for a LangGraph graph whose state has `messages`.

The scope comes from the node's arguments or the run's `configurable`, never from the state, which a model can write to.
"""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Unpack, cast

from contextengine.core.payloads import Json
from contextengine.models.messages.to_langchain import from_extra
from contextengine.sdk.engine import ContextEngine
from contextengine.sdk.turn.request import Caller, TurnOptions

Node = Callable[[Any], Awaitable[Json]]

_PER_RUN = ("role", "workspace", "entity_id")


def langgraph_nodes(engine: ContextEngine, model: Any, **options: Unpack[TurnOptions]) -> tuple[Node, Node]:
    """The node that asks a LangChain chat model with an assembled prompt, and the one that runs its tool calls.

    The state keeps the whole conversation; only the prompt is trimmed. What is given here cannot be changed by a run.
    """
    get_config = from_extra("langgraph.config").get_config

    def for_this_run() -> Json:
        given = get_config().get("configurable", {})
        return {**{name: given[name] for name in _PER_RUN if name in given}, **options}

    async def agent(state: Any) -> Json:
        context = await engine.assemble(history=_messages(state), **for_this_run())
        bound = model.bind_tools(context.to_openai()["tools"]) if context.tools else model
        return {"messages": [await bound.ainvoke(context.to_langchain())]}

    async def tools(state: Any) -> Json:
        given, asking = for_this_run(), _messages(state)[-1]
        caller = cast(Caller, {name: given[name] for name in Caller.__optional_keys__ if name in given})
        # In order, as a later call may rest on an earlier one's effect. A broken one gets an error that it can mend.
        calls = [*asking.tool_calls, *asking.invalid_tool_calls]
        results = [await engine.execute(call, entity_id=given.get("entity_id"), **caller) for call in calls]
        return {"messages": [result.to_langchain() for result in results]}

    return agent, tools


def _messages(state: Any) -> list[Any]:
    return list(state["messages"] if isinstance(state, Mapping) else state.messages)
