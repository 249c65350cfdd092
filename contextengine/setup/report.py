"""A plan in words. It shows names and our own entry, never a value that could be a secret."""

import re
from typing import Any

from contextengine.config.files.variables import environment_names
from contextengine.config.servers.entry import ServerEntry
from contextengine.config.servers.proxies import command_line, runs_the_proxy
from contextengine.config.servers.spellings import approval_modes, respell
from contextengine.config.settings import Settings
from contextengine.core.advice import pasteable
from contextengine.core.errors import ConfigError
from contextengine.core.payloads import Json, as_object, compact
from contextengine.core.redaction import redact
from contextengine.setup.clients import CODEX, Client
from contextengine.setup.edits.changes import FileChange
from contextengine.setup.health import routing_pays
from contextengine.setup.hooks import TRUST_IN_CODEX
from contextengine.setup.journal import command_of
from contextengine.setup.plan import InitPlan, ServerOutcome
from contextengine.setup.rules.allowances import ENTRY_LISTS
from contextengine.setup.rules.model import as_list

_NAMES_SHOWN = 12


def what_it_runs(raw: Any) -> str:
    """An entry's command or host, and the names of what it is given."""
    try:
        entry = respell(raw)
    except ConfigError:
        return "(a broken entry)"
    arguments = tuple(entry.get("args", ()))
    if "url" in entry:  # its path or query may be the secret
        shown = re.split(r"[/?#]", str(entry["url"]).split("://")[-1])[0].rpartition("@")[2]
    else:
        shown = f"{entry.get('command')} {pasteable(arguments)}".strip()
    given = [*entry.get("env", ()), *entry.get("headers", ()), *re.findall(r"\$\{file:[^}]*\}", compact(entry))]
    given += [f"your ${name}" for name in environment_names(entry)]
    secrets = ServerEntry.model_construct(name="", args=arguments).secrets
    return redact(shown, secrets) + (f" (with {', '.join(given)})" if given else "")


def outcome_row(outcome: ServerOutcome, target: Client | None) -> tuple[str, str, str, str]:
    found, entry = outcome.found, outcome.entry or {}
    if outcome.stays:
        result = "imported, but stays direct" if outcome.imported_as else "stays direct"
    else:
        result = "moves behind the proxy" if found.source.client is target else "imported"
        result += f' as "{outcome.imported_as}"' if outcome.imported_as != found.name else ""
        result += "; replaces its earlier entry" if outcome.replaces else ""
        result += "".join(f"; {key} {', '.join(entry[key])}" for key in ("allow", "deny", "ask") if entry.get(key))
    tools = outcome.health.tools if outcome.health else None
    return found.name, found.source.title, "" if tools is None else str(tools), result


def reasons(plan: InitPlan) -> list[str]:
    staying = [(outcome.found, outcome.stays) for outcome in plan.outcomes if outcome.stays]
    return [f"{found.name} stays in {found.source.title}: {redact(why).rstrip('.')}." for found, why in staying]


def change_lines(change: FileChange) -> list[str]:
    lines = [f"In {change.file}:"]
    for edit in change.edits:
        sign = "~"
        if edit.after is None:
            sign = "-"
        elif edit.before is None:
            sign = "+"
        lines.append(f"  {sign} {'.'.join(edit.place)}")
        if isinstance(edit.before or edit.after, list):
            lines += _item_lines(edit.before or [], edit.after or [])
        if runs_the_proxy(words := command_line(edit.after)):
            lines.append(f"      {redact(' '.join(words))}")
            variables = [*as_object(edit.after.get("env")), *map(str, edit.after.get("env_vars", ()))]
            if variables:
                lines.append(f"      with {', '.join(variables)}")
            if allowed := _allowed_in(edit.after):
                lines.append(f"      allowing {_some(allowed)}")
    return lines


def _item_lines(before: list[Any], after: list[Any]) -> list[str]:
    def names(items: list[Any], others: list[Any]) -> list[str]:
        changed = [item for item in items if item not in others]
        shown = (command_of(item) or as_object(item).get("toolName", item) for item in changed)
        return [str(name) for item in shown for name in as_list(item)]

    changes = {"-": names(before, after), "+": names(after, before)}
    return [f"      {sign} {_some(items)}" for sign, items in changes.items() if items]


def _allowed_in(entry: Json) -> list[str]:
    approved = [tool for tool, mode in approval_modes(entry).items() if mode == "approve"]
    return [*approved, *(str(tool) for key in ENTRY_LISTS for tool in as_list(entry.get(key)))]


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more


def why_list_everything(plan: InitPlan, target: Client | None, settings: Settings) -> str | None:
    if target and target.profile.most_bytes:  # `auto` does so by itself wherever that is cheaper
        return None
    counted = {o.imported_as: o.health.tokens or 0 for o in plan.outcomes if o.health and o.imported_as}
    if target and not plan.served <= counted.keys():
        return None
    tokens = sum(counted[name] for name in (plan.served if target else counted))
    if tokens and not routing_pays(tokens, settings):
        return f"These tools cost only {tokens:,} tokens, too few for routing to pay."
    return None


def cautions(plan: InitPlan, target: Client) -> list[str]:
    moved = [o for o in plan.outcomes if o.found.source.client is target and not o.stays]
    lines = []
    if moved:
        lines.append(
            f"The tools get new names. The allow rules in {target.title}'s files are carried over. "
            "Those that a script passes as flags, or that were chosen in a window, are not."
        )
    hooks = [edit for change in plan.client_changes for edit in change.edits if edit.place[0] == "hooks"]
    if any(len(edit.after or ()) > len(edit.before or ()) for edit in hooks):
        lines.append("The hooks add your pins, and the notes that bear on each prompt. --no-hooks leaves them out.")
        if target is CODEX:
            lines.append(TRUST_IN_CODEX)
    if moved and target.hides_tool_switches:
        lines.append(f'Tools switched off in {target.title}\'s window cannot be read from here: add them to "deny".')
    return lines
