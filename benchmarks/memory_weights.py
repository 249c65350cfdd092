"""Chooses the weights for ranking notes, and reports what such a choice scores on data that it left out.

    python benchmarks/memory_weights.py DATA/memory/memora

The halves are every other persona of the data set, and every other pair of benchmarks/corrections.txt. Each half
is scored with the weights that the other chose. The weights to ship are then chosen on both.
"""

import argparse
import asyncio
import statistics
import sys
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.memory import LIMIT, changing_notes, currency, fresh_engine, lines
from contextengine.core.scope import Scope
from contextengine.memory.recall.finder import RecordFinder, Tiers, ranked
from contextengine.memory.recall.notes import NOTE_WEIGHTS, NoteWeights
from contextengine.store.records.queries import RecordStore

CHOICES = {
    "words": (0.05, 0.1, 0.2, 0.3),
    "recency": (0, 0.04, 0.08, 0.12, 0.16),
    "overtaken": (0, 0.25, 0.5, 0.75),
    "correction": (0.35, 0.4, 0.45, 0.5, 0.55, 0.6),
    "change_word": (0, 0.06, 0.12, 0.18),
    "shared_word": (0, 0.1, 0.2, 0.3),
    "crowded": (0, 0.5, 1, 1.5),
    "answers_too": (0, 0.2, 0.4, 0.6),
}
NEITHER = NoteWeights(words=0, recency=0, overtaken=0, correction=9)


async def searcher(engine, items):
    """A function from a query and weights to the ids of the best items."""
    item_of = {}
    for item in items:
        written = await engine.memory.remember(item["text"], entity=item["entity"], time=item["time"])
        item_of.setdefault(written.record.id, item["id"])
    await engine.memory.settle()
    embedder, vectors = engine.runtime.embedder, {}
    finder = RecordFinder(RecordStore(engine.runtime.database), embedder)
    indexes = {name: await finder.indexes_for(Scope(), name, name, "") for name in {item["entity"] for item in items}}

    def search(query, weights):
        if (text := query["query"]) not in vectors:
            vectors[text] = embedder.embed_now(text)
        with indexes[query["entity"]].locked() as (found, histories):
            return [item_of[id] for id in ranked(found, histories, text, vectors[text], LIMIT, Tiers(), weights)]

    return search


async def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder with items.jsonl and queries.jsonl")
    folder = parser.parse_args().data
    items, questions = lines(folder / "items.jsonl"), lines(folder / "queries.jsonl")
    notes, pairs = changing_notes(items)
    personas = sorted({question["entity"].partition("-")[2] for question in questions})
    halves = [
        ([q for q in questions if q["entity"].partition("-")[2] in personas[side::2]], pairs[side::2])
        for side in (0, 1)
    ]
    async with fresh_engine() as engine:
        search = await searcher(engine, items + notes)

    def figures(weights, half):
        asked, paired = half
        recalls = [len({*q["relevant"]} & {*search(q, weights)}) / len({*q["relevant"]}) for q in asked]
        return {"recall@10": 100 * statistics.mean(recalls), **currency(paired, [search(p, weights) for p in paired])}

    def choose(half):
        @cache
        def worth(weights):
            got = figures(weights, half)
            return 2 * got["recall@10"] + got["correction first"] - got["unchanged note not first"] / 4

        chosen = NoteWeights(**{name: values[len(values) // 2] for name, values in CHOICES.items()})
        for _ in range(3):
            for name, values in CHOICES.items():
                chosen = max([chosen, *(replace(chosen, **{name: value}) for value in values)], key=worth)
        return chosen

    def show(label, *each):
        print(
            f"{label:<18}", *(f"{name} {statistics.mean(got[name] for got in each):.0f}" for name in each[0]), sep="   "
        )

    show("Left out", *(figures(choose(halves[side]), halves[1 - side]) for side in (0, 1)))
    show("The cosine alone", figures(NEITHER, (questions, pairs)))
    show("Chosen on all", figures(chosen := choose((questions, pairs)), (questions, pairs)))
    print(asdict(chosen), "(as shipped)" if chosen == NOTE_WEIGHTS else "(not as shipped)")


if __name__ == "__main__":
    asyncio.run(main())
