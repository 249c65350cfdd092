"""`catalog`."""

import asyncio

import typer

from contextengine.cli.options import AsJson, ConfigFile, DataDir, ExtraServers, Project, Role, Workspace, configure
from contextengine.cli.output import print_json, print_table, print_text
from contextengine.config.model import Config
from contextengine.core.payloads import Json
from contextengine.packing.forms import clip

commands = typer.Typer()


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
    from contextengine.cli.warm import warm_runtime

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
