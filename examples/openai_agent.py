"""The same loop on OpenAI's two APIs.

OPENAI_API_KEY=... python examples/openai_agent.py
"""

import asyncio
import sys

from openai import AsyncOpenAI

from contextengine import ContextEngine, MCPServer

QUESTION = {"role": "user", "content": "What is the current time in Tokyo?"}


async def with_chat(engine: ContextEngine, client: AsyncOpenAI) -> str:
    history = [QUESTION]
    while True:
        ctx = await engine.assemble(history=history)
        message = (await client.chat.completions.create(**ctx.to_openai())).choices[0].message
        if not message.tool_calls:
            return message.content
        history += [message, *[(await ctx.execute(call)).to_openai() for call in message.tool_calls]]


async def with_responses(engine: ContextEngine, client: AsyncOpenAI) -> str:
    history = [QUESTION]
    while True:
        ctx = await engine.assemble(history=history)
        response = await client.responses.create(**ctx.to_openai("responses"))
        calls = [item for item in response.output if item.type == "function_call"]
        if not calls:
            return response.output_text
        history += [*response.output, *[(await ctx.execute(call)).to_openai() for call in calls]]


async def main() -> None:
    clock = MCPServer(name="time", command=[sys.executable, "-m", "mcp_server_time"])
    async with ContextEngine(mcps=[clock], model="gpt-5") as engine, AsyncOpenAI() as client:
        print(await with_chat(engine, client))
        print(await with_responses(engine, client))


if __name__ == "__main__":
    asyncio.run(main())
