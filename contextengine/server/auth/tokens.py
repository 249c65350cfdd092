"""Makes and revokes stored tokens, and caches look-ups of them."""

import asyncio
import logging
import re
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Generic, TypeVar

from contextengine.config.files.parsing import read_text
from contextengine.config.model import Config
from contextengine.core.background import Background
from contextengine.core.errors import ConfigError, StoreError
from contextengine.core.payloads import well_formed
from contextengine.server.auth.callers import is_name
from contextengine.store.database import Database
from contextengine.store.tokens import FROM_FILE, Token, TokenStore

T = TypeVar("T")

LEASE_SECONDS = 0.5
"""A command that changes a token waits this long, so that every replica has the change when the command ends."""
GRACE_SECONDS = 60.0
_STORE_WAIT_SECONDS = 5.0
log = logging.getLogger(__name__)

_PREFIX = "cet_"  # lets redaction and secret scanners know one
_FILE_ROLE = "admin"
_USABLE_SECRET = re.compile(r"[!-~]{16,1000}")


class LeaseCache(Generic[T]):
    """Caches a read from the store for `LEASE_SECONDS`, or for `GRACE_SECONDS` while the store is away.

    `read` gives None for an unknown key. That is not cached, so made-up tokens cannot fill the memory.
    """

    def __init__(self, read: Callable[[str], Awaitable[T | None]], background: Background) -> None:
        self._read = read
        self._background = background
        self._known: dict[str, tuple[float, T]] = {}
        self._reading: dict[str, tuple[float, asyncio.Task[T | StoreError | None]]] = {}

    async def get(self, key: str) -> T | None:
        asked = time.monotonic()
        while True:
            if key in self._known and asked - self._known[key][0] < LEASE_SECONDS:
                return self._known[key][1]
            if key not in self._reading:
                self._reading[key] = time.monotonic(), self._background.spawn(self._renew(key, time.monotonic()))
            began, reading = self._reading[key]
            await asyncio.wait([reading], timeout=began + _STORE_WAIT_SECONDS - time.monotonic())
            if not reading.done() and (recent := self._recent(key)) is not None:
                return recent
            answer = await asyncio.shield(reading)
            if isinstance(answer, StoreError):
                if (recent := self._recent(key)) is None:
                    raise answer
                return recent
            if asked - began < LEASE_SECONDS:  # a read that began earlier may have missed a revocation
                return answer

    def _recent(self, key: str) -> T | None:
        known = self._known.get(key)
        return known[1] if known and time.monotonic() - known[0] < GRACE_SECONDS else None

    async def _renew(self, key: str, began: float) -> T | StoreError | None:
        try:
            if (value := await self._read(key)) is None:
                self._known.pop(key, None)
            else:
                self._known[key] = began, value
            return value
        except StoreError as error:
            return error
        finally:
            del self._reading[key]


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
