"""Recall, tokens and time of `ce_route` on labelled catalogs, beside FastMCP's BM25 search.

python benchmarks/routing.py DATA/routing [--only recall] [--suite NAME] [--router-model MODEL]
"""

import argparse
import asyncio
import json
import random
import subprocess
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median
from typing import Any

import peers
from suites import Key, Query, Suite

from contextengine.cli.output import print_table
from contextengine.config.loading import load_config
from contextengine.core.context import CallContext, Connection
from contextengine.core.payloads import compact
from contextengine.core.tools import result_text
from contextengine.engine.engine import ContextEngine
from contextengine.models.tokens import Tiktoken, vocabulary_on_disk
from contextengine.routing.router import DEFAULT_LIMIT
from contextengine.server.exposure import Exposure
from contextengine.store.usage import UsageStore
from contextengine.telemetry.logs import log_to_stderr

LIMIT = 10
PARTS = ("recall", "peer", "lists", "absent", "learning")
APART = "livemcp-xl"  # the same requests as livemcp, so it is left out of the mean
LIST_SUITE = "livemcp"
LEARNING_SUITE = "metatool"
ABSENT_SAMPLE = 50


@dataclass(frozen=True)
class Answer:
    query: Query
    found: list[Key]
    text: str
    seconds: float

    @property
    def says_nothing_fits(self) -> bool:
        return self.text.startswith("No tool")


def recall(answers: Iterable[Answer], at: int) -> float:
    return 100 * fmean(answer.query.recall(answer.found[:at]) for answer in answers)


async def route(engine: ContextEngine, query: Query, context: CallContext | None = None, limit: int = LIMIT) -> Answer:
    """Each request comes from a new client, unless one is given, so every answer has its servers' instructions."""
    began = time.perf_counter()
    result = await engine.call("ce_route", {"query": query.text, "limit": limit}, context or client(engine))
    seconds = time.perf_counter() - began
    if result.get("isError"):
        raise SystemExit(result_text(result))
    found = [(tool["server"], tool["tool"]) for tool in result["_meta"]["contextengine/tools"]]
    return Answer(query, found, result_text(result), seconds)


def client(engine: ContextEngine, exposure: str = "stable") -> CallContext:
    return CallContext(engine.config.settings.scope, Connection(exposure=exposure))


