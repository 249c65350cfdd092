"""Reads each client's permission rules and hooks from the files that it keeps them in."""

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

from contextengine.config.clients import LONG_NAME
from contextengine.config.files.parsing import read_text
from contextengine.config.layouts import is_within, value_at
from contextengine.core.errors import ConfigError
from contextengine.core.payloads import Json, as_object, compact
from contextengine.setup import clients
from contextengine.setup.clients import Client, path_from_env, read_document, system_folder
from contextengine.setup.rules.gemini import read_gemini_rules
from contextengine.setup.rules.model import (
    AllowList,
    AllowRule,
    ClientRules,
    Effect,
    Obstacle,
    ToolRule,
    as_list,
    client_spelling,
    literal,
    qualified_globs,
    qualified_or_bare,
    settings_documents,
)

_EFFECTS: tuple[Effect, ...] = ("deny", "ask")
_CLAUDE_TOOL_LISTS = {"agent": "agents/**/*.md", "command": "commands/**/*.md", "skill": "skills/*/SKILL.md"}


def read_rules(client: Client, projects: Sequence[Path]) -> ClientRules:
    rules = ClientRules(client.profile.registered_as)
    try:
        if reader := _READERS.get(client.name):
            reader(rules, [project for project in projects if project.resolve() != Path.home().resolve()])
    except (ConfigError, OSError) as error:
        rules.unreadable = f"the client's rules cannot be read: {error}"
        rules.block_all(rules.unreadable)
    return rules


def _claude_code(rules: ClientRules, projects: Sequence[Path]) -> None:
    home = path_from_env("CLAUDE_CONFIG_DIR", Path.home() / ".claude")
    managed = system_folder("claude-code", "ClaudeCode", "PROGRAMFILES")
    if (managed / "managed-mcp.json").exists():
        rules.refuses_proxy = f"{managed / 'managed-mcp.json'} decides which servers Claude Code loads"
    own = [home / "settings.json", home / "settings.local.json"]
    shared = [*own, *managed.glob("managed-settings.json"), *managed.glob("*.d/*.json")]
    documents = list(settings_documents(shared, projects, ".claude/settings.json", ".claude/settings.local.json"))
    recorded = as_object(read_document(clients.CLAUDE_CODE.user_file).get("projects"))
    trusted = [folder for folder, its in recorded.items() if as_object(its).get("hasTrustDialogAccepted")]
    only_managed = any(settings.get("allowManagedPermissionRulesOnly") is True for _, settings, _ in documents)
    texts = [compact(as_object(its).get("disabledMcpServers")) for its in recorded.values()]
    for file, settings, project in documents:
        _claude_settings(rules, file, settings, project)
        texts.append(compact(settings))
        if project and file.name == "settings.json" and not any(is_within(project, folder) for folder in trusted):
            continue  # Claude Code does not let a stranger's repository allow anything
        home_file = file if file in own else own[0]
        private = project / ".claude/settings.local.json" if project else home_file
        target = AllowList(private, ("permissions", "allow"), _claude_names, takes_globs=True, spelling=client_spelling)
        for pattern in as_list(value_at(settings, target.place)):
            globs = partial(_claude_allows, str(pattern))
            rules.allows.append(AllowRule(globs, file, None if only_managed else target, project))
    for folder in (home, *(project / ".claude" for project in projects)):
        for kind, pattern in _CLAUDE_TOOL_LISTS.items():
            for file in sorted(folder.glob(pattern)):
                heading = read_text(file).partition("\n---")[0]
                texts.append(heading)
                rules.obstacles.append(Obstacle(partial(_named_in, heading), f"the {kind} {file} names its tools"))
    if any(f"mcp__{LONG_NAME}" in text or f'"{LONG_NAME}"' in text for text in texts):
        rules.proxy_name = LONG_NAME  # the user's rules about the proxy have to go on holding


def _claude_settings(rules: ClientRules, file: Path, settings: Json, project: Path | None) -> None:
    permissions = as_object(settings.get("permissions"))
    for effect in _EFFECTS:
        for pattern in as_list(permissions.get(effect)):
            rules.tools.append(ToolRule(effect, partial(qualified_globs, str(pattern), "mcp__", "__"), file, project))
    if permissions.get("defaultMode") == "bypassPermissions":
        rules.skips_approval = f"{file} lets the proxy's tools run unasked"
    allowed = settings.get("allowedMcpServers")
    if isinstance(allowed, list):
        if {"serverName": LONG_NAME} not in allowed:
            rules.refuses_proxy = f'"allowedMcpServers" in {file} does not name "{LONG_NAME}"'
        rules.block_all(f'"allowedMcpServers" in {file} would not see a server behind the proxy')
    denied = [as_object(item).get("serverName") for item in as_list(settings.get("deniedMcpServers"))]
    rules.block(denied, f"it is denied in {file}")
    if None in denied:
        rules.block_all(f'"deniedMcpServers" in {file} would not see a server behind the proxy')
    rules.block(as_list(settings.get("disabledMcpjsonServers")), f"it is turned off in {file}")
    rules.add_hooks(settings, file, "mcp__", "__")


