"""`run`."""

import asyncio
from typing import Annotated

import typer

from contextengine.cli.options import AsJson, ConfigFile, DataDir, ExtraServers, Role, configure
from contextengine.cli.output import print_json, print_text
from contextengine.config.model import Config
from contextengine.core.payloads import Json, compact
from contextengine.core.tools import BUILTIN_SERVER

commands = typer.Typer()


@commands.command()
def run(
    message: Annotated[str, typer.Argument(help="A request, in plain words.")],
    as_json: AsJson = False,
    role: Role = None,
    mcp: ExtraServers = None,
    config: ConfigFile = None,
    data_dir: DataDir = None,
) -> None:
    """Show which tools one message would be given, and what they cost."""
    report = asyncio.run(_report(configure(config, data_dir, servers=mcp, role=role), message))
    if as_json:
        print_json(report)
        return
    tokens = report["tokens"]
    print_text(report["text"])
    print_text(
        f"\nTokens ({tokens['counted_with']}): {tokens['list']:,} for the proxy's list and {tokens['route']:,} "
        f"for this answer, against {tokens['all_tools']:,} to list every tool. Ranking: {report['ranking']}."
    )


async def _report(config: Config, message: str) -> Json:
    from contextengine.cli.warm import warm_engine
    from contextengine.routing.tools import route_result
    from contextengine.server.exposure import Exposure

    async with warm_engine(config) as engine:
        route = await engine.router.route(message, engine.context())
        tokenizer = engine.tokenizers.current
        direct = [tool.definition for tool in engine.catalog.inventory.tools if tool.server != BUILTIN_SERVER]
        return {
            "message": message,
            "ranking": route.ranking,
            "tools": route_result(route)["_meta"]["contextengine/tools"],
            "text": route.text,
            "tokens": {
                "list": tokenizer.count(compact(await Exposure(engine).tools())),
                "route": route.tokens,
                "all_tools": tokenizer.count(compact(direct)),
                "counted_with": tokenizer.name,
            },
        }
