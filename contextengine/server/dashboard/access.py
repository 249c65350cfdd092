"""Who may see the dashboard: a program sends the token, and a browser trades it once for a cookie."""

import hmac
import os
from urllib.parse import parse_qs

from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response

from contextengine.core.scope import Scope
from contextengine.server.auth.authority import Authority, bearer_token
from contextengine.server.auth.callers import Refused
from contextengine.server.dashboard.page import login_page

TOKEN_VARIABLE = "CONTEXTENGINE_DASHBOARD_TOKEN"
_MAX_FORM_BYTES = 16_384
_MAX_TICKETS = 1000
_CHALLENGE = {"WWW-Authenticate": "Bearer"}


class Access:
    """The dashboard's own token shows the configured scope. A team's token or JWT shows its own."""

    def __init__(self, port: int, authority: Authority, scope: Scope) -> None:
        self._token = os.environ.get(TOKEN_VARIABLE, "").strip()
        self._authority = authority
        self._scope = scope
        # Browsers send a cookie to every port of a host, so it is not the token, and it ends with this process.
        self._cookie = f"contextengine_{port}"
        self._tickets: dict[str, str] = {}

    async def protected(self) -> bool:
        return bool(self._token) or await self._authority.required()

    async def scope_of(self, request: Request) -> Scope:
        """Raises Refused."""
        sent = bearer_token(request.headers.get("authorization"))
        return await self._scope_for(sent or self._tickets.get(request.cookies.get(self._cookie, "")))

    async def refusal(self, refused: Refused, *, page: bool, wrong: bool = False) -> Response:
        if page and refused.status == 401:
            variable = None if await self._authority.required() else TOKEN_VARIABLE
            return HTMLResponse(login_page(refused=wrong, variable=variable), 401, _CHALLENGE)
        return JSONResponse({"error": str(refused)}, refused.status, _CHALLENGE)

    async def log_in(self, request: Request) -> Response:
        form = b""
        async for chunk in request.stream():
            if len(form := form + chunk) > _MAX_FORM_BYTES:
                return JSONResponse({"error": f"The form is over the limit of {_MAX_FORM_BYTES:,} bytes."}, 413)
        given = parse_qs(form.decode(errors="replace")).get("token", [""])[0].strip()
        try:
            await self._scope_for(given)
        except Refused as refused:
            return await self.refusal(refused, page=True, wrong=True)
        ticket = os.urandom(32).hex()
        self._tickets[ticket] = given
        if len(self._tickets) > _MAX_TICKETS:
            del self._tickets[next(iter(self._tickets))]
        # Relative, so that it holds behind a reverse proxy's prefix.
        response = RedirectResponse(f"./?{request.url.query}".rstrip("?"), 303)
        secure = request.url.scheme == "https"
        response.set_cookie(self._cookie, ticket, httponly=True, samesite="strict", secure=secure)
        return response

    async def _scope_for(self, token: str | None) -> Scope:
        if self._token and _same(token or "", self._token):
            return self._scope
        if self._token and not await self._authority.required():
            raise Refused(f"Send the value of {TOKEN_VARIABLE} as `Authorization: Bearer TOKEN`.")
        return (await self._authority.caller(token or None)).scope


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode(errors="replace"))
