"""A prompt as LangChain's messages. Its models all take OpenAI's form of an image or a file."""

from typing import Any

from contextengine.core.advice import from_extra
from contextengine.core.payloads import Json
from contextengine.models.messages import to_anthropic, to_openai
from contextengine.models.messages.parts import ANY, FOREIGN, native, said
from contextengine.models.messages.prompt import Prompt

LANGCHAIN = "langchain"


def messages(prompt: Prompt) -> list[Any]:
    kinds = from_extra("langchain_core.messages", LANGCHAIN)
    shown = [kinds.SystemMessage(prompt.system)] if prompt.system else []
    for message in prompt.messages:
        parts = message["content"]
        fields = {key: value for part in parts for key, value in native(part, LANGCHAIN).get("message", {}).items()}
        if message["role"] == "user":
            shown += [result(part) for part in parts if part["type"] == "tool_result"]
            if rest := to_openai.beside_results(parts):
                shown.append(kinds.HumanMessage(to_openai.user_content(rest, LANGCHAIN), **fields))
        elif message["role"] == "assistant":
            calls = [{"id": p["id"], "name": p["name"], "args": p["input"]} for p in parts if p["type"] == "tool_use"]
            if (content := _answer(parts)) or calls:
                shown.append(kinds.AIMessage(content, tool_calls=calls, **fields))
    return shown


def result(part: Json, **given: Any) -> Any:
    text = to_openai.chat_result({**part, "is_error": False})["content"]
    fields = {**native(part, LANGCHAIN).get("fields", {}), **given}
    status = "error" if part.get("is_error") else "success"
    return from_extra("langchain_core.messages", LANGCHAIN).ToolMessage(
        text, tool_call_id=part["tool_use_id"], status=status, **fields
    )


def _answer(parts: list[Json]) -> str | list[Json]:
    """Plain text, unless the model wants blocks of its own back, as Claude does its thinking."""
    blocks = []
    for part in parts:
        own = native(part, LANGCHAIN)
        if part["type"] == "tool_use":
            blocks += [own["verbatim"]] if "verbatim" in own else []
        elif part["type"] != FOREIGN:
            blocks += ({**block, **own.get("fields", {})} for block in to_anthropic.parts([part]))
        elif own or part["api"] in ("anthropic", ANY, LANGCHAIN):
            blocks.append(part["part"])
    return said(parts) if all(block.keys() == {"type", "text"} for block in blocks) else blocks
