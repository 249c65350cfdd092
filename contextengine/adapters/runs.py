"""What the frameworks' adapters share: one run's options, applied to its prompts and to its tool calls."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from contextengine.core.scope import resolve_scope
from contextengine.models.messages.pairing import api_name
from contextengine.models.messages.prompt import Prompt
from contextengine.models.messages.reading import read_messages
from contextengine.sdk.engine import ContextEngine
from contextengine.sdk.synchronous import check_is_async
from contextengine.sdk.turn.request import ToolCaller
from contextengine.sdk.turn.results import ToolResult

_NO_MESSAGE = "Begin."  # a run may have only instructions


@dataclass(frozen=True)
class Run:
    engine: ContextEngine
    options: Mapping[str, Any]

    def __post_init__(self) -> None:
        check_is_async(self.engine)

    async def prompt(self, history: list[Any], instructions: str | None = None) -> Prompt:
        """`instructions` are the framework's own."""
        opening = [{"role": "system", "content": instructions}] if instructions else []
        messages = read_messages(history)
        if not any(m["role"] == "user" and part["type"] != "tool_result" for m in messages for part in m["content"]):
            history = [{"role": "user", "content": _NO_MESSAGE}, *history]
        return (await self.engine.assemble(history=[*opening, *history], **self.options))._with_cards

    async def execute(self, call: object) -> ToolResult:
        names = (*ToolCaller.__optional_keys__, "entity_id")
        return await self.engine.execute(call, **{name: self.options[name] for name in names if name in self.options})

    async def tool_names(self) -> list[str]:
        """All that a prompt may come to offer. A framework runs only the tools that it was told of beforehand."""
        runtime = self.engine.runtime
        runtime.lifetime.check()
        scope = resolve_scope(runtime.settings.scope, *map(self.options.get, ("role", "workspace", "scope")))
        await runtime.fleet.wait_until_known(runtime.catalog.of(scope).servers, runtime.settings.start_timeout / 2)
        return [api_name(tool.name) for tool in runtime.catalog.of(scope).inventory.tools]
