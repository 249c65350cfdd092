"""One downstream server, as configured and with every variable resolved."""

import re
from functools import cached_property
from typing import Annotated, Any, Literal, Self
from urllib.parse import parse_qsl, unquote, urlsplit

from pydantic import AliasChoices, BeforeValidator, ConfigDict, Field, field_validator, model_validator
from pydantic.json_schema import SkipJsonSchema

from contextengine.config.section import ResultBudget, Section
from contextengine.core.payloads import digest, well_formed
from contextengine.core.redaction import names_a_secret

_SHORTEST_SECRET = 6  # masking a value such as "1" or "true" would ruin the message


class OAuthSettings(Section):
    # The camelCase spellings are those of Claude Code and Gemini CLI, which also keep keys of their own here.
    model_config = ConfigDict(extra="ignore", coerce_numbers_to_str=True)

    client_id: str | None = Field(
        None, validation_alias=AliasChoices("client_id", "clientId"), description="A client that you registered."
    )
    client_secret: str | None = Field(
        None,
        validation_alias=AliasChoices("client_secret", "clientSecret"),
        repr=False,
        description="The client's secret, if it has one.",
    )
    client_metadata_url: str | None = Field(
        None,
        validation_alias=AliasChoices("client_metadata_url", "clientMetadataUrl"),
        description="The address of your client ID metadata document.",
    )
    grant: Literal["authorization_code", "client_credentials"] = Field(
        "authorization_code",
        validation_alias=AliasChoices("grant", "grant_type", "grantType"),
        description="A person's login, or a service account's.",
    )
    scopes: tuple[str, ...] | None = Field(
        None, validation_alias=AliasChoices("scopes", "scope"), description="A list, or a string with spaces."
    )
    issuer: str | None = Field(None, pattern="^https?://", description="The authorization server.")
    callback_port: int | None = Field(
        None,
        validation_alias=AliasChoices("callback_port", "callbackPort"),
        ge=1,
        le=65535,
        description="The port on which the login's redirect comes back.",
    )
    redirect_uri: str | None = Field(
        None, validation_alias=AliasChoices("redirect_uri", "redirectUri"), description="The whole redirect URI."
    )

    @model_validator(mode="before")
    @classmethod
    def _a_switch_sets_nothing(cls, given: Any) -> Any:
        return {} if isinstance(given, bool) else given

    @field_validator("scopes", mode="before")
    @classmethod
    def _split_on_spaces(cls, given: Any) -> Any:
        if isinstance(given, list):
            given = " ".join(map(str, given))
        return given.split() if isinstance(given, str) else given

    @field_validator("redirect_uri")
    @classmethod
    def _comes_back_to_this_machine(cls, given: str | None) -> str | None:
        address = urlsplit(given or "")
        local = address.scheme == "http" and address.hostname in ("localhost", "127.0.0.1", "::1")
        if given and not (local and address.port and "{" not in given):
            raise ValueError("give a loopback address with a port, such as http://localhost:8765/callback")
        return given

    @field_validator("client_metadata_url")
    @classmethod
    def _can_be_a_client_id(cls, given: str | None) -> str | None:
        address = urlsplit(given or "")
        path = unquote(address.path)
        host_is_plain = address.hostname and re.fullmatch(r"[\w.:\[\]-]+", address.netloc, re.ASCII)
        path_is_plain = path.strip("/") and "\\" not in path and not {".", ".."} & set(path.split("/"))
        if given and not (re.fullmatch(r"https://[^\s#]+", given) and host_is_plain and path_is_plain):
            raise ValueError("give an https:// address with a path, such as https://example.com/contextengine.json")
        return given

    @model_validator(mode="after")
    def _names_the_whole_client(self) -> Self:
        if self.grant == "client_credentials" and not (self.client_id and self.client_secret):
            raise ValueError('the client_credentials grant needs "client_id" and "client_secret"')
        if self.client_secret and not self.client_id:
            raise ValueError('"client_secret" needs its "client_id"')
        return self


class Retry(Section):
    retries: int = Field(2, ge=0, le=10, description="How often a failed call is tried again.")
    backoff: float = Field(0.2, ge=0, le=60, description="Seconds before the first retry. It doubles each time.")

    @model_validator(mode="before")
    @classmethod
    def _a_number_is_the_retries(cls, given: Any) -> Any:
        return given if isinstance(given, dict | Retry) else {"retries": given}


