"""Reads each client's permission rules and hooks from the files that it keeps them in."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from contextengine.config.documents import read_text, refuse_repeats
from contextengine.config.layouts import value_at
from contextengine.core.errors import ConfigError
from contextengine.core.payloads import Json, as_object
from contextengine.setup import clients
from contextengine.setup.clients import Client, moved_by, system_folder
from contextengine.setup.registration import PROXY_NAME
from contextengine.setup.rules import (
    Effect,
    Obstacle,
    Rules,
    ToolRule,
    Untranslatable,
    client_spelling,
    hook_covers,
    qualified_globs,
)
from contextengine.setup.sources import read_document

_DECIDING_EVENTS = ("PreToolUse", "PermissionRequest", "BeforeTool", "preToolUse")
_WATCHING_EVENTS = ("PostToolUse", "PostToolUseFailure", "AfterTool", "postToolUse")
_EFFECTS: tuple[Effect, ...] = ("deny", "ask")
_GEMINI_DECISIONS: dict[object, Effect] = {"deny": "deny", "ask_user": "ask"}


def read_rules(client: Client, projects: Sequence[Path]) -> Rules:
    rules = Rules()
    try:
        if reader := _READERS.get(client.name):
            reader(rules, [project for project in projects if project.resolve() != Path.home().resolve()])
    except (ConfigError, OSError) as error:
        rules.block_all(f"the client's rules cannot be read: {error}")
    return rules


def _claude_code(rules: Rules, projects: Sequence[Path]) -> None:
    home = moved_by("CLAUDE_CONFIG_DIR", Path.home() / ".claude")
    managed = system_folder("claude-code", "ClaudeCode", "PROGRAMFILES")
    if (managed / "managed-mcp.json").exists():
        rules.refuses_proxy = f"{managed / 'managed-mcp.json'} decides which servers Claude Code loads"
    shared = [
        home / "settings.json",
        home / "settings.local.json",
        *managed.glob("managed-settings.json"),
        *managed.glob("*.d/*.json"),
    ]
    for file, settings, project in _documents(shared, projects, ".claude/settings.json", ".claude/settings.local.json"):
        permissions = as_object(settings.get("permissions"))
        for effect in _EFFECTS:
            for pattern in _list(permissions.get(effect)):
                _add(rules, effect, partial(_qualified, str(pattern), "mcp__", "__"), file, project)
        approved = any(str(rule).startswith(f"mcp__{PROXY_NAME}") for rule in _list(permissions.get("allow")))
        if approved or permissions.get("defaultMode") in ("bypassPermissions", "auto"):
            rules.skips_approval = f"{file} lets the proxy's tools run unasked"
        if permissions.get("defaultMode") == "dontAsk":
            rules.block_all(f"{file} refuses every tool that is not allowed by name, and the names would change")
        allowed = settings.get("allowedMcpServers")
        if isinstance(allowed, list):
            if {"serverName": PROXY_NAME} not in allowed:
                rules.refuses_proxy = f'"allowedMcpServers" in {file} does not name "{PROXY_NAME}"'
            rules.block_all(f'"allowedMcpServers" in {file} would not see a server behind the proxy')
        denied = [as_object(item).get("serverName") for item in _list(settings.get("deniedMcpServers"))]
        rules.block(denied, f"it is denied in {file}")
        if None in denied:
            rules.block_all(f'"deniedMcpServers" in {file} would not see a server behind the proxy')
        rules.block(_list(settings.get("disabledMcpjsonServers")), f"it is turned off in {file}")
        _add_hooks(rules, settings, file, "mcp__", "__")
    for folder in (home, *(project / ".claude" for project in projects)):
        for file in sorted(folder.glob("agents/**/*.md")):
            heading = read_text(file).partition("\n---")[0]
            rules.obstacles.append(Obstacle(partial(_named_in, heading), f"the agent {file} names its tools"))


def _cursor(rules: Rules, projects: Sequence[Path]) -> None:
    shared = [Path.home() / ".cursor/cli-config.json", Path.home() / ".cursor/hooks.json"]
    for file, settings, project in _documents(shared, projects, ".cursor/cli.json", ".cursor/hooks.json"):
        for rule in map(str, _list(value_at(settings, ("permissions", "deny")))):
            if rule.startswith("Mcp("):
                _add(rules, "deny", partial(_qualified, rule[4:].removesuffix(")"), "", ":"), file, project)
        _add_hooks(rules, settings, file, "MCP:", "", for_all=("beforeMCPExecution", "afterMCPExecution"))


def _vscode(rules: Rules, projects: Sequence[Path]) -> None:
    shared = [clients.VSCODE.user_file.with_name("settings.json"), *Path.home().glob(".copilot/hooks/*.json")]
    for file, settings, project in _documents(shared, projects, ".vscode/settings.json", ".github/hooks/*.json"):
        for name, eligible in as_object(settings.get("chat.tools.eligibleForAutoApproval")).items():
            if eligible is False:
                _add(rules, "ask", partial(_qualified_or_bare, name, "", "/"), file, project)
        if settings.get("chat.tools.global.autoApprove") is True:
            rules.skips_approval = f"{file} approves every tool"
        _add_hooks(rules, settings, file, "mcp_", "_")


def _windsurf(rules: Rules, projects: Sequence[Path]) -> None:
    shared = [clients.WINDSURF.user_file.with_name("hooks.json"), system_folder("windsurf", "Windsurf") / "hooks.json"]
    for file, settings, _ in _documents(shared, projects, ".windsurf/hooks.json"):
        _add_hooks(rules, settings, file, "", "", for_all=("pre_mcp_tool_use", "post_mcp_tool_use"))


def _codex(rules: Rules, projects: Sequence[Path]) -> None:
    shared = [clients.CODEX.user_file, clients.CODEX.user_file.with_name("hooks.json")]
    shared.append(system_folder("codex", "OpenAI/Codex") / "requirements.toml")
    for file, settings, _ in _documents(shared, projects, ".codex/config.toml", ".codex/hooks.json"):
        if file.name == "requirements.toml" and "mcp_servers" in settings:
            rules.refuses_proxy = f"{file} decides which servers Codex loads"
        _add_hooks(rules, settings, file, "mcp__", "__")


def _gemini(rules: Rules, projects: Sequence[Path]) -> None:
    folders = (clients.GEMINI.user_file.parent, system_folder("gemini-cli", "GeminiCli"))
    shared = [file for folder in folders for name in ("settings.json", "policies/*.toml") for file in folder.glob(name)]
    switches = folders[0] / "mcp-server-enablement.json"
    off = {name for name, state in read_document(switches).items() if as_object(state).get("enabled") is False}
    rules.obstacles.append(Obstacle(lambda server, _: server.lower() in off, f"it is turned off in {switches}"))
    for file, settings, project in _documents(shared, projects, ".gemini/settings.json"):
        tools, servers = as_object(settings.get("tools")), as_object(settings.get("mcp"))
        named = (_list(tools.get("exclude")) + _list(settings.get("excludeTools")), tools.get("confirmationRequired"))
        for effect, names in zip(_EFFECTS, named, strict=True):
            for name in map(str, _list(names)):
                _add(rules, effect, partial(_qualified_or_bare, name, "mcp_", "_"), file, project)
                _add(rules, effect, partial(_qualified, name, "", "__"), file, project)
        for policy in map(as_object, _list(settings.get("rule"))):
            if decision := _GEMINI_DECISIONS.get(str(policy.get("decision"))):
                _add(rules, decision, partial(_gemini_policy, policy), file, project)
            elif policy.get("mcpName") in ("*", PROXY_NAME) or policy.get("toolName") in ("*", "mcp_*"):
                rules.skips_approval = f"{file} lets the proxy's tools run unasked"
        rules.block(_list(servers.get("excluded")), f"it is excluded in {file}")
        if (allowed := _list(servers.get("allowed"))) and PROXY_NAME not in allowed:
            rules.refuses_proxy = f'"mcp.allowed" in {file} does not name "{PROXY_NAME}"; add it there'
        _add_hooks(rules, settings, file, "mcp_", "_")


def _documents(
    shared: Sequence[Path], projects: Sequence[Path], *patterns: str
) -> Iterator[tuple[Path, Json, Path | None]]:
    local = [(file, project) for project in projects for pattern in patterns for file in sorted(project.glob(pattern))]
    for file, project in [*((file, None) for file in shared), *local]:
        document = read_document(file)
        for key in ("permissions", "hooks", "tools"):
            refuse_repeats(document.get(key), f"{file}: {key}")
        yield file, document, project


def _add(
    rules: Rules, effect: Effect, globs: Callable[[str, Sequence[str]], list[str]], file: Path, project: Path | None
) -> None:
    rules.tools.append(ToolRule(effect, globs, file, project))


def _add_hooks(
    rules: Rules, settings: Json, file: Path, head: str, separator: str, for_all: Sequence[str] = ()
) -> None:
    for event, groups in as_object(settings.get("hooks")).items():
        reason = f"a {event} hook in {file} would see other tool names behind the proxy"
        for group in map(as_object, _list(groups)):
            matcher = str(group.get("matcher") or "")
            called = [as_object(hook).get("server") for hook in _list(group.get("hooks"))]
            rules.block(called, f"a {event} hook in {file} calls it by name")
            watches_some = event in _WATCHING_EVENTS and matcher not in ("", "*", ".*")
            if event in for_all or (head == "MCP:" and head in matcher):  # Cursor's matchers name no server
                rules.block_all(reason)
            elif event in _DECIDING_EVENTS or watches_some:
                rules.obstacles.append(Obstacle(hook_covers(matcher, head, separator), reason))


def _qualified(pattern: str, head: str, separator: str, server: str, _tools: Sequence[str]) -> list[str]:
    return qualified_globs(pattern, head, separator, server)


def _qualified_or_bare(pattern: str, head: str, separator: str, server: str, tools: Sequence[str]) -> list[str]:
    return [pattern] if pattern in tools else qualified_globs(pattern, head, separator, server)


def _gemini_policy(policy: Json, server: str, tools: Sequence[str]) -> list[str]:
    names = [str(name) for name in _list(policy.get("toolName", "*"))]
    if "mcpName" in policy:
        globs = names if policy["mcpName"] in ("*", server) else []
    else:
        globs = [glob for name in names for glob in _qualified_or_bare(name, "mcp_", "_", server, tools)]
    if globs and policy.keys() - {"mcpName", "toolName", "decision", "priority", "denyMessage", "name"}:
        raise Untranslatable
    return globs


def _named_in(text: str, server: str, _tools: Sequence[str]) -> bool:
    return f"mcp__{client_spelling(server)}" in text


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if isinstance(value, str) else []


_READERS: dict[str, Callable[[Rules, Sequence[Path]], None]] = {
    clients.CLAUDE_CODE.name: _claude_code,
    clients.CURSOR.name: _cursor,
    clients.VSCODE.name: _vscode,
    clients.WINDSURF.name: _windsurf,
    clients.CODEX.name: _codex,
    clients.GEMINI.name: _gemini,
}
