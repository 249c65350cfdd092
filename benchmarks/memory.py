"""Recall@10 through `ce_remember` and `ce_recall`, beside plain FTS5; and how recall's time grows with the store.

python benchmarks/memory.py DATA      # a folder with items.jsonl and queries.jsonl, or a folder of such folders
python benchmarks/memory.py DATA --scale
"""

import argparse
import asyncio
import json
import re
import sqlite3
import statistics
import tempfile
import time
from collections import defaultdict
from contextlib import AsyncExitStack, asynccontextmanager, closing
from itertools import cycle, islice
from pathlib import Path

from contextengine import ContextEngine
from contextengine.config.model import Config
from contextengine.config.settings import Settings
from contextengine.core.tools import result_text

LIMIT = 10
SIZES = (10_000, 100_000)
ENTITY_SIZE = 500


def lines(file):
    return [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines() if line.strip()]


@asynccontextmanager
async def fresh_engine(**settings):
    with tempfile.TemporaryDirectory() as folder:
        async with ContextEngine(config=Config(settings=Settings(**settings), data_dir=Path(folder))) as engine:
            yield engine


async def record_ids(engine, tool, **arguments):
    result = await engine.call(tool, arguments)
    if result.get("isError"):
        raise SystemExit(result_text(result))
    return [record["id"] for record in result["_meta"]["contextengine/records"]]


async def through_the_tools(items, queries, **settings):
    async with fresh_engine(**settings) as engine:
        item_of = {}
        for item in items:
            given = {name: item.get(name) for name in ("text", "entity", "time", "speaker")}
            item_of.setdefault((await record_ids(engine, "ce_remember", **given))[0], item["id"])
        await engine.memory.settle()
        if engine.runtime.embedder.name and not engine.runtime.embedder.ready:
            raise SystemExit(engine.runtime.embedder.problem)
        answers = [await record_ids(engine, "ce_recall", query=q["query"], entity=q["entity"]) for q in queries]
        return [[item_of[id] for id in ids] for ids in answers]


def plain_fts5(items, queries):
    """With a table for each entity, so that no other's words count in its BM25."""
    table_of = {entity: f"items_{number}" for number, entity in enumerate({row["entity"] for row in items + queries})}
    with closing(sqlite3.connect(":memory:")) as database:
        for table in table_of.values():
            database.execute(f"CREATE VIRTUAL TABLE {table} USING fts5(id UNINDEXED, text, tokenize=porter)")
        for item in items:
            database.execute(f"INSERT INTO {table_of[item['entity']]} VALUES (:id, :text)", item)

        def search(query):
            words = " OR ".join(f'"{word}"' for word in re.findall(r"\w+", query["query"]))
            best = f"SELECT id FROM {table_of[query['entity']]}(?) ORDER BY rank LIMIT {LIMIT}"
            return [id for (id,) in database.execute(best, (words,))]

        return [search(query) for query in queries]


def report(name, queries, answers):
    shares = defaultdict(list)
    for query, found in zip(queries, answers, strict=True):
        share = 100 * len(set(query["relevant"]) & set(found[:LIMIT])) / len(set(query["relevant"]))
        for group in ("all", query.get("category", "other")):
            shares[group].append(share)
    print(f"  {name:<20}", *(f"{group} {statistics.mean(shares[group]):.1f}" for group in sorted(shares)), sep="   ")


async def quality(folder):
    items, queries = lines(folder / "items.jsonl"), lines(folder / "queries.jsonl")
    print(f"{folder.name}: recall@{LIMIT} of {len(queries):,} questions over {len(items):,} records")
    report("plain FTS5", queries, plain_fts5(items, queries))
    report("no embedding model", queries, await through_the_tools(items, queries, embedding_model=None))
    report("default", queries, await through_the_tools(items, queries))


async def scale(folder):
    """Both stores are asked in turn, so that the machine's load falls on them alike. Vectors are left out."""
    items, queries = lines(folder / "items.jsonl"), lines(folder / "queries.jsonl")
    async with AsyncExitStack() as engines:
        seconds = {}
        for size in SIZES:
            engine = await engines.enter_async_context(fresh_engine(embedding_model=None))
            seconds[engine] = []
            # Every entity has the same texts, and their rows lie interleaved: the worst case for a shared index.
            records = [
                {"entity": f"entity_{number}", **{name: item.get(name) for name in ("text", "time", "speaker")}}
                for item in islice(cycle(items), ENTITY_SIZE)
                for number in range(size // ENTITY_SIZE)
            ]
            await engine.memory.import_({"records": records})
        for query in queries[:100]:
            for engine, taken in seconds.items():
                began = time.perf_counter()
                await record_ids(engine, "ce_recall", query=query["query"], entity="entity_0")
                taken.append(time.perf_counter() - began)
                await engine.memory.settle()
    small, large = map(statistics.median, seconds.values())
    print(f"Median recall in an entity of {ENTITY_SIZE}: {small * 1000:.1f} ms among {SIZES[0]:,} records, ", end="")
    print(f"{large * 1000:.1f} ms among {SIZES[1]:,}: {large / small:.2f} times as long")


async def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--scale", action="store_true", help="time recall among 10,000 and 100,000 records")
    given = parser.parse_args()
    folders = sorted(file.parent for file in given.data.rglob("items.jsonl"))
    if not folders:
        parser.error(f"there is no items.jsonl in {given.data}")
    for folder in folders[:1] if given.scale else folders:
        await (scale if given.scale else quality)(folder)


if __name__ == "__main__":
    asyncio.run(main())
