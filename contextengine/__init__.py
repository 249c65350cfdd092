"""One MCP server in front of many, showing only the tools a turn needs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from contextengine.core.errors import BudgetError, ConfigError, ContextEngineError
from contextengine.core.version import VERSION

if TYPE_CHECKING:
    from contextengine.engine.engine import ContextEngine

__version__ = VERSION
__all__ = ["BudgetError", "ConfigError", "ContextEngine", "ContextEngineError", "__version__"]

# Imported on first use, so that the proxy can answer its client before the engine has loaded.
_LAZY = {"ContextEngine": "contextengine.engine.engine"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
