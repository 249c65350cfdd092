"""Turns refused credentials into advice, and keeps a refused server from being asked again to no purpose."""

import math
import time
from pathlib import Path

from mcp.client import oauth

from contextengine.core.redaction import names_a_secret
from contextengine.downstream.oauth.advice import explain, login_command
from contextengine.downstream.oauth.credentials import Credentials
from contextengine.downstream.refusals import Declined, LoginNeeded
from contextengine.downstream.wire import Unauthorized, WireError

_CONFIGURED_HOLD_SECONDS = 60.0  # no login will lift these refusals, and the fault may be the server's

# By data folder and entry, since a refusal outlives the link that met it: its words, the login it judged, its end.
_refusals: dict[tuple[Path, str], tuple[str, object, float]] = {}


class LoginGate:
    """Made anew for each request."""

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

    def unauthorized(self, seconds: float | None = None) -> Unauthorized:
        credentials = self.credentials
        if credentials.configured:
            advice = 'refused its configured Authorization header (HTTP 401). Fix it under "headers" in the config file'
            return self._hold(advice, _CONFIGURED_HOLD_SECONDS)
        advice = f"needs a login. Ask the user to run `{self._command()}`"
        if keys := [name for name in credentials.entry.headers if names_a_secret(name)]:
            return self._hold(f"{advice}, or to fix its {keys[0]} header", _CONFIGURED_HOLD_SECONDS)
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
        return self._hold(message, error.retry_after or _CONFIGURED_HOLD_SECONDS)

    def _hold(self, message: str, seconds: float) -> Unauthorized:
        _refusals[self._key] = (message, self._login, time.monotonic() + seconds)
        return self._refusal(message)

    def _refusal(self, message: str) -> Unauthorized:
        return LoginNeeded(message, lambda: self.credentials.last_login() != self._login)

    def _command(self, *scopes: str) -> str:
        return login_command(self.credentials.entry, *self._places, scopes)