class Fallback(Section):
    tool: str = Field(min_length=1, description="The tool to call instead.")
    arguments: dict[str, Any] | None = Field(None, description="Its arguments. By default, the failed call's.")

    @model_validator(mode="before")
    @classmethod
    def _a_text_is_the_tool(cls, given: Any) -> Any:
        return {"tool": given} if isinstance(given, str) else given


def _one_or_more(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else [given]


Fallbacks = Annotated[tuple[Fallback, ...], BeforeValidator(_one_or_more)]


class Resilience(Section):
    """The part of a server's entry that guards its calls. Each key is a glob on the tools' original names."""

    cache: dict[str, Annotated[float, Field(ge=0)]] = Field(
        default_factory=dict, description="Seconds for which a result is reused, by tool."
    )
    retry: dict[str, Retry] = Field(default_factory=dict, description="Retries, by tool.")
    fallback: dict[str, Fallbacks] = Field(default_factory=dict, description="What to call if a tool fails.")

    @field_validator("cache", "retry", "fallback", mode="before")
    @classmethod
    def _is_keyed_by_tool(cls, given: Any, info: Any) -> Any:
        if not isinstance(given, dict):
            example = {"cache": "60", "retry": "2", "fallback": '"other__search"'}[info.field_name]
            raise ValueError(f'name the tools that it is for, as in {{"search_*": {example}}}')
        return given


def _for_every_tool(given: Any) -> Any:
    return given if isinstance(given, dict) else {} if given is None else {"*": given}


class ServerEntry(Resilience):
    # Clients keep keys of their own in an entry.
    model_config = ConfigDict(extra="ignore")

    name: str
    workspace: str | None = None
    """Set when the entry is one workspace's own version of the server."""
    command: str | None = Field(None, min_length=1, description="Starts a local server. It may hold arguments.")
    args: tuple[str, ...] = Field((), description="The command's arguments.")
    env: dict[str, str] = Field(default_factory=dict, description="Variables to add to the command's environment.")
    withheld: SkipJsonSchema[frozenset[str]] = frozenset()
    """The proxy's variables that were passed on for particular servers, so that none inherits them."""
    cwd: str | None = Field(None, description="The folder to start in.")
    url: str | None = Field(None, description="The address of a remote server.")
    headers: dict[str, str] = Field(default_factory=dict, description="Sent with each request to `url`.")
    transport: Literal["stdio", "http", "sse"] | None = Field(None, description="If unset, it is detected.")
    oauth: OAuthSettings | None = Field(None, description="How to log in. Most servers need none.")
    description: str = Field("", description="What the server is for. Routing reads it.")

    prefix: str | None = Field(None, description="Replaces the server's name in tool and prompt names.")
    allow: tuple[str, ...] | None = Field(None, description="If given, only these tools exist. `[]` allows none.")
    deny: tuple[str, ...] = Field((), description="Tools that are not listed, routed or callable.")
    pin: tuple[str, ...] = Field((), description="Tools that are always listed.")
    ask: tuple[str, ...] = Field((), description="Tools that are always listed, and callable only by name.")
    read_only: tuple[str, ...] = Field((), description="Tools that count as read-only, for `ce_read`.")

    result_budget: Annotated[dict[str, ResultBudget], BeforeValidator(_for_every_tool)] = Field(
        default_factory=dict, description="Overrides the general setting: one number, or a number by tool."
    )
    on_change: Literal["flag", "block"] | None = Field(None, description="Overrides the general setting.")
    protocol: Literal["auto", "handshake", "stateless"] = Field("auto", description="The protocol era to speak.")
    isolation: Literal["shared", "connection"] = Field("shared", description="Whether HTTP clients share a process.")
    start_timeout: float | None = Field(None, gt=0, description="Overrides the general setting.")
    call_timeout: float | None = Field(None, gt=0, description="Overrides the general setting.")
    idle_timeout: float | None = Field(None, gt=0, description="Overrides the general setting.")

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
        # Left out while unset, so that the listings which earlier versions cached are still found.
        unset = {} if self.oauth and self.oauth.client_metadata_url else {"oauth": {"client_metadata_url"}}
        return digest({"name": self.id, **self.model_dump(include=where, exclude=unset)})

    @property
    def short_key(self) -> str:
        """Enough of `key` for a trace to tell an edited entry by, and too little to confirm a guessed secret."""
        return self.key[:4]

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
