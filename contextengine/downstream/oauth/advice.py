"""What to tell the user when credentials are missing or refused."""

import re
from collections.abc import Sequence
from pathlib import Path

from mcp.client import oauth

from contextengine.config.paths import default_config_file, default_data_dir
from contextengine.config.servers.entry import ServerEntry
from contextengine.core.advice import pasteable
from contextengine.core.redaction import redact
from contextengine.downstream.oauth.credentials import Credentials

_SCOPE = re.compile(r"\w[\w.:/-]{0,199}", re.ASCII)  # a server chooses these, and they go into a command
_FOR_PROGRAMMERS = re.compile(r"\. [^.]*(?:ServerSettings|resource=).*", re.DOTALL)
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
            "to the server's entry"
        )
    if error.reason.startswith("store"):
        return f"The token file cannot be used. Check that {credentials.folder} is writable, or delete it and log in"
    cause = _FOR_PROGRAMMERS.sub("", str(error))
    if error.description:
        cause += f" ({redact(error.description[:2000], credentials.entry.secrets)[:200]})"
    remedy = _REMEDIES.get(error.error_code or "") or _REMEDIES.get(error.reason)
    if remedy is None and isinstance(error, oauth.OAuthUnavailableError):
        remedy = "Try again later"
    return f"{cause}. {remedy}" if remedy else cause
