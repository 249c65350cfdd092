"""The one place where the engine calls a language model."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable

from contextengine.config.settings import Settings
from contextengine.core.background import Background
from contextengine.core.errors import ModelError
from contextengine.core.events import Events, ModelCalled, SettingsChanged
from contextengine.core.redaction import redact
from contextengine.core.scope import Scope
from contextengine.core.trace import span
from contextengine.models.anthropic import AnthropicClient
from contextengine.models.client import LLMClient, LLMResponse, ModelTimeout, UnusableAnswer, Usage
from contextengine.models.openai import OpenAIClient, served_by_openai
from contextengine.models.provider import ProviderClient, provider_name

__all__ = ["LLMClient", "LLMResponse", "LanguageModels", "Usage"]

log = logging.getLogger(__name__)


class LanguageModels:
    """Redacts the prompt, bounds the wait, and reports the cost of every call that the engine makes."""

    def __init__(
        self,
        settings: Settings,
        events: Events,
        client: LLMClient | None = None,
        *,
        anthropic: object = None,
        openai: object = None,
    ) -> None:
        """`anthropic` and `openai` are those packages' own clients, for the models that they serve."""
        self.background = Background()
        """For work with a model that no request waits for. It ends before the clients are closed."""
        self._settings = settings
        self.events = events
        self.check_spend: Callable[[Scope], Awaitable[None]] | None = None
        """Raises a ModelError for a scope that may not spend now."""
        self._client = client
        self._anthropic = AnthropicClient(anthropic) if anthropic else None
        self._openai = OpenAIClient(openai) if openai else None
        self._made: dict[tuple[type[ProviderClient], str | None], ProviderClient] = {}
        self._started_as: object = None
        events.subscribe(SettingsChanged, lambda _: self.start())

    @property
    def router_model(self) -> str | None:
        """None while routing is local."""
        return None if self._settings.router == "local" else self._settings.router_model

    def start(self) -> None:
        """Loads the configured models' packages in the background. With no model, nothing is loaded."""
        settings = self._settings
        setup = (settings.router, settings.router_model, settings.memory_model, settings.model_base_url)
        if setup == self._started_as:
            return
        self._started_as = setup
        if settings.router == "llm" and not settings.router_model:
            log.error("Routing is local: router is llm, but no router_model is set.")
        for model in filter(None, {self.router_model, settings.memory_model}):
            self.background.spawn(self._warm(model))

    async def client_for(self, model: str) -> LLMClient:
        """The user's own client, or else the one that the model's name calls for, ready to use."""
        client = self._client or self._provider_of(model)
        if isinstance(client, ProviderClient):
            try:
                await client.load()
            except ModelError:
                raise
            except Exception as error:  # such as a bad proxy variable or a broken installation
                raise ModelError(f"The {client.package} package cannot start: {redact(str(error))[:200]}") from error
        return client

    async def complete(
        self,
        purpose: str,
        scope: Scope,
        *,
        model: str,
        system: str,
        user: str,
        max_tokens: int,
        stable_prefix: str | None = None,
        json_mode: bool = False,
        timeout: float = 30.0,
    ) -> str:
        """Raises ModelError, whatever went wrong, so that the caller can go on without a model."""
        with span("model", purpose=purpose, model=model) as step:

            def report(usage: Usage) -> None:
                step.attributes.update(vars(usage))
                self.events.publish(ModelCalled(scope, purpose, model, **vars(usage)))

            if self.check_spend:
                await self.check_spend(scope)
            client = await self.client_for(model)
            if isinstance(client, ProviderClient):
                step.attributes["provider"] = provider_name(client)
            try:
                async with asyncio.timeout(timeout):
                    response = await client.complete(
                        model=model,
                        system=redact(system),
                        user=redact(user),
                        max_tokens=max_tokens,
                        stable_prefix=stable_prefix and redact(stable_prefix),
                        json_mode=json_mode,
                    )
                report(response.usage)
                if not isinstance(response.text, str):
                    raise ModelError(f"The client of {model} gave no text.")
            except UnusableAnswer as error:
                report(error.usage)
                raise
            except ModelError:
                raise
            except TimeoutError:
                raise ModelTimeout(f"{model} timed out: no answer within the timeout of {timeout:.3g} s.") from None
            except Exception as error:  # the client may be the user's own
                raise ModelError(f"{model} gave no answer ({type(error).__name__}).") from error
            return response.text

    async def close(self) -> None:
        """Closes the clients that were made here; the user's own is theirs to close."""
        await self.background.close()
        for client in self._made.values():
            await client.close()

    async def _warm(self, model: str) -> None:
        try:
            await self.client_for(model)
        except ModelError as error:
            log.error("Going on without %s. %s", model, error)

    def _provider_of(self, model: str) -> ProviderClient:
        if brought := self._anthropic if "claude" in model.lower() else self._openai:
            return brought
        base_url = self._settings.model_base_url
        kind: type[ProviderClient]
        if not base_url and model.lower().startswith("claude"):
            kind = AnthropicClient
        elif base_url or served_by_openai(model) or os.environ.get("OPENAI_BASE_URL"):
            kind = OpenAIClient
        else:  # prompts that were meant for a local model must not go to a hosted one
            raise ModelError(
                f"The name {model} is neither Anthropic's (claude-…) nor OpenAI's (gpt-…). "
                "For any other model, set model_base_url to its server."
            )
        return self._made.setdefault((kind, base_url), kind(base_url=base_url))
