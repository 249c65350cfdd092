"""The three providers' wire formats: what a request shows the model, and how a streamed answer is written."""

import json
import re
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict | str
    """JavaScript, for Codex's `exec`."""


@dataclass
class Window:
    """What one request shows the model."""

    parts: list[str]
    """In the order that the provider caches them. A deferred tool stands where it was loaded."""
    tools: dict[str, dict] = field(default_factory=dict)
    """Those that can be called now."""
    deferred: list[str] = field(default_factory=list)
    """Those that are shown by name alone."""
    result: str = ""
    """Of the latest call."""

    @property
    def text(self):
        return "\n".join(self.parts)


def _json(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _events(events):
    return "".join(f"event: {event['type']}\ndata: {_json(event)}\n\n" for event in events)


class Messages:
    """Anthropic's."""

    def read(self, body):
        defined = {tool["name"]: tool for tool in body.get("tools", ())}
        window = Window([], {name: tool for name, tool in defined.items() if not tool.get("defer_loading")})

        def definition(tool):
            return _json({key: tool.get(key) for key in ("name", "description", "input_schema")})

        def shown(block):
            if isinstance(block, str):
                return block
            if isinstance(block, list):
                return "\n".join(map(shown, block))
            if block["type"] == "tool_reference":
                window.tools[block["tool_name"]] = defined[block["tool_name"]]
                return definition(defined[block["tool_name"]])
            if block["type"] == "tool_result":
                window.result = shown(block.get("content", ""))
                return window.result
            return block["text"] if "text" in block else _json([block.get("name"), block.get("input")])

        window.parts += map(definition, window.tools.values())
        # The first block is a billing header, which the provider takes off.
        window.parts += [shown(block) for block in body["system"] if "billing-header" not in block["text"]]
        for message in body["messages"]:
            content = message["content"]
            window.parts += [content] if isinstance(content, str) else map(shown, content)
        if "ToolSearch" in window.tools:
            window.deferred = re.findall(r"^mcp__\S+$", window.text, re.MULTILINE)
        return window

    def write(self, answer, number):
        if isinstance(answer, Call):
            block = {"type": "tool_use", "id": f"toolu_{number}", "name": answer.name, "input": {}}
            delta, stop = {"type": "input_json_delta", "partial_json": _json(answer.arguments)}, "tool_use"
        else:
            block, delta, stop = {"type": "text", "text": ""}, {"type": "text_delta", "text": answer}, "end_turn"
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": "scripted", "content": []}
        return _events(
            [
                {"type": "message_start", "message": {**message, "usage": usage}},
                {"type": "content_block_start", "index": 0, "content_block": block},
                {"type": "content_block_delta", "index": 0, "delta": delta},
                {"type": "content_block_stop", "index": 0},
                {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
                {"type": "message_stop"},
            ]
        )


class Responses:
    """OpenAI's."""

    def read(self, body):
        window = Window([])

        def shown(content):
            return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)

        for item in body["input"]:
            if item["type"] == "additional_tools":
                window.parts.append(_json(item["tools"]))
                window.tools |= {tool["name"]: tool for group in item["tools"] for tool in group.get("tools", [group])}
            elif "output" in item:
                window.result = shown(item["output"])
                window.parts.append(window.result)
            else:
                window.parts.append(shown(item.get("content") or item.get("input") or item.get("arguments") or ""))
        return window

    def write(self, answer, number):
        if not isinstance(answer, Call):
            item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": answer}]}
        elif isinstance(answer.arguments, str):
            item = {"type": "custom_tool_call", "name": answer.name, "input": answer.arguments}
        else:
            item = {"type": "function_call", "name": answer.name, "arguments": _json(answer.arguments)}
        response = {"id": f"resp_{number}"}
        return _events(
            [
                {"type": "response.created", "response": response},
                {"type": "response.output_item.done", "item": {**item, "call_id": f"call_{number}"}},
                {"type": "response.completed", "response": response},
            ]
        )


class GenerateContent:
    """Google's."""

    def read(self, body):
        declared = [tool for group in body.get("tools", ()) for tool in group.get("functionDeclarations", ())]
        window = Window([*map(_json, declared)], {tool["name"]: tool for tool in declared})
        for content in [body["systemInstruction"], *body["contents"]]:
            for part in content["parts"]:
                if "functionResponse" in part:
                    window.result = "\n".join(map(str, part["functionResponse"]["response"].values()))
                    window.parts.append(window.result)
                else:
                    window.parts.append(part.get("text") or _json(part.get("functionCall")))
        return window

    def write(self, answer, number):
        is_call = isinstance(answer, Call)
        part = {"functionCall": {"name": answer.name, "args": answer.arguments}} if is_call else {"text": answer}
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        return f"data: {_json({'candidates': [candidate], 'responseId': str(number)})}\n\n"
