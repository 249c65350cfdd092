"""How much of what its reader needed a shortened result keeps, through the real call path.

    python benchmarks/results.py DATA/results [--headroom] [--misses] [--speed]

The request is routed first, as a client would. A tail and a head-and-tail get as many tokens as our preview.
"""

import argparse
import asyncio
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import tiktoken

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks import peers
from benchmarks.memory import lines
from contextengine import ContextEngine
from contextengine.config.settings import DEFAULT_RESULT_BUDGET
from contextengine.core.tools import result_text
from contextengine.models.tokens import Tiktoken
from tests.results import samples
from tests.support.home import Home, tool

BUDGETS = (2000, DEFAULT_RESULT_BUDGET)
COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
HEADROOM = """
import json, sys
from headroom import compress
for case in json.load(sys.stdin):
    function = {"name": case["tool"], "arguments": json.dumps(case["arguments"])}
    call = {"id": "c", "type": "function", "function": function}
    messages = [
        {"role": "user", "content": case["request"]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": case["text"]},
    ]
    print("=" + json.dumps(compress(messages, model="gpt-4o").messages[-1]["content"]))
"""


def missed(case, shown):
    plain = COLOUR.sub("", shown)
    return [needed for needed in case["needed"] if COLOUR.sub("", needed) not in plain]


def report(name, cases, texts, count):
    kept = statistics.mean(1 - len(missed(c, text)) / len(c["needed"]) for c, text in zip(cases, texts, strict=True))
    print(f"  {name:<42} keeps {kept:6.1%} in {statistics.mean(map(count, texts)):9,.0f} tokens", flush=True)


async def through_the_engine(cases, budget, *, routed):
    """Each case's preview, and the answer to one query for its request."""
    with tempfile.TemporaryDirectory() as folder:
        home = Home(Path(folder))
        home.scripted("data", [tool("get")])
        home.settings["result_budget"] = budget
        home.save()
        previews, answers = [], []
        async with ContextEngine.from_config(home.config, data_dir=home.data) as engine:
            for case in cases:
                if routed:
                    await engine.call("ce_route", {"query": case["request"]})
                given = {**case["arguments"], "result": {"content": [{"type": "text", "text": case["text"]}]}}
                previews.append(result_text(result := await engine.call("data__get", given)))
                asked = {"id": result["_meta"]["contextengine/result"]["id"], "query": case["request"][:2000]}
                answers.append(result_text(await engine.call("ce_result", asked)) if routed else "")
        return previews, answers


