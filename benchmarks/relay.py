"""What the proxy costs, beside a direct connection, FastMCP and mcp-compressor.

    python -m benchmarks.relay DATA [--only calls,start,route]

Everything speaks stdio to the same raw client, in one run and interleaved, with tracing on and default settings.
"""

import argparse
import asyncio
import json
import os
import shutil
import subprocess
import tempfile
import time
from collections import defaultdict
from contextlib import AsyncExitStack
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median

import psutil

from benchmarks import peers
from tests.support.home import Home, tool
from tests.support.raw import RawClient, text

QUERIES = ["read a file", "send a message", "weather forecast", "search the web", "create an issue", "stock price"]
CATALOG_SERVERS = 10


def new_home(folder, name, servers):
    (folder / name).mkdir(parents=True, exist_ok=True)
    home = Home(folder / name)
    home.settings = {}
    for server, tools in servers.items():
        home.scripted(server, tools)
    home.save()
    return home


def echo_servers(count):
    return {f"s{number}": [tool("echo", "Echo the message.", message="string")] for number in range(count)}


def catalog_servers(data, copies):
    """The large catalog on a few servers, so that starting hundreds of processes is not what gets measured."""
    servers = json.loads((data / "routing/livemcp-xl/catalog.json").read_text(encoding="utf-8"))["servers"]
    tools = [definition for server in servers for definition in server["tools"]]
    catalog = defaultdict(list)
    # Copies differ only in underscores, so each has its own row in the index but none has to be embedded again.
    for (number, definition), copy in product(enumerate(tools), range(1, copies + 1)):
        catalog[f"c{number % CATALOG_SERVERS}"].append(
            {**definition, "name": f"{definition['name']}{'_' * copy}{number}"}
        )
    return {**catalog, **echo_servers(1)}


def peer_client(*command):
    return RawClient.spawn(list(map(str, command)), env=peers.environment(), stderr=subprocess.DEVNULL)


def fastmcp(home):
    return peer_client(peers.program("fastmcp"), Path(__file__).with_name("fastmcp_gateway.py"), home.config)


def compressor(home):
    config = home.path / "compressor.json"
    config.write_text(json.dumps({"mcpServers": home.servers}))
    return peer_client(peers.program("mcp-compressor", "mcp-compressor"), "--config", config)


async def timed(call):
    began = time.perf_counter()
    result = await call()
    seconds = time.perf_counter() - began
    if result.get("isError"):
        raise SystemExit(f"A measured call failed: {text(result)}")
    return seconds


async def interleaved(calls, rounds, burst):
    """The median milliseconds of each call. They take turns in short bursts, so that noise falls on all alike."""
    samples = defaultdict(list)
    for _ in range(rounds + 1):
        for name, call in calls.items():
            samples[name] += [await timed(call) for _ in range(burst)]
    return {name: median(seconds[burst:]) * 1000 for name, seconds in samples.items()}


async def is_hybrid(client):
    return (await client.call("ce_route", query=QUERIES[0]))["_meta"]["contextengine/ranking"] == "hybrid"


async def at_rest(client):
    """Waits until the model, the vocabulary and the index have loaded."""
    deadline = time.monotonic() + 1800
    while not await is_hybrid(client):
        if time.monotonic() > deadline:
            raise SystemExit("Ranking never became hybrid: the embedding model is needed.")
        await asyncio.sleep(0.5)
    process = psutil.Process(client.process.pid)
    while await asyncio.to_thread(process.cpu_percent, 2) > 5:  # ranking is hybrid well before the index is whole
        pass


def megabytes(client):
    return psutil.Process(client.process.pid).memory_info().rss / 1e6


def report(label, figures, unit):
    print(f"\n{label}")
    for name, value in figures.items():
        print(f"  {name:<44}{value:>10.2f} {unit}")


def ratio(label, value, target=None):
    verdict = "" if target is None else f"   target {target:.3g}: {'met' if value <= target else 'MISSED'}"
    print(f"  {label:<44}{value:>10.3f}{verdict}")


async def measure_calls(folder, _data):
    home = new_home(folder, "calls", echo_servers(2))
    home.run("catalog")
    entry, message = home.servers["s0"], {"message": "hello"}
    async with AsyncExitStack() as stack:
        clients = (peer_client(entry["command"], *entry["args"]), home.raw(), fastmcp(home), compressor(home))
        direct, ours, gateway, rust = [await stack.enter_async_context(client) for client in clients]
        invoke = next(name for name in await rust.tool_names() if name.startswith("s0") and "invoke" in name)
        await at_rest(ours)
        calls = {
            "direct": partial(direct.call, "echo", message),
            "contextengine ce_call": partial(ours.call, "ce_call", name="s0__echo", arguments=message),
            "contextengine by name": partial(ours.call, "s0__echo", message),
            "FastMCP call_tool": partial(gateway.call, "call_tool", name="s0_echo", arguments=message),
            "FastMCP by name": partial(gateway.call, "s0_echo", message),
            "mcp-compressor": partial(rust.call, invoke, tool_name="echo", tool_input=message),
        }
        ms = await interleaved(calls, rounds=20, burst=20)
    report("Median small call", ms, "ms")
    ratio("ce_call / FastMCP call_tool", ms["contextengine ce_call"] / ms["FastMCP call_tool"], 1 / 12)
    ratio("by name / FastMCP by name", ms["contextengine by name"] / ms["FastMCP by name"])
    ratio("ce_call / mcp-compressor", ms["contextengine ce_call"] / ms["mcp-compressor"])


