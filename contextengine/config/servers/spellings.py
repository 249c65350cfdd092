"""Rewrites a server's entry, as any client spells it, in this project's own keys. References stay references."""

import re
from typing import Any

from contextengine.config.files.parsing import BACKSLASH_REMEDY, WrittenNumber, refuse_repeats
from contextengine.config.files.problems import folded, intended_key
from contextengine.config.files.variables import in_braces, map_text
from contextengine.config.servers.entry import ServerEntry
from contextengine.core.errors import ConfigError
from contextengine.core.payloads import Json, as_object

OWN_KEYS = (
    *(key for key in ServerEntry.model_fields if key not in ("name", "workspace", "withheld")),
    *("envFile", "clients", "projects", "workspaces"),
)
_SYNONYMS = {
    **dict.fromkeys(("type", "transportType", "transport_type"), "transport"),
    "environment": "env",
    "httpUrl": "url",
    "serverUrl": "url",
    "env_file": "envFile",
    "http_headers": "headers",
    "startup_timeout_sec": "start_timeout",
    "tool_timeout_sec": "call_timeout",
    **dict.fromkeys(("includeTools", "enabled_tools", "enabledTools"), "allow"),
    **dict.fromkeys(("excludeTools", "disabled_tools", "disabledTools"), "deny"),
}
_TRANSLATED = (
    *("disabled", "enabled", "timeout", "startup_timeout_ms", "tools", "default_tools_approval_mode", "auth"),
    *("bearer_token_env_var", "env_http_headers", "env_vars"),
)
# What clients keep in an entry for themselves, and the server does not need.
_HARMLESS = (
    *("name", "id", "title", "version", "gallery", "icon", "tags", "comment", "note", "notes", "dev", "source"),
    *("trust", "autoApprove", "alwaysAllow", "alwaysLoad", "required", "supports_parallel_tool_calls"),
    *("settings", "codemode"),
)
KNOWN_KEYS = (*OWN_KEYS, *_SYNONYMS, *_TRANSLATED, *_HARMLESS)
_LISTS = ("args", "allow", "deny", "pin", "ask", "read_only", "clients", "projects")
_APPROVAL_MODES = ("auto", "prompt", "writes", "approve")
_TRANSPORTS = {"streamablehttp": "http", "streamable": "http", "local": "stdio", "remote": None}
# "C:\temp\new" is valid JSON, for a text with a tab and a line break in it.
_MANGLED_PATH = re.compile(r"[\b\f]|^(?:--[\w-]+=)?(?:[A-Za-z]:(?:\\.*)?|\.\.?|~|\$\{[\w:]+\}|%\w+%)[\t\n\r]\w")


def is_disabled(raw: Any) -> bool:
    entry = as_object(raw)
    return _switch(entry, "disabled", default=False) or not _switch(entry, "enabled", default=True)


def unknown_keys(raw: Json) -> list[str]:
    return [key for key in raw if key not in KNOWN_KEYS and not key.startswith(("_", "$", "//"))]


def approval_modes(raw: Json) -> dict[str, str]:
    """Codex's, by tool. The whole server's is under `*`."""
    given = {tool: as_object(rule).get("approval_mode") for tool, rule in as_object(raw.get("tools")).items()}
    given["*"] = raw.get("default_tools_approval_mode")
    modes = {tool: folded(str(mode)) for tool, mode in given.items() if mode is not None}
    if set(modes.values()) - set(_APPROVAL_MODES):
        raise ConfigError(f"an approval mode must be one of {', '.join(_APPROVAL_MODES)}")
    return modes


def respell(raw: Any, *, bare_variables: bool = False) -> Json:
    """The entry in our own keys, so that equivalent entries are equal. `bare_variables` allows Gemini's `$NAME`."""
    refuse_repeats(raw)
    if not isinstance(raw, dict):
        raise ConfigError('the entry must be an object such as {"command": "uvx", "args": ["mcp-server-git"]}')
    for key in unknown_keys(raw):
        if close := intended_key(key, (*OWN_KEYS, *_SYNONYMS, *_TRANSLATED)):
            raise ConfigError(f'"{key}" is not known; did you mean "{close}"?')
    entry = _renamed(raw)
    _add_environment(raw, entry)
    _add_tool_rules(raw, entry)
    _add_timeouts(raw, entry)
    _add_login(raw, entry)
    _settle_transport(raw, entry)
    _refuse_mangled_paths(entry)
    kept = {key: entry[key] for key in OWN_KEYS if key in entry and not _is_empty(key, entry[key])}
    return dict(map_text(kept, lambda text: in_braces(text, bare_anywhere=bare_variables)))


