"""The dashboard's memory pages: `/memory` shows records, and `/memory-edit` takes the forms that change them."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Protocol
from urllib.parse import urlencode

from cachetools import TTLCache
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from contextengine.calls.roles import may_use
from contextengine.config.model import Config
from contextengine.core.errors import CallRefused, ContextEngineError
from contextengine.core.scope import Scope
from contextengine.core.tools import BUILTIN_SERVER, Tool
from contextengine.memory.browsing import MOST_MATCHES, Place
from contextengine.memory.fields import MAX_TEXT
from contextengine.memory.memory import Memory, as_caller
from contextengine.memory.policy import MemoryPolicy
from contextengine.memory.recall.rendering import label, origin, readers, when
from contextengine.memory.write.edits import check_editable
from contextengine.memory.write.reports import of_erasure
from contextengine.packing.forms import clip
from contextengine.runtime.runtime import Runtime
from contextengine.server.auth.callers import Refused
from contextengine.server.dashboard.forms import Forms
from contextengine.server.dashboard.page import memory_page

_MOST_FORM_BYTES = 13 * MAX_TEXT  # a character takes up to 12 bytes in a form
_NOTICE_SECONDS = 60
_MOST_NOTICES = 1000
_WORDING = {function.__name__: function for function in (clip, label, origin, readers, when)}


class Gate(Protocol):
    """Who a request is from, as for the dashboard's other pages."""

    async def scope_of(self, request: Request) -> Scope: ...
    async def refusal(self, refused: Refused, *, page: bool) -> Response: ...
    async def log_in(self, request: Request) -> Response: ...


class MemoryPages:
    """Memory is opened by the first request that needs it, and closed with the app's `lifespan`."""

    def __init__(self, config: Callable[[], Config], access: Gate, headers: Mapping[str, str]) -> None:
        self._config = config
        self._access = access
        self._headers = headers
        self._forms = Forms(_MOST_FORM_BYTES)
        self._notices: TTLCache[tuple[Scope, str], str] = TTLCache(_MOST_NOTICES, _NOTICE_SECONDS)
        self._runtime: Runtime | None = None
        self._opening = asyncio.Lock()
        self._lifetimes = AsyncExitStack()
        self.routes = [
            Route("/memory", self._show),
            Route("/memory", access.log_in, methods=["POST"]),
            Route("/memory-edit", self._edit, methods=["POST"]),
        ]

    @asynccontextmanager
    async def lifespan(self, _app: object) -> AsyncIterator[None]:
        async with self._lifetimes:
            yield

    async def _show(self, request: Request) -> Response:
        try:
            scope = await self._access.scope_of(request)
        except Refused as refused:
            return await self._access.refusal(refused, page=True)
        return await self._answer(self._view, request, scope)

    async def _edit(self, request: Request) -> Response:
        try:
            scope = await self._access.scope_of(request)
        except Refused as refused:
            if "text/html" not in request.headers.get("accept", ""):
                return await self._access.refusal(refused, page=False)
            problem = "Nothing was changed: your login has ended."
            return await self._page("layout", Scope(""), refused.status, problem=problem)
        return await self._answer(self._change, request, scope)

    async def _answer(
        self, work: Callable[[Request, Scope], Awaitable[Response]], request: Request, scope: Scope
    ) -> Response:
        try:
            return await work(request, scope)
        except HTTPException as error:
            status, problem = error.status_code, error.detail
        except ContextEngineError as error:
            status, problem = 400 if isinstance(error, CallRefused) else 503, str(error)
        return await self._page("layout", scope, status, problem=problem)

    async def _view(self, request: Request, scope: Scope) -> Response:
        asked, caller, runtime = request.query_params, as_caller(scope), await self._opened()
        for tool in ("ce_recall", "ce_erase") if "erase" in asked else ("ce_recall",):
            _check_tool(runtime, scope, tool)
        memory, policy = runtime.memory, MemoryPolicy(runtime.settings, scope.role)
        id, entity, query = (asked.get(name, "").strip() for name in ("id", "entity", "q"))
        number, erasing = _page_number(asked.get("page") or "1"), "erase" in asked
        if erasing:
            policy.check_erase()
        page = partial(
            self._page,
            scope=scope,
            notice=self._notices.pop((scope, asked.get("done", "")), None),
            is_off=not runtime.settings.memory,
            no_erasing=_refusal(policy.check_erase),
            erases_hidden=policy.erases_hidden and scope.role is not None,
        )
        if id:
            if not (lineage := await memory.lineage(id, page=number, **caller)):
                raise HTTPException(404, "There is no such record. It may have been erased.")
            entry = lineage.entry
            if erasing:
                return await page("erase", entity=entry.record.entity, entry=entry)
            no_editing = _refusal(lambda: check_editable(entry.record, policy, superseded=bool(entry.replaced_by)))
            return await page("record", entity=entry.record.entity, no_editing=no_editing, **lineage._asdict())
        if entity and erasing:
            counts = (await memory.browse(entity, **caller)).counts
            return await page("erase", entity=entity, entry=None, total=counts["current"] + counts["replaced"])
        if entity:
            view = asked.get("view") or "current"
            listing = await memory.browse(entity, query, view=view, page=number, **caller)
            return await page("entity", entity=entity, query=query, view=view, listing=listing, most=MOST_MATCHES)
        entities = await memory.entities(**caller)
        named = [(name, count) for name, count in entities.items() if query.casefold() in name.casefold()]
        place = Place.nearest(number, len(named))
        return await page("entities", query=query, entities=named[place.rows], place=place)

    async def _change(self, request: Request, scope: Scope) -> Response:
        form = await self._forms.read(request, scope)
        runtime = await self._opened()
        _check_tool(runtime, scope, "ce_erase" if form["action"] == "erase" else "ce_remember")
        notice, shown = await _carry_out(runtime.memory, scope, form)
        done = os.urandom(8).hex()
        self._notices[scope, done] = notice
        return RedirectResponse(_link(**shown, done=done), 303, self._headers)

    async def _opened(self) -> Runtime:
        async with self._opening:
            if self._runtime is None:
                self._runtime = await self._lifetimes.enter_async_context(
                    Runtime(self._config()).memory_only(embeds=False)
                )
            return self._runtime

    async def _page(self, name: str, scope: Scope, status: int = 200, **values: object) -> Response:
        helpers = {**_WORDING, "link": _link, "fields": partial(self._forms.fields, scope)}
        page = await asyncio.to_thread(
            memory_page, name, workspace=scope.workspace, role=scope.role, **helpers, **values
        )
        return HTMLResponse(page, status, self._headers)


