"""Writes an entry of our config as a client spells it, so that `init --undo` can hand the server over."""

import re

from contextengine.config.files.variables import environment_names, expand_home, map_text
from contextengine.core.payloads import Json, compact
from contextengine.setup.clients import CLAUDE_CODE, CLAUDE_DESKTOP, CODEX, GEMINI, VSCODE, WINDSURF, Client
from contextengine.setup.rules.model import Untranslatable

_LOCAL_KEYS = ("command", "args", "env", "cwd")
# Without one of these, the client would run another server than the proxy did, or run it with fewer limits.
_NOT_CARRIED = ("allow", "deny", "ask", "envFile", "oauth", "workspaces")
_VARIABLE = re.compile(r"\$\{(\w+)\}")


def client_entry(client: Client, entry: Json) -> Json:
    """Raises Untranslatable, with the reason, if the client could not run it as the proxy does."""
    if key := next((key for key in _NOT_CARRIED if key in entry), None):
        raise Untranslatable(f'its "{key}" would be lost')
    written = _remote(client, entry) if "url" in entry else _local(client, entry)
    if client is CODEX:
        written = _with_variables_by_name(written)
    names = environment_names(written) if client not in (CODEX, CLAUDE_DESKTOP) else []
    for reference in re.findall(r"\$\{[^}]*\}", compact(written)):
        if reference[2:-1] not in names:
            raise Untranslatable(f"{client.title} may not fill in {reference}")
    if client in (CLAUDE_CODE, GEMINI):
        return written
    return dict(map_text(written, lambda text: _VARIABLE.sub(r"${env:\1}", text)))


def _local(client: Client, entry: Json) -> Json:
    if "cwd" in entry and client not in (CODEX, GEMINI, VSCODE):
        raise Untranslatable('its "cwd" would be lost')
    written = {key: map_text(entry[key], expand_home) for key in _LOCAL_KEYS if key in entry}
    return {"type": "stdio", **written} if client in (CLAUDE_CODE, VSCODE) else written


def _remote(client: Client, entry: Json) -> Json:
    transport = entry.get("transport") or ("sse" if re.search(r"/sse/?($|\?)", entry["url"]) else "http")
    if client is CLAUDE_DESKTOP or (client is CODEX and transport == "sse"):
        raise Untranslatable(f"{client.title}'s file takes no remote server of this kind")
    written: Json = {"type": transport} if client in (CLAUDE_CODE, VSCODE) else {}
    if client is GEMINI and transport == "http":
        written["httpUrl"] = entry["url"]
    else:
        written["serverUrl" if client is WINDSURF else "url"] = entry["url"]
    if "headers" in entry:
        written["http_headers" if client is CODEX else "headers"] = entry["headers"]
    return written


def _with_variables_by_name(entry: Json) -> Json:
    """Codex fills in no reference. It has keys that name the variables to pass on."""
    written = {key: value for key, value in entry.items() if key not in ("env", "http_headers")}
    for name, value in entry.get("env", {}).items():
        if value == f"${{{name}}}":
            written.setdefault("env_vars", []).append(name)
        else:
            written.setdefault("env", {})[name] = value
    for name, value in entry.get("http_headers", {}).items():
        if variable := _VARIABLE.fullmatch(value):
            written.setdefault("env_http_headers", {})[name] = variable[1]
        elif name.lower() == "authorization" and (token := _VARIABLE.fullmatch(value.removeprefix("Bearer "))):
            written["bearer_token_env_var"] = token[1]
        else:
            written.setdefault("http_headers", {})[name] = value
    return written
