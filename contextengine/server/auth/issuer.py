"""Verifies JWTs against the keys that the team's issuer publishes."""

import asyncio
import logging
import math
import time
from collections.abc import Collection
from typing import Any

import httpx2
import jwt

from contextengine.config.teams import JwtSettings
from contextengine.core.payloads import Json, as_object, digest
from contextengine.core.scope import Scope
from contextengine.downstream.http.oauth.credentials import new_http_client
from contextengine.server.auth.callers import Principal, Refused, is_name

log = logging.getLogger(__name__)

# Public-key algorithms only: with a shared secret, whoever can read the keys could sign.
_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
_CLOCK_SKEW = 30
_FRESH_SECONDS = 300
_USABLE_SECONDS = 24 * 3600  # while the issuer is away
_FETCH_PAUSE = 2.0  # made-up key ids must not make us flood the issuer
_FETCH_SECONDS = 5.0


class Issuer:
    """A JWT issuer, with a cache of its signing keys."""

    def __init__(self, settings: JwtSettings) -> None:
        self.settings = settings
        self._keys: list[Json] = []
        self._fetched = self._tried = -math.inf
        self._fetching = asyncio.Lock()

    async def verify(self, token: str, roles: Collection[str], workspace: str) -> Principal:
        """`roles` are those that the config names, in its order. `workspace` is for when no claim says it."""
        settings, claims = self.settings, await self._claims(token)
        value = _claim(claims, settings.workspace_claim) if settings.workspace_claim else workspace
        scope = Scope(
            _single_name(value, (), "workspace", settings.workspace_claim),
            _single_name(_claim(claims, settings.role_claim), roles, "role", settings.role_claim),
        )
        who = [claims.get("sub") or token, claims.get("client_id") or claims.get("azp")]
        return Principal(digest([settings.issuer, who, scope.workspace, scope.role]), scope, float(claims["exp"]))

    async def _claims(self, token: str) -> Json:
        try:
            header = jwt.get_unverified_header(token)
            if (algorithm := header.get("alg")) not in _ALGORITHMS:
                raise Refused(f"The JWT must be signed with one of {', '.join(_ALGORITHMS)}.")
            claims = jwt.decode(
                token,
                jwt.PyJWK(await self._key(header.get("kid"), algorithm), algorithm),
                [algorithm],
                audience=self.settings.audience,
                issuer=[self.settings.issuer.rstrip("/") + ending for ending in ("", "/")],
                options={"require": ["exp", "aud", "iss"]},
                leeway=_CLOCK_SKEW,
            )
        except jwt.InvalidAudienceError:
            raise Refused(f"The JWT is not for this server: its audience must be {self.settings.audience}.") from None
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError) as error:
            raise Refused(f"The JWT was refused: {str(error)[:200]}.") from None
        if float(claims["exp"]) <= time.time():  # the leeway is for a token that seems to come from the future
            raise Refused("The JWT was refused: Signature has expired.")
        return claims

    async def _key(self, key_id: object, algorithm: str) -> Json:
        def find() -> Json | None:
            fitting = [k for k in self._keys if key_id in (None, k.get("kid")) and k.get("alg", algorithm) == algorithm]
            usable = len(fitting) == 1 and time.monotonic() - self._fetched < _USABLE_SECONDS
            return fitting[0] if usable else None

        asked = time.monotonic()
        stale = asked - self._fetched > _FRESH_SECONDS and asked - self._tried > _FRESH_SECONDS / 10
        if not find() or (stale and not self._fetching.locked()):
            async with self._fetching:
                if self._tried < asked:
                    await asyncio.sleep(max(self._tried + _FETCH_PAUSE - time.monotonic(), 0))
                    await self._fetch()
        if key := find():
            return key
        if self._fetched < self._tried:
            raise Refused("The issuer's keys cannot be fetched, so the JWT cannot be checked. Try again shortly.", 503)
        raise Refused("The JWT was refused: the issuer does not publish the key that signed it.")

    async def _fetch(self) -> None:
        try:
            client = await asyncio.to_thread(new_http_client)
            async with asyncio.timeout(_FETCH_SECONDS), client:
                url = self.settings.jwks_url or await self._discover(client)
                keys = (await client.get(url)).raise_for_status().json()["keys"]
            self._keys = [key for key in map(as_object, keys) if key.get("use", "sig") == "sig"]
            self._fetched = self._tried = time.monotonic()
        except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError, ValueError, LookupError, TypeError) as error:
            self._tried = time.monotonic()
            log.error('Cannot fetch the keys of %s (%r). Check "issuer" and "jwks_url".', self.settings.issuer, error)

    async def _discover(self, client: httpx2.AsyncClient) -> str:
        issuer = httpx2.URL(self.settings.issuer)
        path = issuer.path.rstrip("/")
        for place in (f"{path}/.well-known/openid-configuration", f"/.well-known/oauth-authorization-server{path}"):
            if (response := await client.get(issuer.copy_with(path=place))).is_success:
                return str(response.json()["jwks_uri"])
        raise LookupError("it publishes no metadata")


def _claim(claims: Json, name: str) -> Any:
    """By its name, which may be a URL, or else by a dotted path such as `realm_access.roles`."""
    found: Any = claims
    for step in [name] if name in claims else name.split("."):
        found = as_object(found).get(step)
    return found


def _single_name(value: Any, known: Collection[str], what: str, claim: str | None) -> str:
    values = value if isinstance(value, list) else [value]
    names = [str(v) if type(v) is int else v for v in values if type(v) is int or is_name(v)]
    if not names:
        raise Refused(f"The JWT names no {what}. Have the issuer put one in the claim `{claim}`.", 403)
    if len(names) == 1:
        return str(names[0])
    for name in known:
        if name in names:
            return name
    remedy = ', or list the one that counts under "roles"' if what == "role" else ""
    raise Refused(f"The JWT's claim `{claim}` names more than one {what}. Have the issuer give one{remedy}.", 403)