def _check_tool(runtime: Runtime, scope: Scope, name: str) -> None:
    """The page gives a role nothing that its rules deny it as a tool."""
    role = runtime.settings.rules_of(scope.role)
    tool = Tool(name, BUILTIN_SERVER, name, {}, aliases=(name, name.replace("_", ".", 1)))
    if not may_use(role.tools if role else None, tool):
        raise HTTPException(403, f'The role `{scope.role}` may not use {name}. Its "tools" under "roles" decide that.')


async def _carry_out(memory: Memory, scope: Scope, form: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """What to tell the reader, and the query of the page to show next."""
    action, id, caller = form["action"], form["id"], as_caller(scope)
    if action == "erase":
        # A record's form names its entity too, which is where the reader goes next.
        erased = await memory.erase(id=id, entity=None if id else form["entity"], **caller)
        return of_erasure(erased), {"entity": form["entity"]} if id else {}
    if action == "correct":
        record = await memory.correct(id, form.get("text", "").replace("\r\n", "\n"), **caller)
        notice = "The text is the same, so nothing was corrected." if record.id == id else "Corrected."
        return notice + (" What looked like a secret is masked." if record.masked else ""), {"id": record.id}
    await memory.pin(id, pinned=action == "pin", **caller)
    return "Pinned." if action == "pin" else "Unpinned.", {"id": id}


def _link(**query: object) -> str:
    """Relative, so that it holds behind a reverse proxy's prefix."""
    return f"memory?{urlencode({name: value for name, value in query.items() if value})}".removesuffix("?")


def _page_number(text: str) -> int:
    if not text.isdecimal() or len(text) > 9 or int(text) < 1:
        raise CallRefused("`page` is a whole number above 0.")
    return int(text)


def _refusal(check: Callable[[], None]) -> str | None:
    try:
        check()
    except CallRefused as refusal:
        return str(refusal)
    return None
