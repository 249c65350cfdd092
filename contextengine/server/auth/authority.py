"""Authenticates a request by its bearer token."""

from contextlib import suppress
from typing import TYPE_CHECKING

from contextengine.config.settings import Settings
from contextengine.core.background import Background
from contextengine.core.errors import StoreError
from contextengine.server.auth.callers import Principal, Refused, is_name
from contextengine.server.auth.tokens import LeaseCache
from contextengine.store.tokens import TokenStore, token_hash

if TYPE_CHECKING:
    from contextengine.server.auth.issuer import Issuer

_MAX_TOKEN = 16_384


def bearer_token(authorization: str | None) -> str | None:
    scheme, _, token = (authorization or "").partition(" ")
    return (token.strip() or None) if scheme.lower() == "bearer" else None


class Authority:
    """Decides whether a token is needed, and whose a token is."""

    def __init__(self, settings: Settings, store: TokenStore) -> None:
        self._settings = settings
        self._background = Background()
        self._tokens = LeaseCache(store.find, self._background)
        self._any_token = LeaseCache(lambda _: store.any(), self._background)
        self._required = False
        self._issuer: Issuer | None = None

    async def close(self) -> None:
        await self._background.close()

    async def start(self) -> None:
        """Finds out whether tokens are in use. Raises StoreError rather than guess that there are none."""
        if self._settings.jwt or await self._any_token.get(""):
            self._required = True

    async def required(self) -> bool:
        """Whether callers need a token. Once true it stays so, whatever is revoked or taken out of the config."""
        if not self._required:
            with suppress(StoreError):  # nobody can make a token meanwhile either
                await self.start()
        return self._required

    async def caller(self, token: str | None) -> Principal:
        """The caller that has this token. Raises Refused."""
        if not await self.required():
            return Principal("", self._settings.scope)
        if token is None:
            raise Refused("This server needs a token. Send it as `Authorization: Bearer TOKEN`.")
        if len(token) > _MAX_TOKEN:
            raise Refused(f"The token is longer than the limit of {_MAX_TOKEN:,} characters.")
        if (settings := self._settings.jwt) and token.startswith("ey") and token.count(".") == 2:
            from contextengine.server.auth.issuer import Issuer

            if self._issuer is None or self._issuer.settings != settings:
                self._issuer = Issuer(settings)
            return await self._issuer.verify(token, self._settings.roles, self._settings.workspace)
        return await self._stored(token)

    async def _stored(self, secret: str) -> Principal:
        try:
            token = await self._tokens.get(token_hash(secret))
        except StoreError:
            raise Refused("The database is away, so the token cannot be checked. Try again shortly.", 503) from None
        if token is None or token.revoked:
            raise Refused("The token is unknown or was revoked. `contextengine token create` makes a new one.")
        if not is_name(token.role):
            raise Refused("The token has no role. `contextengine token create --role ROLE` makes one that has.", 403)
        return Principal(token.id, token.scope)
