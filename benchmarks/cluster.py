"""Two replicas on PostgreSQL behind nginx, beside one on SQLite, and then through a kill and a database crash.

    python -m benchmarks.cluster [--clients 200] [--seconds 60] [--postgres DIR] [--released COMMIT] [--sqlite-only]

Each client sends its next call as soon as it has an answer, and then at random times that make half of that load.
Half are stateless and half shake hands; none is routed stickily.
Settings are the defaults, with `stable` exposure and a token. Exits 1 if an acknowledged write is lost, if a
relayed call fails for want of the database, or if the cluster does not recover. PostgreSQL and pgvector are looked for
where `scripts/with-postgres true` installs them.
"""

import argparse
import asyncio
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from benchmarks.cluster_parts import Http, Listener, Postgres, cpu_seconds, nginx, replica
from benchmarks.peers import TOOLS
from tests.support.home import ROOT, Home, tool
from tests.support.raw import text
from tests.support.waiting import eventually

MIX = {"relay": 60, "route": 10, "remember": 15, "recall": 15}
THINGS = ["invoice", "ticket", "order", "customer", "refund", "shipment", "contract", "meeting", "report", "password"]
VERBS = ["create", "find", "update", "delete", "list"]
PATIENCE_SECONDS = 90
PAUSE_AFTER_FAILURE = 0.5
DOWN_SECONDS = 5


class Call(NamedTuple):
    kind: str
    began: float
    ended: float
    failure: str | None


class Client:
    def __init__(self, port: int, token: str, number: int) -> None:
        self.http, self.number, self.stateless = Http(port), number, number % 2 == 0
        self._headers = {
            "Authorization": f"Bearer {token}",
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
        }

    async def greet(self) -> None:
        if not self.stateless:
            offer = {
                "protocolVersion": "2025-11-25",
                "capabilities": {},
                "clientInfo": {"name": "load", "version": "1"},
            }
            _, headers, _ = await self._post({"id": 0, "method": "initialize", "params": offer})
            session = headers[b"mcp-session-id"].decode()
            self._headers |= {"Mcp-Session-Id": session, "MCP-Protocol-Version": "2025-11-25"}
            await self._post({"method": "notifications/initialized"})

    async def call(self, name: str, arguments: dict) -> dict:
        """The result. Raises ConnectionError, with the cause, if there is none."""
        params, headers = {"name": name, "arguments": arguments}, {}
        if self.stateless:
            headers = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": name}
            meta = {"protocolVersion": "2026-07-28", "clientCapabilities": {}}
            params["_meta"] = {f"io.modelcontextprotocol/{key}": value for key, value in meta.items()}
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                message = {"id": time.monotonic_ns() % 2**52, "method": "tools/call", "params": params}
                status, _, body = await self._post(message, headers)
        except Http.FAILURES as error:
            raise ConnectionError("timed out" if isinstance(error, TimeoutError) else "connection lost") from error
        answers = [line.removeprefix(b"data:").strip() for line in body.splitlines() if b'"jsonrpc"' in line]
        if status != 200 or not answers:
            raise ConnectionError(f"HTTP {status}")
        answer = json.loads(answers[-1])
        if "error" in answer or answer["result"].get("isError"):
            said = answer["error"]["message"] if "error" in answer else text(answer["result"])
            raise ConnectionError(said.partition(" (")[0][:100])
        return answer["result"]

    async def _post(self, message: dict, headers: dict | None = None):
        return await self.http.request("POST", "/mcp", self._headers | (headers or {}), {"jsonrpc": "2.0", **message})


