"""`server add`, `list`, `remove`, `enable` and `disable`: the config's servers, with no editing by hand."""

import asyncio
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from contextengine.cli.options import AsJson, ConfigFile, DataDir, Project, piped_text, with_config
from contextengine.cli.output import print_json, print_table, print_text, progress_bar
from contextengine.config.files.parsing import read_text
from contextengine.config.model import Config
from contextengine.config.paths import config_file, data_folder, project_folder
from contextengine.core.errors import ConfigError
from contextengine.core.payloads import Json
from contextengine.telemetry.logs import log_to_stderr

if TYPE_CHECKING:
    from contextengine.setup.new_entry import NewEntry

Name = Annotated[str, typer.Argument(help="The server's name in the config.")]
_USAGE = "Give one of: server add NAME -- COMMAND..., server add NAME --url URL, or server add --snippet JSON."


def add(
    name: Annotated[str | None, typer.Argument(help="What to call it. A snippet may give the name.")] = None,
    command: Annotated[
        list[str] | None, typer.Argument(help="After --, a local server's command. Options go before the --.")
    ] = None,
    url: Annotated[str | None, typer.Option("--url", help="A remote server's address.")] = None,
    snippet: Annotated[
        str | None, typer.Option("--snippet", help="The JSON from its README: the text, a file, or - for stdin.")
    ] = None,
    env: Annotated[
        list[str] | None, typer.Option("--env", "-e", metavar="NAME=VALUE", help="A variable; may be repeated.")
    ] = None,
    header: Annotated[
        list[str] | None, typer.Option("--header", "-H", metavar="'NAME: VALUE'", help="A header; may be repeated.")
    ] = None,
    no_check: Annotated[bool, typer.Option("--no-check", help="Add it without trying it.")] = False,
    project: Project = None,
    config: ConfigFile = None,
    data_dir: DataDir = None,
) -> None:
    """Try a server, print its tools and their cost, and add it to the config."""
    from contextengine.setup.manage import add_server, config_for_trial, open_config

    log_to_stderr("error")
    file, new = config_file(config), _new_entry(name, command or [], url, snippet)
    entry = new.completed(env or (), header or ())
    trial = config_for_trial(open_config(file), new.name, entry, data_folder(data_dir), project_folder(project))
    for remark in new.remarks:
        print_text(remark)
    if not no_check:
        _try(trial)
    remarks = add_server(file, new.name, entry)
    print_text("\n".join([f'Added "{new.name}" to {file}.', *remarks]))


def _new_entry(name: str | None, command: Sequence[str], url: str | None, snippet: str | None) -> "NewEntry":
    from contextengine.setup.new_entry import NewEntry, from_command, from_snippet

    if any(word.lstrip().startswith("{") for word in (name or "", *command[:1])):
        raise ConfigError("That is JSON, not a name or a command. Put --snippet before it.")
    if [bool(command), url is not None, snippet is not None].count(True) != 1:
        raise ConfigError(_USAGE)
    if snippet is not None:
        return from_snippet(name, _snippet_text(snippet))
    if name is None:
        raise ConfigError(f"The server needs a name. {_USAGE}")
    return from_command(name, command) if command else NewEntry(name, {"url": url})


def _snippet_text(given: str) -> str:
    if given == "-":
        return piped_text()
    is_text = ("{" in given or "\n" in given) and not os.path.exists(given)  # noqa: PTH110 - long text is no error
    return given if is_text else read_text(Path(given))


def _try(trial: Config) -> None:
    from contextengine.setup.manage import try_server

    with progress_bar("Connecting to the server"):
        health, costs = asyncio.run(try_server(trial))
    notes = list(filter(None, (*health.problems, *health.unmatched_rules, health.remedy)))
    if health.state not in ("ready", "needs login"):
        refusal = f'"{health.name}" did not connect, so it was not added. To add it as it is, pass --no-check.'
        raise ConfigError("\n".join([refusal, *notes]))
    if costs:
        print_table(("Tool", "Tokens"), [(name, f"{tokens:,}") for name, tokens in costs.items()])
    if health.state == "ready":
        print_text(f"{health.tools:,} tool(s), which cost {health.tokens:,} tokens when all are listed.")
    for note in notes:
        print_text(note)


@with_config("workspace", "project")
def list_all(config: Config, as_json: AsJson = False) -> None:
    """List the config's servers, and start none. `doctor` tries them."""
    from contextengine.setup.manage import list_servers

    servers = list_servers(config)
    if as_json:
        print_json({"servers": servers})
    elif servers:
        print_table(("Server", "State", "Clients", "Runs"), map(_row, servers))
        for problem in filter(None, (server["problem"] for server in servers)):
            print_text(problem)
    else:
        print_text(f"No servers are configured in {config.file}. Run `contextengine server add` or `init`.")


def _row(server: Json) -> list[str]:
    clients = "all" if server["clients"] is None else ", ".join(map(str, server["clients"])) or "none"
    return [server["name"], server["status"], clients, server["runs"]]


def remove(name: Name, config: ConfigFile = None, data_dir: DataDir = None) -> None:
    """Take a server out of the config. `init --undo` does not bring it back."""
    from contextengine.setup.manage import remove_server

    file = config_file(config)
    print_text("\n".join([f'Removed "{name}" from {file}.', *remove_server(file, name)]))


def enable(name: Name, config: ConfigFile = None, data_dir: DataDir = None) -> None:
    """Turn a disabled server on again."""
    from contextengine.setup.manage import switch_server

    switch_server(config_file(config), name, on=True)
    print_text(f'"{name}" is enabled.')


def disable(name: Name, config: ConfigFile = None, data_dir: DataDir = None) -> None:
    """Turn a server off, and keep its entry."""
    from contextengine.setup.manage import switch_server

    switch_server(config_file(config), name, on=False)
    print_text(f'"{name}" is disabled.')


COMMANDS: dict[str, Callable[..., None]] = {
    "add": add,
    "list": list_all,
    "remove": remove,
    "enable": enable,
    "disable": disable,
}
