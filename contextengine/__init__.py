"""One MCP server in front of many, showing only the tools a turn needs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from contextengine.core.errors import BudgetError, ConfigError, ContextEngineError, ModelError
from contextengine.core.version import VERSION

if TYPE_CHECKING:
    from contextengine.engine.engine import ContextEngine
    from contextengine.models.anthropic import AnthropicClient
    from contextengine.models.client import LLMClient, LLMResponse, Usage
    from contextengine.models.openai import OpenAIClient

__version__ = VERSION
__all__ = [
    "AnthropicClient",
    "BudgetError",
    "ConfigError",
    "ContextEngine",
    "ContextEngineError",
    "LLMClient",
    "LLMResponse",
    "ModelError",
    "OpenAIClient",
    "Usage",
    "__version__",
]

# Imported on first use, so that the proxy can answer its client before the engine has loaded.
_LAZY = {
    "ContextEngine": "contextengine.engine.engine",
    "AnthropicClient": "contextengine.models.anthropic",
    "LLMClient": "contextengine.models.client",
    "LLMResponse": "contextengine.models.client",
    "OpenAIClient": "contextengine.models.openai",
    "Usage": "contextengine.models.client",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
