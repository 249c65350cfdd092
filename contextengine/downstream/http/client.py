"""The HTTP client under the `mcp` package's transports, which would drop a status and read any amount of JSON.

It turns each failed exchange into a WireError that says whether the request can have run.
"""

import asyncio
import codecs
import json
import re
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, nullcontext
from typing import Any

import httpx2
from mcp.client.oauth import OAuthError
from mcp.client.streamable_http import MCP_SESSION_ID
from mcp.shared._httpx_utils import next_request_within_origin, redirect_location
from mcp.shared._per_request_error import PerRequestError

from contextengine.core import protocol
from contextengine.core.jsonrpc import Peer, RequestId
from contextengine.core.payloads import MAX_MESSAGE_BYTES, Json, as_object, encode
from contextengine.core.redaction import redact
from contextengine.downstream.http.oauth.credentials import Credentials, trusted_certificates
from contextengine.downstream.http.oauth.gate import LoginGate
from contextengine.downstream.http.proxies import ANSWERED_BY_PROXY, ProxyAwareTransport
from contextengine.downstream.http.surrogates import mask
from contextengine.downstream.lines import TOO_LARGE
from contextengine.downstream.wire import Declined, Endpoint, NotDelivered, SessionRefused, WireError

_POLL_SECONDS = 0.02
_MAX_POLLS = 50
_EVENTS = "text/event-stream"
_JSON = "application/json"
_REQUEST_ID = "contextengine/request"
_CHECK_URL = 'check that its "url" is the MCP endpoint, which often ends in /mcp or /sse'
_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+:[\t -~]*", re.ASCII)
_LEADING_MARK = re.compile(rb"(?m)^(data: ?|)" + codecs.BOM_UTF8)
_SESSION_GONE = re.compile(
    r"(?i)(?:no valid|invalid|unknown|missing|expired|no transport found for) session"
    r"|session(?: id)? (?:not found|expired|is invalid)|server not initialized|unsupported protocol version"
)
# These come from a handler, so the session was known.
_HANDLERS_CODES = (protocol.METHOD_NOT_FOUND, protocol.INVALID_PARAMS, protocol.INTERNAL_ERROR)
_DELETE_TIMEOUT = httpx2.Timeout(2).as_dict()
_NOTIFICATION_TIMEOUT = httpx2.Timeout(10).as_dict()


def _readable(text: bytes) -> bytes:
    """A body or whole event lines, mended where the package's parser is stricter than the one for pipes."""
    if not text.isascii():
        text = text.decode("utf-8", "replace").encode()
        if codecs.BOM_UTF8 in text:
            text = _LEADING_MARK.sub(rb"\1", text)
    return mask(text)


async def read_body(response: httpx2.Response) -> bytes:
    body = bytearray()
    async with aclosing(response), aclosing(response.aiter_bytes()) as chunks:
        async for chunk in chunks:
            body += chunk
            if len(body) > MAX_MESSAGE_BYTES:
                raise WireError(f"answered with {TOO_LARGE}")
    return _readable(bytes(body))


class EventLines(httpx2.AsyncByteStream):
    """An event stream in whole lines, within the size limit.

    `lost` is for the legacy transport, whose one stream carries every answer, so that its failure ends the session.
    """

    def __init__(self, response: httpx2.Response, lost: Callable[[WireError], None] | None) -> None:
        self._response = response
        self._lost = lost

    async def __aiter__(self) -> AsyncIterator[bytes]:
        unfinished = bytearray()
        try:
            async with aclosing(self._response.aiter_bytes()) as chunks:
                async for chunk in chunks:
                    end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
                    if len(unfinished) + (end or len(chunk)) > MAX_MESSAGE_BYTES:
                        raise httpx2.SSEError(TOO_LARGE)
                    if end:
                        yield _readable(bytes(unfinished) + chunk[:end])
                        unfinished.clear()
                    unfinished += chunk[end:]
        except httpx2.RequestError as error:
            if self._lost is None:
                raise
            too_large = isinstance(error, httpx2.SSEError)
            self._lost(WireError(f"answered with {TOO_LARGE}" if too_large else "closed the connection"))

    async def aclose(self) -> None:
        await self._response.aclose()


