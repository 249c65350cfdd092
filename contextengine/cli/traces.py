"""`traces`."""

import asyncio
from datetime import datetime
from typing import Annotated

import typer

from contextengine.cli.options import AsJson, ConfigFile, DataDir, Role, configure
from contextengine.cli.output import print_json, print_table
from contextengine.config.model import Config
from contextengine.core.payloads import Json

commands = typer.Typer()


@commands.command()
def traces(
    limit: Annotated[int, typer.Option(min=1, help="How many of the latest to show.")] = 20,
    as_json: AsJson = False,
    role: Role = None,
    config: ConfigFile = None,
    data_dir: DataDir = None,
) -> None:
    """List the latest routes and calls."""
    found = asyncio.run(_latest(configure(config, data_dir, role=role), limit))
    if as_json:
        print_json({"traces": found})
    else:
        print_table(("Id", "Time", "Kind", "What", "ms", "Error"), map(_row, found))


def _row(trace: Json) -> tuple[object, ...]:
    root = trace["spans"][0]
    when = f"{datetime.fromtimestamp(root['started']):%Y-%m-%d %H:%M:%S}"
    what = root["attributes"].get("query", trace["name"])
    return trace["id"][:8], when, trace["kind"], what, round(root["seconds"] * 1000), root["error"] or ""


async def _latest(config: Config, limit: int) -> list[Json]:
    from contextengine.store.database import Database
    from contextengine.store.traces import TraceStore

    database = Database(config.data_dir)
    try:
        await database.open()
        return await TraceStore(database).latest(config.settings.scope, limit)
    finally:
        await database.close()
