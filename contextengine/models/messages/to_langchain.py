"""A prompt as LangChain's messages. Its models all take OpenAI's form of an image or a file."""

from importlib import import_module
from typing import Any

from contextengine.core.advice import missing_extra
from contextengine.core.payloads import Json
from contextengine.models.messages import to_anthropic, to_openai
from contextengine.models.messages.parts import FOREIGN, said
from contextengine.models.messages.prompt import Prompt


def from_extra(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise missing_extra(module, "langchain") from None


def messages(prompt: Prompt) -> list[Any]:
    kinds = from_extra("langchain_core.messages")
    shown = [kinds.SystemMessage(prompt.system)] if prompt.system else []
    for message in prompt.messages:
        parts = message["content"]
        if message["role"] == "user":
            shown += [result(part) for part in parts if part["type"] == "tool_result"]
            rest = (chat for chat in to_openai.chat_messages(message) if chat["role"] == "user")
            shown += [kinds.HumanMessage(chat["content"]) for chat in rest]
            continue
        calls = [{"id": p["id"], "name": p["name"], "args": p["input"]} for p in parts if p["type"] == "tool_use"]
        # Claude wants its thinking back with the results of the calls that it led to.
        thought = any(part["type"] == FOREIGN and part["api"] == "anthropic" for part in parts)
        content = to_anthropic.parts(part for part in parts if part["type"] != "tool_use") if thought else said(parts)
        if content or calls:
            shown.append(kinds.AIMessage(content, tool_calls=calls))
    return shown


def result(part: Json, **fields: Any) -> Any:
    text = to_openai.chat_result({**part, "is_error": False})["content"]
    status = "error" if part.get("is_error") else "success"
    return from_extra("langchain_core.messages").ToolMessage(
        text, tool_call_id=part["tool_use_id"], status=status, **fields
    )
