"""One MCP server in front of many, showing only the tools a turn needs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from contextengine.core.errors import BudgetError, ConfigError, ContextEngineError, ModelError
from contextengine.core.version import VERSION

if TYPE_CHECKING:
    from contextengine.adapters.coordinator import MultiAgentCoordinator
    from contextengine.adapters.langchain import langchain_tools
    from contextengine.adapters.langgraph import langgraph_nodes
    from contextengine.adapters.openai_agents import openai_agent
    from contextengine.adapters.pydantic_ai import pydantic_ai_capability
    from contextengine.config.arguments import MCPServer
    from contextengine.core.blocks import Block, Ref, Source
    from contextengine.core.errors import InputError, ServerUnavailable
    from contextengine.core.events import Event
    from contextengine.core.scope import Scope
    from contextengine.core.trace import Trace
    from contextengine.core.turns import ConflictFound, PhaseFinished, RecordStored, ToolExecuted, TurnAssembled
    from contextengine.memory.conversations.transcripts import StreamGapError
    from contextengine.models.anthropic import AnthropicClient
    from contextengine.models.anthropic_tokens import AnthropicTokenizer
    from contextengine.models.client import LLMClient, LLMResponse, Usage
    from contextengine.models.openai import OpenAIClient
    from contextengine.packing.policy import BudgetPolicyViolationError
    from contextengine.retrieval.code.guard import AgentTaskRequest, BudgetGuard, prepare_context
    from contextengine.retrieval.code.pack.runs import enforce_budget, make_policy, record_run
    from contextengine.retrieval.code.source import CodeSource
    from contextengine.sdk.engine import ContextEngine
    from contextengine.sdk.synchronous import SyncContextEngine
    from contextengine.sdk.turn.results import AssembledContext, ToolResult

__version__ = VERSION
__all__ = [
    "AgentTaskRequest",
    "AnthropicClient",
    "AnthropicTokenizer",
    "AssembledContext",
    "Block",
    "BudgetError",
    "BudgetGuard",
    "BudgetPolicyViolationError",
    "CodeSource",
    "ConfigError",
    "ConflictFound",
    "ContextEngine",
    "ContextEngineError",
    "Event",
    "InputError",
    "LLMClient",
    "LLMResponse",
    "MCPServer",
    "ModelError",
    "MultiAgentCoordinator",
    "OpenAIClient",
    "PhaseFinished",
    "RecordStored",
    "Ref",
    "Scope",
    "ServerUnavailable",
    "Source",
    "StreamGapError",
    "SyncContextEngine",
    "ToolExecuted",
    "ToolResult",
    "Trace",
    "TurnAssembled",
    "Usage",
    "__version__",
    "enforce_budget",
    "langchain_tools",
    "langgraph_nodes",
    "make_policy",
    "openai_agent",
    "prepare_context",
    "pydantic_ai_capability",
    "record_run",
]

# Imported on first use, so that the proxy can answer its client before the engine has loaded.
_LAZY = {
    "pydantic_ai_capability": "contextengine.adapters.pydantic_ai",
    "openai_agent": "contextengine.adapters.openai_agents",
    "SyncContextEngine": "contextengine.sdk.synchronous",
    "MultiAgentCoordinator": "contextengine.adapters.coordinator",
    "langchain_tools": "contextengine.adapters.langchain",
    "langgraph_nodes": "contextengine.adapters.langgraph",
    "MCPServer": "contextengine.config.arguments",
    "AssembledContext": "contextengine.sdk.turn.results",
    "ToolResult": "contextengine.sdk.turn.results",
    "Block": "contextengine.core.blocks",
    "Ref": "contextengine.core.blocks",
    "Source": "contextengine.core.blocks",
    "Scope": "contextengine.core.scope",
    "Event": "contextengine.core.events",
    "Trace": "contextengine.core.trace",
    "InputError": "contextengine.core.errors",
    "PhaseFinished": "contextengine.core.turns",
    "TurnAssembled": "contextengine.core.turns",
    "ToolExecuted": "contextengine.core.turns",
    "RecordStored": "contextengine.core.turns",
    "ConflictFound": "contextengine.core.turns",
    "StreamGapError": "contextengine.memory.conversations.transcripts",
    "AnthropicTokenizer": "contextengine.models.anthropic_tokens",
    "ServerUnavailable": "contextengine.core.errors",
    "ContextEngine": "contextengine.sdk.engine",
    "AnthropicClient": "contextengine.models.anthropic",
    "LLMClient": "contextengine.models.client",
    "LLMResponse": "contextengine.models.client",
    "OpenAIClient": "contextengine.models.openai",
    "Usage": "contextengine.models.client",
    "AgentTaskRequest": "contextengine.retrieval.code.guard",
    "BudgetGuard": "contextengine.retrieval.code.guard",
    "BudgetPolicyViolationError": "contextengine.packing.policy",
    "CodeSource": "contextengine.retrieval.code.source",
    "enforce_budget": "contextengine.retrieval.code.pack.runs",
    "make_policy": "contextengine.retrieval.code.pack.runs",
    "prepare_context": "contextengine.retrieval.code.guard",
    "record_run": "contextengine.retrieval.code.pack.runs",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
