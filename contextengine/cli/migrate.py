"""`memory migrate`."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from contextengine.cli.options import AsJson, ConfigFile, DataDir, configure
from contextengine.cli.output import print_json, print_table, print_text
from contextengine.config.database import IN_MEMORY, POSTGRESQL
from contextengine.config.model import Config
from contextengine.core.errors import ConfigError


def migrate(
    source: Annotated[Path | None, typer.Option("--from", help="The SQLite file. Default: the data folder's.")] = None,
    to: Annotated[str | None, typer.Option(metavar="URL", help="Default: the database setting.")] = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
    data_dir: DataDir = None,
) -> None:
    """Copy a SQLite store, whole, into a new PostgreSQL database."""
    origin, destination, counts = asyncio.run(_copied(configure(config, data_dir), source, to))
    if as_json:
        print_json({"from": origin, "to": destination, "tables": counts})
        return
    print_table(("Table", "Rows"), ([name, f"{rows:,}"] for name, rows in counts.items() if rows))
    print_text(f"Copied {sum(counts.values()):,} rows to {destination}.")
    print_text(f"{origin} stays as it was, and no erasure there reaches it. Delete it once you have moved.")


async def _copied(config: Config, file: Path | None, url: str | None) -> tuple[str, str, dict[str, int]]:
    from contextengine.store.copying import copy_store
    from contextengine.store.database import Database

    setting = config.settings.database
    own_file = None if setting is None or setting.startswith((POSTGRESQL, IN_MEMORY)) else setting
    source = Database(config.data_dir, str(file.expanduser().absolute()) if file else own_file)
    target = Database(config.data_dir, url or setting)
    if not target.on_server:
        raise ConfigError(f'Nothing was copied. Give a {POSTGRESQL} URL with --to, or as "database" in the config.')
    if not (source.path and source.path.is_file()):
        raise ConfigError(f"There is no store at {source.name}. Name its file with --from, or its --data-dir.")
    async with source, target:
        return source.name, target.name, await copy_store(source, target)
