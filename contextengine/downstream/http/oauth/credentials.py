"""One remote server's OAuth credentials, shared by every process that uses the data folder.

The `mcp` package keeps the tokens and refreshes them under a lock in its store. Beside it, each server has a small
receipt that a login rewrites: a running proxy watches that, and it pins who may be sent the client's secret.
"""

import asyncio
import json
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from ssl import SSLContext

import httpx2
from mcp.client import oauth

from contextengine.config.servers.entry import OAuthSettings, ServerEntry
from contextengine.core.files import write_private
from contextengine.core.payloads import digest, encode
from contextengine.core.protocol import IDENTITY
from contextengine.downstream.http.proxies import ProxyAwareTransport

_USER = "local"


@cache
def trusted_certificates() -> SSLContext:
    """Slow the first time, so call it off the event loop."""
    return httpx2.create_ssl_context()


def new_http_client() -> httpx2.AsyncClient:
    """A client for requests to an authorization server."""
    return httpx2.AsyncClient(transport=ProxyAwareTransport(verify=trusted_certificates()))


class Credentials:
    """The OAuth client and the tokens for one server entry."""

    def __init__(self, entry: ServerEntry, data_dir: Path) -> None:
        assert entry.url
        self.entry = entry
        self.options = entry.oauth or OAuthSettings()
        self.folder = data_dir / "oauth"
        self._url = entry.url
        # By name as well as URL, so that two entries can be two accounts on one server.
        self._account = digest([entry.id, entry.url])
        self._receipt = self.folder / f"{self._account}.json"
        self._issuer = self.options.issuer
        trusted_certificates()  # now, while this is off the event loop
        app = oauth.OAuthApp(
            IDENTITY["name"],
            store=oauth.FileOAuthStore(self.folder, encryption_key=None),
            server_settings=self._settings,
            http_client_factory=new_http_client,
            client_metadata_url=self.options.client_metadata_url,
        )
        self.auth = app.auth(self._url, user_id=_USER, account=self._account)

    @property
    def configured(self) -> bool:
        """Whether the entry brings an Authorization header of its own, which OAuth must not replace."""
        return "authorization" in map(str.lower, self.entry.headers) or bool(httpx2.URL(self._url).userinfo)

    @property
    def unattended(self) -> bool:
        return self.options.grant == "client_credentials"

    def last_login(self) -> tuple[int, int] | None:
        """A value that changes with every login."""
        try:
            status = self._receipt.stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns

    def for_request(self) -> httpx2.Auth | None:
        """None for a server that nobody has logged in to, whose calls then never open the store."""
        return self.auth if not self.configured and (self.unattended or self.last_login()) else None

    async def find_issuer(self) -> str:
        """The configured issuer, else the one first used, else the one that the server names."""
        if not await self._known_issuer():
            context = oauth.StepContext(server_url=self._url, http_client_factory=new_http_client)
            self._issuer = (await oauth.OAuthSteps().discover(context)).authorization_server.issuer
            if self.unattended:
                await self.record_login(self._issuer)
        assert self._issuer
        return self._issuer

    async def record_login(self, issuer: str) -> None:
        await asyncio.to_thread(write_private, self._receipt, encode({"issuer": issuer, "time": time.time()}))

    async def forget(self) -> bool:
        """Deletes the tokens, and returns whether the authorization server revoked them too."""
        revoked = await self.auth.delete_tokens()
        self._receipt.unlink(missing_ok=True)
        return revoked

    async def _known_issuer(self) -> str | None:
        if self._issuer is None:
            with suppress(OSError, ValueError, LookupError):
                self._issuer = json.loads(await asyncio.to_thread(self._receipt.read_bytes))["issuer"]
        return self._issuer

    async def _settings(self, _context: oauth.AuthContext) -> oauth.ServerSettings:
        options = self.options
        client = None
        if options.client_id and (issuer := await (self.find_issuer() if self.unattended else self._known_issuer())):
            client = oauth.RegisteredClient(
                issuer=issuer, client_id=options.client_id, client_secret=options.client_secret or None
            )
        return oauth.ServerSettings(
            client=client,
            issuer=options.issuer,
            grant=oauth.client_credentials if self.unattended else None,
            scopes=(options.scopes or ()) if self.unattended else options.scopes,
            redirect_uri=self._redirect_uri(),
            allow_fixed_redirect_uri=self._redirect_uri() is not None,
        )

    def _redirect_uri(self) -> str | None:
        """None leaves it to the package, which takes a free port and gives each issuer a path of its own."""
        options = self.options
        if options.redirect_uri:
            return options.redirect_uri
        if options.callback_port:
            return f"http://localhost:{options.callback_port}/callback"
        return "http://127.0.0.1:0/callback" if options.client_id else None
