"""Recall through `ce_remember` and `ce_recall`, beside plain FTS5; and how its time grows with an entity.

python benchmarks/memory.py DATA      # a folder with items.jsonl and queries.jsonl, or a folder of such folders
python benchmarks/memory.py DATA --corrections      # benchmarks/corrections.txt, among routine notes from DATA
python benchmarks/memory.py DATA --scale [--database URL]
"""

import argparse
import asyncio
import json
import random
import re
import sqlite3
import statistics
import tempfile
import time
import uuid
from collections import Counter, defaultdict
from contextlib import asynccontextmanager, closing
from datetime import date, timedelta
from itertools import cycle, islice
from pathlib import Path

from contextengine import ContextEngine
from contextengine.config.model import Config
from contextengine.config.settings import Settings
from contextengine.core.tools import result_text

LIMIT = 10
SIZES = (1000, 50_000)
ROUTINE_NOTES = 200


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


def changing_notes(routine):
    """Items and queries as in a data set. The earlier notes come first, then the later, each among routine ones."""
    pairs, group = [], None
    for line in Path(__file__).with_name("corrections.txt").read_text(encoding="utf-8").splitlines():
        if line.startswith("["):
            group = line.strip("[]")
        elif not line.startswith("#"):
            pairs.append((group, *line.split(" | ")))
    draw = random.Random(0)
    routine = draw.sample(sorted({item["text"] for item in routine}), ROUTINE_NOTES)
    halves = [[*routine[side::2], *filter(None, (pair[1 + side].strip("-") for pair in pairs))] for side in (0, 1)]
    texts = [text for half in halves for text in draw.sample(half, len(half))]
    items = [
        {"id": text, "entity": "me", "text": text, "speaker": None, "time": f"{date(2025, 1, 1) + timedelta(days=day)}"}
        for day, text in enumerate(texts)
    ]
    return items, [
        {"entity": "me", "query": ask, "category": kind, "old": old, "new": new} for kind, old, new, ask in pairs
    ]


def currency(queries, answers):
    """How often a correction leads, and what that costs the notes that still hold. Pushed out is not among the ten."""
    shares = defaultdict(list)
    for query, found in zip(queries, answers, strict=True):
        old, new = (found.index(text) if text in found else LIMIT for text in (query["old"], query["new"]))
        if query["category"] == "corrections":
            shares["correction first"].append(new == 0)
            shares["before the old note"].append(new < old)
        elif query["category"] == "unchanged":
            shares["unchanged note not first"].append(old > 0)
        else:
            shares["valid note behind its look-alike"].append(new < old)
            shares["valid note pushed out"].append(old == LIMIT)
    return {name: 100 * statistics.mean(values) for name, values in shares.items()}


async def corrections(folder):
    items, queries = changing_notes(lines(folder / "items.jsonl"))
    kinds = Counter(query["category"] for query in queries)
    print(", ".join(f"{number} {kind}" for kind, number in kinds.items()), f"among {len(items)} notes")
    for name, answers in (
        ("plain FTS5", plain_fts5(items, queries)),
        ("no embedding model", await through_the_tools(items, queries, embedding_model=None)),
        ("default", await through_the_tools(items, queries)),
    ):
        print(
            f"  {name:<20}", *(f"{what} {share:.0f}%" for what, share in currency(queries, answers).items()), sep="   "
        )


async def scale(folder, database, **settings):
    """Both entities are asked in turn, so that the machine's load falls on them alike. Each query is new."""
    items, queries = lines(folder / "items.jsonl"), lines(folder / "queries.jsonl")
    notes = [f"{item['text']} ({number})" for number, item in enumerate(islice(cycle(items), max(SIZES)))]
    names = {size: f"{size}-{uuid.uuid4().hex}" for size in SIZES}
    async with fresh_engine(database=database, **settings) as engine:
        for size, entity in names.items():
            await engine.memory.import_({"records": [{"entity": entity, "text": text} for text in notes[:size]]})
        await engine.memory.settle()
        seconds = defaultdict(list)
        for number, query in enumerate(queries[:60]):
            for size, entity in names.items():
                if number % 2:
                    await record_ids(engine, "ce_remember", text=f"Note {number}", entity=entity)
                    await engine.memory.settle()
                began = time.perf_counter()
                await record_ids(engine, "ce_recall", query=query["query"], entity=entity)
                seconds[size].append(time.perf_counter() - began)
    small, large = (statistics.median(seconds[size]) for size in SIZES)
    print(f"  {'with' if engine.runtime.embedder.name else 'without'} vectors: {small * 1000:.1f} ms and ", end="")
    print(
        f"{large * 1000:.1f} ms, {large / small:.1f} times as long; the first {seconds[max(SIZES)][0]:.1f} s",
        flush=True,
    )


async def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--corrections", action="store_true", help="measure how often a correction comes first")
    parser.add_argument("--scale", action="store_true", help="time recall among 1,000 and 50,000 notes")
    parser.add_argument("--database", help="for --scale: an empty PostgreSQL database, in place of SQLite")
    given = parser.parse_args()
    folders = sorted(file.parent for file in given.data.rglob("items.jsonl"))
    if not folders:
        parser.error(f"there is no items.jsonl in {given.data}")
    if given.scale:
        print(f"Median recall among {SIZES[0]:,} and {SIZES[1]:,} notes, every other one just after a write")
        await scale(folders[-1], given.database, embedding_model=None)
        await scale(folders[-1], given.database)
    elif given.corrections:
        await corrections(folders[-1])
    else:
        for folder in folders:
            await quality(folder)


if __name__ == "__main__":
    asyncio.run(main())
