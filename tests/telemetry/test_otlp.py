import json
import subprocess
import sys
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from contextengine import ContextEngine
from contextengine.core.trace import Span
from tests.support.raw import text
from tests.support.waiting import eventually
from tests.telemetry.support import made, recording

TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
CALLER = {"traceparent": f"00-{TRACE}-{SPAN}-01", "tracestate": "vendor=1", "baggage": "user=7"}
SERVER = {"command": sys.executable, "args": ["-S", str(Path(__file__).with_name("meta_server.py"))]}


@pytest.fixture
def collector():
    protocol = pytest.importorskip("opentelemetry.proto.collector.trace.v1.trace_service_pb2")

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = protocol.ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            server.spans += [span for part in body.resource_spans for scope in part.scope_spans for span in scope.spans]
            self.send_response(200 if self.path == "/v1/traces" else 404)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.spans, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def attributes(span):
    return {item.key: getattr(item.value, item.value.WhichOneof("value")) for item in span.attributes}


async def sent_downstream(home, *metas):
    home.servers["meta"] = SERVER
    home.save()
    async with ContextEngine.from_config(home.config, data_dir=home.data) as engine:
        contexts = [replace(engine.runtime.context(), meta=meta) for meta in metas]
        sent = [json.loads(text(await engine.call("meta__show", {}, context))) for context in contexts]
    return [{key: value for key, value in meta.items() if key != "progressToken"} for meta in sent]


@pytest.mark.real_process
async def test_a_trace_runs_from_the_client_through_the_collector_to_the_server(home, collector):
    home.servers["meta"] = SERVER
    home.settings["otlp_endpoint"] = collector.url
    async with home.raw() as client:
        params = {"name": "ce_call", "arguments": {"name": "meta__show"}, "_meta": CALLER}
        sent = json.loads(text(await client.request("tools/call", params)))
    spans = {span.name: span for span in collector.spans if span.trace_id.hex() == TRACE}
    call, relay = spans["tools/call meta__show"], spans["tools/call"]
    assert (call.parent_span_id.hex(), call.trace_state, relay.parent_span_id) == (SPAN, "vendor=1", call.span_id)
    assert sent.items() >= {**CALLER, "traceparent": f"00-{TRACE}-{call.span_id.hex()}-01"}.items()
    expected = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "meta__show"}
    assert attributes(call).items() >= {**expected, "mcp.method.name": "tools/call"}.items()
    assert call.start_time_unix_nano <= relay.start_time_unix_nano < relay.end_time_unix_nano


async def test_with_no_collector_only_a_callers_own_context_is_continued(home):
    broken = [{"traceparent": value} for value in ("nonsense", 7, f"00-{'0' * 32}-{SPAN}-01", f"ff-{TRACE}-{SPAN}-01")]
    continued, *untouched = await sent_downstream(home, CALLER, {}, *broken)
    assert untouched == [{}, *broken]
    assert continued["traceparent"].split("-")[1::2] == [TRACE, "01"]
    assert SPAN not in continued["traceparent"]


async def test_with_a_collector_a_trace_is_begun_unless_the_caller_chose_not_to_sample(home, collector):
    home.settings["otlp_endpoint"] = f"{collector.url}/v1/traces/"
    metas = {"traceparent": "nonsense", "tracestate": "vendor=1"}, {"traceparent": f"00-{TRACE}-{SPAN}-00"}
    begun, unsampled = await sent_downstream(home, *metas)
    [call] = [span for span in collector.spans if span.name == "tools/call meta__show"]
    assert begun == {"traceparent": f"00-{call.trace_id.hex()}-{call.span_id.hex()}-01"}
    assert unsampled["traceparent"].split("-")[1::2] == [TRACE, "00"]


async def test_model_calls_and_failures_follow_the_conventions(home, collector):
    route = made("route", "ce_route", query="half \ud83d", near_misses=[["a", 0.5]], error="JSON-RPC error -32602: Ada")
    route.spans.append(Span("model", {"model": "gpt-5", "input_tokens": 12}, route.root.id))
    route.spans.append(Span("model", {"model": "claude-haiku-4-5", "provider": "aws.bedrock"}, route.root.id))
    async with recording(home, otlp_endpoint=collector.url) as run:
        await run.add(route)
    root, model, hosted = collector.spans
    assert attributes(hosted)["gen_ai.provider.name"] == "aws.bedrock"
    assert (root.status.code, attributes(root)["error.type"]) == (root.status.STATUS_CODE_ERROR, "-32602")
    assert root.status.message == "JSON-RPC error -32602"
    assert (model.name, attributes(model)) == (
        "chat gpt-5",
        {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": "gpt-5",
            "gen_ai.usage.input_tokens": 12,
        },
    )


async def test_a_collector_that_refuses_is_reported_and_the_store_still_gets_the_trace(home, collector, caplog):
    async with recording(home, otlp_endpoint=f"{collector.url}/wrong") as run:
        await run.add(made("call", "kept"))
        await eventually(lambda: "OTLP/HTTP port" in caplog.text)
        assert await run.names() == ["kept"]


async def test_a_missing_exporter_gives_the_install_command(home, collector, caplog, monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry.exporter.otlp.proto.http.trace_exporter", None)
    async with recording(home, otlp_endpoint=collector.url) as run:
        await run.add(made("call", "kept"))
    assert "pip install 'contextengine[otlp]'" in caplog.text


def test_the_engine_loads_no_reporting_package_unless_it_is_needed(home):
    heavy = "{'opentelemetry.sdk', 'genai_prices', 'jinja2'}"
    probe = f"import sys, contextengine.cli.app, contextengine.sdk.engine; print({heavy} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", probe], env=home.environment, text=True).strip() == "set()"