class Benchmark:
    def __init__(self, suites: Sequence[Suite], work: Path, router_model: str | None) -> None:
        self.suites = suites
        self.work = work
        self.setups: dict[str, dict[str, Any]] = {"contextengine": {}, "no model": {"embedding_model": None}}
        self.local = dict(self.setups)
        if router_model:
            self.setups[router_model] = {"router_model": router_model}
        vocabulary_on_disk()
        self.count = Tiktoken().count

    @asynccontextmanager
    async def engine(self, suite: Suite, settings: dict[str, Any]) -> AsyncIterator[ContextEngine]:
        config = suite.write_config(self.work, settings)
        async with ContextEngine.from_config(config, data_dir=self.work / "data") as engine:
            await UsageStore(engine.database).reset(engine.config.settings.scope)
            await engine.fleet.wait_until_known(seconds=600)
            await engine.tokenizers.finished()
            await engine.router.finish_indexing()
            if engine.embedder.name and not engine.embedder.ready:
                raise SystemExit(engine.embedder.problem)
            yield engine

    async def recall(self) -> None:
        for label, settings in self.setups.items():
            answers = {}
            for suite in self.suites:
                async with self.engine(suite, settings) as engine:
                    answers[suite.name] = [await route(engine, query) for query in suite.queries]
            self.report(label, answers)

    async def peer(self) -> None:
        answers = {}
        script = Path(__file__).with_name("fastmcp_search.py")
        for suite in self.suites:
            command = [peers.program("fastmcp"), "-P", script, suite.folder / "catalog.json", str(LIMIT)]
            queries = json.dumps([query.text for query in suite.queries])
            lines = subprocess.check_output(command, input=queries, env=peers.environment(), text=True).splitlines()
            answers[suite.name] = [
                Answer(query, list(map(tuple, row["found"])), row["text"], row["seconds"])
                for query, row in zip(suite.queries, map(json.loads, lines), strict=True)
            ]
        self.report(f"FastMCP {peers.version('fastmcp')}", answers)

    def report(self, label: str, answers: dict[str, list[Answer]]) -> None:
        rows = {}
        for name, own in answers.items():
            tokens = [self.count(answer.text) for answer in own]
            milliseconds = 1000 * median(answer.seconds for answer in own)
            rows[name] = [*(recall(own, at) for at in (1, 5, 10)), fmean(tokens), max(tokens), milliseconds]
        if len(pooled := [row for name, row in rows.items() if name != APART]) > 1:
            rows[f"mean of {len(pooled)}"] = [fmean(column) for column in zip(*pooled, strict=True)]
        headings = (label, "recall@1", "recall@5", "recall@10", "mean tokens", "most tokens", "median ms")
        show(headings, ([name, *row] for name, row in rows.items()))

    async def lists(self) -> None:
        for suite in (suite for suite in self.suites if suite.name == LIST_SUITE):
            async with self.engine(suite, {}) as engine:
                exposure, answers, after = Exposure(engine), [], []
                first = self.count(compact(await exposure.tools()))
                for query in suite.queries:
                    context = client(engine, "routed")
                    answers.append(self.count((await route(engine, query, context, DEFAULT_LIMIT)).text))
                    after.append(self.count(compact(await exposure.tools(context.scope, context.connection))))
                sizes = {
                    "every tool listed": await engine.router.catalog_tokens(),
                    "first tools/list": first,
                    "largest default answer": max(answers),
                    "first list and largest answer": first + max(answers),
                    "list after a route, mean": round(fmean(after)),
                    "list after a route, largest": max(after),
                }
            show((suite.name, "tokens"), sizes.items())

    async def absent(self) -> None:
        """Routes a sample of requests with their right servers there, and again with those removed."""
        rows = []
        for label, settings in self.local.items():
            for suite in (suite for suite in self.suites if suite.name != APART):
                sample = random.Random(0).sample(suite.queries, min(ABSENT_SAMPLE, len(suite.queries)))
                by_servers = defaultdict(list)
                for query in sample:
                    by_servers[suite.right_servers(query)].append(query)
                async with self.engine(suite, settings) as engine:
                    present, absent = [await route(engine, query) for query in sample], []
                    for servers, queries in by_servers.items():
                        config = suite.write_config(self.work, settings, without=servers)
                        await engine.fleet.configure(load_config(config, data_dir=self.work / "data"))
                        await engine.router.finish_indexing()
                        absent += [await route(engine, query) for query in queries]
                shares = [
                    100 * fmean(map(test, answers))
                    for answers in (absent, present)
                    for test in (lambda answer: answer.says_nothing_fits, lambda answer: not answer.found)
                ]
                rows.append([f"{suite.name}, {label}", *shares])
        show(("% of requests", "removed: says so", "shows no tool", "present: says so", "shows no tool"), rows)

    async def learning(self) -> None:
        """Routes half of the requests and calls their right tools, then routes the other half."""
        rows = []
        for suite in (suite for suite in self.suites if suite.name == LEARNING_SUITE):
            even, odd = suite.queries[::2], suite.queries[1::2]
            shuffled, half = random.Random(0).sample(suite.queries, len(suite.queries)), len(suite.queries) // 2
            splits = {"even": (even, odd), "odd": (odd, even), "random": (shuffled[:half], shuffled[half:])}
            for label, (replayed, held_out) in splits.items():
                async with self.engine(suite, {"idle_timeout": 2}) as engine:
                    before = [await route(engine, query) for query in held_out]
                    for query in replayed:
                        await replay(engine, query)
                    after = [await route(engine, query) for query in held_out]
                rows.append([label, recall(before, 5), recall(after, 5), recall(after, 5) - recall(before, 5)])
                used = {tool for query in replayed for tool in query.relevant}
                if unused := [at for at, query in enumerate(held_out) if used.isdisjoint(query.relevant)]:
                    was, now = (recall([answers[at] for at in unused], 5) for answers in (before, after))
                    rows.append([f"  its {len(unused)} requests for unused tools", was, now, now - was])
            show((f"{suite.name}, half replayed", "recall@5 before", "after", "gain"), rows)


async def replay(engine: ContextEngine, query: Query) -> None:
    context = client(engine)
    await route(engine, query, context)
    for tool in engine.catalog.inventory.tools:
        if query.recall([(tool.server, tool.original)]):
            result = await engine.call("ce_call", {"name": tool.name}, context)
            if result.get("isError"):
                raise SystemExit(result_text(result))


def show(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print_table(headings, ([f"{cell:.1f}" if isinstance(cell, float) else cell for cell in row] for row in rows))
    print(flush=True)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder of suites, each with catalog.json and queries.jsonl")
    parser.add_argument("--only", action="append", choices=PARTS, help="one measurement; may be repeated")
    parser.add_argument("--suite", action="append", help="one suite; may be repeated")
    parser.add_argument("--router-model", help="also measure routing by this language model, which costs money")
    parser.add_argument("--work", type=Path, default=peers.TOOLS / "routing", help="keeps vectors between runs")
    given = parser.parse_args()
    folders = [
        file.parent for file in sorted(given.data.rglob("queries.jsonl")) if file.with_name("catalog.json").exists()
    ]
    suites = [Suite.read(folder) for folder in folders if not given.suite or folder.name in given.suite]
    if not suites:
        parser.error(f"{given.data} holds no such suite: a folder with catalog.json and queries.jsonl")
    log_to_stderr("error")
    benchmark = Benchmark(suites, given.work.resolve(), given.router_model)
    for part in given.only or PARTS:
        await getattr(benchmark, part)()


if __name__ == "__main__":
    asyncio.run(main())
