"""Runs in FastMCP's environment: answers a suite's queries with its `search_tools`, one JSON line for each."""

import asyncio
import json
import sys
import time
from pathlib import Path

from fastmcp import Client, FastMCP
from fastmcp.server.transforms.search import BM25SearchTransform
from fastmcp.tools import Tool


async def main(catalog: Path, limit: int) -> None:
    front = FastMCP("front", transforms=[BM25SearchTransform(max_results=limit)])
    origins = {}
    for server in json.loads(catalog.read_text(encoding="utf-8"))["servers"]:
        for tool in server["tools"]:
            name = f"{server['name']}_{tool['name']}"  # as mounting the server would name it
            origins[name] = (server["name"], tool["name"])
            front.add_tool(Tool(name=name, description=tool.get("description"), parameters=tool["inputSchema"]))
    async with Client(front) as client:
        for query in json.load(sys.stdin):
            began = time.perf_counter()
            result = await client.call_tool_mcp("search_tools", {"query": query})
            seconds = time.perf_counter() - began
            text = "".join(part.text for part in result.content)
            found = [origins[tool["name"]] for tool in json.loads(text or "[]")]
            print(json.dumps({"found": found, "text": text, "seconds": seconds}))


asyncio.run(main(Path(sys.argv[1]), int(sys.argv[2])))