class InFlightCalls:
    """The calls in flight, so that parallel ones that a server turns away all learn that they did not run.

    The first `NotDelivered` ends the session, and every call still waiting must then be taken to have run. So it is
    held back for a moment, until the calls sent beside it have their own HTTP status.
    """

    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._undecided: set[RequestId] = set()
        self._undelivered: dict[RequestId, NotDelivered] = {}

    @asynccontextmanager
    async def sending(self, request_id: RequestId) -> AsyncIterator[None]:
        self._undecided.add(request_id)
        try:
            yield
        except NotDelivered as error:
            self._undecided.discard(request_id)
            self._undelivered[request_id] = error
            await self._fail_together()
            raise
        finally:
            self._undecided.discard(request_id)

    async def _fail_together(self) -> None:
        for _ in range(_MAX_POLLS):
            await asyncio.sleep(_POLL_SECONDS)
            if not self._undecided:
                break
        while self._undelivered:
            self._peer.fail(*self._undelivered.popitem())


class Rejected(PerRequestError):
    """Fails one request and leaves the transport open.

    The transport never gives this kind as the reason why a cut stream could not be resumed, so a `NotDelivered`
    that was met while resuming cannot get the call repeated.
    """

    def __init__(self, reason: WireError) -> None:
        super().__init__(type(reason).__name__)  # the package logs this text, unredacted
        self.reason = reason


