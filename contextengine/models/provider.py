"""What the providers' clients share: loading the package off the event loop, and putting its failures into words."""

import inspect
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, ClassVar, Self

from contextengine.core.background import in_daemon_thread
from contextengine.core.errors import ModelError
from contextengine.core.payloads import Json, as_object, well_formed
from contextengine.core.redaction import redact
from contextengine.models.client import LLMResponse, ModelTimeout, UnusableAnswer

REFUSED = "refused to answer"
CUT_OFF = "was cut off at its token limit"

_JSON_ONLY = "Answer with one JSON object and nothing else."
_CLOUDS = {"Bedrock": "aws.bedrock", "Vertex": "gcp.vertex_ai", "Azure": "azure.ai.openai"}  # by the client's class


class ProviderClient(ABC):
    """An `LLMClient` on a provider's own package. It never retries: its callers can go on without a model."""

    package: ClassVar[str]
    key_variable: ClassVar[str]

    def __init__(self, client: Any = None, *, api_key: str | None = None, base_url: str | None = None) -> None:
        """`client` is the package's own client, sync or async. It stays the caller's to close."""
        if client is not None and (api_key or base_url):
            raise ValueError("Give either a client, or the api_key and base_url to make one from.")
        self._brought = client
        self._api_key = api_key
        self._base_url = base_url
        self._sdk: Any = None
        self._loading = threading.Lock()

    async def load(self) -> None:
        """Importing the package takes a second or more. The first call does it, if nothing has before."""
        if self._sdk is None:
            await in_daemon_thread(self._load)

    async def complete(
        self,
        *,
        model: str,
        system: str,
        user: str,
        max_tokens: int,
        stable_prefix: str | None = None,
        json_mode: bool = False,
    ) -> LLMResponse:
        await self.load()
        system = f"{system}\n\n{_JSON_ONLY}".strip() if json_mode else system
        prefix, system, user = (well_formed(text) for text in (stable_prefix or "", system, user))
        try:
            answer = await self._ask(model, prefix, system, user, max_tokens, json_mode)
        except import_module(self.package).APIError as error:
            # The package's error holds the request, and so the key.
            raise self._in_words(error, model) from None
        try:
            response, fault = self._read(answer)
        except (AttributeError, LookupError, TypeError):
            raise ModelError(f"{self._host} did not answer in the {self.package} format. Check the base URL.") from None
        if fault or not response.text.strip():
            raise UnusableAnswer(f"{model} {fault or 'gave an empty answer'}.", response.usage)
        return response

    async def close(self) -> None:
        sdk, self._sdk = self._sdk, None
        if sdk is not None and self._brought is None:
            await sdk.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @abstractmethod
    def _connect(self) -> Any:
        """Makes the package's async client."""

    @abstractmethod
    def _endpoint(self, sdk: Any) -> Callable[..., Any]: ...

    @abstractmethod
    async def _ask(self, model: str, prefix: str, system: str, user: str, max_tokens: int, json_mode: bool) -> Any: ...

    @abstractmethod
    def _read(self, answer: Any) -> tuple[LLMResponse, str | None]:
        """The response, and what makes it unusable, if anything does."""

    async def _send(self, request: Json) -> Any:
        send = partial(self._endpoint(self._sdk), **request)
        return await (send() if inspect.iscoroutinefunction(self._sdk.close) else in_daemon_thread(send))

    def _missing_key(self) -> ModelError:
        return ModelError(f"There is no API key. Set {self.key_variable} in contextengine's environment.")

    def _load(self) -> None:
        with self._loading:
            if self._sdk is None:
                sdk = self._connect() if self._brought is None else self._brought.with_options(max_retries=0)
                self._endpoint(sdk)  # the package imports each endpoint's types on first use
                self._sdk = sdk

    @property
    def _host(self) -> str:
        return str(self._sdk.base_url.netloc.decode())

    def _in_words(self, error: Any, model: str) -> ModelError:
        if isinstance(error, import_module(self.package).APITimeoutError):
            return ModelTimeout(f"{model} timed out.")
        status = getattr(error, "status_code", None)
        if status is None:
            return ModelError(f"Cannot reach {model} at {self._host}. Check the address, and that it is up.")
        if status == 401:  # its message may quote the key
            return ModelError(f"{self._host} did not accept the API key (HTTP 401). Check {self.key_variable}.")
        cause = {
            403: "is not permitted for this key",
            404: "was not found; check its name and the base URL",
            429: "is over its rate limit or quota",
        }.get(status, "is unavailable" if status >= 500 else "rejected the request")
        body = as_object(error.body)
        said = as_object(body.get("error", body)).get("message")
        keys = [key for name in ("api_key", "auth_token") if (key := getattr(self._sdk, name, None))]
        detail = f": {' '.join(redact(said[:2000], keys).split())[:200]}" if isinstance(said, str) else "."
        return ModelError(f"{model} {cause} (HTTP {status}){detail}")


def provider_name(client: ProviderClient) -> str:
    """OpenTelemetry's name for the API that the client speaks."""
    kind = type(client._brought).__name__
    return next((name for cloud, name in _CLOUDS.items() if cloud in kind), client.package)
