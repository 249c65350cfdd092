"""Sends traces to an OpenTelemetry collector, under the conventions for MCP and generative AI."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from contextengine.config.settings import Settings
from contextengine.core.advice import missing_extra
from contextengine.core.errors import ConfigError
from contextengine.core.payloads import Json, well_formed
from contextengine.core.trace import RPC_ERROR, TOOL_ERROR, Span, Trace, without_quotes
from contextengine.core.version import VERSION
from contextengine.models.openai import served_by_openai
from contextengine.store.traces.queries import serialize

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan
    from opentelemetry.sdk.trace.export import SpanExporter

_TRACES_A_REQUEST = 200
_MODEL_ATTRIBUTES = {
    "model": "gen_ai.request.model",
    "provider": "gen_ai.provider.name",
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cache_read_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_creation.input_tokens",
}
_METHODS = {"call": "tools/call", "route": "tools/call", "list": "tools/list"}


class OtlpSink:
    """A sink for an OTLP collector. Spans keep their ids, which downstream servers were given as their parents."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._exporters: dict[str, SpanExporter] = {}

    def write(self, batch: Sequence[Trace]) -> None:
        if (endpoint := self._settings.otlp_endpoint) is None:
            return
        exporter = self._exporter(endpoint)
        from opentelemetry.sdk.trace.export import SpanExportResult

        # What tools and servers said stays here, where erasure reaches it.
        sampled = [trace for trace in batch if trace.kind != "stderr" and (not trace.caller or trace.caller.sampled)]
        for start in range(0, len(sampled), _TRACES_A_REQUEST):
            if exporter.export(list(_spans(sampled[start : start + _TRACES_A_REQUEST]))) != SpanExportResult.SUCCESS:
                raise ConfigError('The collector did not take them. Check that "otlp_endpoint" is its OTLP/HTTP port.')

    def _exporter(self, endpoint: str) -> "SpanExporter":
        if endpoint not in self._exporters:
            try:
                from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
            except ImportError:
                raise missing_extra('"otlp_endpoint"', "otlp") from None
            url = urlsplit(endpoint)
            path = url.path.rstrip("/").removesuffix("/v1/traces") + "/v1/traces"
            self._exporters[endpoint] = OTLPSpanExporter(url._replace(path=path).geturl())
        return self._exporters[endpoint]


def _spans(batch: Sequence[Trace]) -> Iterator["ReadableSpan"]:
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import ReadableSpan
    from opentelemetry.sdk.util.instrumentation import InstrumentationScope
    from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags, TraceState

    own = Resource.create({"service.name": "contextengine", "service.version": VERSION})
    resource = own.merge(OTELResourceDetector().detect())  # OTEL_SERVICE_NAME wins
    scope = InstrumentationScope("contextengine", VERSION)
    flags = TraceFlags(TraceFlags.SAMPLED)
    for trace in batch:
        caller = trace.caller
        trace_id = int(caller.trace_id if caller else trace.id, 16)
        state = TraceState.from_header([caller.state]) if caller and caller.state else None
        for step in trace.spans:
            name, kind, attributes = _described(trace, step)
            parent = step.parent or (caller.span_id if caller else None)
            yield ReadableSpan(
                well_formed(name),
                SpanContext(trace_id, int(step.id, 16), False, flags, state),
                SpanContext(trace_id, int(parent, 16), step.parent is None, flags, state) if parent else None,
                resource,
                {key: _plain(value) for key, value in attributes.items() if value is not None},
                kind=SpanKind[kind],
                status=Status(StatusCode.ERROR, well_formed(without_quotes(step.error))) if step.error else Status(),
                start_time=int(step.started * 1e9),
                end_time=int(step.started * 1e9) + int(step.seconds * 1e9),
                instrumentation_scope=scope,
            )


def _described(trace: Trace, step: Span) -> tuple[str, str, Json]:
    """A span's conventional name, kind and attributes."""
    given = step.attributes
    conventional = _MODEL_ATTRIBUTES if step.name == "model" else {}
    attributes = {conventional.get(key, f"contextengine.{key}"): value for key, value in given.items()}
    if step.error:
        attributes["error.type"] = _error_type(without_quotes(step.error))
    if step is trace.root:
        attributes |= {
            "contextengine.trace_id": trace.id,
            "contextengine.kind": trace.kind,
            "contextengine.workspace": trace.scope.workspace,
            "contextengine.role": trace.scope.role,
            "contextengine.client": trace.client or None,
            **{f"contextengine.tokens.{kind}": tokens for kind, tokens in trace.tokens.items()},
        }
        if (method := _METHODS.get(trace.kind)) is None:
            return f"{trace.kind} {trace.name}", "INTERNAL", attributes
        attributes |= {"mcp.method.name": method, "mcp.session.id": trace.connection}
        if trace.kind == "list":
            return method, "SERVER", attributes
        attributes |= {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": trace.name}
        return f"{method} {trace.name}", "SERVER", attributes
    if step.name == "model":
        attributes.setdefault("gen_ai.provider.name", _provider_by_name(str(given.get("model"))))
        return f"chat {given.get('model')}", "CLIENT", {**attributes, "gen_ai.operation.name": "chat"}
    if step.name == "relay":
        return str(given.get("method")), "CLIENT", {**attributes, "mcp.method.name": given.get("method")}
    return step.name, "INTERNAL", attributes


def _provider_by_name(model: str) -> str:
    """For a call through the user's own client, or one that failed before it had a client."""
    if "claude" in model.lower():
        return "anthropic"
    return "openai" if served_by_openai(model) else "_OTHER"


def _error_type(error: str) -> str:
    if error == TOOL_ERROR:
        return "tool_error"
    return error.removeprefix(RPC_ERROR) if error.startswith(RPC_ERROR) else "_OTHER"


def _plain(value: Any) -> str | bool | int | float:
    if isinstance(value, str):
        return well_formed(value)
    return value if isinstance(value, (bool, int, float)) else serialize(value)
