"""Calls every `ce_*` tool and runs every `--json` command, to see which keys they give."""

import asyncio
import json
import os
import subprocess
from collections import defaultdict
from contextlib import contextmanager
from unittest.mock import patch

from tests.llm.support import CLAUDE, Model
from tests.support import postgres
from tests.support.home import Home, tool
from tests.support.provider import Provider

PREFIX = "contextengine/"
MIGRATE = "memory migrate"
# These hold names or values of the user's, or what a span or a record happens to carry, so their keys are no promise.
_OPEN_MAPS = {"arguments", "attributes", "definitions", "details", "entities", "failures", "metadata", "tables"}
_LOG = {"result": {"content": [{"type": "text", "text": "A line of the log.\n" * 3000}]}}


class Keys:
    """For each tool or command, the keys of each object that it has given, by that object's path."""

    def __init__(self):
        self.seen = {}

    def add(self, source, value, path=""):
        paths = self.seen.setdefault(source, defaultdict(set))
        if isinstance(value, list):
            for item in value:
                self.add(source, item, f"{path}[]")
        elif isinstance(value, dict) and value:
            paths[path].update(value)
            for key in value.keys() - _OPEN_MAPS:
                self.add(source, value[key], f"{path}.{key}")

    def lines(self):
        for source, paths in sorted(self.seen.items()):
            yield source
            for path, keys in sorted(paths.items()):
                yield f"    {path or '.'}: {', '.join(sorted(keys))}"


def observe(folder):
    """The keys in `_meta`, and those that `--json` prints. `memory migrate` is run only where there is PostgreSQL."""
    meta, printed = Keys(), Keys()
    with Provider() as provider, _environment(folder, provider):
        home = _sample_home(folder)
        asyncio.run(_call_tools(home, meta))
        _run_commands(home, provider, printed)
    return meta, printed


