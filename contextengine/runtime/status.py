"""`ce_status`."""

import asyncio
from collections import Counter
from dataclasses import replace

from pydantic import Field

from contextengine.calls.approvals.registry import Registry
from contextengine.calls.builtin import Arguments, Builtin
from contextengine.calls.roles import may_use, tool_named
from contextengine.calls.wrappers.policy import unmatched_rules
from contextengine.catalog.dispatcher import Catalog
from contextengine.config.teams import ToolRules
from contextengine.core.context import CallContext
from contextengine.core.errors import CallRefused, StoreError
from contextengine.core.optional import what_is_off
from contextengine.core.payloads import Json
from contextengine.core.tools import text_result
from contextengine.downstream.fleet import Fleet
from contextengine.downstream.server import Downstream, ServerStatus
from contextengine.packing.forms import clip
from contextengine.retrieval.documents.library import Library

_MAX_INSTRUCTIONS = 20_000
_ERROR_CHARACTERS_IN_ALL = 12_000


class StatusArguments(Arguments):
    server: str = Field("", description="Only this server, with its instructions")


def status_tool(fleet: Fleet, catalog: Catalog, registry: Registry, library: Library) -> Builtin:
    async def run(given: StatusArguments, context: CallContext) -> Json:
        view = catalog.of(context.scope)
        roster, permitted = view.servers, Counter(tool.server for tool in view.inventory.tools)
        settings = fleet.config.settings
        role = settings.rules_of(context.scope.role)
        # A misspelt rule gives away the tool that it was meant for, which a role may not be allowed to know of.
        unmatched = {} if role and role.tools else {server.name: unmatched_rules(server) for server in roster}
        everyone = roster.statuses(context.connection)
        statuses = [
            replace(
                status,
                tools=status.tools and permitted[status.name],
                problems=(*status.problems, *unmatched.get(status.name, ())),
            )
            for status in everyone
            if given.server in ("", status.name)
        ]
        if given.server and not statuses:
            raise CallRefused(f"There is no such server. There are: {', '.join(s.name for s in everyone)}.")
        troubled = sum(1 for status in statuses if status.error or status.problems)
        lines = [_line(status, _ERROR_CHARACTERS_IN_ALL // max(troubled, 1)) for status in statuses]
        if given.server and (server := roster.get(given.server)) and server.listing.instructions:
            lines.append(f"Instructions:\n{server.listing.instructions[:_MAX_INSTRUCTIONS]}")
        shown = [server for server in roster if given.server in ("", server.name)]
        lines += filter(None, [await _changed_tools(registry, shown, role.tools if role else None)])
        is_owner = context.scope == settings.scope  # what is said of the file may name anyone's servers
        if fleet.config.unapplied and is_owner:
            lines.append(fleet.config.unapplied)
        lines = lines or ["No servers are configured.", *(fleet.config.why_no_servers() if is_owner else ())]
        if not given.server:
            if view.inventory.find("ce_search"):
                lines += await library.status(context.scope)
            lines += await asyncio.to_thread(what_is_off, embeds=bool(settings.embedding_model))
        servers = [{"name": s.name, "status": s.state, "tools": s.tools, "error": s.error} for s in statuses]
        return text_result("\n".join(lines), servers=servers)

    return Builtin(
        "ce_status",
        "Show the status of each connected MCP server: ready, stopped, down or needing a login, and its last error.",
        StatusArguments,
        run,
        "reads",
    )


async def _changed_tools(registry: Registry, servers: list[Downstream], rules: ToolRules | None) -> str:
    """Never the diff, which holds the very words that the user has not approved."""
    try:
        changes = await registry.changes()
    except StoreError as error:
        return str(error)
    changed = [
        f"{server.name}: {change.summary}"
        for server in servers
        for change in changes
        if change.server == server.id and may_use(rules, tool_named(server.entry, change.tool))
    ]
    return f"{clip('; '.join(changed), 2000)}. The user can review with `contextengine approve`." if changed else ""


def _line(status: ServerStatus, room: int) -> str:
    state = "stopped (starts when needed)" if status.state == "stopped" else status.state
    tools = "tools not known yet" if status.tools is None else f"{status.tools} tools"
    error = f"Last error: {status.short_error(room)} " if status.error else ""
    return f"{status.name}: {state}, {tools}. {error}{clip(' '.join(status.problems), room)}".rstrip()
