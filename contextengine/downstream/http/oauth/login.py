"""Logging in and out. Only the `login` command comes here, so a proxy can never open a browser."""

import threading
import webbrowser
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import httpx2
from mcp.client import oauth

from contextengine.config.servers.entry import ServerEntry
from contextengine.core.errors import ConfigError, LoginRequired
from contextengine.core.redaction import redact
from contextengine.downstream.http.oauth.credentials import Credentials
from contextengine.downstream.http.oauth.gate import explain

_WAIT_SECONDS = 600


@dataclass(frozen=True)
class Terminal:
    say: Callable[[str], None]
    read_line: Callable[[], Awaitable[str]]
    """Gives "" at the end of input."""
    has_browser: bool


async def log_in(entry: ServerEntry, data_dir: Path, terminal: Terminal, scopes: Sequence[str] = ()) -> None:
    with _explained(entry, data_dir, "log in to") as credentials:
        if credentials.configured:
            raise ConfigError(
                f"`{entry.name}` has an Authorization header of its own in the config file. Remove that to log in."
            )
        if credentials.unattended or credentials.options.client_id:
            await credentials.find_issuer()
        if credentials.unattended:
            await credentials.auth.refresh()
        else:
            await oauth.authorize_in_browser(
                credentials.auth,
                _scope_challenge(scopes, credentials.auth.server_url),
                open_url=partial(_prompt_for_login, terminal),
                timeout=_WAIT_SECONDS,
            )
        tokens = await credentials.auth.get_tokens()
        assert tokens
        await credentials.record_login(tokens.authorization_server.issuer)


async def log_out(entry: ServerEntry, data_dir: Path) -> str:
    """Logs out, and returns a sentence on what became of the tokens."""
    with _explained(entry, data_dir, "log out of") as credentials:
        if not credentials.last_login():
            return "There was no login."
        if await credentials.forget():
            return "Its tokens are deleted and revoked."
        return "Its tokens are deleted here, but the server did not revoke them."


@contextmanager
def _explained(entry: ServerEntry, data_dir: Path, action: str) -> Iterator[Credentials]:
    try:
        credentials = Credentials(entry, data_dir)
    except oauth.OAuthError:
        raise ConfigError(f'The "url" of `{entry.name}` is not valid. Fix it in the config file.') from None
    try:
        yield credentials
    except oauth.OAuthError as error:
        cause = redact(explain(error, credentials), entry.secrets)
        raise LoginRequired(f"Could not {action} `{entry.name}`: {cause}.") from None


def _scope_challenge(scopes: Sequence[str], url: str) -> oauth.Challenge | None:
    """A made-up challenge for these scopes, so that they are added to those already granted."""
    wanted = {"error": "insufficient_scope", "scope": " ".join(scopes)}
    return oauth.Challenge(server_url=url, params=wanted) if scopes else None


async def _prompt_for_login(terminal: Terminal, start_url: str) -> None:
    """Runs until the package's listener, which is at `start_url`, gets the redirect from a browser or from here."""
    async with httpx2.AsyncClient(trust_env=False, timeout=None) as listener:
        address = (await listener.get(start_url)).headers["location"]
        terminal.say(f"To log in, open this address in a browser:\n\n{address}\n")
        terminal.say("A browser on another machine ends on a page that does not load. Paste that page's address here:")
        if terminal.has_browser:  # some browsers block until they are closed
            threading.Thread(target=webbrowser.open, args=[start_url], daemon=True).start()
        while line := await terminal.read_line():
            if line.strip() and not await _forward_redirect(listener, start_url, line):
                terminal.say("That address does not belong to this login. Paste the whole of it, with code and state:")


async def _forward_redirect(listener: httpx2.AsyncClient, start_url: str, line: str) -> bool:
    """Only the path and query are used, so nothing is sent to a host that the pasted text names."""
    text = line.strip().strip("'\"<>")
    try:
        pasted = urlsplit(text if "://" in text.partition("?")[0] else f"//{text}")
        target = httpx2.URL(start_url).copy_with(path=pasted.path, query=pasted.query.encode())
    except (ValueError, httpx2.InvalidURL):
        return False
    return (await listener.get(target)).is_success
