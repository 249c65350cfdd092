"""Replays a long conversation over a large catalog: tokens sent, the prefix that repeats, and the price with caching.

    python benchmarks/assemble.py DATA/routing [--turns 200] [--work DIR]

The user gives one of `livemcp`'s tasks, and then its steps from `livemcp-plan` one turn at a time. In each turn the
assistant calls one of the task's labelled tools and answers; the results and answers are generated filler. So a turn
has two requests. "New task every turn" is the worst case for a cache: no two turns want the same tools.

The price follows Anthropic's rules: a request reads the longest prefix that an earlier one ended with a breakpoint, up
to 20 blocks before one of its own, and writes up to its last. The peers get breakpoints too. No entry expires.
"""

import argparse
import asyncio
import random
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from itertools import accumulate, cycle, islice, takewhile
from pathlib import Path
from statistics import fmean, median
from typing import Any

from langchain_core.messages import convert_to_messages, trim_messages
from suites import Query, Suite

from contextengine import ContextEngine
from contextengine.core.payloads import compact
from contextengine.core.tools import BUILTIN_SERVER, Tool
from contextengine.models.prices import price
from contextengine.models.tokens import Tiktoken
from contextengine.search.analyser import terms
from contextengine.search.bm25 import Bm25
from contextengine.search.fusion import best

MODEL = "claude-sonnet-4-5"
BUDGET = 80_000
TRIMMED_TO = 8000
SYSTEM = "You are a careful assistant. Use the tools when they help, and say what you did."
LOOKBACK = 20
SEARCH_RESULTS = 5
SHORTEST_CACHED = 1024
BREAKPOINT = {"cache_control": {"type": "ephemeral"}}

Json = dict[str, Any]

count = cache(Tiktoken().count)


@dataclass(frozen=True)
class Turn:
    task: Query
    opens_task: bool
    messages: list[Json]
    """The user's, the assistant's call, its result, and the answer."""


@dataclass
class Meter:
    """Follows the requests of one conversation."""

    tokens: list[int] = field(default_factory=list)
    repeated: list[float] = field(default_factory=list)
    at_turn_starts: list[float] = field(default_factory=list)
    dollars: float = 0.0
    _previous: list[str] = field(default_factory=list)
    _cached: set[int] = field(default_factory=set)

    def send(self, request: Json, *, starts_turn: bool) -> None:
        blocks = [("tool", tool) for tool in request.get("tools", ()) if not tool.get("defer_loading")]
        blocks += [("system", part) for part in request["system"]]
        deferred = {tool["name"]: tool for tool in request.get("tools", ())}
        blocks += [(m["role"], loaded(part, deferred)) for m in request["messages"] for part in m["content"]]
        texts = [who + compact({key: part[key] for key in part if key != "cache_control"}) for who, part in blocks]
        ends = [0, *accumulate(map(count, texts))]
        names = list(accumulate(texts, lambda before, text: hash((before, text)), initial=0))
        marks = [
            at for at, (_, part) in enumerate(blocks, 1) if "cache_control" in part and ends[at] >= SHORTEST_CACHED
        ]
        near = (at for mark in marks for at in range(max(mark - LOOKBACK, 0), mark + 1))
        read = max((ends[at] for at in near if names[at] in self._cached), default=0)
        written = ends[marks[-1]] - read if marks else 0
        self.dollars += price(MODEL, ends[-1], cache_read_tokens=read, cache_write_tokens=written) or 0
        same = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(texts, self._previous, strict=False)))
        self.repeated.append(ends[same] / ends[-1])
        self.at_turn_starts += self.repeated[-1:] * starts_turn
        self.tokens.append(ends[-1])
        self._cached.update(names[mark] for mark in marks)
        self._previous = texts

    def row(self, label: str, offered: float, named: float) -> None:
        sizes = f"{fmean(self.tokens):>9,.0f}{max(self.tokens):>9,}"
        shares = f"{fmean(self.at_turn_starts[1:]):>12.1%}{fmean(self.repeated[1:]):>13.1%}"
        print(f"{label:<34}{sizes}{shares}{self.dollars:>9.2f}{offered:>9.1%}{named:>10.1%}")


