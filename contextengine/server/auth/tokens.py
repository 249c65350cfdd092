"""Makes and revokes stored tokens."""

import asyncio
import logging
import re
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from contextengine.config.files.parsing import read_text
from contextengine.config.model import Config
from contextengine.core.errors import ConfigError
from contextengine.core.payloads import well_formed
from contextengine.server.auth.callers import is_name
from contextengine.server.auth.leases import LEASE_SECONDS
from contextengine.store.database import Database
from contextengine.store.tokens import FROM_FILE, Token, TokenStore

log = logging.getLogger(__name__)

_PREFIX = "cet_"  # lets redaction and secret scanners know one
_FILE_ROLE = "admin"
_USABLE_SECRET = re.compile(r"[!-~]{16,1000}")


@asynccontextmanager
async def open_tokens(config: Config) -> AsyncIterator[TokenStore]:
    async with Database(config.data_dir, config.settings.database) as database:
        yield TokenStore(database)


async def create_token(store: TokenStore, workspace: str, role: str, name: str) -> tuple[Token, str]:
    """The token and its secret, which is not kept."""
    for flag, value in {"--workspace": workspace, "--role": role, "--name": name or "none"}.items():
        if not is_name(value):
            raise ConfigError(f"{flag} takes 1 to 200 printable characters, with no space at either end, and not `*`.")
    if name == FROM_FILE:
        raise ConfigError(f"The name {FROM_FILE} is kept for the token of that setting. Choose another.")
    secret = _PREFIX + secrets.token_urlsafe(32)
    token = await store.add(secret, workspace, role, name)
    await asyncio.sleep(LEASE_SECONDS)
    return token, secret


async def revoke_token(store: TokenStore, id_or_secret: str) -> Token:
    token = await store.revoke(well_formed(id_or_secret.strip()))
    if token is None:
        raise ConfigError("There is no such token. Give the token itself, or its id from `contextengine token list`.")
    await asyncio.sleep(LEASE_SECONDS)
    return token


async def adopt_token_file(store: TokenStore, config: Config) -> None:
    settings = config.settings
    if settings.token_file is None:
        return
    path = (config.file.parent if config.file else Path()) / Path(settings.token_file).expanduser()
    secret = read_text(path).removeprefix("\ufeff").strip()
    if not _USABLE_SECRET.fullmatch(secret):
        raise ConfigError(
            f'"token_file": {path} must hold one token of 16 to 1,000 ASCII characters with no spaces, and nothing '
            "else. `openssl rand -hex 32` makes one."
        )
    token = await store.add(secret, settings.workspace, settings.role or _FILE_ROLE, FROM_FILE)
    if token.revoked:
        log.warning("The token in %s was revoked and stays so. Put a new one there.", path)
