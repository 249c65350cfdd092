"""`catalog`, `run` and `learned`: what the catalog holds, and how a request is routed in it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

import typer

from contextengine.cli.options import AsJson, ConfigFile, DataDir, ExtraServers, Project, Role, Workspace, configure
from contextengine.cli.output import print_json, print_table, print_text, progress_bar
from contextengine.config.model import Config
from contextengine.core.payloads import Json, compact
from contextengine.packing.forms import clip
from contextengine.runtime.runtime import Runtime
from contextengine.server.exposure import Exposure

commands = typer.Typer()


@asynccontextmanager
async def warm_runtime(config: Config) -> AsyncIterator[Runtime]:
    async with Runtime(config) as runtime:
        with progress_bar("Connecting and indexing") as runtime.router.indexer.on_progress:
            await runtime.warm_up()
        await Exposure(runtime).save_snapshot()
        yield runtime


@commands.command()
def catalog(
    as_json: AsJson = False,
    workspace: Workspace = None,
    role: Role = None,
    project: Project = None,
    mcp: ExtraServers = None,
    config: ConfigFile = None,
    data_dir: DataDir = None,
) -> None:
    """Connect to every server, finish the index, and print the permitted tools."""
    configured = configure(config, data_dir, project=project, servers=mcp, workspace=workspace, role=role)
    servers = asyncio.run(_servers(configured))
    if as_json:
        print_json({"servers": servers})
        return
    if not servers:
        print_text(f'No servers are configured. Add them under "mcpServers" in {configured.file}, or pass --mcp.')
    for server in servers:
        print_text(f"{server['name']}: {server['status']}, {len(server['tools'])} tools")
        for trouble in filter(None, [server["error"], *server["problems"]]):
            print_text(f"  {trouble}")
        if server["tools"]:
            print_table((), [(f"  {tool['name']}", clip(tool["description"], 80)) for tool in server["tools"]])


async def _servers(config: Config) -> list[Json]:
    from contextengine.cli.routing import warm_runtime

    async with warm_runtime(config) as runtime:
        tools: dict[str, list[Json]] = {}
        for tool in runtime.catalog.inventory.tools:
            described = {"name": tool.name, "tool": tool.original, "description": tool.description}
            tools.setdefault(tool.server, []).append(described)
        ids = {server.name: server.id for server in runtime.fleet}
        changes = await runtime.stack.registry.changes()
        return [
            {
                "name": status.name,
                "status": status.state,
                "error": status.error,
                "problems": [
                    *status.problems,
                    *(f"{c.summary}; see `contextengine approve`" for c in changes if c.server == ids.get(status.name)),
                ],
                "tools": tools.get(status.name, []),
            }
            for status in runtime.catalog.of().servers.statuses()
        ]


@commands.command()
def run(
    message: Annotated[str, typer.Argument(help="A request, in plain words.")],
    as_json: AsJson = False,
    workspace: Workspace = None,
    role: Role = None,
    project: Project = None,
    mcp: ExtraServers = None,
    config: ConfigFile = None,
    data_dir: DataDir = None,
) -> None:
    """Show which tools one message would be given, and what they cost."""
    configured = configure(config, data_dir, project=project, servers=mcp, workspace=workspace, role=role)
    report = asyncio.run(_report(configured, message))
    if as_json:
        print_json(report)
        return
    tokens = report["tokens"]
    print_text(report["text"])
    print_text(
        f"\nTokens ({tokens['counted_with']}): {tokens['list']:,} for the proxy's list and {tokens['route']:,} "
        f"for this answer, against {tokens['all_tools']:,} to list every tool. Ranking: {report['ranking']}."
    )


@commands.command()
def learned(
    reset: Annotated[bool, typer.Option("--reset", help="Forget it all: the workspace's, or one role's.")] = False,
    as_json: AsJson = False,
    workspace: Workspace = None,
    role: Role = None,
    config: ConfigFile = None,
    data_dir: DataDir = None,
) -> None:
    """Show which tools routing has learned to favour from use, or reset that."""
    asyncio.run(_learned(configure(config, data_dir, workspace=workspace, role=role), reset, as_json))


async def _learned(config: Config, reset: bool, as_json: bool) -> None:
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


async def _report(config: Config, message: str) -> Json:
    from contextengine.cli.routing import warm_runtime
    from contextengine.routing.tools import route_result
    from contextengine.server.exposure import Exposure

    async with warm_runtime(config) as runtime:
        route = await runtime.router.route(message, runtime.context())
        tokenizer = runtime.tokenizers.current
        return {
            "message": message,
            "ranking": route.ranking,
            "tools": route_result(route)["_meta"]["contextengine/tools"],
            "text": route.text,
            "tokens": {
                "list": tokenizer.count(compact(await Exposure(runtime).tools())),
                "route": route.tokens,
                "all_tools": await runtime.router.catalog_tokens(),
                "counted_with": tokenizer.name,
            },
        }