def loaded(part: Json, tools: Json) -> Json:
    """A reference to a deferred tool costs what its definition does."""
    if part["type"] != "tool_result":
        return part
    return {**part, "content": [tools[each["tool_name"]] if "tool_name" in each else each for each in part["content"]]}


def conversation(tasks: Sequence[Query], plans: Sequence[Query] | None, tools: Sequence[Tool]) -> Iterator[Turn]:
    chance = random.Random(0)
    words = sorted({word for tool in tools for word in tool.description.lower().split() if word.isalpha()})
    names = {(server, tool.original): tool.name for tool in tools for server in (tool.server, "*")}
    for place in cycle(range(len(tasks))):
        task = tasks[place]
        steps = filter(str.strip, plans[place].text.splitlines()) if plans else ()
        for number, (text, used) in enumerate(zip([task.text, *steps], cycle(task.relevant))):
            id = f"call_{chance.getrandbits(48):x}"
            query, result, answer = (" ".join(chance.choices(words, k=size)) for size in (6, 200, 60))
            parts = [
                ("user", {"type": "text", "text": text}),
                ("assistant", {"type": "tool_use", "id": id, "name": names[used], "input": {"query": query}}),
                ("user", {"type": "tool_result", "tool_use_id": id, "content": [{"type": "text", "text": result}]}),
                ("assistant", {"type": "text", "text": answer}),
            ]
            yield Turn(task, number == 0, [{"role": role, "content": [part]} for role, part in parts])


def requests(turns: Sequence[Turn]) -> Iterator[tuple[Turn | None, list[Json]]]:
    """The messages so far at each request, with the turn if the request opens one."""
    history: list[Json] = []
    for turn in turns:
        yield turn, [*history, *turn.messages[:1]]
        yield None, [*history, *turn.messages[:3]]
        history += turn.messages


async def assembled(engine: ContextEngine, turns: Sequence[Turn], tools: Sequence[Tool], label: str) -> None:
    meter, offered = Meter(), []
    keys = {tool.name: (tool.server, tool.original) for tool in tools}
    for turn, messages in requests(turns):
        context = await engine.assemble(history=messages, entity_id=label)
        meter.send(context.to_anthropic(), starts_turn=bool(turn))
        if turn and turn.opens_task:
            listed = [tool["name"] for tool in context.tools]
            named = [
                name for block, form in context.pack.chosen if block.kind == "more_tools" for name in form.text.split()
            ]
            offered.append(
                [turn.task.recall([keys[n] for n in names if n in keys]) for names in (listed, listed + named)]
            )
    meter.row(label, *map(fmean, zip(*offered, strict=True)))


def peer(turns: Sequence[Turn], tools: Sequence[Tool], label: str, *, trim: bool) -> None:
    """Neither chooses tools, so both send them all."""
    meter = Meter()
    listed = [{"name": tool.name, "description": tool.description, "input_schema": tool.schema} for tool in tools]
    converted = convert_to_messages([message for turn in turns for message in turn.messages])
    for message in converted[2::4]:  # so that `start_on` does not take a tool's result for the user's words
        message.type = "tool"
    sizes = {id(message): count(compact(message.content)) for message in converted}
    for turn, messages in requests(turns):
        if trim:
            kept = trim_messages(
                converted[: len(messages)],
                max_tokens=TRIMMED_TO,
                token_counter=lambda some: sum(sizes[id(message)] for message in some),
                strategy="last",
                start_on="human",
            )
            messages = messages[-len(kept) :]
        meter.send(with_breakpoints(listed, messages), starts_turn=bool(turn))
    meter.row(label, 1.0, 1.0)


def with_breakpoints(tools: list[Json], messages: list[Json]) -> Json:
    last = {**messages[-1], "content": [{**messages[-1]["content"][0], **BREAKPOINT}]}
    return {
        "tools": tools,
        "system": [{"type": "text", "text": SYSTEM, **BREAKPOINT}],
        "messages": [*messages[:-1], last],
    }


