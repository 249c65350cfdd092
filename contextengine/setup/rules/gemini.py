"""Reads Gemini CLI's rules: those in its four settings files, and its policy files wherever they are."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from contextengine.config.layouts import value_at
from contextengine.core.payloads import Json, as_object, compact
from contextengine.setup.clients import GEMINI, path_from_env, read_document, system_folder
from contextengine.setup.rules.model import (
    AllowList,
    AllowRule,
    ClientRules,
    Effect,
    Obstacle,
    ToolRule,
    Untranslatable,
    as_list,
    literal,
    qualified_globs,
    qualified_or_bare,
    settings_documents,
)

_DECISIONS: dict[object, Effect] = {"deny": "deny", "ask_user": "ask"}
_NAMING_KEYS = ("mcpName", "toolName")
_TESTING_KEYS = {"argsPattern", "toolAnnotations"}
_UNCONDITIONAL_KEYS = {*_NAMING_KEYS, "decision", "priority", "denyMessage", "name"}
# The highest priority wins. A policy file's rule has its tier plus a thousandth of its own priority.
_USER_TIER, _ADMIN_TIER = 4, 5
_EXCLUDED, _CONFIRMED, _ALLOWED, _TRUSTED = 400, 350, 300, 200
_OUTSIDE_PLANNING = ["default", "autoEdit", "yolo"]


@dataclass(frozen=True)
class _OwnPolicies:
    """The file that holds the rules which `init` carries."""

    file: Path
    is_read: bool
    """Naming any `policyPaths` stops Gemini CLI from reading the user's folder of policies."""

    def list_for(self, rule: Json) -> AllowList:
        terms = {key: value for key, value in rule.items() if key not in _NAMING_KEYS}

        def spell(proxy: str, names: Sequence[str]) -> list[Any]:
            by_server = groupby(names, lambda name: name.rpartition("__")[0])
            return [{"mcpName": proxy, "toolName": list(its), **terms} for _, its in by_server]

        def spell_indirect(proxy: str, meta_tools: Sequence[str], globs: Sequence[str]) -> list[Any]:
            return [
                {"mcpName": proxy, "toolName": list(meta_tools), "argsPattern": _naming(glob), **terms}
                for glob in globs
            ]

        return AllowList(
            self.file,
            ("rule",),
            spell,
            spelling=_gemini_spelling,
            spell_indirect=None if terms.keys() & _TESTING_KEYS else spell_indirect,
            terms=compact(terms),
            announced_in=None if self.is_read else (GEMINI.user_file, ("policyPaths",)),
        )


def read_gemini_rules(rules: ClientRules, projects: Sequence[Path]) -> None:
    home, system = GEMINI.user_file.parent, system_folder("gemini-cli", "GeminiCli", on_windows="gemini-cli")
    overrides = path_from_env("GEMINI_CLI_SYSTEM_SETTINGS_PATH", system / "settings.json")
    defaults = path_from_env("GEMINI_CLI_SYSTEM_DEFAULTS_PATH", overrides.with_name("system-defaults.json"))
    documents = list(settings_documents([GEMINI.user_file, overrides, defaults], projects, ".gemini/settings.json"))
    own_file = home / "policies/contextengine.toml"
    paths = [(_expanded(path), project) for _, its, project in documents for path in as_list(its.get("policyPaths"))]
    named = [path for path, project in paths if not project and path != own_file]
    own: _OwnPolicies | None = _OwnPolicies(own_file, is_read=not named or own_file.parent in named)
    if not named and any(project for _, project in paths):
        own = None  # that project reads no other policies, and making it read ours would turn off the user's folder
    trusted = own.list_for({"decision": "allow", "priority": _TRUSTED, "modes": _OUTSIDE_PLANNING}) if own else None
    rules.trust = AllowRule(lambda *_: ["*"], GEMINI.user_file, trusted, None, _USER_TIER + _TRUSTED / 1000)

    switches = home / "mcp-server-enablement.json"
    off = {name for name, state in read_document(switches).items() if as_object(state).get("enabled") is False}
    rules.obstacles.append(Obstacle(lambda server, _: server.lower() in off, f"it is turned off in {switches}"))
    places: list[tuple[Path, int, Path | None]] = [(system / "policies", _ADMIN_TIER, None)]
    if not named:
        places.append((own_file.parent, _USER_TIER, None))
    for file, settings, project in documents:
        _read_settings(rules, file, settings, project)
        places += _policy_places(rules, file, settings, project)
    for place, tier, project in places:
        for file in sorted(place.glob("*.toml")) if place.is_dir() else [place]:
            if file.suffix == ".toml" and file != own_file:
                for policy in as_list(read_document(file).get("rule")):
                    _read_policy(rules, file, as_object(policy), tier, project, own)


