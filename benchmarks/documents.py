"""nDCG@10 through `index` and `ce_search`, beside plain FTS5; which queries get nothing; and what feedback does.

python benchmarks/documents.py DATA [--off-topic DIR...] [--work DIR]

DATA is a folder with items.jsonl and queries.jsonl, or a folder of such. Off-topic queries are small talk, and some
from each queries.jsonl under `--off-topic`: by default, under the folders `memory` and `routing` beside DATA.
"""

import argparse
import asyncio
import json
import math
import re
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import tomllib
import uuid
from collections import Counter
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from pathlib import Path

from contextengine import ContextEngine
from contextengine.core.scope import Scope

LIMIT = 10
CORPORA = 4
FOLDS = 5
OFF_TOPIC_EACH = 50
WRITTEN = tomllib.loads(Path(__file__).with_name("document_questions.toml").read_text(encoding="utf-8"))
MODELS = ({"embedding_model": None}, {})


def rows(file):
    return list(map(json.loads, filter(str.strip, file.read_text(encoding="utf-8").split("\n"))))


def ndcg(ranked, relevant):
    """A document that is shown twice takes two places and counts once."""
    gain = sum(1 / math.log2(ranked.index(id) + 2) for id in relevant if id in ranked)
    return gain / sum(1 / math.log2(rank + 2) for rank in range(min(len(relevant), LIMIT)))


def with_error(values, sign=""):
    return f"{statistics.mean(values):{sign}.3f} ± {statistics.stdev(values) / math.sqrt(len(values)):.3f}"


@asynccontextmanager
async def indexed(work, corpora, **settings):
    """An engine on a text file for each item, indexed by the command. A file is named by its place in `corpora`."""
    for name, items in corpora.items():
        (work / name).mkdir(parents=True, exist_ok=True)
        for number, item in enumerate(items):
            file = work / name / f"d{number}{item.get('suffix', '.txt')}"
            if not file.exists() or file.read_bytes() != item["text"].encode():
                file.write_bytes(item["text"].encode())
    config, data = work / "config.json", work / "data"
    config.write_text(json.dumps({"contextengine": {"corpora": {n: {"path": n} for n in corpora}, **settings}}))
    command = [sys.executable, "-m", "contextengine", "index", "--config", config, "--data-dir", data]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    async with ContextEngine.from_config(config, data_dir=data) as engine:
        await engine.runtime.embedder.wait()

        async def search(query, workspace="default", useful=()):
            arguments = {"query": query["query"], "limit": LIMIT, "useful": list(useful)}
            result = await engine.call(
                "ce_search", arguments, replace(engine.runtime.context(), scope=Scope(workspace))
            )
            search.ranking = result["_meta"]["contextengine/ranking"]
            shown = result["_meta"]["contextengine/passages"]
            return [(corpora[each["corpus"]][int(Path(each["source"]).stem[1:])]["id"], each) for each in shown]

        yield search


def plain_fts5(items, queries):
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE VIRTUAL TABLE items USING fts5(id UNINDEXED, text, tokenize='porter')")
        database.executemany("INSERT INTO items VALUES (:id, :text)", items)
        for query in queries:
            match = " OR ".join(f'"{word}"' for word in re.findall(r"\w+", query["query"]))
            found = database.execute("SELECT id FROM items(?) ORDER BY rank LIMIT ?", (match, LIMIT))
            yield ndcg([id for (id,) in found], query["relevant"])


def off_topic_queries(folders):
    """Evenly spaced ones from each data set, so that a large set does not outweigh the rest."""
    queries = list(WRITTEN["small_talk"])
    for file in sorted(file for folder in folders for file in folder.rglob("queries.jsonl")):
        texts = [row["query"][:10_000] for row in rows(file)]
        queries += texts[:: math.ceil(len(texts) / OFF_TOPIC_EACH)]
    return list(dict.fromkeys(queries))


async def ranking(work, items, queries, off_topic):
    print(f"  {'plain FTS5':<22}nDCG@10 {with_error(list(plain_fts5(items, queries)))}")
    for settings in MODELS:
        async with indexed(work, {"docs": items}, **settings) as search:
            found = [[id for id, _ in await search(query)] for query in queries]
            scores = [ndcg(ids, query["relevant"]) for ids, query in zip(found, queries, strict=True)]
            refused = [not await search({"query": query}) for query in off_topic]
            print(
                f"  {f'ce_search, {search.ranking}':<22}nDCG@10 {with_error(scores)}; nothing for "
                f"{found.count([]) / len(found):.1%} of its own queries, and {statistics.mean(refused):.1%} of "
                f"{len(refused)} off-topic ones"
            )


