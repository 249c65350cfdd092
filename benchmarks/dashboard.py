"""How long the live dashboard and its searches take to open in Chromium, with many traces and with none.

    python benchmarks/dashboard.py [--traces 100000]

The traces are synthetic: a month of routes and calls on 500 tools, written by the product's own recorder.
"""

import argparse
import asyncio
import math
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from contextengine.config.model import Config
from contextengine.core.events import Events
from contextengine.core.scope import Scope
from contextengine.core.trace import Span, Trace
from contextengine.store.database import Database
from contextengine.telemetry.recorder import Recorder

TOOLS = [f"server{number % 25}__tool_{number}" for number in range(500)]
PERIOD = 29 * 86_400
OPENINGS = 7
# The dearest are those that match nothing, which read every row, and those that must count or skip nearly all.
SEARCHES = {
    "every trace": "",
    "the last page": "page={last}",
    "a word, common": "q=task",
    "a word, absent": "q=nowhere",
    "a server's failed calls": "kind=call&server=server3&failed=1",
    "a tool": "tool=server3__tool_3",
    "slow": "slow=2",
    "a client, common": "client=benchmark",
    "a client, absent": "client=nobody",
    "a week": "since=14d&until=7d",
    "why not this tool": "trace=last&why=server3__tool_3",
}
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def synthetic(count: int) -> Iterator[Trace]:
    chance, first = random.Random(0), time.time() - PERIOD
    card = {"kind": "tool", "action": "keep", "form": "full", "tokens": 120, "score": 1.5, "reason": "fits"}
    for number in range(count):
        if number % 5 == 0:
            offered = chance.sample(TOOLS, 8)
            kind, name, phases, tokens = "route", "ce_route", ("catalog", "rank", "pack"), {"tools": 960}
            about = {"query": f"task {number}", "catalog_tokens": 85_000, "catalog_tools": len(TOOLS)}
            about |= {"subset_tokens": 900, "list_changed": True, "near_misses": [[t, 0.5] for t in TOOLS[:20]]}
            decisions = [{"block": tool, **card} for tool in offered]
        else:
            kind, name, phases = "call", chance.choice(offered if number % 50 > 5 else TOOLS), ("relay",)
            about, decisions, tokens = {"server": name.partition("__")[0]}, [], {"results": chance.randrange(2000)}
        started, seconds = first + number * PERIOD / count, chance.lognormvariate(-3, 1)
        root = Span(name, about, started=started, seconds=seconds, error="failed" if chance.random() < 0.02 else None)
        spans = [root, *(Span(phase, {}, root.id, started=started, seconds=seconds / 4) for phase in phases)]
        identity = chance.randbytes(16).hex()
        yield Trace(kind, name, Scope(), "benchmark", str(number // 200), identity, spans, decisions, tokens)


async def fill(folder: Path, count: int) -> None:
    database, events, traces = Database(folder), Events(), synthetic(count)
    await database.open()
    recorder = Recorder(Config(data_dir=folder), database, events)
    while batch := list(islice(traces, 5000)):
        for trace in batch:
            events.publish(trace)
        await recorder.flush()
    await recorder.close()
    await database.close()


def opening(browser: Browser, url: str, count: int | None) -> float:
    """Seconds from the start of the navigation to the end of the page's load, in a fresh tab."""
    with browser.new_page() as page:
        assert page.goto(url).ok, f"{url} was refused"
        if count is not None:
            shown = int(page.get_attribute("main", "data-version").split()[0])
            assert shown == count, f"The page covers {shown:,} traces of {count:,}"
        return page.evaluate("performance.getEntriesByType('navigation')[0].loadEventStart") / 1000


def openings(browser: Browser, folder: Path, count: int) -> Iterator[tuple[str, list[float]]]:
    """The overview's times, and then each search's."""
    (folder / "config.json").write_text("{}")
    places = ["--config", str(folder / "config.json"), "--data-dir", str(folder)]
    command = [sys.executable, "-m", "contextengine", "dashboard-serve", "--http", "127.0.0.1:0", *places]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]
            yield "the overview", [opening(browser, url, count) for _ in range(OPENINGS)]
            for name, search in SEARCHES.items() if count else ():
                address = f"{url}traces?{search.format(last=math.ceil(count / 50))}"
                whole = count if name in ("every trace", "the last page", "a client, common") else None
                yield name, [opening(browser, address, whole) for _ in range(OPENINGS)]
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", type=int, default=100_000)
    counts = (0, parser.parse_args().traces)
    if not (chromium := shutil.which("chromium")):
        sys.exit("This needs chromium on PATH.")
    for count in counts:
        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(fill(Path(folder), count))
            with sync_playwright() as driver:
                browser = driver.chromium.launch(executable_path=chromium, args=QUIET)
                for name, times in openings(browser, Path(folder), count):
                    took = f"median {statistics.median(times):.2f} s, slowest of {OPENINGS} {max(times):.2f} s"
                    print(f"{count:>9,} traces, {name:<24} {took}", flush=True)


if __name__ == "__main__":
    main()
