"""A LangGraph agent whose prompts the engine assembles.

pip install '.[langchain]' langchain-openai
OPENAI_API_KEY=... python examples/langgraph_agent.py
"""

import asyncio
import sys

from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition

from contextengine import ContextEngine, MCPServer, langgraph_nodes


async def main() -> None:
    clock = MCPServer(name="time", command=[sys.executable, "-m", "mcp_server_time"])
    async with ContextEngine(mcps=[clock], model="gpt-5", system_prompt="Answer briefly.") as engine:
        agent, tools = langgraph_nodes(engine, ChatOpenAI(model="gpt-5"))
        graph = StateGraph(MessagesState).add_node("agent", agent).add_node("tools", tools)
        graph.add_edge(START, "agent").add_conditional_edges("agent", tools_condition).add_edge("tools", "agent")
        state = await graph.compile().ainvoke(
            {"messages": [("user", "What is the current time in Tokyo?")]},
            {"configurable": {"role": "support", "entity_id": "customer_42"}},
        )
        print(state["messages"][-1].text)


if __name__ == "__main__":
    asyncio.run(main())
