"""`catalog`, `run` and `learned`: what the catalog holds, and how a request is routed in it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

from contextengine.cli.options import AsJson, with_config
from contextengine.cli.output import print_json, print_table, print_text, progress_bar
from contextengine.config.model import Config
from contextengine.core.payloads import Json, compact
from contextengine.packing.forms import clip

if TYPE_CHECKING:
    from contextengine.runtime.runtime import Runtime


@asynccontextmanager
async def _warm_runtime(config: Config) -> AsyncIterator["Runtime"]:
    from contextengine.runtime.runtime import Runtime
    from contextengine.server.exposure import Exposure

    async with Runtime(config) as runtime:
        with progress_bar("Connecting and indexing") as runtime.router.indexer.on_progress:
            await runtime.warm_up()
        await Exposure(runtime).save_snapshot()
        yield runtime


@with_config("workspace", "role", "project", "mcp")
async def catalog(config: Config, as_json: AsJson = False) -> None:
    """Connect to every server, finish the index, and print the permitted tools."""
    servers = await _servers(config)
    if as_json:
        print_json({"servers": servers})
        return
    if not servers:
        print_text(f"No servers are configured in {config.file}. Run `contextengine server add`, or pass --mcp.")
        for reason in config.why_no_servers():
            print_text(reason)
    for server in servers:
        print_text(f"{server['name']}: {server['status']}, {len(server['tools'])} tools")
        for trouble in filter(None, [server["error"], *server["problems"]]):
            print_text(f"  {trouble}")
        if server["tools"]:
            print_table((), [(f"  {tool['name']}", clip(tool["description"], 80)) for tool in server["tools"]])


async def _servers(config: Config) -> list[Json]:
    from contextengine.calls.wrappers.policy import unmatched_rules

    async with _warm_runtime(config) as runtime:
        tools: dict[str, list[Json]] = {}
        for tool in runtime.catalog.inventory.tools:
            described = {"name": tool.name, "tool": tool.original, "description": tool.description}
            tools.setdefault(tool.server, []).append(described)
        ids = {server.name: server.id for server in runtime.fleet}
        unmatched = {server.name: unmatched_rules(server) for server in runtime.fleet}
        changes = await runtime.stack.registry.changes()
        return [
            {
                "name": status.name,
                "status": status.state,
                "error": status.error,
                "problems": [
                    *status.problems,
                    *unmatched.get(status.name, ()),
                    *(f"{c.summary}; see `contextengine approve`" for c in changes if c.server == ids.get(status.name)),
                ],
                "tools": tools.get(status.name, []),
            }
            for status in runtime.catalog.of().servers.statuses()
        ]


@with_config("workspace", "role", "project", "mcp")
async def run(
    config: Config, message: Annotated[str, typer.Argument(help="A request, in plain words.")], as_json: AsJson = False
) -> None:
    """Show which tools one message would be given, and what they cost."""
    from contextengine.routing.tools import route_result
    from contextengine.server.exposure import Exposure

    async with _warm_runtime(config) as runtime:
        route = await runtime.router.route(message, runtime.context())
        tokenizer, meta = runtime.tokenizers.current, route_result(route)["_meta"]
        report: Json = {
            "message": message,
            "ranking": route.ranking,
            "tools": meta["contextengine/tools"],
            "more": meta["contextengine/more"],
            "text": route.text,
            "tokens": {
                "list": tokenizer.count(compact(await Exposure(runtime).tools())),
                "route": route.tokens,
                "all_tools": await runtime.router.catalog_tokens(),
                "counted_with": tokenizer.name,
            },
        }
    if as_json:
        print_json(report)
        return
    tokens = report["tokens"]
    print_text(report["text"])
    print_text(
        f"\nTokens ({tokens['counted_with']}): {tokens['list']:,} for the proxy's list and {tokens['route']:,} "
        f"for this answer, against {tokens['all_tools']:,} to list every tool. Ranking: {report['ranking']}."
    )


@with_config("workspace", "role")
async def learned(
    config: Config,
    reset: Annotated[bool, typer.Option("--reset", help="Forget it all: the workspace's, or one role's.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show which tools routing has learned to favour from use, or reset that."""
    from contextengine.store.catalog.usage import UsageStore
    from contextengine.store.database import Database

    scope = config.settings.scope
    async with Database(config.data_dir, config.settings.database) as database:
        store = UsageStore(database)
        report: Any = {"forgotten": await store.reset(scope)} if reset else await store.totals(scope)
    if as_json:
        print_json(report)
    elif reset:
        print_text(f"Forgot {report['forgotten']:,} use(s) of tools in the workspace {scope.workspace}.")
    elif report:
        print_table(("Server", "Tool", "Uses", "Requests"), (list(row.values()) for row in report))
    else:
        print_text("Nothing has been learned yet. Routing learns when a tool is called successfully after a route.")
