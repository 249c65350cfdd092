"""OpenAI's models, and any server that speaks its Chat Completions API."""

import os
import re
from collections.abc import Callable
from typing import Any

from contextengine.core.payloads import Json
from contextengine.models.client import LLMResponse, Usage
from contextengine.models.provider import CUT_OFF, REFUSED, ProviderClient

_FAULTS = {"content_filter": REFUSED, "length": CUT_OFF}
_OPENAI_NAME = re.compile(r"(?:ft:)?(?:gpt-(?!oss)|chatgpt-|o\d)", re.IGNORECASE)


def served_by_openai(model: str) -> bool:
    return _OPENAI_NAME.match(model) is not None


class OpenAIClient(ProviderClient):
    """An `LLMClient` for Chat Completions. The stable prefix goes first, to be cached. A `base_url` needs no key."""

    package = "openai"
    key_variable = "OPENAI_API_KEY"
    _takes_json_mode = True

    def _connect(self) -> Any:
        from openai import AsyncOpenAI

        key = self._api_key or os.environ.get(self.key_variable)
        base_url = self._base_url or os.environ.get("OPENAI_BASE_URL") or None
        if not key and not base_url:
            raise self._missing_key()
        return AsyncOpenAI(api_key=key or "no-key-given", base_url=base_url, max_retries=0)

    def _endpoint(self, sdk: Any) -> Callable[..., Any]:
        create: Callable[..., Any] = sdk.chat.completions.create
        return create

    async def _ask(self, model: str, prefix: str, system: str, user: str, max_tokens: int, json_mode: bool) -> Any:
        from openai import BadRequestError

        # One system message, since the chat templates of some local models refuse a second.
        opening = "\n\n".join(text for text in (prefix, system) if text)
        messages = [{"role": "system", "content": opening}] if opening else []
        # OpenAI's reasoning models refuse the old name, and some other servers ignore the new one.
        limit = "max_completion_tokens" if served_by_openai(model) else "max_tokens"
        request: Json = {"model": model, "messages": [*messages, {"role": "user", "content": user}], limit: max_tokens}
        if json_mode and self._takes_json_mode:
            try:
                return await self._send({**request, "response_format": {"type": "json_object"}})
            except BadRequestError as error:
                if "response_format" not in error.message:
                    raise
                self._takes_json_mode = False  # the prompt asks for JSON as well
        return await self._send(request)

    def _read(self, answer: Any) -> tuple[LLMResponse, str | None]:
        choice = answer.choices[0]
        fault = REFUSED if choice.message.refusal else _FAULTS.get(choice.finish_reason)
        return LLMResponse(choice.message.content or "", chat_usage(answer.usage)), fault


def chat_usage(used: Any) -> Usage:
    if used is None:
        return Usage()
    cache = (getattr(used.prompt_tokens_details, name, 0) or 0 for name in ("cached_tokens", "cache_write_tokens"))
    return Usage(used.prompt_tokens or 0, used.completion_tokens or 0, *cache)