async def measure_start(folder, _data):
    two, seventy = new_home(folder, "two", echo_servers(2)), new_home(folder, "seventy", echo_servers(70))
    for home in (two, seventy):
        home.run("catalog")
    starts = {
        "contextengine, 2 servers": (two.raw, "ce_route"),
        "contextengine, 70 servers": (seventy.raw, "ce_route"),
        "FastMCP, 2 servers": (partial(fastmcp, two), "search_tools"),
        "mcp-compressor, 2 servers": (partial(compressor, two), None),
    }
    lists, routes = defaultdict(list), defaultdict(list)
    for _ in range(7):
        for name, (start, search) in starts.items():
            began = time.perf_counter()
            async with start() as client:
                await client.tools()
                lists[name].append(time.perf_counter() - began)
                if search:
                    await timed(partial(client.call, search, query="echo a message"))
                    routes[name].append(time.perf_counter() - began)
    listed, routed = ({name: median(times) for name, times in found.items()} for found in (lists, routes))
    report("Start to first tools/list, median of seven", listed, "s")
    ratio("contextengine / FastMCP", listed["contextengine, 2 servers"] / listed["FastMCP, 2 servers"], 0.6)
    ratio("70 servers / 2 servers", listed["contextengine, 70 servers"] / listed["contextengine, 2 servers"])
    report("Start to first route", routed, "s")
    ratio("contextengine / FastMCP", routed["contextengine, 2 servers"] / routed["FastMCP, 2 servers"])


async def measure_route(folder, data):
    home = new_home(folder, "large", catalog_servers(data, 1))
    home.settings = {"embedding_model": None}  # the lists get cached and the vectors do not
    home.run("catalog")
    home.settings = {}
    async with home.raw() as ours:
        echo = {"echo": partial(ours.call, "ce_call", name="s0__echo", arguments={})}
        busy = []
        while not await is_hybrid(ours):
            busy.append((await interleaved(echo, rounds=1, burst=100))["echo"])
        await at_rest(ours)
        idle = (await interleaved(echo, rounds=20, burst=100))["echo"]
        after_indexing = megabytes(ours)
    report("Median call", {"while the index is built": median(busy), "idle": idle}, "ms")
    ratio("building / idle", median(busy) / idle, 2)

    tenfold = new_home(folder, "tenfold", catalog_servers(data, 10))
    home.run("catalog")
    shutil.copytree(home.data, tenfold.data)
    tenfold.run("catalog")
    async with home.raw() as ours, tenfold.raw() as larger, fastmcp(home) as gateway:
        await at_rest(ours)
        await at_rest(larger)
        queries = iter(QUERIES * 1000)
        searches = {
            "contextengine, 2,774 tools": lambda: ours.call("ce_route", query=next(queries)),
            "contextengine, 27,740 tools": lambda: larger.call("ce_route", query=next(queries)),
            "FastMCP search_tools, 2,774 tools": lambda: gateway.call("search_tools", query=next(queries)),
        }
        ms = await interleaved(searches, rounds=5, burst=len(QUERIES))
        memory = {
            "contextengine": megabytes(ours),
            "just after indexing": after_indexing,
            "FastMCP": megabytes(gateway),
        }
    ours_ms, tenfold_ms, theirs_ms = ms.values()
    report("Median route, short query", ms, "ms")
    ratio("contextengine / FastMCP", ours_ms / theirs_ms, 1 / 20)
    ratio("ten times the tools / the catalog", tenfold_ms / ours_ms, 10)
    report("Memory at rest, 2,774 tools", memory, "MB")
    ratio("contextengine, MB", max(memory["contextengine"], after_indexing), 300)


async def main():
    parts = {"calls": measure_calls, "start": measure_start, "route": measure_route}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder that holds routing/livemcp-xl")
    parser.add_argument("--only", default=",".join(parts))
    options = parser.parse_args()
    print(
        f"FastMCP {peers.version('fastmcp')}, mcp-compressor {peers.version('mcp-compressor')}, {os.cpu_count()} cores"
    )
    with tempfile.TemporaryDirectory() as folder:
        for name in options.only.split(","):
            await parts[name](Path(folder), options.data)


if __name__ == "__main__":
    asyncio.run(main())
