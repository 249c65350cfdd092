"""Connects to each server and reports its state, its cost and a remedy, for `doctor` and `init`."""

import asyncio
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from contextengine.calls.wrappers.policy import unmatched_rules
from contextengine.config.settings import Settings
from contextengine.core.errors import StoreError
from contextengine.core.optional import what_is_off
from contextengine.core.payloads import Json, as_object, compact
from contextengine.core.redaction import redact
from contextengine.core.tools import BUILTIN_SERVER, Tool
from contextengine.downstream.server import Downstream, ServerStatus
from contextengine.runtime.runtime import Runtime
from contextengine.setup.hooks import check_hooks

_APP_KEYS = ("ui/resourceUri", "openai/outputTemplate")
_OWN_TOOLS_TOKENS = 1400  # the most that the `ce_*` tools take


@dataclass(frozen=True)
class Health:
    name: str
    state: str
    start_seconds: float | None = None
    tools: int | None = None
    """Those that are permitted."""
    tokens: int | None = None
    problems: tuple[str, ...] = ()
    remedy: str | None = None
    offered: tuple[str, ...] = ()
    """Every tool's name, permitted or not."""
    is_app: bool = False
    unmatched_rules: tuple[str, ...] = ()
    """Rules that name none of its tools, as a misspelt `deny` does."""


async def check_servers(runtime: Runtime) -> list[Health]:
    await runtime.fleet.connect_all()
    count = (await runtime.tokenizers.finished()).count
    permitted: dict[str, list[Tool]] = {}
    for tool in runtime.catalog.inventory.tools:
        if not (tool.server == BUILTIN_SERVER and tool.original.startswith("ce_")):
            permitted.setdefault(tool.server, []).append(tool)
    registry = runtime.stack.registry
    changes = []
    with suppress(StoreError):  # `doctor` names that itself
        changes = await registry.changes()
    report = []
    for status in runtime.fleet.statuses():
        server = runtime.fleet.get(status.name)
        health = _health(status, server, permitted.get(status.name, []), count)
        changed = tuple(f"{change.summary}." for change in changes if server and change.server == server.id)
        if server and changed:
            review = f"Run `contextengine approve {shlex.quote(status.name)}` to review what has changed."
            withheld = changed if registry.blocks(server) else ()
            health = replace(health, problems=(*health.problems, *withheld), remedy=health.remedy or review)
        report.append(health)
    return report


def routing_pays(tokens: int, settings: Settings) -> bool:
    """Whether listing everything costs more than the proxy's own tools and one route's answer."""
    return tokens > _OWN_TOOLS_TOKENS + settings.route_budget


def _health(status: ServerStatus, server: Downstream | None, tools: list[Tool], count: Callable[[str], int]) -> Health:
    if server is None:
        problem = redact(status.error or "")
        return Health(status.name, status.state, problems=(problem,), remedy="Correct its entry in the config.")
    if status.state in ("failed", "needs login") or not server.listed:
        return Health(status.name, status.state, problems=(status.error or "",), remedy=_remedy(status, server))
    offered = tuple(tool.original for tool in server.list())
    unmatched = unmatched_rules(server, globs=False)  # a glob may be meant for tools to come, so it is no failure
    remedies = []
    if status.problems:
        remedies.append("Update the server, or tell its makers; its other tools work.")
    if unmatched:
        remedies.append(
            "Correct the name: `contextengine catalog --json` shows the name that each tool has on its server."
        )
    return Health(
        status.name,
        "ready",  # even if it has been stopped since, as one with a process for each client is
        status.start_seconds,
        len(tools),
        sum(count(compact(tool.listed)) for tool in tools),
        status.problems,
        " ".join(remedies) or None,
        offered,
        any(_has_interface(tool) for tool in server.list()),
        tuple(unmatched),
    )


def _has_interface(tool: Tool) -> bool:
    meta = as_object(tool.definition.get("_meta"))
    return "resourceUri" in as_object(meta.get("ui")) or any(key in meta for key in _APP_KEYS)


def _remedy(status: ServerStatus, server: Downstream) -> str:
    error = (status.error or "").partition("\n")[0]
    if status.state == "needs login":
        return f'Run `contextengine login {shlex.quote(status.name)}`, or correct the token in its "headers".'
    if "start_timeout" in error:
        return 'Raise "start_timeout" in its entry if it is only slow, as on a first download.'
    if server.entry.url:
        return 'Check its "url" and "headers", and that the server is up.'
    if "could not be started" in error:
        return 'Correct its "command" or "cwd". Desktop clients have a short PATH, so a full path is safest.'
    return 'Run its command in a terminal to see why it stops, and check its "args" and "env".'


async def doctor_report(runtime: Runtime) -> Json:
    config = runtime.config
    servers = await check_servers(runtime)
    tokens = sum(server.tokens or 0 for server in servers)
    tokenizer = runtime.tokenizers.current.name
    remarks = [*config.remarks, *([] if config.inactive else config.why_no_servers())]
    if tokens:
        remarks.append(f"Listing every tool would cost {tokens:,} tokens a turn ({tokenizer}).")
        if not routing_pays(tokens, config.settings) and config.settings.exposure != "all":
            where = " for Claude Desktop and Windsurf" if config.settings.exposure == "auto" else ""
            remarks.append(f'That is too few for routing to pay. Consider "exposure": "all"{where}.')
    remarks += await runtime.library.status(config.settings.scope)
    remarks += await asyncio.to_thread(what_is_off, embeds=bool(config.settings.embedding_model))
    inactive = [Health(name, why) for name, why in config.inactive.items()]
    return {
        "config": str(config.file),
        "servers": [_doctor_row(server) for server in (*servers, *inactive)],
        "hooks": await asyncio.to_thread(check_hooks, config.file) if config.file else [],
        "tokens": tokens,
        "tokenizer": tokenizer,
        "remarks": remarks,
    }


def _doctor_row(server: Health) -> Json:
    return {
        "name": server.name,
        "status": server.state,
        "start_seconds": server.start_seconds,
        "tools": server.tools,
        "tokens": server.tokens,
        "problems": [*server.problems, *server.unmatched_rules],
        "remedy": server.remedy,
    }