def _claude_allows(pattern: str, server: str, _tools: Sequence[str]) -> list[str]:
    """Claude Code skips an allow rule that has a wildcard in the server's name, or parentheses."""
    own = f"mcp__{client_spelling(server)}"
    if pattern == own:
        return ["*"]
    glob = pattern.removeprefix(f"{own}__")
    return [literal(glob, "?[")] if glob not in (pattern, "") and "(" not in glob else []


def _claude_names(proxy: str, names: Sequence[str]) -> list[Any]:
    return [f"mcp__{client_spelling(proxy)}__{name.replace('.', '_')}" for name in names]


def _cursor(rules: ClientRules, projects: Sequence[Path]) -> None:
    shared = [Path.home() / ".cursor" / name for name in ("cli-config.json", "permissions.json", "hooks.json")]
    local = (".cursor/cli.json", ".cursor/permissions.json", ".cursor/hooks.json")
    for file, settings, project in settings_documents(shared, projects, *local):
        for rule in map(str, as_list(value_at(settings, ("permissions", "deny")))):
            if rule.startswith("Mcp("):
                globs = partial(qualified_globs, rule[4:].removesuffix(")"), "", ":")
                rules.tools.append(ToolRule("deny", globs, file, project))
        for place, head, tail in ((("permissions", "allow"), "Mcp(", ")"), (("mcpAllowlist",), "", "")):
            target = None if project else AllowList(file, place, partial(_cursor_names, head, tail))
            for rule in map(str, as_list(value_at(settings, place))):
                pattern = rule.removeprefix(head).removesuffix(tail)
                if pattern == "*:*":
                    rules.skips_approval = f"{file} lets the proxy's tools run unasked"
                elif rule.startswith(head):
                    rules.allows.append(AllowRule(partial(_cursor_allows, pattern), file, target, project))
        rules.add_hooks(settings, file, "MCP:", "", for_all=("beforeMCPExecution", "afterMCPExecution"))


def _cursor_allows(pattern: str, server: str, _tools: Sequence[str]) -> list[str]:
    servers, _, glob = (literal(part, "?[") for part in pattern.partition(":"))
    return [glob] if glob and fnmatchcase(server, servers) else []


def _cursor_names(head: str, tail: str, proxy: str, names: Sequence[str]) -> list[Any]:
    return [f"{head}{proxy}:{name}{tail}" for name in names]


def _vscode(rules: ClientRules, projects: Sequence[Path]) -> None:
    shared = [clients.VSCODE.user_file.with_name("settings.json"), *Path.home().glob(".copilot/hooks/*.json")]
    local = (".vscode/settings.json", ".github/hooks/*.json")
    for file, settings, project in settings_documents(shared, projects, *local):
        for name, eligible in as_object(settings.get("chat.tools.eligibleForAutoApproval")).items():
            if eligible is False:
                rules.tools.append(ToolRule("ask", partial(qualified_or_bare, name, "", "/"), file, project))
        if settings.get("chat.tools.global.autoApprove") is True:
            rules.skips_approval = f"{file} approves every tool"
        rules.add_hooks(settings, file, "mcp_", "_")


def _windsurf(rules: ClientRules, projects: Sequence[Path]) -> None:
    folders = [*(file.parent for file in clients.WINDSURF.user_files()), system_folder("windsurf", "Windsurf")]
    shared = [folder / "hooks.json" for folder in folders]
    for file, settings, _ in settings_documents(shared, projects, ".windsurf/hooks.json"):
        rules.add_hooks(settings, file, "", "", for_all=("pre_mcp_tool_use", "post_mcp_tool_use"))


def _codex(rules: ClientRules, projects: Sequence[Path]) -> None:
    shared = [clients.CODEX.user_file, clients.CODEX.user_file.with_name("hooks.json")]
    shared.append(system_folder("codex", "OpenAI/Codex") / "requirements.toml")
    for file, settings, _ in settings_documents(shared, projects, ".codex/config.toml", ".codex/hooks.json"):
        if file.name == "requirements.toml" and "mcp_servers" in settings:
            rules.refuses_proxy = f"{file} decides which servers Codex loads"
        rules.add_hooks(settings, file, "mcp__", "__")


def _named_in(text: str, server: str, _tools: Sequence[str]) -> bool:
    return f"mcp__{client_spelling(server)}" in text


_READERS: dict[str, Callable[[ClientRules, Sequence[Path]], None]] = {
    clients.CLAUDE_CODE.name: _claude_code,
    clients.CURSOR.name: _cursor,
    clients.VSCODE.name: _vscode,
    clients.WINDSURF.name: _windsurf,
    clients.CODEX.name: _codex,
    clients.GEMINI.name: read_gemini_rules,
}
