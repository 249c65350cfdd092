"""Who may see the dashboard: a program sends the token, and a browser trades it once for a cookie."""

import hmac
import os
from urllib.parse import parse_qs

from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response

from contextengine.server.dashboard.page import login_page

TOKEN_VARIABLE = "CONTEXTENGINE_DASHBOARD_TOKEN"
_MAX_FORM_BYTES = 16_384
_CHALLENGE = {"WWW-Authenticate": "Bearer"}


class Access:
    def __init__(self, port: int) -> None:
        self._token = os.environ.get(TOKEN_VARIABLE, "").strip()
        # Browsers send a cookie to every port of a host, so it is not the token, and it ends with this process.
        self._cookie = f"contextengine_{port}"
        self._ticket = os.urandom(32).hex()

    @property
    def protected(self) -> bool:
        return bool(self._token)

    def admits(self, request: Request) -> bool:
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        bearer = scheme.lower() == "bearer" and _same(credentials.strip(), self._token)
        return not self._token or bearer or _same(request.cookies.get(self._cookie, ""), self._ticket)

    def refusal(self, *, page: bool, wrong: bool = False) -> Response:
        if page:
            return HTMLResponse(login_page(refused=wrong, variable=TOKEN_VARIABLE), 401, _CHALLENGE)
        advice = f"Send the value of {TOKEN_VARIABLE} as `Authorization: Bearer TOKEN`."
        return JSONResponse({"error": advice}, 401, _CHALLENGE)

    async def log_in(self, request: Request) -> Response:
        form = b""
        async for chunk in request.stream():
            if len(form := form + chunk) > _MAX_FORM_BYTES:
                return JSONResponse({"error": f"The form is over the limit of {_MAX_FORM_BYTES:,} bytes."}, 413)
        given = parse_qs(form.decode(errors="replace")).get("token", [""])[0].strip()
        if self._token and not _same(given, self._token):
            return self.refusal(page=True, wrong=True)
        # Relative, so that it holds behind a reverse proxy's prefix.
        response = RedirectResponse(f"./?{request.url.query}".rstrip("?"), 303)
        secure = request.url.scheme == "https"
        response.set_cookie(self._cookie, self._ticket, httponly=True, samesite="strict", secure=secure)
        return response


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode(errors="replace"))