def workspace_versions(raw: Any) -> dict[str, Json]:
    """What each workspace changes in the entry, as written."""
    versions = as_object(raw).get("workspaces") or {}
    if not isinstance(versions, dict) or not all(isinstance(changes, dict) for changes in versions.values()):
        raise ConfigError('"workspaces" must be an object such as {"acme": {"env": {"TOKEN": "${ACME_TOKEN}"}}}')
    if "*" in versions:
        raise ConfigError('"workspaces" takes exact names; the entry itself is for every other workspace')
    refuse_repeats(versions)
    return versions


def overlaid(raw: Json, changes: Json) -> Json:
    """`env` and `headers` are merged name by name. Any other key is replaced."""
    refuse_repeats(raw)
    replaced = {_SYNONYMS.get(key, key) for key in changes}
    if replaced & {"disabled", "enabled"}:
        replaced |= {"disabled", "enabled"}
    entry = {key: value for key, value in raw.items() if _SYNONYMS.get(key, key) not in replaced} | changes
    shared, own = _renamed(raw), _renamed(changes)
    for key, same in (("env", str), ("headers", str.lower)):
        if key in own:
            taken = set(map(same, own[key]))
            entry = {written: value for written, value in entry.items() if _SYNONYMS.get(written, written) != key}
            entry[key] = {name: value for name, value in shared.get(key, {}).items() if same(name) not in taken}
            entry[key] |= own[key]
    return entry


def _flattened(raw: Json) -> Json:
    """Zed's older entries have `"command": {"path", "args", "env"}`."""
    command = as_object(raw.get("command"))
    if "path" not in command:
        return raw
    return {**raw, "command": command["path"], **{key: command[key] for key in ("args", "env") if command.get(key)}}


def _renamed(raw: Json) -> Json:
    entry: Json = {}
    given_as: dict[str, str] = {}
    for written, value in _flattened(raw).items():
        key = _SYNONYMS.get(written, written)
        if key not in OWN_KEYS or value is None or (value == "" and key in ("command", "url", "cwd", "envFile")):
            continue
        if key in _LISTS:
            value = _texts(written, value)
        elif key in ("env", "headers"):
            value = _named_texts(written, value)
        elif key == "transport" and isinstance(value, str):
            value = _TRANSPORTS.get(folded(value), folded(value)) or None
        elif key == "protocol" and value == "legacy":  # opencode's
            value = "handshake"
        elif key in ("command", "url") and isinstance(value, str):
            value = value.strip()
        if key == "deny":
            value = [*entry.get(key, []), *value]
        elif key in entry and entry[key] != value:
            raise ConfigError(f'"{given_as[key]}" and "{written}" mean the same but differ; keep one')
        entry[key], given_as[key] = value, written
    if isinstance(entry.get("command"), list) and (words := _texts("command", entry["command"])):
        entry.update(command=words[0], args=[*words[1:], *entry.get("args", [])])
    return entry


def _add_environment(raw: Json, entry: Json) -> None:
    """Codex names variables in keys of their own."""
    forwarded = raw.get("env_vars") or []
    names = [as_object(item).get("name", item) for item in forwarded] if isinstance(forwarded, list) else forwarded
    entry["env"] = {**{name: f"${{{name}:-}}" for name in _texts("env_vars", names)}, **entry.get("env", {})}
    headers = entry.setdefault("headers", {})
    for header, name in _named_texts("env_http_headers", raw.get("env_http_headers") or {}).items():
        headers[header] = f"${{{name}}}"
    if variable := raw.get("bearer_token_env_var"):
        if not re.fullmatch(r"[A-Za-z_]\w*", str(variable)):
            raise ConfigError('"bearer_token_env_var" takes the name of a variable, not the token')
        headers["Authorization"] = f"Bearer ${{{variable}}}"


