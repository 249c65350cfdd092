"""The options that commands share, and the config that follows from them."""

import asyncio
import inspect
import logging
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from contextengine.config.loading import load_config
from contextengine.config.model import Config
from contextengine.config.servers.resolving import entry_from_flag
from contextengine.core.errors import ConfigError
from contextengine.telemetry.logs import log_to_stderr

ConfigFile = Annotated[
    Path | None,
    typer.Option("--config", envvar="CONTEXTENGINE_CONFIG", help="An mcpServers file. Default: the user's own."),
]
DataDir = Annotated[
    Path | None,
    typer.Option("--data-dir", envvar="CONTEXTENGINE_DATA_DIR", help="Where the data lives. Default: the user's own."),
]
Project = Annotated[Path | None, typer.Option("--project", help="The folder that is being worked on.")]
Role = Annotated[str | None, typer.Option("--role", help="Act in this role. With none, as the owner.")]
Workspace = Annotated[str | None, typer.Option("--workspace", help="Another workspace than the config's.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ExtraServers = Annotated[
    list[str] | None, typer.Option("--mcp", metavar="NAME=COMMAND_OR_URL", help="One more server; may be repeated.")
]
_SHARED = {"workspace": Workspace, "role": Role, "project": Project, "mcp": ExtraServers}


def with_config(*shared: str) -> Callable[[Callable[..., Any]], Callable[..., None]]:
    """Makes a command of a function, plain or async, that takes the loaded Config and then its own arguments.

    The command also gets the `shared` options, `--config` and `--data-dir`, from which that Config is loaded.
    """
    options = {**{name: _SHARED[name] for name in shared}, "config": ConfigFile, "data_dir": DataDir}

    def decorate(function: Callable[..., Any]) -> Callable[..., None]:
        def command(**given: Any) -> None:
            flags = {name: given.pop(name) for name in shared}
            config = configure(given.pop("config"), given.pop("data_dir"), **flags)
            outcome = function(config, **given)
            if inspect.iscoroutine(outcome):
                asyncio.run(outcome)

        _, *parameters = inspect.signature(function).parameters.values()
        for name, option in options.items():
            parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option))
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__name__, command.__doc__ = function.__name__, function.__doc__
        return command

    return decorate


def piped_text() -> str:
    """Standard input, for a value that was given as `-`."""
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError("The input is not UTF-8 text. Save it as UTF-8.") from None


def configure(
    file: Path | None,
    data_dir: Path | None,
    *,
    project: Path | None = None,
    mcp: Sequence[str] | None = None,
    quiet: bool = True,
    **overrides: object,
) -> Config:
    """Loads the config and sets up logging. A command that prints its own report logs only errors."""
    extra = [entry_from_flag(flag) for flag in mcp or ()]
    config = load_config(file, data_dir=data_dir, project=project, extra_servers=extra, overrides=overrides)
    level = config.settings.log_level
    log_to_stderr("error" if quiet and level != "debug" else level)
    for remark in config.remarks:
        logging.getLogger(__name__).warning("%s", remark)
    return config
