"""Each server as a summary and categories of tools: derived at once, then rewritten by the router model, if any."""

import asyncio
import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from contextengine.config.settings import Settings
from contextengine.core.errors import ModelError, StoreError
from contextengine.core.events import CatalogChanged
from contextengine.core.payloads import Json, as_object, digest, well_formed
from contextengine.core.redaction import redact
from contextengine.core.tools import BUILTIN_SERVER, Tool
from contextengine.models.client import json_object
from contextengine.models.llm import LanguageModels
from contextengine.packing.forms import clip
from contextengine.routing.index.categories import (
    MAX_CATEGORIES,
    OTHER,
    SUMMARY_CHARACTERS,
    Hierarchy,
    categories,
    derived,
)
from contextengine.routing.index.tool_index import ToolIndex
from contextengine.routing.llm import prompts
from contextengine.store.catalog.caches import HierarchyCache
from contextengine.store.database import Database

log = logging.getLogger(__name__)

_ANSWER_TOKENS = 4096
_SECONDS = 60
_LABEL_CHARACTERS = 40
_AT_ONCE = 4
_FAILURES_IN_A_ROW = 4
_RETRY_SECONDS = 3600
_VERSIONS_AN_HOUR = 5  # a server that keeps changing its tools must not run up a bill


def _read_outline(answer: Json, tools: Sequence[Tool]) -> Json:
    """The model's answer, checked: each name in the outline is one of `tools`, and appears once."""
    summary = answer.get("summary")
    if not isinstance(summary, str) or not summary.strip():
        raise ModelError("The model's JSON has no summary.")
    unsorted = {tool.original for tool in tools}
    groups: dict[str, list[str]] = {}
    for label, names in as_object(answer.get("categories")).items():
        if label.strip() and isinstance(names, list) and len(groups) < MAX_CATEGORIES:
            for name in names:
                if isinstance(name, str) and name in unsorted:
                    unsorted.remove(name)
                    groups.setdefault(_line(label, _LABEL_CHARACTERS), []).append(name)
    return {"summary": _line(summary, SUMMARY_CHARACTERS), "categories": list(groups.items())}


def _from_outline(outline: Json, tools: Sequence[Tool]) -> Hierarchy:
    """The hierarchy that an outline describes. Tools that the model left out get derived categories."""
    rest = {tool.original: tool for tool in tools}
    groups = {label: tuple(rest.pop(name) for name in names) for label, names in outline["categories"]}
    left = tuple(rest.values())
    for label, members in ({OTHER: left} if groups and len(left) == 1 else categories(left)).items():
        groups[label] = groups.get(label, ()) + members
    return Hierarchy(outline["summary"], groups)


def _line(text: str, characters: int) -> str:
    return clip(redact(well_formed(text)), characters)


@dataclass
class _Server:
    name: str
    description: str
    tools: list[Tool]
    content: str
    hierarchy: Hierarchy
    outline_key: str | None = None
    """The key of the outline that `hierarchy` came from."""


