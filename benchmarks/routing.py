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
from contextengine.models.tokens import Tiktoken
from contextengine.routing.router import DEFAULT_LIMIT
from contextengine.sdk.engine import ContextEngine
from contextengine.server.exposure import Exposure
from contextengine.store.catalog.usage import UsageStore
from contextengine.telemetry.logs import log_to_stderr

LIMIT = 10
PARTS = ("recall", "named", "peer", "lists", "absent", "learning")
APART = ("livemcp-xl", "mcpbench")  # left out of the mean: livemcp's requests again, and long requests
LIST_SUITE = "livemcp"
LEARNING_SUITE = "metatool"
ABSENT_SAMPLE = 100
FEW_SERVERS = 10
RANDOM_HALVES = 8


@dataclass(frozen=True)
class Answer:
    query: Query
    found: list[Key]
    text: str
    seconds: float
    more: Sequence[Key] = ()
    """Named without a card."""

    @property
    def says_nothing_fits(self) -> bool:
        return self.text.startswith("No tool")


Pair = tuple[Answer, Answer]


def share(outcomes: Iterable[bool]) -> float:
    return 100 * fmean(list(outcomes) or [0])


def change(pairs: Sequence[Pair]) -> tuple[float, float, float]:
    before, after = (recall(answers, 5) for answers in zip(*pairs, strict=True))
    return before, after, after - before


def recall(answers: Iterable[Answer], at: int) -> float:
    return 100 * fmean(answer.query.recall(answer.found[:at]) for answer in answers)


async def route(engine: ContextEngine, query: Query, context: CallContext | None = None, limit: int = LIMIT) -> Answer:
    """Each request comes from a new client, unless one is given, so every answer has its servers' instructions."""
    began = time.perf_counter()
    result = await engine.call("ce_route", {"query": query.text, "limit": limit}, context or client(engine))
    seconds = time.perf_counter() - began
    if result.get("isError"):
        raise SystemExit(result_text(result))
    found, more = (
        [(tool["server"], tool["tool"]) for tool in result["_meta"][f"contextengine/{key}"]]
        for key in ("tools", "more")
    )
    return Answer(query, found, result_text(result), seconds, more)


def client(engine: ContextEngine, exposure: str = "stable") -> CallContext:
    return CallContext(engine.runtime.config.settings.scope, Connection(exposure=exposure))


