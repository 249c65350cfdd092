"""The few error classes, sorted by who can act on them. Every message names the cause and the remedy."""

from typing import Any


class ContextEngineError(Exception):
    """The base of every error that this package raises on purpose."""


class ConfigError(ContextEngineError):
    """The user has to change a file, a flag or the installation."""


class BudgetError(ContextEngineError):
    """What must be included does not fit; the caller has to drop it or raise the budget."""


class CallRefused(ContextEngineError):
    """The model has to change its call. Nothing ran."""


class InputError(ContextEngineError, ValueError):
    """The SDK's caller has to change an argument."""


class InvalidName(InputError, CallRefused):
    """A role, workspace or id is no usable name. The engine's callers catch InputError, and memory's CallRefused."""


class DefinitionChanged(CallRefused):
    """The server, once started, defines the tool differently from the cached list. Nothing ran."""


class ServerUnavailable(ContextEngineError):
    """A downstream server gave no answer. The message says whether the call may have run."""


class LoginRequired(ServerUnavailable):
    """A remote server wants credentials that only the user can give."""


class StoreError(ContextEngineError):
    """The database cannot be opened or written."""


class StoreUnreachable(StoreError):
    """The database's server is away, or its file cannot be used. The same work may succeed later."""


class ModelError(ContextEngineError):
    """A configured language model gave no usable answer."""


class LimitReached(ContextEngineError):
    """The workspace has to wait `retry_after` seconds, or be given a higher limit."""

    def __init__(self, message: str, retry_after: int) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class SpendCapReached(LimitReached, ModelError):
    """No model was called."""


class RpcError(ContextEngineError):
    """A JSON-RPC error, kept whole so that it can be relayed."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.data = data
