"""Adds, removes, switches and lists the servers of the proxy's config, for the `server` commands."""

from pathlib import Path

from contextengine.config import layouts
from contextengine.config.files.variables import environment_names
from contextengine.config.loading import read_settings
from contextengine.config.model import Config
from contextengine.config.servers.proxies import without_loops
from contextengine.config.servers.resolving import resolve_entry
from contextengine.core.errors import ConfigError
from contextengine.core.payloads import Json, as_object, compact
from contextengine.core.redaction import redact
from contextengine.runtime.runtime import Runtime
from contextengine.setup.clients import CLAUDE_CODE, CLAUDE_DESKTOP, client_named, read_document
from contextengine.setup.health import Health, check_servers
from contextengine.setup.journal import Journal
from contextengine.setup.own_config import OwnConfig
from contextengine.setup.report import what_it_runs


def open_config(file: Path) -> OwnConfig:
    own = OwnConfig(file, Journal.beside(file))
    layouts.check_layout(own.document, file)
    return own


def config_for_trial(own: OwnConfig, name: str, entry: Json, data_dir: Path, project: Path | None) -> Config:
    """A config with this server alone. Raises if the entry could not be used."""
    own.check_is_free(name)
    settings = read_settings(own.document, own.file, project, {})
    try:
        server = without_loops(resolve_entry(name, entry, folder=own.file.parent, project=project), own.file)
    except ConfigError as error:
        raise ConfigError(f'"{name}" was not added: {error}.') from None
    return Config((server,), settings, data_dir=data_dir, project=project)


async def try_server(config: Config) -> tuple[Health, dict[str, int]]:
    """How its only server is, and the tokens of each of its tools. The listing stays cached for the proxy."""
    runtime = Runtime(config)
    await runtime.start_for(runtime.connection, is_window=True)
    async with runtime:
        [health] = await check_servers(runtime)
        count = runtime.tokenizers.current.count
        tools = [tool for tool in runtime.catalog.inventory.tools if tool.server == health.name]
        return health, {tool.name: count(compact(tool.listed)) for tool in tools}


def add_server(file: Path, name: str, entry: Json) -> list[str]:
    """Returns what the user must still do, for the variables that a client would keep from the proxy."""
    own = open_config(file)
    own.add(name, entry)
    own.save()
    variables = ", ".join(environment_names(entry))
    remarks = []
    for client in map(client_named, sorted({r.client for r in own.journal.registrations}) if variables else ()):
        if client is CLAUDE_DESKTOP:
            remarks.append(f"{client.title} passes on no {variables}. For it, write ${{file:PATH}} or the value.")
        elif client is not CLAUDE_CODE:
            remarks.append(f"For {client.title} to pass on {variables}, run: contextengine init --client {client.name}")
    return remarks


def remove_server(file: Path, name: str) -> list[str]:
    """Returns remarks on where the server still is."""
    own = open_config(file)
    direct = {client_named(record.client).title for record in own.remove(name) if record.original is None}
    backup = own.save(backup=True)
    remarks = [f"If {title} still has it, the next `init` imports it again." for title in sorted(direct)]
    return [*remarks, *([f"The old file is kept as {backup}."] if backup else [])]


def switch_server(file: Path, name: str, *, on: bool) -> None:
    own = open_config(file)
    own.switch(name, on=on)
    if on and layouts.switched_off(own.document, name):
        raise ConfigError(f'"{name}" is turned off by "mcp.allowed" or "mcp.excluded" in {file}. Edit that list.')
    own.change().write(backup=False)


def list_servers(config: Config) -> list[Json]:
    """What the file says of each server, with no secret. It starts none."""
    assert config.file
    rows = []
    for name, (_, raw) in layouts.server_entries(read_document(config.file), config.file, config.project).items():
        problem, clients = config.skipped.get(name), as_object(raw).get("clients")
        rows.append(
            {
                "name": name,
                "status": "misconfigured" if problem else config.inactive.get(name, "enabled"),
                "runs": what_it_runs(raw),
                "clients": clients if isinstance(clients, list | None) else [str(clients)],
                "problem": problem and redact(problem),
            }
        )
    return rows