@dataclass
class Load:
    calls: list[Call] = field(default_factory=list)
    acknowledged: dict[str, str] = field(default_factory=dict)
    over: bool = False
    interval: float = 0
    """The mean seconds from a client's answer to its next call."""

    async def drive(self, client: Client) -> None:
        chance, entity = random.Random(client.number), f"customer-{client.number}"
        while not self.over:
            due = time.monotonic() + (chance.expovariate(1 / self.interval) if self.interval else 0)
            while self.interval and not self.over and (left := due - time.monotonic()) > 0:
                await asyncio.sleep(min(left, 1))
            [kind], began, failure = chance.choices(list(MIX), list(MIX.values())), time.monotonic(), None
            try:
                await self._one(client, kind, entity, chance)
            except ConnectionError as error:
                failure = str(error)
            self.calls.append(Call(kind, began, time.monotonic(), failure))
            await asyncio.sleep(PAUSE_AFTER_FAILURE if failure else 0)
        client.http.close()

    async def _one(self, client: Client, kind: str, entity: str, chance: random.Random) -> None:
        verb, thing, number = chance.choice(VERBS), chance.choice(THINGS), chance.randrange(10**9)
        if kind == "relay":
            echo = json.loads(text(await client.call(f"desk__{verb}_{thing}", {"id": number})))
            assert echo["arguments"] == {"id": number}, "a client got another's answer"
        elif kind == "route":
            await client.call("ce_route", {"query": f"{verb} the {thing} of {entity}"})
        elif kind == "recall":
            await client.call("ce_recall", {"query": f"what about the {thing}", "entity": entity})
        else:
            said = f"Asked us to {verb} {thing} {number} before the end of the week."
            result = await client.call("ce_remember", {"text": said, "entity": entity, "key": thing * (number % 2)})
            self.acknowledged[result["_meta"]["contextengine/records"][0]["id"]] = said

    def between(self, start: float, end: float) -> list[Call]:
        return [call for call in self.calls if start <= call.ended <= end]


@dataclass
class Cluster:
    replicas: list[Listener]
    postgres: Postgres | None
    load: Load
    token: str
    rate: float = 0

    async def steady(self, seconds: float) -> list[str]:
        """Prints the figures, and returns what went wrong."""
        await asyncio.sleep(seconds / 6)
        before, start = self._cpu(), time.monotonic()
        await asyncio.sleep(seconds)
        after, end = self._cpu(), time.monotonic()
        calls = self.load.between(start, end)
        self.rate = sum(not call.failure for call in calls) / (end - start)
        print(f"  {self.rate:,.0f} calls a second")
        for kind in ("all", *MIX):
            if times := [1000 * (call.ended - call.began) for call in calls if kind in ("all", call.kind)]:
                print("  {:<9} p50 {:>7,.0f} ms   p99 {:>7,.0f} ms".format(kind, *np.percentile(times, [50, 99])))
        for part, used in ((part, after[part] - before[part]) for part in after):
            print(
                f"  {part}: {1000 * used / max(len(calls), 1):.2f} ms of CPU a call, {used / (end - start):.2f} cores"
            )
        memory = max(psutil.Process(each.process.pid).memory_info().rss for each in self.replicas)
        print(f"  memory of a replica: {memory / 1e6:.0f} MB")
        return [f"{count} calls failed with no fault: {cause}" for cause, count in failures(calls).items()]

    async def at_half_load(self, seconds: float, clients: int) -> None:
        self.load.interval, slowed = clients / (self.rate / 2), time.monotonic()
        # Each client has one call under way, and these have to end first.
        await eventually(lambda: sum(c.began < slowed < c.ended for c in self.load.calls) >= clients, PATIENCE_SECONDS)
        await asyncio.sleep(seconds / 6)
        start = time.monotonic()
        await asyncio.sleep(seconds)
        times = [1000 * (call.ended - call.began) for call in self.load.between(start, start + seconds)]
        p50, p99 = np.percentile(times, [50, 99])
        print(f"  at half load, {len(times) / seconds:,.0f} calls a second: p50 {p50:,.0f} ms, p99 {p99:,.0f} ms")
        self.load.interval = 0

    async def through_faults(self, seconds: float) -> list[str]:
        start, victim = time.monotonic(), self.replicas[0]
        victim.kill()
        await asyncio.sleep(seconds / 3)
        await victim.start()
        # Without the database, a replica refuses a token that it has never verified, and nginx may be slow to send one.
        first = Client(victim.port, self.token, 0)
        await first.call("desk__find_order", {})
        first.http.close()
        crashed = time.monotonic()
        await asyncio.to_thread(self.postgres.crash)
        down = time.monotonic()
        await asyncio.sleep(DOWN_SECONDS)
        await asyncio.to_thread(self.postgres.start)
        back = time.monotonic()
        acknowledged = len(self.load.acknowledged)
        try:
            await eventually(lambda: len(self.load.acknowledged) > acknowledged, PATIENCE_SECONDS)
        except AssertionError:
            return ["no write succeeded after the database's return"]
        recovered = time.monotonic()
        await asyncio.sleep(seconds / 3)
        end = time.monotonic()

        whole, outage = self.load.between(start, end), self.load.between(crashed, end)
        p99 = np.percentile([1000 * (call.ended - call.began) for call in whole], 99)
        rate = sum(not call.failure for call in whole) / (end - start)
        print(f"  through the faults: {rate:,.0f} calls a second, p99 {p99:,.0f} ms")
        print(f"  a replica killed; failed calls: {dict(failures(self.load.between(start, crashed)))}")
        print(f"  the database down for {back - down:.1f} s; failed calls: {dict(failures(outage))}")
        relayed = sum(call.kind == "relay" and not call.failure for call in self.load.between(down, back))
        print(f"  calls relayed while it was down: {relayed:,}")
        print(f"  first write after its return: {recovered - back:.1f} s")
        needless = failures([call for call in outage if call.kind in ("relay", "route") and call.began > crashed])
        return [f"{count} calls that need no database failed: {cause}" for cause, count in needless.items()]

    def _cpu(self) -> dict[str, float]:
        used = {"replicas": sum(cpu_seconds(each.process.pid) for each in self.replicas)}
        if self.postgres:
            used["PostgreSQL"] = cpu_seconds(self.postgres.pid, with_children=True)
        return used | {"clients": cpu_seconds(os.getpid())}


