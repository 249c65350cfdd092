"""Reads newline-delimited JSON-RPC from a pipe, within the limits of size and nesting."""

import json
import re
from contextlib import suppress
from typing import Any

from contextengine.core.errors import RpcError
from contextengine.core.jsonrpc import Peer, RequestId
from contextengine.core.payloads import MAX_MESSAGE_BYTES, MAX_NESTING, Json, as_object, too_deep
from contextengine.core.protocol import INVALID_REQUEST, PARSE_ERROR
from contextengine.downstream.wire import WireError

TOO_LARGE = f"a message over the limit of {MAX_MESSAGE_BYTES // 2**20} MiB"
TOO_DEEP = f"a message nested deeper than the limit of {MAX_NESTING} levels"

_EDGE = 512
_OPENING = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:\[\s*)?\{")
_ID = rb'"id"\s*:\s*(-?\d{1,18}|"[\w .:-]*")'
_SCALAR_FIELD = rb'"\w+"\s*:\s*"[^"]*"'
# An unreadable message still shows its own id, among the plain fields before or after its body.
_LEADING_ID = re.compile(rb"\s*\{\s*(?:" + _SCALAR_FIELD + rb"\s*,\s*)*" + _ID)
_TRAILING_ID = re.compile(_ID + rb"(?:\s*,\s*" + _SCALAR_FIELD + rb")*\s*\}\s*$")
ANSWER = re.compile(rb"\s*\{\s*(?:(?:" + _SCALAR_FIELD + b"|" + _ID + rb')\s*,\s*)*"(?:result|error)"')
_VERSION_FIELD = b'"jsonrpc"'
_MESSAGE_START = re.compile(r'\{\s*"(?:jsonrpc|id|result|error)"')
_CLIENT_RESULT_FIELDS = {"action", "roots", "role"}


class Unreadable(Exception):
    def __init__(self, code: int, problem: str) -> None:
        super().__init__(problem)
        self.code = code


def parse(text: bytes | bytearray) -> Any:
    try:
        message = json.loads(text.decode("utf-8-sig", "replace"))
    except RecursionError:
        raise Unreadable(INVALID_REQUEST, TOO_DEEP) from None
    except ValueError:
        raise Unreadable(PARSE_ERROR, "a message that is not valid JSON") from None
    if text.count(b"{") + text.count(b"[") > MAX_NESTING and too_deep(message):
        raise Unreadable(INVALID_REQUEST, TOO_DEEP)
    return message


def request_id_in(text: bytes | bytearray) -> RequestId | None:
    found = _LEADING_ID.match(bytes(text[:_EDGE])) or _TRAILING_ID.search(bytes(text[-_EDGE:]))
    if not found:
        return None
    return found[1][1:-1].decode() if found[1].startswith(b'"') else int(found[1])


def answers_within(line: bytes | bytearray) -> list[Json]:
    """The answers on a line that also holds other text, as when a server prints "working... " with no line break.

    Servers also log the messages that they get, so a request, or a result that only a client gives, is not taken.
    """
    text, position = line.decode("utf-8", "replace"), 0
    answers = []
    with suppress(ValueError, RecursionError):  # what lies within a broken message is only its data
        while start := _MESSAGE_START.search(text, position):
            message, position = json.JSONDecoder().raw_decode(text, start.start())
            is_answer = "jsonrpc" in message and message.keys() & {"result", "error"}
            if is_answer and not _CLIENT_RESULT_FIELDS & as_object(message.get("result")).keys():
                answers.append(message)
    return [answer for answer in answers if not too_deep(answer)]


class LineReader:
    """Splits bytes into messages for a Peer.

    With `answers_junk`, an unreadable line gets a parse error. Without, it is skipped: servers print banners and logs.
    """

    def __init__(self, peer: Peer, *, answers_junk: bool) -> None:
        self._peer = peer
        self._answers_junk = answers_junk
        self._line = bytearray()
        self._overflowed = False
        self._skipped_a_message = False

    @property
    def hint(self) -> str:
        """What in the output so far may explain a timeout, as a sentence to append."""
        if self._line:
            return ". Its stdout ends with no line break, and a message needs one"
        return (
            ". It mixes other text with its messages on stdout; logs belong on stderr"
            if self._skipped_a_message
            else ""
        )

    def feed(self, data: bytes) -> int:
        """Returns how many of the bytes were junk."""
        *ends, rest = data.split(b"\n")
        junk = 0
        for end in ends:
            if not (self._line or self._answers_junk or _OPENING.match(end) or _VERSION_FIELD in end):
                junk += len(end) + 1  # no message, and cheap to tell
                continue
            self._append(end)
            line, overflowed = self._line, self._overflowed
            self._line, self._overflowed = bytearray(), False
            try:
                if overflowed:
                    raise Unreadable(INVALID_REQUEST, TOO_LARGE)
                message = parse(line)
            except Unreadable as problem:
                if not self._salvage(line, problem):
                    junk += len(end) + 1
                    self._reject(line, problem)
            else:
                if not isinstance(message, list) and "jsonrpc" not in as_object(message):
                    junk += len(end) + 1
                self._peer.receive(message)
        self._append(rest)
        return junk

    def _append(self, data: bytes) -> None:
        self._line += data
        if self._overflowed or len(self._line) > MAX_MESSAGE_BYTES:
            self._overflowed = True
            del self._line[_EDGE:-_EDGE]

    def _salvage(self, line: bytearray, problem: Unreadable) -> bool:
        if self._answers_junk or _VERSION_FIELD not in line:
            return False
        answers = answers_within(line) if problem.code == PARSE_ERROR else []
        self._skipped_a_message |= not answers
        self._peer.receive(answers)
        return bool(answers)

    def _reject(self, line: bytearray, problem: Unreadable) -> None:
        if not (self._answers_junk or _OPENING.match(line)):
            return
        head, request_id = bytes(line[:_EDGE]), request_id_in(line)
        # With no id, only a message past a limit is taken for an answer: a log line may look like one too.
        if ANSWER.match(head) and (request_id is not None or problem.code != PARSE_ERROR):
            self._peer.fail(request_id, WireError(f"answered with {problem}"))
        elif (self._answers_junk and line.strip()) or (request_id is not None and b'"method"' in head):
            self._peer.refuse(request_id, RpcError(problem.code, f"Refused {problem}."))