def headroom(cases):
    with tempfile.TemporaryDirectory() as home:
        quiet = {"HOME": home, "HEADROOM_OFFLINE": "1", "HEADROOM_TELEMETRY": "off", "HF_HUB_OFFLINE": "1"}
        environment = {**peers.bare_environment(), **quiet, "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
        command = [peers.program("headroom-ai"), "-c", HEADROOM]
        printed = subprocess.check_output(command, input=json.dumps(cases), env=environment, cwd=home, text=True)
    return [json.loads(line[1:]) for line in printed.splitlines() if line.startswith("=")]


async def measure(cases, budget, options):
    count, vocabulary = Tiktoken().count, tiktoken.get_encoding("o200k_base")
    previews, answers = await through_the_engine(cases, budget, routed=True)
    report("contextengine", cases, previews, count)
    report("  and one query for the request", cases, [*map("\n".join, zip(previews, answers, strict=True))], count)
    report("  knowing only the arguments", cases, (await through_the_engine(cases, budget, routed=False))[0], count)
    sizes = [
        (vocabulary.encode_ordinary(case["text"]), count(text)) for case, text in zip(cases, previews, strict=True)
    ]
    report("tail", cases, [vocabulary.decode(tokens[-size:]) for tokens, size in sizes], count)
    both = [vocabulary.decode(tokens[: size // 2] + tokens[-size // 2 :]) for tokens, size in sizes]
    report("head and tail", cases, both, count)
    if options.headroom:
        report(f"headroom {peers.version('headroom-ai')}, which takes no budget", cases, headroom(cases), count)
    for case, text in zip(cases, previews, strict=True) if options.misses else ():
        if lost := missed(case, text):
            print(f"    {case['id']} lost {len(lost)} of {len(case['needed'])}: {str(lost)[:200]}")


async def at_ten_megabytes():
    """Each time beside that of the simplest thing to do with such a text, and a small call's while it is searched."""

    async def seconds(work):
        began = time.perf_counter()
        await work
        return time.perf_counter() - began

    log = samples.log(150_000)
    texts = {
        "log": log,
        "rows of JSON": json.dumps(samples.orders(125_000)),
        "tiny arrays": f"[{'[1],' * 2_500_000}[]]",
    }
    with tempfile.TemporaryDirectory() as folder:
        home = Home(Path(folder))
        home.scripted("data", [tool("get")])
        async with home.raw() as client:
            proxy, small = psutil.Process(client.process.pid), {"content": [{"type": "text", "text": log[:15_000]}]}
            await client.call("data__get", result={"content": [{"type": "text", "text": log[:99_000]}]})
            stored = {}
            for name, text in texts.items():
                at_rest, peak = (proxy.memory_info().rss,) * 2
                began = time.perf_counter()
                call = asyncio.ensure_future(
                    client.call("data__get", result={"content": [{"type": "text", "text": text}]})
                )
                while not (await asyncio.wait([call], timeout=0.02))[0]:
                    peak = max(peak, proxy.memory_info().rss)
                taken, plain = time.perf_counter() - began, await seconds(asyncio.to_thread(Tiktoken().count, text))
                print(
                    f"Preview of 10 MB of {name}: {taken:.1f} s, {taken / plain:.1f} times counting its tokens; ",
                    end="",
                )
                print(f"{(peak - at_rest) / 1e6:.0f} MB more memory")
                stored[name] = call.result()["_meta"]["contextengine/result"]["id"]
            id = stored["log"]
            first = await seconds(client.call("ce_result", id=id, query="request served"))
            second = await seconds(client.call("ce_result", id=id, query="request served", offset=20))
            print(f"A query that matches a quarter of the log: {first:.2f} s, and its second page {second:.2f} s")
            idle = statistics.median([await seconds(client.call("data__get", result=small)) for _ in range(9)])
            asked = [{"name": "ce_result", "arguments": {"id": id, "query": f"request {n}"}} for n in range(6)]
            queries = [client.begin("tools/call", query)[0] for query in asked]
            await asyncio.sleep(0.2)
            busy = statistics.median([await seconds(client.call("data__get", result=small)) for _ in range(9)])
            for query in queries:
                client.send({"method": "notifications/cancelled", "params": {"requestId": query}})
            await asyncio.sleep(0.1)
            after = statistics.median([await seconds(client.call("data__get", result=small)) for _ in range(9)])
            print(f"A 15 KB call: {idle * 1000:.0f} ms; {busy / idle:.1f} times that during six such queries, ", end="")
            print(f"and {after / idle:.1f} times once they are cancelled")


async def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder of .jsonl files: tool, arguments, request, text, needed")
    parser.add_argument("--headroom", action="store_true", help="also install and run headroom-ai")
    parser.add_argument("--misses", action="store_true", help="list what each preview lost")
    parser.add_argument("--speed", action="store_true", help="time previews and queries of 10 MB instead")
    options = parser.parse_args()
    if options.speed:
        await at_ten_megabytes()
        return
    count = Tiktoken().count
    for file in sorted(options.data.glob("*.jsonl")):
        sized = [(case, count(case["text"])) for case in lines(file)]
        for budget in BUDGETS:
            cases = [case for case, tokens in sized if tokens > budget]
            print(f"{file.stem}: {len(cases)} results over a budget of {budget:,}")
            await measure(cases, budget, options)


if __name__ == "__main__":
    asyncio.run(main())
