"""Turns refused credentials into advice, and keeps a refused server from being asked again to no purpose."""

import math
import re
import time
from collections.abc import Sequence
from pathlib import Path

import httpx2
from mcp.client import oauth

from contextengine.config.paths import default_config_file, default_data_dir
from contextengine.config.servers.entry import ServerEntry
from contextengine.core.advice import pasteable
from contextengine.core.redaction import names_a_secret, redact
from contextengine.downstream.http.oauth.credentials import Credentials
from contextengine.downstream.wire import Declined, LoginNeeded, WireError

_SCOPE = re.compile(r"\w[\w.:/-]{0,199}", re.ASCII)  # a server chooses these, and they go into a command
_API_ADVICE = re.compile(r"\. [^.]*(?:ServerSettings|resource=).*", re.DOTALL)
_CHANGED_ISSUER = 'If its authorization server has moved, name the new one as "issuer" under "oauth"'
_REMEDIES = {
    "insecure_server_url": "Use an https:// URL",
    "issuer_not_listed": _CHANGED_ISSUER,
    "client_issuer_mismatch": _CHANGED_ISSUER,
    "metadata_not_found": 'If it takes an API key rather than OAuth, put that under "headers"',
    "port_unavailable": 'Close the program that has this port, or change "callback_port" under "oauth"',
    "invalid_client": 'Check "client_id" and "client_secret" under "oauth"',
    "unauthorized_client": 'Check "client_id" and "grant" under "oauth"',
    "invalid_scope": 'Check "scopes" under "oauth"',
    "insufficient_scope": 'Check "scopes" under "oauth"',
}
_STATIC_CREDENTIALS_HOLD_SECONDS = 60.0  # no login will lift these refusals, and the fault may be the server's

# The message, the login that was refused, and the expiry. Kept by data folder and entry, to outlive the session.
_refusals: dict[tuple[Path, str], tuple[str, object, float]] = {}


def login_command(entry: ServerEntry, config_file: Path | None, data_dir: Path, scopes: Sequence[str] = ()) -> str:
    options = [word for scope in scopes[:20] if _SCOPE.fullmatch(scope) for word in ("--scope", scope)]
    name = entry.name
    if entry.workspace:
        options += ["--workspace", entry.workspace]
    if config_file and config_file != default_config_file():
        options += ["--config", str(config_file)]
    if data_dir != default_data_dir():
        options += ["--data-dir", str(data_dir)]
    words = ["contextengine", "login", *([*options, "--", name] if name.startswith("-") else [name, *options])]
    return pasteable(words)


def explain(error: oauth.OAuthError, credentials: Credentials) -> str:
    """The package's message, with a remedy in terms of the config file in place of one in terms of its API."""
    if isinstance(error, oauth.PreRegistrationRequiredError):
        return (
            f"{error.issuer} takes only clients that are registered with it. Register one whose redirect URI is "
            'http://localhost:8765/callback, and add "oauth": {"client_id": "ITS_ID", "callback_port": 8765} '
            "to the server's entry. If it takes client ID metadata documents, "
            'give "client_metadata_url" in place of "client_id"'
        )
    if error.reason.startswith("store"):
        return f"The token file cannot be used. Check that {credentials.folder} is writable, or delete it and log in"
    if isinstance(error.__cause__, httpx2.ProxyError):
        return f"{error} {error.__cause__}"
    cause = _API_ADVICE.sub("", str(error))
    if error.description:
        cause += f" ({redact(error.description[:2000], credentials.entry.secrets)[:200]})"
    remedy = _REMEDIES.get(error.error_code or "") or _REMEDIES.get(error.reason)
    if remedy is None and isinstance(error, oauth.OAuthUnavailableError):
        remedy = "Try again later"
    return f"{cause}. {remedy}" if remedy else cause


class LoginGate:
    """Turns a 401 or 403 into advice, and repeats an earlier refusal until there is a new login."""

    def __init__(self, credentials: Credentials, config_file: Path | None, data_dir: Path) -> None:
        self.credentials = credentials
        self._places = (config_file, data_dir)
        self._key = (data_dir, credentials.entry.key)
        # Read before the request, so that a login which overtakes a refusal still lifts it.
        self._login = credentials.last_login()

    def check(self) -> None:
        """Raises the last refusal again, for as long as the server would only repeat it."""
        message, login, until = _refusals.get(self._key, ("", None, 0.0))
        if login == self._login and time.monotonic() < until:
            raise self._refusal(message)

    def unauthorized(self, seconds: float | None = None) -> LoginNeeded:
        credentials = self.credentials
        if credentials.configured:
            advice = 'refused its configured Authorization header (HTTP 401). Fix it under "headers" in the config file'
            return self._hold(advice, _STATIC_CREDENTIALS_HOLD_SECONDS)
        advice = f"needs a login. Ask the user to run `{self._command()}`"
        if keys := [name for name in credentials.entry.headers if names_a_secret(name)]:
            return self._hold(f"{advice}, or to fix its {keys[0]} header", _STATIC_CREDENTIALS_HOLD_SECONDS)
        return self._hold(advice, seconds or math.inf)

    def forbidden(self, answer: str) -> Declined:
        if self.credentials.configured:
            return Declined(f"{answer}. Its configured Authorization header does not allow this; fix the header")
        if self.credentials.for_request():
            return Declined(f"{answer}. The account that is logged in may not do this")
        return Declined(f"{answer}. If it wants a login, ask the user to run `{self._command()}`")

    def failed(self, error: oauth.OAuthError) -> WireError:
        if isinstance(error, oauth.AuthorizationRequiredError):
            if error.reason != "insufficient_scope":
                return self.unauthorized(error.retry_after)
            command = self._command(*(error.challenge.scopes if error.challenge else ()))
            return Declined(f"wants more permissions for this call (HTTP 403). Ask the user to run `{command}`")
        message = f"could not be authorized: {explain(error, self.credentials)}"
        if isinstance(error, oauth.OAuthUnavailableError) or error.error_code == "insufficient_scope":
            return Declined(message)
        return self._hold(message, error.retry_after or _STATIC_CREDENTIALS_HOLD_SECONDS)

    def _hold(self, message: str, seconds: float) -> LoginNeeded:
        _refusals[self._key] = (message, self._login, time.monotonic() + seconds)
        return self._refusal(message)

    def _refusal(self, message: str) -> LoginNeeded:
        return LoginNeeded(message, lambda: self.credentials.last_login() != self._login)

    def _command(self, *scopes: str) -> str:
        return login_command(self.credentials.entry, *self._places, scopes)