def _read_settings(rules: ClientRules, file: Path, settings: Json, project: Path | None) -> None:
    tools, servers = as_object(settings.get("tools")), as_object(settings.get("mcp"))
    lists: dict[Effect, tuple[list[Any], int]] = {
        "deny": (as_list(tools.get("exclude")) + as_list(settings.get("excludeTools")), _EXCLUDED),
        "ask": (as_list(tools.get("confirmationRequired")), _CONFIRMED),
    }
    for effect, (names, priority) in lists.items():
        for name in map(str, names):
            for globs in (partial(qualified_or_bare, name, "mcp_", "_"), partial(qualified_globs, name, "", "__")):
                rules.tools.append(ToolRule(effect, globs, file, project, _USER_TIER + priority / 1000))
    # Gemini CLI ignores a system file that others could write to, so a copy of its rules might allow too much.
    own_list = AllowList(file, ("tools", "allowed"), _qualified_names, spelling=_gemini_spelling)
    target = own_list if file == GEMINI.user_file else None
    for name in map(str, as_list(tools.get("allowed"))):
        globs = partial(_allowed_by, {"toolName": name.partition("(")[0]})
        rules.allows.append(AllowRule(globs, file, target, project, _USER_TIER + _ALLOWED / 1000))
    if tools.get("core") is not None:
        rules.block_all(f'"tools.core" in {file} refuses every tool that it does not name')
    rules.block(as_list(servers.get("excluded")), f"it is excluded in {file}")
    allowed = as_list(servers.get("allowed"))
    if allowed and rules.proxy_name not in allowed:
        rules.refuses_proxy = f'"mcp.allowed" in {file} does not name "{rules.proxy_name}"; add it there'
    trusts_proxy = value_at(settings, (GEMINI.key, rules.proxy_name, "trust")) is True
    wildcards = _covers_the_proxy({"toolName": tools.get("allowed")}, rules.proxy_name)
    if allowed or trusts_proxy or wildcards or servers.get("autoAllowInHeadless") is True:
        rules.skips_approval = f"{file} lets the proxy's tools run unasked"
    rules.add_hooks(settings, file, "mcp_", "_")


def _policy_places(
    rules: ClientRules, file: Path, settings: Json, project: Path | None
) -> Iterator[tuple[Path, int, Path | None]]:
    for key, tier in (("policyPaths", _USER_TIER), ("adminPolicyPaths", _ADMIN_TIER)):
        for path in map(_expanded, as_list(settings.get(key))):
            if path.is_absolute() or project:
                yield (project or Path()) / path, tier, project
            else:
                rules.block_all(
                    f'"{key}" in {file} has a relative path, so its rules differ by folder; give it in full'
                )


def _read_policy(
    rules: ClientRules, file: Path, policy: Json, tier: int, project: Path | None, own: _OwnPolicies | None
) -> None:
    given = policy.get("priority")
    priority = tier + (given / 1000 if isinstance(given, (int, float)) else 0)
    if effect := _DECISIONS.get(str(policy.get("decision"))):
        rules.tools.append(ToolRule(effect, partial(_restricted_by, policy), file, project, priority))
    elif _covers_the_proxy(policy, rules.proxy_name):
        rules.skips_approval = f"{file} lets the proxy's tools run unasked"
    elif policy.get("decision") == "allow":
        target = own.list_for(policy) if own and not project and tier == _USER_TIER else None
        rules.allows.append(AllowRule(partial(_allowed_by, policy), file, target, project, priority))


def _covers_the_proxy(policy: Json, proxy: str) -> bool:
    if "mcpName" in policy:
        return policy["mcpName"] in ("*", proxy)
    return any(name in ("*", "mcp_*", f"mcp_{proxy}_*") for name in as_list(policy.get("toolName")))


def _restricted_by(policy: Json, server: str, tools: Sequence[str]) -> list[str]:
    """Where it is not clear what Gemini CLI would match, it errs towards more."""
    names = [str(name) for name in as_list(policy.get("toolName", "*"))]
    if "mcpName" in policy:
        globs = names if policy["mcpName"] in ("*", server) else []
    else:
        globs = [glob for name in names for glob in qualified_or_bare(name, "mcp_", "_", server, tools)]
    if globs and policy.keys() - _UNCONDITIONAL_KEYS:
        raise Untranslatable
    return globs


def _allowed_by(policy: Json, server: str, tools: Sequence[str]) -> list[str]:
    """The only wildcard that Gemini CLI knows here stands for a whole server."""
    names, prefix = [str(name) for name in as_list(policy.get("toolName", "*"))], f"mcp_{_gemini_spelling(server)}_"
    if "mcpName" in policy:
        own = names if policy["mcpName"] == server else []
    else:
        own = [name.removeprefix(prefix) for name in names if name.startswith(prefix)]
    return [name if name == "*" else literal(name) for name in own if name == "*" or "*" not in name]


def _gemini_spelling(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.:-]", "_", name)


def _naming(glob: str) -> str:
    """Matches `ce_call`'s `name` argument. Gemini CLI puts a NUL on each side of every top-level argument."""
    name = r"[\w-]*".join(part.replace(".", r"\.") for part in glob.split("*"))
    return rf'\x00"name":"{name}"\x00'


def _qualified_names(proxy: str, names: Sequence[str]) -> list[Any]:
    return [f"mcp_{proxy}_{name}" for name in names]


def _expanded(path: object) -> Path:
    return Path(os.path.expanduser(os.path.expandvars(str(path))))  # noqa: PTH111 - Path's raises on ~nobody
