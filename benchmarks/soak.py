"""Many callers on one proxy whose servers are killed at random. Exits 1 on a lost or crossed reply, or on growth."""

import argparse
import asyncio
import json
import random
import statistics
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.support.home import ERAS, Home, tool
from tests.support.raw import RawClient, RemoteError, text

SERVERS = [f"server{number}" for number in range(4)]
PATIENCE_SECONDS = 90  # above the proxy's own timeouts, so only a reply that never comes is lost
CALLS_PER_SAMPLE = 100
ALLOWED_GROWTH = {"memory (MB)": 10, "descriptors": 4, "processes": 1}


@dataclass
class Soak:
    client: RawClient
    home: Home
    calls: int
    kill_every: int
    chance: random.Random

    def __post_init__(self) -> None:
        self.proxy = psutil.Process(self.client.process.pid)
        self.numbers = iter(range(1, self.calls + 1))
        self.outcomes: Counter[str] = Counter()
        self.samples: list[tuple[float, int, int]] = []
        self.kills = 0

    async def caller(self) -> None:
        for number in self.numbers:
            if self.chance.randrange(self.kill_every) == 0:
                self.kill(self.chance.choice(SERVERS))
            if number % CALLS_PER_SAMPLE == 0:
                memory = self.proxy.memory_info().rss / 1e6
                self.samples.append((memory, self.proxy.num_fds(), len(self.proxy.children(recursive=True))))
            outcome = await self.call(self.chance.choice(SERVERS), number)
            self.outcomes[outcome] += 1

    async def call(self, server: str, number: int) -> str:
        # The pauses make the servers answer out of order.
        arguments = {"number": number, "sleep": self.chance.random() / 100}
        try:
            result = await asyncio.wait_for(self.client.call(f"{server}__{server}", arguments), PATIENCE_SECONDS)
        except (TimeoutError, RemoteError):
            return "lost"
        said = text(result)
        if not result.get("isError"):
            echo = json.loads(said)
            return "answered" if (echo["tool"], echo["arguments"]) == (server, arguments) else "crossed"
        if "_timeout`" in said:
            return "lost"
        return "told of a kill" if f"`{server}`" in said else "crossed"

    def kill(self, server: str) -> None:
        latest = self.home.starts(server)[-1]
        for process in self.proxy.children(recursive=True):
            if process.pid == latest:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
                    self.kills += 1

    def problems(self) -> list[str]:
        """Prints the figures. Growth is from the second quarter of the run, when it is warm, to the last."""
        self.outcomes["crossed"] += len(self.client.strays)
        print(f"{self.calls} calls, {self.kills} servers killed")
        for outcome in ("answered", "told of a kill", "lost", "crossed"):
            print(f"{outcome:>16}: {self.outcomes[outcome]}")
        problems = [f"replies were {outcome}" for outcome in ("lost", "crossed") if self.outcomes[outcome]]
        if self.outcomes["answered"] < self.calls / 2:
            problems.append("most calls failed")
        quarter = len(self.samples) // 4
        for (name, allowed), values in zip(ALLOWED_GROWTH.items(), zip(*self.samples, strict=True), strict=True):
            early, late = statistics.median(values[quarter : 2 * quarter]), statistics.median(values[-quarter:])
            print(f"{name:>16}: {early:.0f} -> {late:.0f}")
            if late - early > allowed:
                problems.append(f"{name} grew by more than {allowed}")
        return problems


async def run(folder: Path, options: argparse.Namespace) -> list[str]:
    home = Home(folder)
    for number, server in enumerate(SERVERS):
        home.scripted(server, [tool(server)], era=ERAS[number % 2])
    async with home.raw() as client:
        for server in SERVERS:
            await client.call(f"{server}__{server}")
        soak = Soak(client, home, options.calls, options.kill_every, random.Random(options.seed))
        await asyncio.gather(*(soak.caller() for _ in range(options.callers)))
        family = soak.proxy.children(recursive=True)
    problems = soak.problems()
    if psutil.wait_procs(family, timeout=5)[1]:
        problems.append("a process outlived the proxy")
    if "Traceback" in home.log.read_text():
        problems.append(f"the proxy logged a traceback:\n{home.log.read_text()[-3000:]}")
    return problems


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--callers", type=int, default=50)
    parser.add_argument("--calls", type=int, default=20_000)
    parser.add_argument("--kill-every", type=int, default=400, help="calls between kills, on average")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.calls < 4 * CALLS_PER_SAMPLE or min(options.callers, options.kill_every) < 1:
        parser.error(f"--calls must be at least {4 * CALLS_PER_SAMPLE}, and --callers and --kill-every at least 1")
    with tempfile.TemporaryDirectory(prefix="soak-") as folder:
        problems = asyncio.run(run(Path(folder), options))
    print(f"FAILED: {'; '.join(problems)}" if problems else "Passed")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
