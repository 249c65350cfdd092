"""W3C trace context, as it rides in a request's `_meta`."""

import re
from typing import NamedTuple

from contextengine.core.payloads import Json

# Versions after 00 may add fields. Version ff and ids of zeros are invalid.
_TRACEPARENT = re.compile(
    r"(?:00|(?!ff)([0-9a-f]{2}))-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(?(1)(?:-.*)?)"
)
_MAX_STATE = 512


class TraceContext(NamedTuple):
    trace_id: str
    span_id: str
    sampled: bool
    state: str


def read_trace_context(meta: Json) -> TraceContext | None:
    """The caller's context, unless it is missing or malformed."""
    parent, state = meta.get("traceparent"), meta.get("tracestate")
    found = _TRACEPARENT.fullmatch(parent.strip()) if isinstance(parent, str) else None
    if found is None:
        return None
    kept = state if isinstance(state, str) and len(state) <= _MAX_STATE else ""
    return TraceContext(found[2], found[3], bool(int(found[4], 16) & 1), kept)


def continued(meta: Json, caller: TraceContext | None, own_trace_id: str, span_id: str) -> Json:
    """The `_meta` to send on, with our span as the parent. `baggage` passes through untouched."""
    if caller:
        return {**meta, "traceparent": f"00-{caller.trace_id}-{span_id}-{caller.sampled:02x}"}
    unrelated = {key: value for key, value in meta.items() if key != "tracestate"}  # it belongs to another trace
    return {**unrelated, "traceparent": f"00-{own_trace_id}-{span_id}-01"}