@contextmanager
def _environment(folder, provider):
    """Without the developer's own settings, which could name a real database."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("CONTEXTENGINE_", "GIT_"))}
    scratch = {"HOME": str(folder), "USERPROFILE": str(folder)}
    with patch.dict(os.environ, kept | scratch | provider.environment, clear=True):
        yield


def _sample_home(folder):
    home = Home(folder, real_process=False)
    tools = [tool(name, f"{name} an order.", read_only=True) for name in ("find", "track", "copy")]
    home.scripted("shop", tools)
    home.scripted(
        "flaky",
        [tool("ping")],
        entry={"read_only": ["ping"], "fallback": {"ping": {"tool": "shop__copy", "arguments": {}}}},
    )
    (folder / "docs").mkdir()
    (folder / "docs/refunds.md").write_text("# Refunds\n\nRefunds take five days.")
    code = folder / "code"
    code.mkdir()
    git = ["git", "-C", code, "-c", "user.name=t", "-c", "user.email=t@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    for days, servers in ((5, {}), (7, {"shop": {"command": "shop"}})):
        (code / "refunds.py").write_text(f"def refund_days():\n    return {days}\n")
        (code / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))
        subprocess.run([*git, "add", "."], check=True)
        subprocess.run([*git, "commit", "-q", "-m", f"Refund in {days} days"], check=True)
    home.settings |= {"corpora": {"docs": {"path": "docs"}}, "repo_roots": [str(code)], "result_budget": 500}
    home.run("catalog")
    home.run("index")
    return home


async def _call_tools(home, keys):
    async def call(name, /, **arguments):
        result = await client.call(name, arguments)
        assert not result.get("isError"), result
        meta = {key: value for key, value in result.get("_meta", {}).items() if key.startswith(PREFIX)}
        keys.add(name if name.startswith("ce_") else "a server's tool", meta)
        return {key.removeprefix(PREFIX): value for key, value in meta.items()}

    async with home.raw() as client:
        await call("ce_route", query="find an order")
        await call("shop__find")
        await call("flaky__ping", exit=3)
        stored = (await call("shop__find", **_LOG))["result"]["id"]
        for door in ("ce_call", "ce_read"):
            await call(door, name="shop__find", arguments=_LOG)
        await call("ce_result", id=stored)
        await call("ce_result", id=stored, query="line")
        await call("ce_status")
        traced = {"traceparent": f"00-{'1' * 32}-{'2' * 16}-01"}  # so that `traces` has a caller to print
        await client.request("tools/call", {"name": "shop__find", "_meta": traced})

        await call("ce_remember", text="Refunds take five days", entity="globex")
        await call("ce_recall", query="refunds", entity="globex")
        await call("ce_ask_memory", question="How long do refunds take?", entity="globex")
        await call("ce_handoff", to="finance", summary="Refund them", entity="globex")
        await call("ce_export_memory", entity="globex")
        await call("ce_erase", entity="globex")

        await call("ce_search", query="refunds")
        await call("ce_pack_repo", task="change refund_days")

        steps = [{"id": "find", "tool": "shop__find", "arguments": _LOG}, {"id": "copy", "tool": "shop__copy"}]
        await call("ce_pipeline", steps=steps, outputs=["find"])
        await call("ce_script", code="await call('shop__find', {})")
        await call("ce_script", code="print('A line of the log.\\n' * 3000)")
        plan = await call(
            "ce_plan", goal="Find the order", steps=steps, outputs=["find"], criteria=[{"output": "find"}]
        )
        await call("ce_spar", question="Where is the order?")
        await call("ce_plan", id=plan["plan"]["id"], run=True)
        await call("ce_plan")

    (home.path / "docs").rename(home.path / "away")
    async with home.raw() as client:
        await call("ce_search", query="refunds")  # its passages are stale now
    (home.path / "away").rename(home.path / "docs")

    home.settings["limits"] = {"thrifty": {"calls_per_minute": 1}}
    home.settings["workspace"] = "thrifty"
    async with home.raw() as client:
        # Of three calls, two fall into one minute.
        for result in [await client.call("shop__find") for _ in range(3)]:
            keys.add("any tool, over a limit", result.get("_meta"))
    del home.settings["limits"], home.settings["workspace"]


def _run_commands(home, provider, keys):
    def run(command, *arguments):
        printed = home.json(*command.split(), *arguments)
        keys.add(command, printed)
        return printed

    for command in ("catalog", "doctor", "index", "learned", "server list"):
        run(command)
    run("call", "shop__find")
    run("learned", "--reset")
    home.run("token", "create", "--role", "support")
    run("token list")

    code, earlier = home.path / "code", home.path / "pack.json"
    earlier.write_text(json.dumps(run("pack", "change refund_days", "--repo", code)))
    run("pr-audit", "--repo", code, "--base", "HEAD~", "--max-increase", "1000")
    (code / "refunds.py").write_text("def refund_days():\n    return 9\n")
    run("pack", "change refund_days", "--repo", code, "--delta-from", earlier)

    acme, exported = ("--entity", "acme"), home.path / "memory.json"
    for role, tier in (("sales", "gold"), ("support", "silver")):
        run("memory remember", tier, "--key", "tier", "--role", role, *acme)
    run("memory remember", "Ada Byron works at Initech", "--kind", "event", *acme)
    handoff = run("memory handoff", "finance", "Renew the contract", *acme)["records"][0]["id"]
    run("memory accept", handoff, "--role", "finance")
    for command in ("recall", "ask", "history"):
        run(f"memory {command}", "tier", *acme)
    for command in ("facts", "events", "graph", "export", "compact"):
        run(f"memory {command}", *acme)
    run("memory entities")
    run("memory export", exported)
    run("memory import", exported)
    run("memory erase", *acme)
    if postgres.SERVER:
        with postgres.new_database() as url:
            run(MIGRATE, "--to", url)

    run("run", "track my parcel")  # one tool matches, and the others of its server are only named
    model = Model(provider)  # so that there are costs to list
    model.servers, model.tools = {"servers": ["shop"], "queries": []}, {"tools": ["shop__find"]}
    home.settings |= {"router_model": CLAUDE, "router_timeout": 60}
    run("run", "Where is my parcel?")
    run("traces", "--limit", "1000")
    run("traces", "--costs")
    run("server logs", "shop")
    run("traces", "--why", "shop__track")
