"""Runs the model's tool calls, and keeps what they return as evidence."""

import json
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from contextengine.calls.results.budget import Results, stored_id
from contextengine.calls.results.document import Document
from contextengine.catalog.dispatcher import Catalog
from contextengine.config.settings import Settings
from contextengine.core.blocks import Ref
from contextengine.core.context import CallContext
from contextengine.core.errors import InputError, RpcError, StoreError
from contextengine.core.events import Events
from contextengine.core.lifetime import Lifetime
from contextengine.core.payloads import Json, one_line, too_deep
from contextengine.core.records import USER, now
from contextengine.core.redaction import redact
from contextengine.core.tools import BUILTIN_SERVER, error_result
from contextengine.core.turns import ToolExecuted, TurnContext
from contextengine.memory.conversations.evidence import EvidenceStore, Ingestion
from contextengine.memory.projects import Projects
from contextengine.models.messages.reading import ToolCall, read_call
from contextengine.models.messages.schemas import original_arguments
from contextengine.sdk.turn.results import ToolResult

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ToolExecutor:
    settings: Settings
    events: Events
    catalog: Catalog
    call: Callable[[str, Any, CallContext], Awaitable[Json]]
    results: Results
    evidence: EvidenceStore
    projects: Projects
    lifetime: Lifetime

    async def execute(self, given: object, context: TurnContext) -> ToolResult:
        self.lifetime.check_loop()
        call, began = read_call(given), now()
        try:
            raw = await self.call(call.name, self._for_its_server(call.name, call.arguments, context), context)
        except RpcError as error:  # there is no client to relay it to, and the model can act on it
            raw = error_result(redact(f"The server answered with error {error.code}: {error.message}"))
        failed = raw.get("isError") is True
        ref = None if failed else await self._keep(call, raw, context, began)
        self.events.publish(ToolExecuted(context.scope, context.turn, call.name, call.id, failed, ref and ref.id))
        return ToolResult(call, raw, ref)

    def _for_its_server(self, name: str, given: Any, context: TurnContext) -> Any:
        """The arguments, under the names that the tool's own schema has. Broken ones are left to the catalog."""
        if (found := self.catalog.of(context.scope).inventory.find(name)) is None:
            return given
        tool, arguments = found[0], given
        if isinstance(given, str):
            with suppress(ValueError, RecursionError):
                arguments = json.loads(given, strict=False)
        if not isinstance(arguments, dict) or too_deep(arguments):
            return given
        if tool.server == BUILTIN_SERVER and tool.original in ("ce_call", "ce_read") and "arguments" in arguments:
            inner = self._for_its_server(str(arguments.get("name")), arguments["arguments"], context)
            return {**arguments, "arguments": inner}
        return original_arguments(arguments, tool.schema)

    async def _keep(self, call: ToolCall, raw: Json, context: TurnContext, began: datetime) -> Ref | None:
        """The whole result, also of one that was shortened. The engine's own tools only repeat what it holds."""
        found = self.catalog.of(context.scope).inventory.find(call.name)
        if not self.settings.turn_days or found is None or found[0].server == BUILTIN_SERVER:
            return None
        scope, stored = context.scope, stored_id(raw)
        link = {"source": found[0].name, "tool_call_id": one_line(call.id), "turn": context.turn}
        entity, readers = context.entity or self.projects.configured or USER, (scope.role,) if scope.role else ()
        expires = began + timedelta(days=self.settings.turn_days)
        try:
            whole = (await self.results.find(stored, scope) if stored else None) or Document.of(raw)
            ingestion = Ingestion("tool_result", whole.text, entity, link, readers, expires, began)
            return (await self.evidence.ingest(scope, ingestion)).ref()
        except InputError:  # it is empty or too large, or an erasure came between
            return None
        except StoreError as error:  # the tool has run, so its result must reach the model
            log.warning("%s", error)
            return None
