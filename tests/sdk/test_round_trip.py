"""A history comes back as it went in. Each is first checked against its provider's own types."""

import json
from dataclasses import dataclass

import pytest
from pydantic import TypeAdapter

from contextengine import InputError
from tests.sdk.support import SECRET

PNG = "data:image/png;base64," + "iVBORw0KGgo7" * 30_000
TEXT = {"type": "text", "text": "Go on."}
CITATION = {"type": "char_location", "cited_text": "x", "document_index": 0, "document_title": "T"}
CITATION |= {"start_char_index": 0, "end_char_index": 1}
SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "x"}}
ANTHROPIC = [
    {
        "role": "user",
        "content": [{"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}, TEXT],
    },
    {
        "role": "assistant",
        "content": [
            {"type": "compaction", "content": "So far.", "encrypted_content": "abc"},
            {"type": "thinking", "thinking": "Hm.", "signature": "sig"},
            {"type": "text", "text": "It says x.", "citations": [CITATION]},
            {"type": "tool_use", "id": "toolu_1", "name": "f", "input": {}, "caller": {"type": "direct"}},
        ],
    },
    {
        "role": "user",
        "content": [{"type": "tool_result", "tool_use_id": "toolu_1", "content": [TEXT], "status": "failed"}],
    },
    {"role": "assistant", "content": [SEARCH]},
]
SIGNED = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
CHAT = [
    {
        "role": "user",
        "name": "ada",
        "content": [TEXT, {"type": "image_url", "image_url": {"url": PNG, "detail": "low"}}],
    },
    {
        "role": "assistant",
        "content": None,
        "reasoning_content": "Hm.",
        "tool_calls": [
            {"id": "functions.f:0", "type": "function", "function": {"name": "f", "arguments": '{"a": 1}'}, **SIGNED},
            {"id": "b", "type": "custom", "custom": {"name": "g", "input": "print(1)"}},
        ],
    },
    {"role": "tool", "tool_call_id": "functions.f:0", "content": "1"},
    {"role": "tool", "tool_call_id": "b", "content": "2"},
    {"role": "assistant", "content": None, "refusal": "No."},
    {"role": "developer", "content": "Be formal."},
    {"role": "user", "content": "Please."},
    {"role": "assistant", "content": "Dear"},
]
SAID = {"type": "output_text", "text": "Looking.", "annotations": []}
CLICK = {"action": {"type": "screenshot"}, "pending_safety_checks": [], "status": "completed"}
RESPONSES = [
    {
        "role": "user",
        "content": [{"type": "input_text", "text": "Go."}, {"type": "input_image", "image_url": PNG, "detail": "high"}],
    },
    {"type": "compaction", "id": "cmp_1", "encrypted_content": "abc"},
    {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "abc"},
    {
        "type": "message",
        "id": "msg_1",
        "role": "assistant",
        "status": "completed",
        "phase": "commentary",
        "content": [SAID, SAID],
    },
    {"type": "computer_call", "id": "cu_1", "call_id": "b", **CLICK},
    {"type": "function_call", "id": "fc_1", "call_id": "a", "name": "f", "namespace": "crm", "arguments": '{ "a": 1 }'},
    {"type": "computer_call_output", "call_id": "b", "output": {"type": "computer_screenshot", "image_url": PNG}},
    {"type": "function_call_output", "call_id": "a", "output": "1"},
    {"role": "assistant", "content": "One moment.", "phase": "commentary"},
    {"type": "mcp_approval_request", "id": "mcpr_1", "name": "f", "server_label": "s", "arguments": "{}"},
    {"type": "mcp_approval_response", "approval_request_id": "mcpr_1", "approve": True},
]


def valid(kind, items):
    adapter = TypeAdapter(kind)
    for item in items:
        for value in adapter.validate_python(item).values():
            list(value) if hasattr(value, "__next__") else None  # an Iterable field is checked only as it is read
    return items


async def test_anthropics(engine):
    from anthropic.types.beta import BetaMessageParam

    unknown = {"role": "assistant", "content": [{"type": "hologram", "depth": 3}, {**TEXT, "tone": "dry"}]}
    for history in (valid(BetaMessageParam, ANTHROPIC), [ANTHROPIC[0], unknown]):
        assert (await engine.assemble(history=history)).to_anthropic(cache=False)["messages"] == history


async def test_chat_completions(engine):
    from openai.types.chat import ChatCompletionMessageParam

    context = await engine.assemble(history=valid(ChatCompletionMessageParam, CHAT))
    assert context.to_openai()["messages"] == CHAT and context.system == "Be formal."
    for other in (context.to_anthropic(), context.to_openai("responses")):
        assert not any(word in json.dumps(other) for word in ("reasoning_content", "thought_signature", "f:0"))


async def test_responses(engine):
    from openai.types.responses import ResponseInputItemParam

    for history in (valid(ResponseInputItemParam, RESPONSES), RESPONSES[:-1]):
        context = await engine.assemble(history=history)
        assert context.to_openai("responses")["input"] == history and context.total_tokens < 4500
    assert not any(word in json.dumps(context.to_openai()) for word in ("phase", "namespace", "computer"))


async def test_a_stored_conversation_keeps_the_fields_too_and_a_shortened_call_its_signature(start):
    engine = await start(budget=900, reserved_output=0)
    await engine.prepare_turn("s", "Go.")
    await engine.commit_assistant_message("s", CHAT[1])
    assert (await engine.prepare_turn("s", CHAT[2:4])).to_openai()["messages"][1:] == CHAT[1:4]
    long = {"id": "a", "function": {"name": "f", "arguments": json.dumps({"text": "word " * 3000})}, **SIGNED}
    context = await engine.assemble(history=[CHAT[-2], {"role": "assistant", "tool_calls": [long]}])
    [shown] = context.to_openai()["messages"][1]["tool_calls"]
    assert "left out" in shown["function"]["arguments"] and shown["extra_content"] == SIGNED["extra_content"]


async def test_an_object_that_is_not_understood_is_an_error_and_nothing_is_stored(engine):
    @dataclass
    class Reply:
        text: str

    for refused in (
        lambda: engine.assemble(object()),
        lambda: engine.assemble("Hi", [Reply("Hello")]),
        lambda: engine.process_turn("acme", "Hi", Reply("Hello")),
        lambda: engine.process_turn("acme", "Hi", "Hello", [("tool", object())]),
        lambda: engine.memory.process_turn("Hi", "Hello", [object()]),
        lambda: engine.ingest({"handle": object()}),
    ):
        with pytest.raises(InputError, match="is not understood"):
            await refused()
    assert await engine.memory.entities() == {}


async def test_a_secret_is_masked_wherever_a_block_holds_it(engine):
    document = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": f"Use {SECRET}"}}
    await engine.prepare_turn("s", [document])
    used = {"type": "mcp_tool_use", "id": "m", "name": "f", "input": {"data": SECRET, "password": "hunter2xyz"}}
    await engine.commit_assistant_message("s", [used])
    stored = str(await engine.conversation("s"))
    assert SECRET not in stored and "hunter2xyz" not in stored and "mcp_tool_use" in stored


async def test_langchains_own_blocks_go_only_to_it_and_an_artifact_may_be_anything(engine):
    from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

    history = [
        HumanMessage([TEXT, {"type": "audio", "base64": "aGk=", "mime_type": "audio/wav"}]),
        AIMessage([{"type": "reasoning", "reasoning": "Hm."}], tool_calls=[{"id": "a", "name": "f", "args": {}}]),
    ]
    context = await engine.assemble(history=[*history, ToolMessage("ok", tool_call_id="a", artifact=object())])
    assert context.to_langchain()[:2] == history
    assert "Hm." not in json.dumps([context.to_anthropic(), context.to_openai("responses")])