class Benchmark:
    def __init__(self, suites: Sequence[Suite], work: Path, router_model: str | None) -> None:
        self.suites = suites
        self.work = work
        self.setups: dict[str, dict[str, Any]] = {"contextengine": {}, "no model": {"embedding_model": None}}
        self.local = dict(self.setups)
        if router_model:
            self.setups[router_model] = {"router_model": router_model}
        self.count = Tiktoken().count

    @asynccontextmanager
    async def engine(self, suite: Suite, settings: dict[str, Any]) -> AsyncIterator[ContextEngine]:
        config = suite.write_config(self.work, settings)
        async with ContextEngine.from_config(config, data_dir=self.work / "data") as engine:
            await UsageStore(engine.runtime.database).reset(engine.runtime.config.settings.scope)
            await engine.runtime.fleet.wait_until_known(seconds=600)
            await engine.runtime.tokenizers.finished()
            await engine.runtime.router.finish_indexing()
            if engine.runtime.embedder.name and not engine.runtime.embedder.ready:
                raise SystemExit(engine.runtime.embedder.problem)
            yield engine

    async def recall(self) -> None:
        for label, settings in self.setups.items():
            answers = {}
            for suite in self.suites:
                async with self.engine(suite, settings) as engine:
                    answers[suite.name] = [await route(engine, query) for query in suite.queries]
            self.report(label, answers)

    async def named(self) -> None:
        """How many of the needed tools a default answer names, beside those that its cards alone show."""
        for label, settings in self.local.items():
            rows = []
            for suite in self.suites:
                async with self.engine(suite, settings) as engine:
                    answers = [await route(engine, query, limit=DEFAULT_LIMIT) for query in suite.queries]
                named = [100 * answer.query.recall([*answer.found, *answer.more]) for answer in answers]
                tokens = [self.count(answer.text) for answer in answers]
                whole = share(percent == 100 for percent in named)
                more = fmean(len(answer.more) for answer in answers)
                rows.append([suite.name, recall(answers, LIMIT), fmean(named), whole, more, fmean(tokens), max(tokens)])
            show((label, "% in cards", "% named", "% with all named", "more", "mean tokens", "most tokens"), rows)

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
        if len(pooled := [row for name, row in rows.items() if name not in APART]) > 1:
            rows[f"mean of {len(pooled)}"] = [fmean(column) for column in zip(*pooled, strict=True)]
        headings = (label, "recall@1", "recall@5", "recall@10", "mean tokens", "most tokens", "median ms")
        show(headings, ([name, *row] for name, row in rows.items()))

    async def lists(self) -> None:
        for suite in (suite for suite in self.suites if suite.name == LIST_SUITE):
            async with self.engine(suite, {}) as engine:
                exposure, answers, after = Exposure(engine.runtime), [], []
                first = self.count(compact(await exposure.tools()))
                for query in suite.queries:
                    context = client(engine, "routed")
                    answers.append(self.count((await route(engine, query, context, DEFAULT_LIMIT)).text))
                    after.append(self.count(compact(await exposure.tools(context.scope, context.connection))))
                sizes = {
                    "every tool listed": await engine.runtime.router.catalog_tokens(),
                    "first tools/list": first,
                    "largest default answer": max(answers),
                    "first list and largest answer": first + max(answers),
                    "list after a route, mean": round(fmean(after)),
                    "list after a route, largest": max(after),
                }
            show((suite.name, "tokens"), sizes.items())

    async def absent(self) -> None:
        """Routes a sample of requests with their right servers removed, and again with them there."""
        for label, settings in self.local.items():
            rows = []
            for suite in (suite for suite in self.suites if suite.name not in APART):
                names = [server["name"] for server in suite.servers]
                catalogs = {suite.name: set()}
                if len(names) > FEW_SERVERS:
                    catalogs[f"  among {FEW_SERVERS} servers"] = {
                        *random.Random(0).sample(names, len(names) - FEW_SERVERS)
                    }
                for name, dropped in catalogs.items():
                    removed, present = await self._without_and_with(suite, settings, dropped)
                    helped = [answer for answer in present if answer.query.recall(answer.found)]
                    says = [share(a.says_nothing_fits for a in answers) for answers in (removed, present, helped)]
                    rows.append([name, *says, share(not answer.found for answer in removed)])
            headings = ("removed", "present", "a right tool shown", "removed, and no tool shown")
            show((f"{label}: % that say nothing fits", *headings), rows)

    async def _without_and_with(
        self, suite: Suite, settings: dict[str, Any], dropped: set[str]
    ) -> tuple[list[Answer], list[Answer]]:
        by_servers = defaultdict(list)
        for query in random.Random(0).sample(suite.queries, min(ABSENT_SAMPLE, len(suite.queries))):
            by_servers[suite.right_servers(query)].append(query)
        removed, present = [], []
        async with self.engine(suite, settings) as engine:
            for servers, queries in by_servers.items():
                for answers, without in ((removed, dropped | servers), (present, dropped - servers)):
                    config = suite.write_config(self.work, settings, without)
                    await engine.runtime.fleet.configure(load_config(config, data_dir=self.work / "data"))
                    await engine.runtime.router.finish_indexing()
                    answers += [await route(engine, query) for query in queries]
        return removed, present

    async def learning(self) -> None:
        """Routes half of the requests and calls their right tools, then routes the other half."""
        for suite in (suite for suite in self.suites if suite.name == LEARNING_SUITE):
            count = len(suite.queries)
            shuffles = [random.Random(seed).sample(range(count), count) for seed in range(RANDOM_HALVES)]
            halves = {
                "even": [range(0, count, 2)],
                "odd": [range(1, count, 2)],
                f"{RANDOM_HALVES} random": [shuffled[: count // 2] for shuffled in shuffles],
            }
            for label, settings in self.local.items():
                async with self.engine(suite, settings) as engine:
                    unlearned = [await route(engine, query) for query in suite.queries]
                rows, for_unused = [], []
                for name, draws in halves.items():
                    trials = [await self._before_and_after(suite, settings, unlearned, {*half}) for half in draws]
                    gains = [change(pairs)[-1] for pairs, _ in trials]
                    spread = f"{min(gains):.1f} to {max(gains):.1f}" if len(gains) > 1 else ""
                    rows.append([name, *change([pair for pairs, _ in trials for pair in pairs]), spread])
                    for_unused += [pair for _, pairs in trials for pair in pairs]
                if for_unused:
                    rows.append([f"the {len(for_unused)} requests for unused tools", *change(for_unused), ""])
                show((f"{label}: half of {suite.name} replayed", "recall@5 before", "after", "gain", "range"), rows)

    async def _before_and_after(
        self, suite: Suite, settings: dict[str, Any], unlearned: Sequence[Answer], replayed: set[int]
    ) -> tuple[list[Pair], list[Pair]]:
        """For the other half, and for those of its requests whose tools were never used."""
        async with self.engine(suite, {**settings, "idle_timeout": 2}) as engine:
            for at in sorted(replayed):
                await replay(engine, suite.queries[at])
            held_out = [answer for at, answer in enumerate(unlearned) if at not in replayed]
            pairs = [(before, await route(engine, before.query)) for before in held_out]
        used = {tool for at in replayed for tool in suite.queries[at].relevant}
        return pairs, [pair for pair in pairs if used.isdisjoint(pair[0].query.relevant)]


async def replay(engine: ContextEngine, query: Query) -> None:
    context = client(engine)
    await route(engine, query, context)
    for tool in engine.runtime.catalog.inventory.tools:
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
