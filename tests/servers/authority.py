"""An OAuth authorization server on loopback. Its refresh tokens rotate, and using one twice ends the whole login."""

import asyncio
import base64
import hashlib
import secrets
from urllib.parse import parse_qsl, urlencode

from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response

from tests.servers.remote import Site


class Authority(Site):
    def __init__(self):
        self.clients = {}
        """By id: the secret, if any, and the redirect URIs."""
        self.registers = True
        self.consents = True
        self.reads_documents = False
        """Whether a client id may be a metadata document's address. `clients` stands in for fetching it."""
        self.down = False
        self.scope_of_tool = {}
        self.refresh_seconds = 0
        self.requests = []
        self.grants = []
        self.issued = []
        self.reuses = 0
        self.access = {}
        self.refresh = {}
        self._codes = {}

    def guard(self, request, resource, tool):
        """What a protected server answers in place of serving the request, if anything."""
        metadata = "/.well-known/oauth-protected-resource"
        if request.url.path.startswith(metadata):
            return JSONResponse(
                {"resource": resource, "authorization_servers": [self.origin], "scopes_supported": ["read"]}
            )
        grant = self.access.get(request.headers.get("authorization", "").removeprefix("Bearer "))
        if grant is None or grant["resource"] != resource:
            challenge = f'Bearer resource_metadata="{request.url.replace(path=metadata, query="")}"'
            return Response(status_code=401, headers={"WWW-Authenticate": challenge})
        if (scope := self.scope_of_tool.get(tool)) and scope not in grant["scope"].split():
            challenge = f'Bearer error="insufficient_scope", scope="{scope}"'
            return Response(status_code=403, headers={"WWW-Authenticate": challenge})
        return None

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        self.requests.append(request.url.path)
        await (Response(status_code=503) if self.down else await self._answer(request))(scope, receive, send)

    async def _answer(self, request):
        match request.url.path:
            case "/.well-known/oauth-authorization-server":
                offered = {"authorization": "authorize", "token": "token", "revocation": "revoke"}
                offered |= {"registration": "register"} if self.registers else {}
                endpoints = {f"{name}_endpoint": f"{self.origin}/{path}" for name, path in offered.items()}
                if self.reads_documents:
                    endpoints["client_id_metadata_document_supported"] = True
                return JSONResponse({"issuer": self.origin, "code_challenge_methods_supported": ["S256"], **endpoints})
            case "/register":
                asked, client_id = await request.json(), secrets.token_hex(8)
                self.clients[client_id] = (None, asked["redirect_uris"])
                return JSONResponse({**asked, "client_id": client_id, "token_endpoint_auth_method": "none"}, 201)
            case "/authorize":
                return self._authorize(dict(request.query_params))
            case "/token":
                return await self._token(dict(parse_qsl((await request.body()).decode())))
            case "/revoke":
                self.refresh.pop(dict(parse_qsl((await request.body()).decode()))["token"], None)
                return Response()
        return Response(status_code=404)

    def _authorize(self, asked):
        if asked["redirect_uri"] not in self.clients[asked["client_id"]][1]:
            return Response("Unknown redirect URI", 400)
        code = secrets.token_hex(8)
        self._codes[code] = asked
        outcome = {"code": code} if self.consents else {"error": "access_denied"}
        return RedirectResponse(f"{asked['redirect_uri']}?{urlencode({**outcome, 'state': asked['state']})}", 302)

    async def _token(self, form):
        client = self.clients.get(form.get("client_id"))
        if client is None or client[0] != form.get("client_secret"):
            return JSONResponse({"error": "invalid_client"}, 401)
        self.grants.append(kind := form["grant_type"])
        grant = form
        if kind == "authorization_code":
            grant = self._codes.pop(form["code"])
            proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
            assert proof.decode().rstrip("=") == grant["code_challenge"]
        elif kind == "refresh_token":
            grant = self.refresh.pop(form["refresh_token"], None)
            await asyncio.sleep(self.refresh_seconds)
            if grant is None:
                self.reuses += 1
                self.access.clear()
                self.refresh.clear()
                return JSONResponse({"error": "invalid_grant"}, 400)
        grant = {"resource": grant["resource"], "scope": grant.get("scope", "")}
        tokens = {"access_token": secrets.token_hex(12)}
        self.access[tokens["access_token"]] = grant
        if kind != "client_credentials":
            tokens["refresh_token"] = secrets.token_hex(12)
            self.refresh[tokens["refresh_token"]] = grant
        self.issued += tokens.values()
        return JSONResponse({**tokens, "token_type": "Bearer", "expires_in": 3600, "scope": grant["scope"]})
