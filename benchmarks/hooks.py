"""What the prompt hook adds for questions that memory can answer and for unrelated tasks, and how long it takes.

    python benchmarks/hooks.py DATA/memory/memora DATA/repos/tasks.jsonl

Each prompt opens a conversation, through a running proxy. The simple alternative always adds FTS5's best notes.
"""

import argparse
import asyncio
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.memory import lines, plain_fts5
from contextengine import ContextEngine
from contextengine.config.settings import Settings
from contextengine.models.tokens import Tiktoken
from tests.support.home import Home

TIMINGS = 41
TASKS_FOR_EACH = 30


def folder_of(home, entity):
    (home.path / entity / ".git").mkdir(parents=True, exist_ok=True)
    return (home.path / entity).resolve()


async def remember(home, items):
    """Each entity becomes a project. Returns the item behind each record."""
    home.save()
    item_of = {}
    async with ContextEngine.from_config(home.config, data_dir=home.data) as engine:
        for item in items:
            given = {"entity": f"project:{folder_of(home, item['entity'])}", "time": item["time"]}
            written = await engine.memory.remember(item["text"], speaker=item["speaker"], **given)
            item_of.setdefault(written.record.id, item["id"])
        await engine.memory.settle()
    return item_of


def hook(home, event, query, conversation):
    program = Path(sys.executable).with_name("contextengine")
    command = [program, *home.command("hook", event, "--client", "claude-code", save=False)[3:]]
    sent = {"session_id": conversation, "cwd": str(folder_of(home, query["entity"])), "prompt": query["query"]}
    printed = subprocess.run(command, input=json.dumps(sent), capture_output=True, text=True, check=True).stdout
    return json.loads(printed)["hookSpecificOutput"]["additionalContext"] if printed else ""


def added_to(home, query):
    conversation = uuid.uuid4().hex
    hook(home, "session-start", query, conversation)
    return hook(home, "prompt", query, conversation)


def seconds(function, *arguments):
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


def report_speed(home, queries, name):
    pairs = [
        (seconds(hook, home, "prompt", query, ""), seconds(subprocess.run, [sys.executable, "-c", "pass"]))
        for query in queries[:TIMINGS]
    ]
    ours, bare = map(statistics.median, zip(*pairs, strict=True))
    print(f"Prompt hook {name}: {ours * 1000:.0f} ms, {ours / bare:.1f} times a bare Python's {bare * 1000:.0f} ms")


def report(name, questions, shown, tokens, unrelated):
    right = statistics.mean(bool(set(q["relevant"]) & set(ids)) for q, ids in zip(questions, shown, strict=True))
    print(f"{name:<22} a right note {right:.0%}, in {statistics.mean(tokens):.0f} tokens; ", end="")
    print(f"any note for an unrelated task {statistics.mean(map(bool, unrelated)):.1%}")


def simple(items, questions, tasks, count):
    size, budget = {item["id"]: count(item["text"]) for item in items}, Settings().hook_notes_budget
    shown = [
        [id for at, id in enumerate(best, 1) if sum(map(size.get, best[:at])) <= budget]
        for best in plain_fts5(items, questions)
    ]
    report("plain FTS5", questions, shown, [sum(map(size.get, ids)) for ids in shown], plain_fts5(items, tasks))


async def through_the_hook(name, model, items, questions, tasks, count):
    with tempfile.TemporaryDirectory() as folder:
        home = Home(Path(folder))
        home.settings = {"embedding_model": model}
        item_of = await remember(home, items)
        async with home.raw(name="claude-code") as client:
            await client.call("ce_status")
            await asyncio.sleep(3)  # for the model to load
            added = [await asyncio.to_thread(added_to, home, query) for query in questions]
            await asyncio.sleep(2)  # for the traces to be written
            traces = home.json("traces", "--kind", "hook", "--limit", 10_000)["traces"][::-1]
            notes = (trace["decisions"] for trace in traces if trace["name"] == "notes")
            shown = [[item_of[d["block"]] for d in next(notes) if d["form"]] if text else [] for text in added]
            unrelated = [await asyncio.to_thread(added_to, home, task) for task in tasks]
            report(name, questions, shown, [*map(count, added)], unrelated)
            if model:
                await asyncio.to_thread(report_speed, home, questions, "with the proxy running")
        if model:
            report_speed(home, questions[:5], "with no proxy")


async def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("memory", type=Path, help="a folder with items.jsonl and queries.jsonl")
    parser.add_argument("tasks", type=Path, help="prompts that have nothing to do with those notes")
    given = parser.parse_args()
    items, questions = lines(given.memory / "items.jsonl"), lines(given.memory / "queries.jsonl")
    draw, texts = random.Random(0), [task["task"] for task in lines(given.tasks)]
    entities = sorted({question["entity"] for question in questions})
    tasks = [{"entity": entity, "query": text} for entity in entities for text in draw.sample(texts, TASKS_FOR_EACH)]
    print(f"{len(questions)} questions and {len(tasks)} unrelated tasks, over {len(items):,} notes")
    count = Tiktoken().count
    simple(items, questions, tasks, count)
    for name, model in (("no embedding model", None), ("default", Settings().embedding_model)):
        await through_the_hook(name, model, items, questions, tasks, count)


if __name__ == "__main__":
    asyncio.run(main())