async def written_corpora(work, off_topic):
    """Two quite unlike a collection of abstracts: a few short notes, and this project's manual."""
    manual = {file.name: file.read_text("utf-8") for file in sorted(Path(__file__).parents[1].glob("docs/*.md"))}
    handbook = WRITTEN["handbook"]
    for name, files, asked in (
        ("handbook", handbook["files"], handbook["questions"]),
        ("manual", manual, WRITTEN["manual"]),
    ):
        items = [{"id": id, "text": text, "suffix": ".md"} for id, text in files.items()]
        queries = [{"query": query, "relevant": [id]} for query, id in asked.items()]
        print(f"{name}: {len(items)} documents, {len(queries)} model-labelled queries")
        await ranking(work / name, items, queries, off_topic)


async def feedback(work, items, queries):
    """The items are cut into corpora in file order. A query's right corpus holds most of its relevant items."""
    size = math.ceil(len(items) / CORPORA)
    corpora = {f"part{number}": items[number * size : (number + 1) * size] for number in range(CORPORA)}
    homes = {item["id"]: name for name, members in corpora.items() for item in members}

    async def judged(search, query, workspace):
        held = Counter(homes[id] for id in query["relevant"] if id in homes)
        found = await search(query, workspace)
        right = [held[each["corpus"]] == max(held.values(), default=0) for _, each in found]
        return float(any(right[:1])), sum(right) / LIMIT, ndcg([id for id, _ in found], query["relevant"])

    async def teach(search, taught, workspace):
        for query in taught:  # only what was shown can be named
            useful = [each for id, each in await search(query, workspace) if id in query["relevant"]]
            await search(query, workspace, useful)

    async with indexed(work, corpora) as search:
        before = [await judged(search, query, "untaught") for query in queries]
        unseen = [None] * len(queries)
        for fold in range(FOLDS):
            workspace = uuid.uuid4().hex  # a kept index holds the feedback of earlier runs
            await teach(search, [query for n, query in enumerate(queries) if n % FOLDS != fold], workspace)
            for number in range(fold, len(queries), FOLDS):
                unseen[number] = await judged(search, queries[number], workspace)
        await teach(search, queries[FOLDS - 1 :: FOLDS], workspace)
        repeated = [await judged(search, query, workspace) for query in queries]

    print(f"  {f'{CORPORA} corpora':<22}{'right corpus first':<26}{'of the ten, from it':<26}nDCG@10")
    print(f"  {'no feedback':<22}" + "".join(f"{statistics.mean(c):<26.3f}" for c in zip(*before, strict=True)))
    for label, after in (("on other queries", unseen), ("on these queries too", repeated)):
        cells = []
        for old, new in zip(zip(*before, strict=True), zip(*after, strict=True), strict=True):
            change = with_error([b - a for a, b in zip(old, new, strict=True)], "+")
            cells.append(f"{f'{statistics.mean(new):.3f} ({change})':<26}")
        print(f"  {label:<22}{''.join(cells)}")


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, help="keeps the files and the index for the next run")
    parser.add_argument("--off-topic", type=Path, nargs="+", help="folders of data sets on other subjects")
    options = parser.parse_args()
    folders = [file.parent for file in sorted(options.data.rglob("queries.jsonl"))]
    if not folders:
        parser.error(f"there is no queries.jsonl in {options.data}")
    beside = [options.data.resolve().parent / name for name in ("memory", "routing")]
    off_topic = off_topic_queries(options.off_topic or beside)
    with tempfile.TemporaryDirectory() as temporary:
        for folder in folders:
            items, queries = rows(folder / "items.jsonl"), rows(folder / "queries.jsonl")
            work = (options.work or Path(temporary)) / folder.name
            print(f"{folder.name}: {len(items):,} documents, {len(queries):,} queries; ± is one standard error")
            await ranking(work / "whole", items, queries, off_topic)
            await feedback(work / "parts", items, queries)
        await written_corpora(options.work or Path(temporary), off_topic)


if __name__ == "__main__":
    asyncio.run(main())
