"""A pydantic-ai capability under which every request of an agent is assembled."""

from collections import defaultdict
from dataclasses import replace
from itertools import groupby
from typing import Any, Unpack

from contextengine.adapters.runs import Run
from contextengine.core.advice import from_extra
from contextengine.core.payloads import Json, digest
from contextengine.models.messages.frameworks import pydantic_ai_parts
from contextengine.models.messages.parts import MEDIA, bare, media_url, native, said
from contextengine.models.messages.prompt import Prompt
from contextengine.models.messages.reading import read_messages
from contextengine.sdk.engine import ContextEngine
from contextengine.sdk.turn.request import TurnOptions

_EXTRA = "pydantic-ai"
_ROLES = {"request": "user", "response": "assistant"}
_TOOLSET = "contextengine"


def pydantic_ai_capability(engine: ContextEngine, **options: Unpack[TurnOptions]) -> Any:
    """For the `capabilities` of an agent, or of one run. The run keeps its whole history."""
    ai, run = from_extra("pydantic_ai", _EXTRA), Run(engine, options)

    class Tools(ai.ExternalToolset):  # type: ignore[misc,name-defined]
        """Every tool that may be offered, by name. The server checks the arguments."""

        _executes_tools = True

        async def get_tools(self, ctx: Any) -> dict[str, Any]:
            self.tool_defs = [ai.ToolDefinition(name=name) for name in await run.tool_names()]
            tools = (await super().get_tools(ctx)).items()
            return {name: replace(tool, tool_def=replace(tool.tool_def, kind="function")) for name, tool in tools}

        async def call_tool(self, name: str, tool_args: Json, ctx: Any, tool: Any) -> Any:
            result = await run.execute({"id": ctx.tool_call_id, "name": name, "input": tool_args})
            files = [_file(ai, part) for part in result.to_anthropic()["content"] if part["type"] in MEDIA]
            text = result.to_openai()["content"]
            return [text, *files] if files else text

    class ContextEngineCapability(from_extra("pydantic_ai.capabilities", _EXTRA).AbstractCapability):  # type: ignore[misc]
        def get_toolset(self) -> Any:
            return Tools([], id=_TOOLSET)

        async def before_model_request(self, ctx: Any, request_context: Any) -> Any:
            parameters, history = request_context.model_request_parameters, request_context.messages
            instructions = "\n\n".join(part.content for part in parameters.instruction_parts or ())
            prompt, ours = await run.prompt(history, instructions), set(await run.tool_names())
            offered = [
                ai.ToolDefinition(
                    name=t["name"], description=t["description"], parameters_json_schema=t["input_schema"], strict=False
                )
                for t in prompt.tools
            ]
            tools = [*(tool for tool in parameters.function_tools if tool.name not in ours), *offered]
            messages = _messages(ai, prompt, history, instructions)
            return replace(
                request_context, messages=messages, model_request_parameters=replace(parameters, function_tools=tools)
            )

    return ContextEngineCapability()


def _messages(ai: Any, prompt: Prompt, history: list[Any], instructions: str) -> list[Any]:
    """A part that the engine has left as it was is the object that it came as."""
    originals: defaultdict[str, list[tuple[Any, Any]]] = defaultdict(list)
    for message in history:
        for role, part, original in pydantic_ai_parts(message.parts, _ROLES[message.kind]):
            for read in read_messages([{"role": role, "content": [part]}])[0]["content"]:
                originals[_key(role, read)].append((message, original))
    said_by = [(m["role"], part) for m in prompt.messages if m["role"] != "system" for part in m["content"]]
    names = {_id(part): part["name"] for _, part in said_by if part["type"] == "tool_use"}
    parts = []
    for role, part in reversed(said_by):  # what is left out is mostly the start
        source, original = same.pop() if (same := originals[_key(role, part)]) else (None, None)
        parts.append((role, source, _part(ai, role, part, original, names)))
    messages = []
    for role, group in groupby(reversed(parts), key=lambda each: each[0]):
        _, sources, some = zip(*group, strict=True)
        source = next(filter(None, reversed(sources)), None)
        kind = ai.ModelRequest if role == "user" else ai.ModelResponse
        messages.append(replace(source, parts=[*some]) if source else kind([*some]))
    system = [ai.SystemPromptPart(text) for text in prompt.instructions if text != instructions]
    return [replace(messages[0], parts=[*system, *messages[0].parts]), *messages[1:]]


def _key(role: str, part: Json) -> str:
    """A call or a result is known by its id, since it may have been shortened."""
    return digest([part["type"], _id(part)] if part["type"] in ("tool_use", "tool_result") else [role, bare([part])])


def _id(part: Json) -> str:
    """As it came, before it was mended for other providers."""
    fields = native(part, "responses").get("fields", {})
    return str(fields.get("call_id") or part.get("id") or part["tool_use_id"])


def _part(ai: Any, role: str, part: Json, original: Any, names: dict[str, str]) -> Any:
    if part["type"] == "tool_use":
        original = original or ai.ToolCallPart(part["name"], part["input"], _id(part))
        return original if original.args_as_dict() == part["input"] else replace(original, args=part["input"])
    if part["type"] == "tool_result":
        if original and said(part["content"]) == said(next(pydantic_ai_parts([original]))[1]["content"]):
            return original
        outcome = "failed" if part.get("is_error") else "success"
        return ai.ToolReturnPart(names[_id(part)], said(part["content"]), _id(part), outcome=outcome)
    if hasattr(original, "part_kind"):
        return original
    if role == "assistant":
        return ai.TextPart(part["text"])
    return ai.UserPromptPart(part["text"] if original is None or isinstance(original, str) else [original])


def _file(ai: Any, part: Json) -> Any:
    return ai.BinaryContent.from_data_uri(media_url(part))
