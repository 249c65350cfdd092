"""Runs the docs' Python blocks and tool calls, with the real git and time servers and a model on loopback."""

import ast
import asyncio
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import AsyncExitStack

import pytest
from anthropic import AsyncAnthropic

from contextengine import ContextEngine, MCPServer
from tests.docs.pages import examples
from tests.support.provider import Provider, Reply

SETTINGS = {"DOWNLOADS": "false", "EMBEDDING_MODEL": "null", "START_TIMEOUT": "120"}
FILES = {
    "docs/billing.md": "# Refunds\n\nRefunds take five days.\n",
    "shop/orders.py": "def refund_order(order, coupon):\n    return order.total  # TODO: the coupon\n",
}
# Each tool call in the docs, in order, and what its page says that the answer holds.
ANSWERS = [
    ("ce_pipeline", "committed successfully"),
    ("ce_pipeline", r"T\d\d:\d\d:\d\d\+09:00"),
    ("ce_script", r'\["[0-9a-f]{40}"\]'),
    ("ce_plan", r"\bdone\b"),
    ("ce_spar", r"(?i)missing.*14"),
]


def engine_on(database):
    servers = [MCPServer(name, [sys.executable, "-m", f"mcp_server_{name}"]) for name in ("git", "time")]
    return ContextEngine(servers, model="claude-sonnet-4-5", cache_dir=database.parent, memory_store=database)


def model(request):
    """Calls the tool that a question needs, if it was offered, and answers once it has the result."""
    offered = [tool["name"] for tool in request.body.get("tools", [])]
    if "day_of_week" in str(request.messages):
        return "It is noon."
    if "current time" in request.user and "time__get_current_time" in offered:
        return Reply(calls=[("time__get_current_time", {"timezone": "Europe/Oslo"})])
    if "git__git_log" in offered:
        return Reply(calls=[("git__git_log", {"repo_path": "."})])
    return "Noted."


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """A git repository, and a database that knows the servers' tools, so that only a call starts a server."""
    folder = tmp_path_factory.mktemp("docs")
    repository = folder / "repository"
    for name, text in FILES.items():
        (repository / name).parent.mkdir(parents=True)
        (repository / name).write_text(text)
    author = ["-c", "user.name=Ada", "-c", "user.email=ada@example.com"]
    for command in ("init", "add .", "commit --message Start", "tag v1.0"):
        subprocess.run(["git", *author, *command.split()], cwd=repository, check=True, capture_output=True)
    (repository / "notes.txt").write_text("Not committed yet.\n")

    (folder / "bin").mkdir()
    uvx = folder / "bin/uvx"  # runs the installed package, where the real one would download it
    uvx.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m "$(echo "$1" | tr - _)"\n')
    uvx.chmod(0o755)

    async def list_tools():
        async with engine_on(folder / "data/store.db") as engine:
            await engine.assemble("Hello")

    with pytest.MonkeyPatch.context() as patch:
        for name, value in SETTINGS.items():
            patch.setenv(f"CONTEXTENGINE_{name}", value)
        asyncio.run(list_tools())
        yield folder


@pytest.fixture
def database(prepared, tmp_path, monkeypatch):
    """Moves into a copy of the repository. An engine that an example makes stays in this test's folder too."""
    shutil.copytree(prepared, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path / "repository")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    for variable in ("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    monkeypatch.setenv("CONTEXTENGINE_DATABASE", str(tmp_path / "data/store.db"))
    with Provider(model) as provider:
        provider.use(monkeypatch)
        yield tmp_path / "data/store.db"


@pytest.mark.parametrize("example", [example for example in examples("python") if not example.tool], ids=str)
def test_a_python_block_runs_and_prints_what_it_says(example, database, capsys):
    at_its_line = "\n" * example.line + example.text
    code = compile(at_its_line, str(example.page), "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)

    async def run():
        async with AsyncExitStack() as stack:
            given = {"client": await stack.enter_async_context(AsyncAnthropic())}
            if "as engine:" not in example.text:
                given["engine"] = await stack.enter_async_context(engine_on(database))
            await eval(code, given)

    if code.co_flags & inspect.CO_COROUTINE:
        asyncio.run(run())
    else:
        exec(code, {})
    printed = capsys.readouterr().out.splitlines()
    for promised in re.findall(r"# prints: (.+)", example.text):
        assert promised in printed


async def test_the_tool_calls_do_what_their_pages_say(database):
    """They share one engine, because starting the servers takes longer than all the calls."""
    calls = [example for example in examples("json", "python") if example.tool]
    async with engine_on(database) as engine:
        for example, (tool, answer) in zip(calls, ANSWERS, strict=True):
            arguments = json.loads(example.text) if example.language == "json" else {"code": example.text}
            result = await engine.execute({"type": "tool_use", "id": "1", "name": example.tool, "input": arguments})
            assert (example.tool, result.is_error) == (tool, False), f"{example}: {result.text}"
            assert re.search(answer, result.text), f"{example}: {result.text}"
