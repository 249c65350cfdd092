"""What the `memory` commands share: their options, an engine with no server behind it, and the printing."""

import asyncio
import contextlib
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import typer

from contextengine.cli.options import AsJson, ConfigFile, DataDir, Project, Role, Workspace, configure
from contextengine.cli.output import print_json, print_text
from contextengine.config.model import Config

Report = tuple[str, Any]
"""For a person, and for `--json`. With no text, it is always JSON."""
Act = Callable[..., Awaitable[Report]]

group = typer.Typer(no_args_is_help=True, help="Read, write, export and erase what is remembered.")

_VECTOR_SECONDS = 15.0


def command(name: str, *, searches: bool = False) -> Callable[[Act], None]:
    """Makes a command of a function that takes the memory and then its own arguments."""

    def register(act: Act) -> None:
        def run(
            *,
            as_json: AsJson = False,
            role: Role = None,
            workspace: Workspace = None,
            project: Project = None,
            config: ConfigFile = None,
            data_dir: DataDir = None,
            **own: Any,
        ) -> None:
            loaded = configure(config, data_dir, project=project, role=role, workspace=workspace)
            text, value = asyncio.run(_with_memory(loaded, partial(act, **own), searches))
            if text and not as_json:
                print_text(text)
            else:
                print_json(value)

        _, *own = inspect.signature(act).parameters.values()
        *shared, _ = inspect.signature(run).parameters.values()
        run.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
        group.command(name, help=act.__doc__)(run)

    return register


async def _with_memory(config: Config, act: Act, searches: bool) -> Report:
    from contextengine.runtime.runtime import Runtime

    settings = config.settings.model_copy(update={} if searches else {"embedding_model": None, "downloads": False})
    project = config.project or (Path.cwd() if searches else None)  # a search also covers the user's records
    async with Runtime(replace(config, servers=(), settings=settings, project=project)) as runtime:
        if searches:  # unlike a server, this process gets no second search, so it gives the vectors a moment
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(runtime.memory.settle(), _VECTOR_SECONDS)
        return await act(runtime.memory)