def deferred_search(turns: Sequence[Turn], tools: Sequence[Tool], label: str) -> None:
    """Anthropic's tool search, simulated: at a task's start the model searches with the task's words, and BM25 loads
    five tools. That is one more reading of the prompt. Nothing is trimmed.
    """
    meter, offered, history, found = Meter(), [], [], set()
    listed = [
        {"name": t.name, "description": t.description, "input_schema": t.schema, "defer_loading": True} for t in tools
    ]
    index, search = Bm25([terms(compact(tool)) for tool in listed]), {"name": "tool_search_tool_bm25"}
    for number, turn in enumerate(turns):
        history.append(turn.messages[0])
        meter.send(with_breakpoints([search, *listed], history), starts_turn=True)
        if turn.opens_task:
            hits = list(best(index.scores(terms(turn.task.text)), SEARCH_RESULTS))
            call = {"type": "tool_use", "id": f"search_{number}", **search, "input": {"query": turn.task.text[:200]}}
            references = [{"type": "tool_reference", "tool_name": tools[at].name} for at in hits if at not in found]
            result = {"type": "tool_result", "tool_use_id": call["id"], "content": references}
            history += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
            meter.send(with_breakpoints([search, *listed], history), starts_turn=False)
            found.update(hits)
            offered.append(turn.task.recall([(tools[at].server, tools[at].original) for at in found]))
        meter.send(with_breakpoints([search, *listed], [*history, *turn.messages[1:3]]), starts_turn=False)
        history += turn.messages[1:]
    meter.row(label, fmean(offered), fmean(offered))


async def timed(engine: ContextEngine, turns: Sequence[Turn], label: str) -> tuple[float, float]:
    """The first assembly of a history that the engine has never seen, and the median of the ten that follow."""
    seconds = []
    for _, messages in islice(requests(turns), 2 * len(turns) - 11, None):
        began = time.perf_counter()
        await engine.assemble(history=messages, entity_id=label)
        seconds.append(time.perf_counter() - began)
    return seconds[0], median(seconds[1:])


async def compare(engine: ContextEngine, turns: Sequence[Turn], tools: Sequence[Tool], title: str) -> None:
    print(f"\n{title} ({sum(turn.opens_task for turn in turns)} tasks)")
    print(f"{'':<34}{'tokens a request':>18}{'repeated prefix':>25}{'price':>9}{'needed tools':>19}")
    print(
        f"{'':<34}{'mean':>9}{'most':>9}{'turn start':>12}{'any request':>13}{'USD':>9}{'offered':>9}{'or named':>10}"
    )
    await assembled(engine, turns, tools, "contextengine")
    peer(turns, tools, "send everything", trim=False)
    peer(turns, tools, f"trim_messages {version('langchain-core')} to {TRIMMED_TO:,}", trim=True)
    deferred_search(turns, tools, "deferred tool search (simulated)")


async def main(data: Path, length: int, work: Path) -> None:
    suite, plans = Suite.read(data / "livemcp"), Suite.read(data / "livemcp-plan").queries
    config = suite.write_config(work, {"model": MODEL, "budget": BUDGET, "system_prompt": SYSTEM})
    async with ContextEngine.from_config(config, data_dir=work / "data", workspace=f"run-{time.time()}") as engine:
        await engine.runtime.fleet.wait_until_known(seconds=600)
        await engine.runtime.tokenizers.finished()
        await engine.runtime.router.finish_indexing()
        if not engine.runtime.embedder.ready:
            raise SystemExit(engine.runtime.embedder.problem)
        tools = [tool for tool in engine.runtime.catalog.inventory.tools if tool.server != BUILTIN_SERVER]
        print(f"{length} turns, {len(tools)} tools, a budget of {BUDGET:,}, {MODEL}'s input prices, o200k tokens")
        turns = list(islice(conversation(suite.queries, plans, tools), 10 * length))
        await compare(engine, turns[:length], tools, "Tasks and their steps")
        short, long = await timed(engine, turns[:length], "short"), await timed(engine, turns, "long")
        print(f"\nAssembly time at {length:,} and {10 * length:,} turns (the history grows 10 times)")
        for name, before, after in zip(("first", "later"), short, long, strict=True):
            print(f"{name:<8}{1000 * before:>8.0f} ms{1000 * after:>8.0f} ms{after / before:>8.1f} times")
        restless = list(islice(conversation(suite.queries, None, tools), length))
        await compare(engine, restless, tools, "New task every turn")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds the routing suites")
    parser.add_argument("--turns", type=int, default=200)
    parser.add_argument("--work", type=Path, help="keeps listings and vectors between runs")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(given.data, given.turns, given.work or Path(scratch)))