def failures(calls: list[Call]) -> Counter[str]:
    return Counter(call.failure for call in calls if call.failure)


async def run(
    folder: Path, options: argparse.Namespace, count: int, on_postgres: bool, commit: str | None
) -> list[str]:
    store = "PostgreSQL" if on_postgres else "SQLite"
    print(f"{count} replica(s){f' of {commit}' if commit else ''} on {store}, {options.clients} clients", flush=True)
    home, load = Home(folder), Load()
    if commit:
        archive = subprocess.check_output(["git", "archive", commit, "contextengine"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        home.environment |= {"PYTHONPATH": str(folder), "PYTHONSAFEPATH": "1"}
    home.scripted("desk", [tool(f"{v}_{t}", f"{v.title()} a {t}.", id="integer") for v in VERBS for t in THINGS])
    with ExitStack() as parts:
        postgres = parts.enter_context(Postgres(options.postgres, folder).running() if on_postgres else nullcontext())
        home.settings = {"exposure": "stable", **({"database": postgres.url} if postgres else {})}
        token = home.run("token", "create", "--workspace", "default", "--role", "agent").stdout.strip()
        replicas = [replica(home, number) for number in range(count)]
        for listener in (*replicas, balancer := nginx(folder, replicas)):
            parts.callback(listener.kill)
            await listener.start()
        clients = [Client(balancer.port, token, number) for number in range(options.clients)]
        await asyncio.gather(*(client.greet() for client in clients))
        cluster = Cluster(replicas, postgres, load, token)
        async with asyncio.TaskGroup() as driving:
            for client in clients:
                driving.create_task(load.drive(client))
            problems = await cluster.steady(options.seconds)
            await cluster.at_half_load(options.seconds, options.clients)
            problems += await cluster.through_faults(options.seconds) if count > 1 else []
            load.over = True
        kept = {record["id"]: record["text"] for record in home.json("memory", "export")["records"]}
    lost = len(load.acknowledged.items() - kept.items())
    print(f"  acknowledged writes: {len(load.acknowledged):,}; lost: {lost}", flush=True)
    if "Traceback" in (log := home.log.read_text()):
        problems.append(f"a replica logged a traceback: {log[log.index('Traceback') :][:5000]}")
    return problems + [f"{lost} acknowledged writes were lost"] * bool(lost)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--clients", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=60, help="of each steady measurement")
    parser.add_argument("--postgres", type=Path, default=TOOLS / "postgres/bin", help="the folder of pg_ctl")
    parser.add_argument("--released", metavar="COMMIT", help="first measure this commit on SQLite")
    parser.add_argument("--sqlite-only", action="store_true")
    options, problems = parser.parse_args(), []
    options.postgres = options.postgres.resolve()
    if not options.sqlite_only and not (options.postgres / "pg_ctl").exists():
        parser.error(f"there is no pg_ctl in {options.postgres}; run `scripts/with-postgres true`, or give --postgres")
    print(f"{os.cpu_count()} cores, shared by every process, the clients too. Calls, in percent: {MIX}")
    setups = [(1, False, options.released)] if options.released else []
    setups += [(1, False, None), *([] if options.sqlite_only else [(1, True, None), (2, True, None)])]
    for count, on_postgres, commit in setups:
        with tempfile.TemporaryDirectory(prefix="contextengine-cluster-") as folder:
            Path(folder).chmod(0o711)  # PostgreSQL may run as another user
            problems += asyncio.run(run(Path(folder), options, count, on_postgres, commit))
    sys.exit("\n".join(f"FAILED: {problem}" for problem in problems) or None)


if __name__ == "__main__":
    main()
