"""`approve`."""

import asyncio
import sys
from typing import Annotated

import typer

from contextengine.cli.options import ConfigFile, DataDir, Project, Workspace, configure
from contextengine.cli.output import print_text
from contextengine.config.model import Config
from contextengine.core.background import in_daemon_thread
from contextengine.core.errors import ConfigError

commands = typer.Typer()


@commands.command()
def approve(
    name: Annotated[str | None, typer.Argument(help="Only this server or tool.")] = None,
    tool: Annotated[str | None, typer.Argument(help="After a server: only this tool of it.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Approve without asking.")] = False,
    workspace: Workspace = None,
    project: Project = None,
    config: ConfigFile = None,
    data_dir: DataDir = None,
) -> None:
    """Show how tool definitions have changed, and approve the new versions."""
    wanted = f"{name}.{tool}" if tool else name
    asyncio.run(_approve(configure(config, data_dir, project=project, workspace=workspace), wanted, yes=yes))


async def _approve(config: Config, name: str | None, *, yes: bool) -> None:
    from contextengine.calls.approvals.review import changes_to_review
    from contextengine.runtime.runtime import Runtime
    from contextengine.server.snapshot import drop_snapshots

    async with Runtime(config) as runtime:
        changes, unreachable = await changes_to_review(runtime.fleet, runtime.stack.registry, name)
        for reason in unreachable:
            print_text(f"Not checked against the live server: {reason}")
        for change in changes:
            print_text(f"{change.server}: {change.summary}\n{change.diff}\n")
        what = f"{len(changes)} definition{'s' * (len(changes) > 1)}"
        if not changes:
            print_text("Nothing is waiting for approval.")
        elif yes or await _consents(what, named=name is not None):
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
