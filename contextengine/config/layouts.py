"""Finds the servers and the settings in a config file, and explains keys that are in the wrong place."""

from pathlib import Path
from typing import Any

from contextengine.config.files.parsing import REPEATED
from contextengine.config.files.problems import intended_key
from contextengine.config.settings import Settings
from contextengine.core.errors import ConfigError
from contextengine.core.payloads import Json, as_object

Place = tuple[str, ...]
"""The keys that lead from the top of a document to a value."""

SETTINGS_KEY = "contextengine"
SERVER_KEYS = ("mcpServers", "servers", "mcp_servers", "context_servers")
ELSEWHERE = {
    **dict.fromkeys(("allow", "deny", "pin", "ask", "read_only"), "in the entry of the server that it is for"),
    **dict.fromkeys(SERVER_KEYS, "at the top of the file"),
}
_CLIENTS_OWN_KEYS = {"model"}  # Codex and Gemini CLI have it at the top of their files
_PROJECT_FOLDERS = (".vscode", ".cursor", ".gemini", ".codex", ".zed", ".opencode", ".devin")


def value_at(document: Any, place: Place) -> Any:
    for key in place:
        document = as_object(document).get(key)
    return document


def section(document: Json, place: Place, path: Path) -> Json:
    found, name = value_at(document, place), ".".join(place)
    if found is REPEATED:
        raise ConfigError(f'{path}: "{name}" is given twice. Merge the two into one.')
    if found is not None and not isinstance(found, dict):
        raise ConfigError(f'{path}: "{name}" must be an object, in braces.')
    return found or {}


def server_entries(document: Json, path: Path, project: Path | None) -> dict[str, tuple[Place, Any]]:
    """Each server's place and raw entry, by name."""
    entries: dict[str, tuple[Place, Any]] = {}
    for place in [*((key,) for key in SERVER_KEYS), ("mcp", "servers")]:
        for name, raw in section(document, place, path).items():
            entries[name] = (place, REPEATED if name in entries and entries[name][1] != raw else raw)
    for name, raw in _opencode_entries(document).items():
        entries[name] = (("mcp",), REPEATED if name in entries and entries[name][1] != raw else raw)
    for folder in as_object(document.get("projects")):  # Claude Code's, which win over the user's
        if is_within(project, folder):
            place = ("projects", folder, "mcpServers")
            entries.update((name, (place, raw)) for name, raw in section(document, place, path).items())
    return entries


def _opencode_entries(document: Json) -> Json:
    """Its first version has them directly under `mcp`, where other clients keep lists and options."""
    members = as_object(document.get("mcp")).items()
    return {
        name: raw
        for name, raw in members
        if name != "servers" and (raw is REPEATED or as_object(raw).keys() & {"type", "command", "url", "enabled"})
    }


def switched_off(document: Json, name: str, project: Path | None = None) -> bool:
    """By the lists that Gemini CLI and Claude Code keep outside the entry."""
    allowed, excluded = value_at(document, ("mcp", "allowed")), value_at(document, ("mcp", "excluded"))
    projects = as_object(document.get("projects")).items()
    lists = [excluded, *(as_object(its).get("disabledMcpServers") for at, its in projects if is_within(project, at))]
    if isinstance(allowed, list) and allowed and name not in allowed:
        return True
    return any(isinstance(names, list) and name in names for names in lists)


def is_within(project: Path | None, folder: str | Path) -> bool:
    return project is not None and project.resolve().is_relative_to(Path(folder).resolve())


def project_of(path: Path) -> Path | None:
    """The project that a client's file belongs to, if it is not the user's own."""
    if path.name == ".mcp.json":
        return path.parent
    return path.parent.parent if path.parent.name in _PROJECT_FOLDERS and path.parent.parent != Path.home() else None


def check_layout(document: Json, path: Path) -> list[str]:
    """Raises for what is surely a mistake. Returns remarks on what may be a client's own key."""
    ours = (*SERVER_KEYS, SETTINGS_KEY)
    others = [key for key in document if key not in (*ours, "inputs") and not key.startswith(("_", "$", "//"))]
    homes = {**ELSEWHERE, **dict.fromkeys(Settings.model_fields.keys() - _CLIENTS_OWN_KEYS, f'under "{SETTINGS_KEY}"')}
    has_servers = any(key in document for key in SERVER_KEYS) or bool(server_entries(document, path, None))
    if document.get("mcp") is REPEATED:
        section(document, ("mcp",), path)
    for key in others:
        close = intended_key(key, ours) if isinstance(document[key], dict) and key != "agent_servers" else None  # Zed's
        if close and (close == SETTINGS_KEY or not has_servers or _holds_servers(document[key])):
            raise ConfigError(f'{path}: "{key}" is not known; did you mean "{close}"?')
        if not has_servers and _holds_servers({key: document[key]}) and key not in ("statusLine", "telemetry"):
            raise ConfigError(f'{path}: "{key}" looks like a server. Put it inside "mcpServers": {{...}}.')
    for key in SERVER_KEYS:
        inner = as_object(value_at(document, (key, SETTINGS_KEY)))
        if inner.keys() & Settings.model_fields.keys() and not _holds_servers({SETTINGS_KEY: inner}):
            raise ConfigError(f'{path}: "{SETTINGS_KEY}" belongs beside "{key}", not inside it.')
    remarks = [f'{path}: "{key}" belongs {homes[key]}.' for key in others if key in homes]
    if remarks and (len(remarks) == len(others) or SETTINGS_KEY in document):
        raise ConfigError(remarks[0])
    return remarks


def _holds_servers(members: Json) -> bool:
    return any(as_object(raw).keys() & {"command", "url", "httpUrl", "serverUrl"} for raw in members.values())