def _add_tool_rules(raw: Json, entry: Json) -> None:
    tools = raw.get("tools")
    if isinstance(tools, (list, str)) and tools not in ("*", ["*"]) and "allow" not in entry:
        entry["allow"] = _texts("tools", tools)
    modes = approval_modes(raw)
    entry["ask"] = [*entry.get("ask", []), *(tool for tool, mode in modes.items() if mode == "prompt")]
    turned_off = [tool for tool, rule in as_object(tools).items() if is_disabled(rule)]
    entry["deny"] = [*entry.get("deny", []), *turned_off]
    if raw.get("alwaysLoad") is True:  # Claude Code's
        entry.setdefault("pin", ["*"])


def _add_timeouts(raw: Json, entry: Json) -> None:
    if isinstance(phases := raw.get("timeout"), dict):  # opencode's
        raw = {"timeout": phases.get("execution", phases.get("request")), "startup_timeout_ms": phases.get("startup")}
    for written, key in (("timeout", "call_timeout"), ("startup_timeout_ms", "start_timeout")):
        if not (value := raw.get(written)):
            continue
        if not re.fullmatch(r"\d+(\.\d*)?", str(value)):
            raise ConfigError(f'"{written}" must be a number of milliseconds')
        in_seconds = written == "timeout" and float(value) < 1000  # no call is meant to get under a second
        entry.setdefault(key, float(value) / (1 if in_seconds else 1000))


def _add_login(raw: Json, entry: Json) -> None:
    if isinstance(raw.get("auth"), dict):  # Cursor's, with CLIENT_ID and CLIENT_SECRET
        entry.setdefault("oauth", {key.lower(): value for key, value in raw["auth"].items()})


def _settle_transport(raw: Json, entry: Json) -> None:
    if raw.get("httpUrl"):
        entry["transport"] = "http"
    if entry.get("transport") == "stdio" and "url" not in entry:
        del entry["transport"]


def _refuse_mangled_paths(entry: Json) -> None:
    paths = {key: str(entry.get(key, "")) for key in ("command", "cwd", "envFile")}
    texts = {"args": entry.get("args", []), "env": entry["env"].values()}
    mangled = [key for key, path in paths.items() if re.search(r"[\b\f\t\n\r]", path)]
    mangled += [key for key, values in texts.items() if any(map(_MANGLED_PATH.search, values))]
    if mangled:
        raise ConfigError(f'in "{mangled[0]}" a single backslash was read as a control character. {BACKSLASH_REMEDY}')


def _is_empty(key: str, value: Any) -> bool:
    return value is None or (value in ([], {}) and key not in ("allow", "clients", "projects", "oauth"))


def _switch(entry: Json, key: str, *, default: bool) -> bool:
    refuse_repeats(entry.get(key), key)
    word = str(default if entry.get(key) is None else entry[key]).strip().lower()
    if word not in ("true", "1", "yes", "false", "0", "no"):
        raise ConfigError(f'"{key}" must be true or false')
    return word in ("true", "1", "yes")


def _texts(key: str, value: Any) -> list[str]:
    if isinstance(value, str) and (key == "projects" or not re.search(r"[\s,]", value)):
        value = [value] if value else []
    if not isinstance(value, list):
        raise ConfigError(f'"{key}" must be a list with each item in its own quotes, such as ["one", "two"]')
    texts = [_text(key, item) for item in value]
    if key not in ("args", "command", "projects"):
        texts = [text.strip() for text in texts]
        if any("," in text for text in texts):
            raise ConfigError(f'"{key}" has an item with a comma; give each name its own quotes: ["one", "two"]')
    return texts


def _named_texts(key: str, value: Any) -> dict[str, str]:
    if not isinstance(value, dict) and value != []:
        raise ConfigError(f'"{key}" must be an object such as {{"NAME": "value"}}')
    return {name: _text(f"{key}.{name}", item) for name, item in dict(value).items() if item is not None}


def _text(place: str, value: Any) -> str:
    if isinstance(value, WrittenNumber):
        return value.text
    if not isinstance(value, (str, int, float)):
        raise ConfigError(f'"{place}" takes only text, numbers, true and false; put the value in quotes')
    return str(value).lower() if isinstance(value, bool) else str(value)
