"""Reads newline-delimited JSON-RPC from a pipe, within the limits of size and nesting."""

import json
import logging
import re

from contextengine.core.errors import RpcError
from contextengine.core.jsonrpc import Peer, RequestId
from contextengine.core.payloads import MAX_MESSAGE_BYTES, MAX_NESTING, too_deep
from contextengine.core.protocol import INVALID_REQUEST, PARSE_ERROR
from contextengine.downstream.wire import WireError

log = logging.getLogger(__name__)

TOO_LARGE = f"a message over the limit of {MAX_MESSAGE_BYTES // 2**20} MiB"
TOO_DEEP = f"a message nested deeper than the limit of {MAX_NESTING} levels"

_EDGE = 512
_ID = rb'"id"\s*:\s*(-?\d{1,18}|"[\w .:-]*")'
_SCALAR_FIELD = rb'"\w+"\s*:\s*"[^"]*"'
# An unreadable message still shows its own id, among the plain fields before or after its body.
_LEADING_ID = re.compile(rb"\s*\{\s*(?:" + _SCALAR_FIELD + rb"\s*,\s*)*" + _ID)
_TRAILING_ID = re.compile(_ID + rb"(?:\s*,\s*" + _SCALAR_FIELD + rb")*\s*\}\s*$")
_ANSWER = re.compile(rb"\s*\{\s*(?:(?:" + _SCALAR_FIELD + b"|" + _ID + rb')\s*,\s*)*"(?:result|error)"')


class LineReader:
    def __init__(self, peer: Peer, *, answers_junk: bool) -> None:
        """A server answers junk with a parse error. A client skips it: servers print banners and logs."""
        self._peer = peer
        self._answers_junk = answers_junk
        self._line = bytearray()
        self._overflowed = False

    def feed(self, data: bytes) -> None:
        *ends, rest = data.split(b"\n")
        for end in ends:
            self._append(end)
            line, overflowed = self._line, self._overflowed
            self._line, self._overflowed = bytearray(), False
            if overflowed:
                self._reject(line, INVALID_REQUEST, TOO_LARGE)
            else:
                self._parse(line)
        self._append(rest)

    def _append(self, data: bytes) -> None:
        self._line += data
        if self._overflowed or len(self._line) > MAX_MESSAGE_BYTES:
            self._overflowed = True
            del self._line[_EDGE:-_EDGE]

    def _parse(self, line: bytearray) -> None:
        try:
            message = json.loads(line.decode("utf-8-sig", "replace"))
        except RecursionError:
            self._reject(line, INVALID_REQUEST, TOO_DEEP)
        except ValueError:
            if line.strip():
                self._reject(line, PARSE_ERROR, "a message that is not valid JSON")
        else:
            if line.count(b"{") + line.count(b"[") > MAX_NESTING and too_deep(message):
                self._reject(line, INVALID_REQUEST, TOO_DEEP)
            else:
                self._peer.receive(message)

    def _reject(self, line: bytearray, code: int, problem: str) -> None:
        head, tail = bytes(line[:_EDGE]), bytes(line[-_EDGE:])
        found = _LEADING_ID.match(head) or _TRAILING_ID.search(tail)
        request_id: RequestId | None = None
        if found:
            request_id = found[1][1:-1].decode() if found[1].startswith(b'"') else int(found[1])
        if _ANSWER.match(head):
            self._peer.fail(request_id, WireError(f"answered with {problem}"))
        elif self._answers_junk or (found and b'"method"' in head):
            self._peer.refuse(request_id, RpcError(code, f"Refused {problem}."))
        else:
            log.debug("Skipped %s", problem)
