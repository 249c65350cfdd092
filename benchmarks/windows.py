"""The processor time and memory of eight clients' proxies on one data folder, beside those of one.

    python -m benchmarks.windows [--windows 8] [--notes 1500] [--released COMMIT]

Once the proxies have started and listed their tools, they are left idle, and then given work that nobody waits for:
notes to embed, and this project's docs as a corpus. The simplest alternative is to keep only one window open.
"""

import argparse
import asyncio
import json
import subprocess
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

import psutil

from tests.support.home import ROOT, Home, tool
from tests.support.waiting import eventually

SETTLING_SECONDS = 5
PATIENCE_SECONDS = 600


async def measure(folder: Path, windows: int, notes: int, commit: str | None) -> tuple[float, float, float]:
    """Processor seconds for the work; and megabytes at rest, before it and after."""
    home = Home(folder)
    if commit:
        archive = subprocess.check_output(["git", "archive", commit, "contextengine"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        home.environment |= {"PYTHONPATH": str(folder), "PYTHONSAFEPATH": "1"}
    home.settings = {}
    home.scripted("desk", [tool(f"find_{number}", f"Find a record of kind {number}.") for number in range(50)])
    home.run("catalog")
    async with home.raw() as first_start:
        await first_start.request("tools/list")
        await asyncio.sleep(SETTLING_SECONDS)
    records = [
        {"entity": "user", "text": f"Customer {n} asked about order {n * 7} and its refund."} for n in range(notes)
    ]
    (folder / "notes.json").write_text(json.dumps({"records": records}))

    async with AsyncExitStack() as open_windows:
        proxies = []
        for _ in range(windows):
            client = await open_windows.enter_async_context(home.raw(save=False))
            await client.request("tools/list")
            await client.call("desk__find_1")
            proxies.append(psutil.Process(client.process.pid))
        await asyncio.sleep(SETTLING_SECONDS)

        def used() -> tuple[float, float]:
            return sum(sum(p.cpu_times()[:2]) for p in proxies), sum(p.memory_info().rss for p in proxies) / 1e6

        def is_done() -> bool:
            counts = (home.sql(f"SELECT count(*), count(vector) FROM {table}")[0] for table in ("records", "passages"))
            return all(0 < rows == vectors for rows, vectors in counts)

        before, idle = used()
        await asyncio.to_thread(home.run, "memory", "import", folder / "notes.json", save=False)
        home.settings["corpora"] = {"manual": {"path": str(ROOT / "docs")}}
        home.save()
        await eventually(is_done, PATIENCE_SECONDS)
        await asyncio.sleep(SETTLING_SECONDS)
        after, memory = used()
    return after - before, idle, memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--windows", type=int, default=8)
    parser.add_argument("--notes", type=int, default=1500)
    parser.add_argument("--released", metavar="COMMIT", help="also measure this commit")
    options = parser.parse_args()
    for commit in (None, *filter(None, [options.released])):
        runs = []
        for windows in (1, options.windows):
            with tempfile.TemporaryDirectory(prefix="contextengine-windows-") as folder:
                runs.append(asyncio.run(measure(Path(folder), windows, options.notes, commit)))
            seconds, idle, memory = runs[-1]
            print(
                f"{commit or 'now'}, {windows} window(s): {seconds:.1f} s, {idle:,.0f} MB idle, {memory:,.0f} MB after"
            )
        print(f"  processor time: {runs[1][0] / runs[0][0]:.2f} times one window's", flush=True)


if __name__ == "__main__":
    main()
