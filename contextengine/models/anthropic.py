"""Claude, through Anthropic's Messages API."""

from collections.abc import Callable
from typing import Any

from contextengine.core.payloads import Json
from contextengine.models.client import LLMResponse, Usage
from contextengine.models.provider import CUT_OFF, REFUSED, ProviderClient

_FAULTS = {"refusal": REFUSED, "max_tokens": CUT_OFF, "model_context_window_exceeded": CUT_OFF}


class AnthropicClient(ProviderClient):
    """An `LLMClient` for Claude. It marks the stable prefix for Anthropic's prompt cache."""

    package = "anthropic"
    key_variable = "ANTHROPIC_API_KEY"

    def _connect(self) -> Any:
        from anthropic import AsyncAnthropic

        sdk = AsyncAnthropic(api_key=self._api_key, base_url=self._base_url, max_retries=0)
        if not (sdk.api_key or sdk.auth_token or sdk.credentials):
            raise self._missing_key()
        return sdk

    def _endpoint(self, sdk: Any) -> Callable[..., Any]:
        create: Callable[..., Any] = sdk.messages.create
        return create

    async def _ask(self, model: str, prefix: str, system: str, user: str, max_tokens: int, json_mode: bool) -> Any:
        blocks: list[Json] = [
            {"type": "text", "text": prefix, "cache_control": {"type": "ephemeral"}},
            {"type": "text", "text": system},
        ]
        request: Json = {"model": model, "max_tokens": max_tokens, "messages": [{"role": "user", "content": user}]}
        if filled := [block for block in blocks if block["text"].strip()]:  # the API refuses a blank block
            request["system"] = filled
        return await self._send(request)

    def _read(self, answer: Any) -> tuple[LLMResponse, str | None]:
        text = "".join(block.text for block in answer.content if block.type == "text")
        return LLMResponse(text, anthropic_usage(answer.usage)), _FAULTS.get(answer.stop_reason)


def anthropic_usage(used: Any) -> Usage:
    """Anthropic counts cached tokens beside `input_tokens`, not within them."""
    if used is None:
        return Usage()
    read, written = used.cache_read_input_tokens or 0, used.cache_creation_input_tokens or 0
    return Usage((used.input_tokens or 0) + read + written, used.output_tokens or 0, read, written)
