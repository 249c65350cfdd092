"""Fits the weights for ranking tools, and reports what such a fit scores on the suites that it left out.

    python benchmarks/routing_weights.py DATA/routing

Suites whose names start alike, such as livemcp and livemcp-plan, share their catalog and are left out together. Each
suite counts twice: with the embedding model, and by words alone. Recall here is by score, without reserved places.
"""

import argparse
import asyncio
from pathlib import Path

import fitting
import numpy as np
import peers
from routing import LIMIT, Benchmark
from suites import Suite

from contextengine.routing.rank.features import WEIGHTS, features
from contextengine.routing.rank.ranking import signals_for
from contextengine.search.fusion import best, weighted_sum
from contextengine.telemetry.logs import log_to_stderr

CANDIDATES = 100


async def examples(benchmark, suite, label, settings):
    async with benchmark.engine(suite, settings) as engine:
        index = await engine.runtime.router.indexer.finished()
        for query in suite.queries:
            found = features(index, await signals_for(index, engine.runtime.embedder, query.text))
            rows = best(weighted_sum(found, WEIGHTS), CANDIDATES)
            tools = [index.tools[at] for at in rows]
            needs = [
                [row for row, tool in enumerate(tools) if tool.original == name and server in ("*", tool.server)]
                for server, name in query.relevant
            ]
            columns = np.stack([found[name][rows] for name in WEIGHTS], axis=1)
            yield fitting.Example(f"{suite.name}{label}", columns, needs, family=suite.name.partition("-")[0])


async def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder of suites, each with catalog.json and queries.jsonl")
    parser.add_argument("--work", type=Path, default=peers.TOOLS / "routing", help="keeps vectors between runs")
    given = parser.parse_args()
    log_to_stderr("error")
    suites = [Suite.read(file.parent) for file in sorted(given.data.rglob("catalog.json"))]
    benchmark = Benchmark(suites, given.work.resolve(), None)
    setups = {"": {}, ", no model": {"embedding_model": None}}
    found = [
        example
        for label, settings in setups.items()
        for suite in suites
        async for example in examples(benchmark, suite, label, settings)
    ]
    fitting.report(found, WEIGHTS, LIMIT)


if __name__ == "__main__":
    asyncio.run(main())
