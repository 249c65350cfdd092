"""Settings for the language models that the engine itself may call."""

from typing import Literal
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from contextengine.config.section import Section


class ModelSettings(Section):
    router_model: str | None = None
    memory_model: str | None = None
    router: Literal["local", "llm", "hybrid"] = "hybrid"
    """Without a `router_model`, routing is local whatever this says."""
    router_timeout: float = Field(15, gt=0)
    model_base_url: str | None = None

    @field_validator("router_model", "memory_model", "model_base_url")
    @classmethod
    def _blank_is_unset(cls, text: str | None) -> str | None:
        return (text or "").strip() or None

    @field_validator("model_base_url")
    @classmethod
    def _is_a_web_address(cls, url: str | None) -> str | None:
        if url and not (urlsplit(url).scheme in ("http", "https") and urlsplit(url).hostname):
            raise ValueError("must be a whole address, such as http://localhost:11434/v1")
        return url
