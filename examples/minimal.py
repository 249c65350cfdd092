"""One question, answered with whichever tools it needs.

pip install .
ANTHROPIC_API_KEY=... python examples/minimal.py
"""

import asyncio
import sys

from anthropic import AsyncAnthropic

from contextengine import ContextEngine, MCPServer


async def main() -> None:
    clock = MCPServer(name="time", command=[sys.executable, "-m", "mcp_server_time"])
    engine = ContextEngine(mcps=[clock], model="claude-sonnet-4-5", budget=80_000, system_prompt="Answer briefly.")
    async with engine, AsyncAnthropic() as client:
        history = [{"role": "user", "content": "What is the current time in Tokyo?"}]
        while True:
            ctx = await engine.assemble(history=history)
            reply = await client.messages.create(max_tokens=2048, **ctx.to_anthropic())
            calls = [block for block in reply.content if block.type == "tool_use"]
            if not calls:
                break
            results = [(await ctx.execute(call)).to_anthropic() for call in calls]
            history += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
        print(ctx.explain())
        print(*(block.text for block in reply.content if block.type == "text"))


if __name__ == "__main__":
    asyncio.run(main())
