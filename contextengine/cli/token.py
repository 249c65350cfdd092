"""`token`."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from contextengine.cli.options import AsJson, ConfigFile, DataDir, Workspace, configure
from contextengine.cli.output import inert, print_json, print_table, print_text
from contextengine.config.model import Config

if TYPE_CHECKING:
    from contextengine.store.tokens import TokenStore

T = TypeVar("T")

commands = typer.Typer()
group = typer.Typer(no_args_is_help=True, help="Make, list and revoke the bearer tokens of the HTTP server.")
commands.add_typer(group, name="token")


@group.command()
def create(
    role: Annotated[str, typer.Option(help="The role that its holder acts in.")],
    workspace: Workspace = None,
    name: Annotated[str, typer.Option(help="Whose it is, for `token list`.")] = "",
    config: ConfigFile = None,
    data_dir: DataDir = None,
) -> None:
    """Print a new token, once. From then on the HTTP server needs one."""
    from contextengine.server.auth.tokens import create_token

    loaded = configure(config, data_dir)
    settings = loaded.settings
    where = settings.workspace if workspace is None else workspace
    token, secret = _with_tokens(loaded, lambda store: create_token(store, where, role, name))
    typer.echo(secret)
    unruled = ' "roles" has no entry for it, so it may use everything.' if not settings.ruled_as(role) else ""
    about = f"Token {token.id}: workspace {where}, role {role}.{unruled if settings.roles else ''}"
    typer.echo(inert(f"{about} It is not stored and cannot be shown again."), err=True)


@group.command("list")
def list_tokens(
    workspace: Annotated[str | None, typer.Option(help="Only this workspace's.")] = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
    data_dir: DataDir = None,
) -> None:
    """List the tokens, without their secrets."""
    from contextengine.telemetry.wording import moment

    everyones = _with_tokens(configure(config, data_dir), lambda store: store.all())
    tokens = [token for token in everyones if workspace in (None, token.workspace)]
    if as_json:
        print_json({"tokens": [asdict(token) for token in tokens]})
    elif tokens:
        rows = [
            (t.id, t.workspace, t.role, t.name, moment(t.created), "revoked" if t.revoked else "active") for t in tokens
        ]
        print_table(("Id", "Workspace", "Role", "Name", "Created", "State"), rows)
    else:
        print_text("There are no tokens. `contextengine token create` makes one.")


@group.command()
def revoke(
    token: Annotated[str, typer.Argument(help="Its id from `token list`, or the token itself.")],
    config: ConfigFile = None,
    data_dir: DataDir = None,
) -> None:
    """Revoke a token. Running servers refuse it from the moment that this ends."""
    from contextengine.server.auth.tokens import revoke_token

    revoked = _with_tokens(configure(config, data_dir), lambda store: revoke_token(store, token))
    print_text(f"Revoked token {revoked.id}: workspace {revoked.workspace}, role {revoked.role}.")


def _with_tokens(config: Config, act: Callable[["TokenStore"], Awaitable[T]]) -> T:
    from contextengine.server.auth.tokens import open_tokens

    async def run() -> T:
        async with open_tokens(config) as store:
            return await act(store)

    return asyncio.run(run())