class RemoteClient(httpx2.AsyncClient):
    """The HTTP client for one remote server. It adds the credentials, and checks every response."""

    def __init__(self, endpoint: Endpoint, *, sse: bool) -> None:
        headers = {name.strip(): value.strip() for name, value in endpoint.entry.headers.items()}
        for name, value in headers.items():
            if not _HEADER.fullmatch(f"{name}:{value}"):
                raise NotDelivered(f"has a line break or a non-ASCII character in its {name!r} header; fix the header")
        try:
            certificates = trusted_certificates()
        except OSError as error:
            cause = f"the trusted certificates cannot be read ({error.strerror})"
            raise NotDelivered(f"was not tried, because {cause}; check SSL_CERT_FILE and SSL_CERT_DIR") from None
        try:
            self._credentials = Credentials(endpoint.entry, endpoint.data_dir)
        except OAuthError:
            raise NotDelivered('has a "url" that is not valid; fix it in the config file') from None
        super().__init__(
            headers=headers,
            transport=ProxyAwareTransport(verify=certificates, limits=httpx2.Limits(max_connections=None)),
            timeout=httpx2.Timeout(30, read=None, pool=None),  # `call_timeout` governs the wait for an answer
        )
        self._endpoint = endpoint
        self._sse = sse
        self._in_flight = InFlightCalls(endpoint.peer)

    def build_request(self, *arguments: Any, **options: Any) -> httpx2.Request:
        message = options.pop("json", None)
        if message is None:
            return super().build_request(*arguments, **options)
        # httpx2's own encoding fails on half an emoji.
        request = super().build_request(*arguments, **{**options, "content": encode(message)})
        request.headers["content-type"] = _JSON
        if "method" in message and "id" in message:
            request.extensions[_REQUEST_ID] = message["id"]
        return request

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        request_id = request.extensions.get(_REQUEST_ID)
        if request.method == "DELETE":
            request.extensions["timeout"] = _DELETE_TIMEOUT
        elif request.method == "POST" and request_id is None:  # every later message waits behind this one
            request.extensions["timeout"] = _NOTIFICATION_TIMEOUT
        try:
            async with nullcontext() if request_id is None else self._in_flight.sending(request_id):
                return await self._exchange(request, options)
        except WireError as error:
            raise Rejected(error) from None

    async def _exchange(self, request: httpx2.Request, options: dict[str, Any]) -> httpx2.Response:
        gate = LoginGate(self._credentials, self._endpoint.config_file, self._endpoint.data_dir)
        gate.check()
        if auth := self._credentials.for_request():
            options["auth"] = auth
        try:
            return await self._checked_response(await super().send(request, **options), gate)
        except OAuthError as error:
            raise gate.failed(error) from None
        except PerRequestError:  # how the package's OAuth reports a 404 on the legacy transport
            raise NotDelivered("has forgotten the connection") from None
        except httpx2.RequestError as error:
            raise network_fault(error) from None

    async def _checked_response(self, response: httpx2.Response, gate: LoginGate) -> httpx2.Response:
        if next_request_within_origin(response):  # the transport follows it
            return response
        opens = self._sse and response.request.method == "GET"
        kind = response.headers.get("content-type", "").partition(";")[0].strip().lower()
        if response.is_success and kind == _EVENTS:
            return _with_body(response, kind, EventLines(response, self._endpoint.lost if opens else None))
        if not self._sse and _REQUEST_ID not in response.request.extensions:
            return response  # no call waits for it, and the transport knows what a failure means
        body = await read_body(response)
        if not response.is_success:
            body, kind = self._relayable_error(response, body, kind, gate), _JSON
        elif opens or not (self._sse or (kind == _JSON and b'"jsonrpc"' in body)):
            what = "a web page" if "html" in kind else f"HTTP {response.status_code} and {kind[:60] or 'no type'}"
            raise WireError(f"answered with {what} instead of MCP; {_CHECK_URL}")
        return _with_body(response, kind, httpx2.ByteStream(body))

    def _relayable_error(self, response: httpx2.Response, body: bytes, kind: str, gate: LoginGate) -> bytes:
        """The server's own JSON-RPC error. Any other failure is raised."""
        status, request = response.status_code, response.request
        if target := redirect_location(response):
            raise WireError(f'redirects to {str(target)[:200]}; if that is the MCP endpoint, make it the "url"')
        error = _rpc_error(body)
        text = "" if "html" in kind else str(error.get("message") or body[:4000].decode(errors="replace"))
        token = request.headers.get("authorization", "").split()[-1:]
        detail = " ".join(redact(text[:4000], [*self._endpoint.entry.secrets, *token]).split())[:200]
        answer = f"answered HTTP {status} {httpx2.codes.get_reason_phrase(status)}"
        if detail:
            answer += f" ({detail})"
        if (proxy := response.extensions.get(ANSWERED_BY_PROXY)) and not error:
            answer = f"is behind {proxy}, which {answer}. Check that proxy, or add {request.url.host} to NO_PROXY"
        in_session = MCP_SESSION_ID in request.headers or (self._sse and request.method == "POST")
        if status == 401:
            raise SessionRefused(gate.unauthorized) if in_session else gate.unauthorized()
        # The specification says 404 for a session that is gone; many servers say 400. So does an older server that
        # has taken a stateless one's place.
        says_gone = (status == 400 or (status == 403 and in_session)) and _SESSION_GONE.search(text)
        gone = (says_gone and (in_session or self._endpoint.version)) or (in_session and status in (404, 410))
        if gone and error.get("code") not in _HANDLERS_CODES:
            raise NotDelivered("has forgotten the connection")
        if status == 403:
            raise gate.forbidden(answer)
        if status == 429 or status >= 500:
            failure = Declined if status == 429 else WireError
            raise failure(f"{answer}. It may answer again {_retry_time(response)}")
        if error and not self._sse:
            return body
        if self._endpoint.version is None:
            if status == 400 and not self._sse:  # perhaps it speaks the other era, which a refusal makes us try
                refusal = {"code": protocol.INVALID_REQUEST, "message": answer}
                return encode({"jsonrpc": "2.0", "id": None, "error": refusal})
            raise NotDelivered(f"{answer}; {_CHECK_URL}")
        raise Declined(answer) if status in (404, 405, 413) else WireError(answer)


def network_fault(error: httpx2.RequestError) -> WireError:
    if isinstance(error, httpx2.ProxyError):
        return NotDelivered(f"could not be reached {error}")
    if isinstance(error, (httpx2.ConnectError, httpx2.ConnectTimeout)):
        cause = str(error) or type(error).__name__
        return NotDelivered(f"could not be reached ({cause}); check that it is running, its URL and the network")
    return WireError(f"lost the connection ({type(error).__name__})")  # its text may quote a header


def _retry_time(response: httpx2.Response) -> str:
    wait = response.headers.get("retry-after", "")[:40]
    if not wait:
        return "later"
    return f"in {wait} s" if wait.isdecimal() else f"after {wait}"


def _with_body(response: httpx2.Response, kind: str, stream: httpx2.AsyncByteStream) -> httpx2.Response:
    headers = {name: value for name, value in response.headers.items() if name == MCP_SESSION_ID}
    headers["content-type"] = kind
    return httpx2.Response(response.status_code, headers=headers, stream=stream, request=response.request)


def _rpc_error(body: bytes) -> Json:
    try:
        message = as_object(json.loads(body))
    except (ValueError, RecursionError):
        return {}
    return as_object(message.get("error")) if "jsonrpc" in message else {}
