"""The main job for real: the proxy in front of two reference servers, driven by an MCP client in a scratch folder."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from mcp import Client, StdioServerParameters, stdio_client

from contextengine.config.environment import environment_settings, variable_of
from contextengine.config.loading import load_config
from contextengine.core.errors import ConfigError, ContextEngineError
from contextengine.core.payloads import Json, compact, encode
from contextengine.core.tools import result_text
from contextengine.models.tokens import Tokenizer
from contextengine.runtime.runtime import Runtime

Say = Callable[[str], None]

_REQUESTS = ("What is the current time in Tokyo?", "Show me the log of recent commits")
_FACT = "Releases are cut on Thursdays, from the main branch."


async def run_demo(say: Say) -> None:
    for setting in environment_settings().keys() - {"downloads", "embedding_model"}:
        del os.environ[variable_of(setting)]  # the user's database, say, is not the demo's to write to
    with tempfile.TemporaryDirectory(prefix="contextengine-demo-", ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch)
        repository = _sample_repository(folder / "repository")
        servers = {"git": _reference("git", "--repository", str(repository)), "time": _reference("time")}
        config, data = folder / "config.json", folder / "data"
        config.write_bytes(encode({"mcpServers": servers}))

        say("Starting mcp-server-git and mcp-server-time. The first run also downloads a 23 MB model.")
        tokenizer, direct = await _survey(config, data)
        command = ["-m", "contextengine", "serve", "--config", str(config), "--data-dir", str(data)]
        proxy = StdioServerParameters(command=sys.executable, args=command, env=dict(os.environ))
        with (folder / "proxy.log").open("w") as log:
            async with Client(stdio_client(proxy, errlog=log), cache=None) as client:
                listed = [
                    tool.model_dump(by_alias=True, exclude_none=True) for tool in (await client.list_tools()).tools
                ]
                say(f"\nConnected to the proxy. It lists: {', '.join(tool['name'] for tool in listed)}")
                values = {"timezone": "Asia/Tokyo", "repo_path": str(repository)}
                answers = [await _route_and_call(client, request, direct, values, say) for request in _REQUESTS]
                await _shown_call(client, "ce_remember", {"text": _FACT, "key": "release_day"}, say)
                await _shown_call(client, "ce_recall", {"query": "When do we release?"}, say)
        say(_token_report(tokenizer, list(direct.values()), listed, answers))


def _reference(name: str, *arguments: str) -> Json:
    return {"command": sys.executable, "args": ["-m", f"mcp_server_{name}", *arguments]}


def _sample_repository(path: Path) -> Path:
    if not shutil.which("git"):
        raise ConfigError("The demo needs git on PATH.")
    path.mkdir()
    # Neither the user's hooks and signing, nor a repository named in the environment, may come into it.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    environment |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    git = ["git", "-C", str(path), "-c", "user.name=contextengine demo", "-c", "user.email=demo@example.invalid"]
    (path / "README.md").write_text("A sample repository.\n", encoding="utf-8")
    for step in (["init"], ["add", "."], ["commit", "--message", "Add a README"]):
        subprocess.run([*git, *step], env=environment, check=True, capture_output=True)
    return path


async def _survey(config: Path, data: Path) -> tuple[Tokenizer, dict[tuple[str, str], Json]]:
    """Warms the cache as `init` would, and gets the definitions as the servers themselves list them."""
    async with Runtime(load_config(config, data_dir=data)) as runtime:
        await runtime.warm_up()
        if failures := [status.error for status in runtime.fleet.statuses() if status.error]:
            raise ContextEngineError("\n".join(failures))
        tools = [tool for server in runtime.fleet for tool in server.list()]
        return runtime.tokenizers.current, {(tool.server, tool.original): tool.definition for tool in tools}


async def _route_and_call(
    client: Client, request: str, direct: dict[tuple[str, str], Json], values: Json, say: Say
) -> str:
    answer = (await client.call_tool("ce_route", {"query": request})).model_dump(by_alias=True)
    found, ranking = answer["_meta"]["contextengine/tools"], answer["_meta"]["contextengine/ranking"]
    say(f"\n> ce_route {compact({'query': request})}\n  {ranking} ranking: {', '.join(t['name'] for t in found[:3])}")
    best = found[0]
    needed = direct[best["server"], best["tool"]]["inputSchema"].get("required", ())
    arguments = {name: value for name, value in values.items() if name in needed}
    await _shown_call(client, "ce_read", {"name": best["name"], "arguments": arguments}, say)
    return result_text(answer)


async def _shown_call(client: Client, name: str, arguments: Json, say: Say) -> None:
    result = await client.call_tool(name, arguments)
    lines = result_text(result.model_dump()).strip().splitlines()
    say("\n".join([f"\n> {name} {compact(arguments)}", *(f"  {line}" for line in lines)]))
    if result.is_error:
        raise ContextEngineError(f"The demo's call to {name} failed.")


def _token_report(tokenizer: Tokenizer, direct: list[Json], listed: list[Json], answers: list[str]) -> str:
    without, own_list = tokenizer.count(compact(direct)), tokenizer.count(compact(listed))
    route = sum(map(tokenizer.count, answers)) // len(answers)
    saved = without - own_list - route
    verdict = f"saves {saved:,}" if saved > 0 else f"costs {-saved:,} more"
    return (
        f"\nTokens of tool definitions in the window ({tokenizer.name}):\n"
        f"  without the proxy  {without:>6,}  all {len(direct)} tools\n"
        f"  with the proxy     {own_list + route:>6,}  its own list {own_list:,}, and one route's answer {route:,}\n"
        f"With only {len(direct)} tools, a task with one route {verdict}, and each further route takes from that:\n"
        "a catalog this small is best listed whole. The first figure grows with every server that you add;\n"
        "the second stays under 3,500."
    )
