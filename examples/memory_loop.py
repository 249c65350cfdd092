"""A support agent that keeps its conversations, and remembers a customer from one to the next.

ANTHROPIC_API_KEY=... python examples/memory_loop.py
"""

import asyncio
import sys
import uuid

from anthropic import AsyncAnthropic

from contextengine import ContextEngine, MCPServer

CUSTOMER = {"entity_id": "customer_42", "role": "support"}


async def answer(engine: ContextEngine, client: AsyncAnthropic, session: str, message: str) -> str:
    said, results = message, []
    while said:
        ctx = await engine.prepare_turn(session, said, **CUSTOMER)
        reply = await client.messages.create(max_tokens=2048, **ctx.to_anthropic())
        await engine.commit_assistant_message(session, reply, role="support")
        said = [await ctx.execute(block) for block in reply.content if block.type == "tool_use"]
        results += said
    await engine.process_turn(user_message=message, assistant_response=reply, tool_results=results, **CUSTOMER)
    return "".join(block.text for block in reply.content if block.type == "text")


async def main() -> None:
    async with (
        AsyncAnthropic() as client,
        ContextEngine(
            mcps=[MCPServer(name="time", command=[sys.executable, "-m", "mcp_server_time"])],
            model="claude-sonnet-4-5",
            memory_model="claude-haiku-4-5",
            anthropic_client=client,
            memory_store="support.db",
        ) as engine,
    ):
        for message in ("I have moved to Lisbon.", "What is the current time where I live?"):
            print(await answer(engine, client, str(uuid.uuid4()), message))  # each in a new conversation
        print(await engine.recall(**CUSTOMER))


if __name__ == "__main__":
    asyncio.run(main())
