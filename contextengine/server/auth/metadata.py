"""Tells a client where to get a token: protected-resource metadata (RFC 9728), and the challenge that points to it."""

from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from contextengine.config.settings import Settings
from contextengine.server.auth.authority import Authority
from contextengine.server.auth.callers import Refused

_PLACE = "/.well-known/oauth-protected-resource"
_RESOURCES = ("", "/mcp", "/sse")
METADATA_PATHS = tuple(_PLACE + resource for resource in _RESOURCES)
_RETRY_SECONDS = 5


def metadata_routes(authority: Authority, settings: Settings) -> list[Route]:
    async def describe(request: Request) -> Response:
        if not await authority.required():  # some clients would take any answer for a reason to log in
            return JSONResponse({"error": "This server needs no token."}, 404)
        return JSONResponse(
            {
                "resource": _public_url(request, settings) + request.url.path.removeprefix(_PLACE),
                "resource_name": "contextengine",
                "bearer_methods_supported": ["header"],
                **({"authorization_servers": [settings.jwt.issuer]} if settings.jwt else {}),
            }
        )

    return [Route(path, describe) for path in METADATA_PATHS]


def refusal(refused: Refused, request: Request, settings: Settings) -> Response:
    """In the shape of OAuth's errors, which clients show."""
    if refused.status == 503:
        code, headers = "temporarily_unavailable", {"Retry-After": str(_RETRY_SECONDS)}
    else:
        code = "invalid_token" if refused.status == 401 else "access_denied"
        path = request.scope["path"]
        place = _public_url(request, settings) + _PLACE + (path if path in _RESOURCES else "")
        named = f'error="{code}", ' if refused.status == 401 and "authorization" in request.headers else ""
        headers = {"WWW-Authenticate": f'Bearer {named}resource_metadata="{quote(place, safe=":/[]%")}"'}
    return JSONResponse({"error": code, "error_description": str(refused)}, refused.status, headers)


def _public_url(request: Request, settings: Settings) -> str:
    return (settings.public_url or str(request.base_url)).rstrip("/").removesuffix("/mcp")