class Hierarchies:
    """Each server's summary and categories. The model's outlines are written in the background, and cached."""

    def __init__(self, settings: Settings, models: LanguageModels, database: Database) -> None:
        self._settings = settings
        self._models = models
        self._database = database
        self._cache = HierarchyCache(database)
        self._index: ToolIndex | None = None
        self._servers: dict[str, _Server] = {}
        self._view: dict[str, Hierarchy] | None = None
        self._writing = asyncio.Lock()
        self._attempts: dict[str, dict[str, float]] = {}
        self._catalog_changes = 0
        models.events.subscribe(CatalogChanged, self._catalog_changed)

    def of(self, index: ToolIndex) -> dict[str, Hierarchy]:
        """By server name. Never waits for a model. It is the same dict until something in it changes."""
        if index is not self._index:
            self._index, self._servers, self._view = index, _servers(index, self._servers), None
        if self._view is None:
            self._view = {name: server.hierarchy for name, server in self._servers.items()}
        return self._view

    async def current(self, index: ToolIndex) -> dict[str, Hierarchy]:
        """Like `of`, and starts writing the outlines that are missing after a failure or a change of model."""
        await self._derive(index)
        if not self._writing.locked() and any(self._may_ask(*owed) for owed in self._due().items()):
            self._models.background.spawn(self._write(self._catalog_changes))
        return self.of(index)

    async def prepare(self, index: ToolIndex) -> None:
        """Has the model describe the servers that it has not seen. Not for a request's path."""
        self._models.start()
        changes = self._catalog_changes
        await self._derive(index)
        await self._write(changes)

    async def _derive(self, index: ToolIndex) -> None:
        if index is not self._index:
            servers = await asyncio.to_thread(_servers, index, self._servers)
            if index is not self._index:
                self._index, self._servers, self._view = index, servers, None

    def _due(self) -> dict[str, _Server]:
        """The servers to describe now, by the keys of their outlines."""
        if not (model := self._models.router_model):
            return {}
        author = digest([model, self._settings.model_base_url, prompts.OUTLINE_SERVER])
        servers = {f"{author}-{server.content}": server for server in self._servers.values()}
        return {key: s for key, s in servers.items() if s.name != BUILTIN_SERVER and s.outline_key != key}

    def _may_ask(self, key: str, server: _Server) -> bool:
        since = time.monotonic() - _RETRY_SECONDS
        recent = {tried: when for tried, when in self._attempts.get(server.name, {}).items() if when > since}
        self._attempts[server.name] = recent
        return key not in recent and len(recent) < _VERSIONS_AN_HOUR

    async def _write(self, changes: int) -> None:
        async with self._writing, self._database.job("outlines") if self._due() else nullcontext():
            model, due = self._models.router_model, self._due()
            if not (model and due):
                return
            try:
                for key, (outline, _) in (await self._cache.get(list(due))).items():
                    self._adopt(due.pop(key), key, outline)
            except StoreError as error:
                log.warning("%s", error)
            try:
                await self._models.client_for(model)
            except ModelError:  # logged once, when the model was configured
                return
            failures: list[ModelError] = []
            await asyncio.gather(*(self._describe_queued(due, model, changes, failures) for _ in range(_AT_ONCE)))

    async def _describe_queued(
        self, due: dict[str, _Server], model: str, changes: int, failures: list[ModelError]
    ) -> None:
        # After a change, what is queued may hold tools that are no longer permitted.
        while due and changes == self._catalog_changes and model == self._models.router_model:
            key, server = due.popitem()
            if not self._may_ask(key, server):
                continue
            self._attempts[server.name][key] = time.monotonic()
            if len(failures) >= _FAILURES_IN_A_ROW:  # the provider is failing, so the rest also wait an hour
                continue
            try:
                await self._describe(model, key, server)
                failures.clear()
            except ModelError as error:
                failures.append(error)
                log.warning("Server %s: keeping its derived categories. %s", server.name, error)

    async def _describe(self, model: str, key: str, server: _Server) -> None:
        prompt = await asyncio.to_thread(prompts.server_to_outline, server.name, server.description, server.tools)
        answer = await self._models.complete(
            "hierarchy",
            self._settings.scope,
            model=model,
            system=prompts.OUTLINE_SERVER,
            user=prompt,
            max_tokens=_ANSWER_TOKENS,
            json_mode=True,
            timeout=_SECONDS,
        )
        outline = _read_outline(json_object(answer), server.tools)
        self._adopt(server, key, outline)
        try:
            await self._cache.put(key, outline)
        except StoreError as error:
            log.warning("%s", error)

    def _adopt(self, server: _Server, key: str, outline: Json) -> None:
        server.hierarchy, server.outline_key, self._view = _from_outline(outline, server.tools), key, None

    def _catalog_changed(self, _: CatalogChanged) -> None:
        self._catalog_changes += 1


def _servers(index: ToolIndex, before: Mapping[str, _Server]) -> dict[str, _Server]:
    served: dict[str, list[Tool]] = {}
    for tool in index.tools:
        served.setdefault(tool.server, []).append(tool)
    servers = {}
    for name, tools in served.items():
        description, server = index.descriptions.get(name, ""), before.get(name)
        if server is None or (server.description, server.tools) != (description, tools):
            content = digest([name, description, sorted((tool.original, tool.description) for tool in tools)])
            server = _Server(name, description, tools, content, derived(description, tools))
        servers[name] = server
    return servers
