"""Every server that the clients have, and what can be said about moving it without starting it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from contextengine.config.files.variables import LITERAL_DOLLAR, environment_names, map_text, needs_project
from contextengine.config.layouts import switched_off
from contextengine.config.servers.proxies import command_line, runs_the_proxy
from contextengine.config.servers.resolving import command_words
from contextengine.config.servers.spellings import approval_modes, is_disabled, respell
from contextengine.core.errors import ConfigError
from contextengine.core.payloads import Json, as_object, compact
from contextengine.setup import clients
from contextengine.setup.clients import Client, ServerList, known_projects, project_sources, read_document, user_source
from contextengine.setup.rules.model import ClientRules, Untranslatable
from contextengine.setup.rules.readers import read_rules

_CLIENT_FEATURES = {
    "headersHelper": "its login comes from a helper that the client runs",
    "http_headers_helper": "its login comes from a helper that the client runs",
    "authProviderType": "its login is tied to the client",
    "oauth_resource": "its login is tied to the client",
    "sandboxEnabled": "the client runs it in a sandbox",
    "experimental_environment": "the client runs it in another environment",
}
_DESKTOP_VARIABLES = {"HOME", "USER", "PATH", "USERPROFILE", "APPDATA", "LOCALAPPDATA", "TEMP"}


@dataclass(frozen=True)
class FoundServer:
    """One server in a client's file, with that client's rules."""

    source: ServerList
    name: str
    raw: Any
    rules: ClientRules
    obstacle: str | None = None

    def entry(self, tools: Sequence[str]) -> Json:
        """As our config would hold it. Raises Untranslatable, with the reason, if it cannot hold it."""
        if self.obstacle:
            raise Untranslatable(self.obstacle)
        client, project = self.source.client, self.source.project
        try:
            entry = with_arguments_apart(respell(self.raw, bare_variables=client is clients.GEMINI))
        except ConfigError as error:
            raise Untranslatable(str(error)) from None
        if reason := _needs_its_client(self.source, self.raw, entry):
            raise Untranslatable(reason)
        self.rules.check_obstacles(self.name, tools)
        self.rules.allowed(self.name, self.raw, tools, project)
        for effect, globs in self.rules.carry(self.name, tools, project).items():
            if carried := sorted({*entry.get(effect, ()), *globs}):
                entry[effect] = carried
        if client not in (clients.CLAUDE_CODE, clients.GEMINI) and "args" in entry:
            # These clients leave such a reference for the server to fill in, which keeps it out of `ps`.
            own = "|".join(re.escape(name) for name in entry.get("env", ()) if f"${{{name}}}" in compact(self.raw))
            entry["args"] = map_text(
                entry["args"], lambda word: re.sub(rf"\$(?=\{{(?:{own})\}})", LITERAL_DOLLAR, word)
            )
        if project:
            entry["projects"] = [str(project)]
            if "command" in entry:
                entry.setdefault("cwd", "${workspaceFolder}")
            entry.update((key, f"${{workspaceFolder}}/{entry[key]}") for key in _relative_paths(entry))
        return entry


@dataclass
class Survey:
    found: list[FoundServer] = field(default_factory=list)
    rules: dict[str, ClientRules] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)


def survey(project: Path, target: Client | None) -> Survey:
    """The target comes first, so that its servers keep their names. Only its broken file is an error."""
    result = Survey()
    for client in sorted(clients.CLIENTS, key=lambda client: 0 if client is target else 1):
        try:
            _survey_client(client, project, result)
        except (ConfigError, OSError) as error:
            if client is target:
                raise ConfigError(str(error)) from None
            result.remarks.append(f"{client.title} was passed over. {error}")
    return result


def _survey_client(client: Client, project: Path, result: Survey) -> None:
    user = user_source(client)
    document = read_document(user.file)
    projects = known_projects(client, document, project)
    rules = result.rules[client.name] = read_rules(client, projects)
    lists = {user: user.servers(document)}
    for source in clients.other_user_sources(client):
        try:
            listed = source.servers(read_document(source.file))
            lists[source] = {name: raw for name, raw in listed.items() if name not in lists[user]}
        except (ConfigError, OSError) as error:
            result.remarks.append(f"A file of {client.title} was passed over. {error}")
    for source in (source for folder in projects for source in project_sources(client, document, folder)):
        try:
            lists[source] = source.servers(read_document(source.file) if source.in_project_file else document)
        except (ConfigError, OSError) as error:
            result.remarks.append(f"A project's file was passed over. {error}")
    for source, listed in lists.items():
        servers = {name: raw for name, raw in listed.items() if not runs_the_proxy(command_line(raw))}
        if source.project not in (None, project):
            if servers and not source.in_project_file:
                result.remarks.append(f"{client.title} has more servers in a project: add --project {source.project}")
            continue
        for name, raw in servers.items():
            rivals = [
                other.project or source.project
                for other, theirs in lists.items()
                if other is not source and name in theirs and (source is user or other.project in (None, project))
            ]
            obstacle = _switched_off(document, name, raw, [source.project] if source.project else projects)
            if rivals and not obstacle:
                obstacle = f"in {rivals[0]} one server of this name overrides another, and moving either would end that"
            result.found.append(FoundServer(source, name, raw, rules, obstacle))


def _switched_off(document: Json, name: str, raw: Any, projects: Sequence[Path]) -> str | None:
    try:
        if is_disabled(raw) or switched_off(document, name):
            return "it is disabled"
    except ConfigError as error:
        return str(error)
    return next((f"it is disabled in {folder}" for folder in projects if switched_off(document, name, folder)), None)


def _needs_its_client(source: ServerList, raw: Json, entry: Json) -> str | None:
    client = source.client
    if feature := next((key for key in _CLIENT_FEATURES if raw.get(key)), None):
        return f'{_CLIENT_FEATURES[feature]} ("{feature}")'
    if as_object(entry.get("oauth")).keys() & {"clientId", "client_id"}:
        return f"its login is tied to {client.title}, by an OAuth client that is registered for it"
    if asked := re.search(r"\$\{(?:input|command|config|workspaceFolder):[^}]*\}", compact(entry)):
        return f"{client.title} fills in {asked[0]} itself; to move it, use an environment variable there"
    modes = approval_modes(raw)
    if "writes" in modes.values() or modes.get("*") == "prompt":
        return "its approval mode is for the whole server, which Codex cannot apply to a part of the proxy"
    if source.project:
        return None
    if relative := _relative_paths(entry):
        return f'its "{relative[0]}" is relative to wherever {client.title} runs; give the full path to move it'
    if client is not clients.CURSOR and needs_project(entry):
        return f"it follows the folder that is open in {client.title}, and the proxy must start with none open too"
    unreachable = set(environment_names(entry)) - _DESKTOP_VARIABLES - entry.get("env", {}).keys()
    if client is clients.CLAUDE_DESKTOP and unreachable:
        return f"it refers to the variable {min(unreachable)}, which Claude Desktop would not pass to the proxy"
    return None


def with_arguments_apart(entry: Json) -> Json:
    """So that a `command` with its arguments in it merges with the same server from another client."""
    command = entry.get("command")
    if not isinstance(command, str) or "$" in command:
        return entry
    program, *arguments = command_words(command, None)
    return {**entry, "command": program, "args": [*arguments, *entry.get("args", ())]} if arguments else entry


def _relative_paths(entry: Json) -> list[str]:
    paths = {key: str(entry[key]) for key in ("cwd", "envFile") if key in entry}
    return [key for key, path in paths.items() if not path.startswith(("$", "~")) and not Path(path).is_absolute()]
