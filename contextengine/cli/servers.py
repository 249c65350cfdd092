"""`login` and `approve`: the commands that give one server access or trust."""

import io
import sys
from typing import Annotated

import typer

from contextengine.cli.options import with_config
from contextengine.cli.output import print_text
from contextengine.config.model import Config
from contextengine.config.servers.entry import ServerEntry
from contextengine.core.background import in_daemon_thread
from contextengine.core.errors import ConfigError


@with_config("workspace", "project", "mcp")
async def login(
    config: Config,
    server: Annotated[str, typer.Argument(help="A remote server's name in the config file.")],
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the address to open.")] = False,
    scope: Annotated[list[str] | None, typer.Option("--scope", help="One more permission; may be repeated.")] = None,
    logout: Annotated[bool, typer.Option("--logout", help="Revoke and delete the server's tokens instead.")] = False,
) -> None:
    """Log in to a remote server with OAuth. Running proxies use the login at once."""
    entry = _remote_entry(config, server)

    from contextengine.downstream.http.oauth.login import Terminal, log_in, log_out

    if logout:
        print_text(f"Logged out of {server}. {await log_out(entry, config.data_dir)}")
    else:
        terminal = Terminal(print_text, _read_line, has_browser=not no_browser)
        await log_in(entry, config.data_dir, terminal, scope or ())
        print_text(f"Logged in to {server}.")


def _remote_entry(config: Config, name: str) -> ServerEntry:
    if name in config.skipped:
        raise ConfigError(config.skipped[name])
    if name in config.inactive:
        raise ConfigError(f"`{name}` is not in use: {config.inactive[name]}.")
    remote = {entry.name: entry for entry in config.servers if entry.url}
    if name not in remote:
        raise ConfigError(
            f'`{name}` is not a server with a "url" in {config.file}. Remote servers: {", ".join(remote) or "none"}.'
        )
    return remote[name]


async def _read_line() -> str:
    def read() -> str:
        try:  # unbuffered: a thread that holds the buffer's lock would crash the exit
            return io.FileIO(sys.stdin.fileno(), closefd=False).readline().decode(errors="replace")
        except OSError:
            return ""

    return await in_daemon_thread(read) if sys.stdin else ""


@with_config("workspace", "project")
async def approve(
    config: Config,
    name: Annotated[str | None, typer.Argument(help="Only this server or tool.")] = None,
    tool: Annotated[str | None, typer.Argument(help="After a server: only this tool of it.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Approve without asking.")] = False,
) -> None:
    """Show how tool definitions have changed, and approve the new versions."""
    from contextengine.calls.approvals.review import changes_to_review
    from contextengine.runtime.runtime import Runtime
    from contextengine.server.snapshot import drop_snapshots

    wanted = f"{name}.{tool}" if tool else name
    async with Runtime(config) as runtime:
        changes, unreachable = await changes_to_review(runtime.fleet, runtime.stack.registry, wanted)
        for reason in unreachable:
            print_text(f"Not checked against the live server: {reason}")
        for change in changes:
            print_text(f"{change.server}: {change.summary}\n{change.diff}\n")
        what = "1 definition" if len(changes) == 1 else f"{len(changes)} definitions"
        if not changes:
            print_text("Nothing is waiting for approval.")
        elif yes or await _consents(what, named=wanted is not None):
            await runtime.stack.registry.approve(changes)
            drop_snapshots(config)
            print_text(f"Approved {what}.")
        else:
            print_text("Nothing was approved.")


async def _consents(what: str, *, named: bool) -> bool:
    if sys.stdin.isatty():
        return await in_daemon_thread(lambda: typer.confirm(f"Approve {what}?"))
    if not named:
        raise ConfigError("Nothing was approved: there is no terminal to ask on. Name a server or tool, or add --yes.")
    return True
