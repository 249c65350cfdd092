"""One downstream server, as configured and with every variable resolved."""

from functools import cached_property
from typing import Literal, Self
from urllib.parse import parse_qsl, urlsplit

from pydantic import ConfigDict, Field, field_validator, model_validator
from pydantic.json_schema import SkipJsonSchema

from contextengine.config.servers.oauth import OAuthSettings
from contextengine.config.servers.resilience import Resilience
from contextengine.core.payloads import digest, well_formed
from contextengine.core.redaction import names_a_secret

_SHORTEST_SECRET = 6  # masking a value such as "1" or "true" would ruin the message


class ServerEntry(Resilience):
    # Clients keep keys of their own in an entry.
    model_config = ConfigDict(extra="ignore")

    name: str
    workspace: str | None = None
    """Set when the entry is one workspace's own version of the server."""
    command: str | None = Field(None, min_length=1)
    args: tuple[str, ...] = ()
    env: dict[str, str] = Field(default_factory=dict)
    withheld: SkipJsonSchema[frozenset[str]] = frozenset()
    """The proxy's variables that were passed on for particular servers, so that none inherits them."""
    cwd: str | None = None
    url: str | None = None
    headers: dict[str, str] = Field(default_factory=dict)
    transport: Literal["stdio", "http", "sse"] | None = None
    oauth: OAuthSettings | None = None
    description: str = ""

    prefix: str | None = None
    allow: tuple[str, ...] | None = None
    deny: tuple[str, ...] = ()
    pin: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    read_only: tuple[str, ...] = ()

    on_change: Literal["flag", "block"] | None = None
    protocol: Literal["auto", "handshake", "stateless"] = "auto"
    isolation: Literal["shared", "connection"] = "shared"
    start_timeout: float | None = Field(None, gt=0)
    call_timeout: float | None = Field(None, gt=0)
    idle_timeout: float | None = Field(None, gt=0)

    @model_validator(mode="after")
    def _says_where_the_server_is(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError('give either "command" (a local server) or "url" (a remote one)')
        if self.url is not None and (
            urlsplit(self.url).scheme not in ("http", "https") or not urlsplit(self.url).netloc
        ):
            raise ValueError('"url" must start with http:// or https://')
        return self

    @field_validator("name")
    @classmethod
    def _can_be_stored(cls, name: str) -> str:
        if name != well_formed(name) or "\0" in name:
            raise ValueError("it holds a NUL or half an emoji. Rename the server")
        return name

    @property
    def id(self) -> str:
        """Tells a workspace's own version from the shared server of the same name."""
        return self.name if self.workspace is None else f"{self.name}@{self.workspace}"

    @property
    def tool_prefix(self) -> str:
        return self.name if self.prefix is None else self.prefix

    @cached_property
    def key(self) -> str:
        """Covers all that decides which server answers, and as whom. It keys the cached listing."""
        where = {"command", "args", "env", "cwd", "url", "headers", "transport", "oauth", "protocol"}
        return digest({"name": self.id, **self.model_dump(include=where)})

    @cached_property
    def secrets(self) -> frozenset[str]:
        """Configured values to mask in whatever is said about this server, whatever their format."""
        address = urlsplit(self.url or "")
        flags = [tuple(arg.split("=", 1)) for arg in self.args if "=" in arg]
        flags += [(flag, value) for flag, value in zip(self.args, self.args[1:], strict=False) if flag.startswith("-")]
        named = [*self.env.items(), *self.headers.items(), *parse_qsl(address.query), *flags]
        values = {value.removeprefix("Bearer ") for name, value in named if names_a_secret(name)}
        values |= {address.password or "", (self.oauth and self.oauth.client_secret) or ""}
        return frozenset(value for value in values if len(value) >= _SHORTEST_SECRET)
