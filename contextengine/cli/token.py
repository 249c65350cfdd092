"""The `token` commands."""

from dataclasses import asdict
from typing import Annotated

import typer

from contextengine.cli.options import AsJson, Workspace, with_config
from contextengine.cli.output import inert, print_json, print_table, print_text
from contextengine.config.model import Config
from contextengine.telemetry.wording import moment


@with_config()
async def create(
    config: Config,
    role: Annotated[str, typer.Option(help="The role that its holder acts in.")],
    workspace: Workspace = None,
    name: Annotated[str, typer.Option(help="Whose it is, for `token list`.")] = "",
) -> None:
    """Print a new token, once. From then on the HTTP server needs one."""
    from contextengine.server.auth.tokens import create_token, open_tokens

    settings = config.settings
    where = settings.workspace if workspace is None else workspace
    async with open_tokens(config) as store:
        token, secret = await create_token(store, where, role, name)
    typer.echo(secret)
    about = f"Token {token.id}: workspace {where}, role {role}."
    if settings.roles and not settings.ruled_as(role):
        about += ' "roles" has no entry for it, so it may use everything.'
    typer.echo(inert(f"{about} It is not stored and cannot be shown again."), err=True)


@with_config()
async def list_tokens(
    config: Config,
    workspace: Annotated[str | None, typer.Option(help="Only this workspace's.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the tokens, without their secrets."""
    from contextengine.server.auth.tokens import open_tokens

    async with open_tokens(config) as store:
        tokens = [token for token in await store.all() if workspace in (None, token.workspace)]
    if as_json:
        print_json({"tokens": [asdict(token) for token in tokens]})
    elif tokens:
        rows = [
            (t.id, t.workspace, t.role, t.name, moment(t.created), "revoked" if t.revoked else "active") for t in tokens
        ]
        print_table(("Id", "Workspace", "Role", "Name", "Created", "State"), rows)
    else:
        print_text("There are no tokens. `contextengine token create` makes one.")


@with_config()
async def revoke(
    config: Config, token: Annotated[str, typer.Argument(help="Its id from `token list`, or the token itself.")]
) -> None:
    """Revoke a token. Running servers refuse it from the moment that this ends."""
    from contextengine.server.auth.tokens import open_tokens, revoke_token

    async with open_tokens(config) as store:
        revoked = await revoke_token(store, token)
    print_text(f"Revoked token {revoked.id}: workspace {revoked.workspace}, role {revoked.role}.")
