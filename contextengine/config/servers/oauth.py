"""How to log in to a remote server: the object under a server's `oauth` key."""

from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AliasChoices, ConfigDict, Field, field_validator, model_validator

from contextengine.config.section import Section


class OAuthSettings(Section):
    # The camelCase spellings are those of Claude Code and Gemini CLI, which also keep keys of their own here.
    model_config = ConfigDict(extra="ignore", coerce_numbers_to_str=True)

    client_id: str | None = Field(None, validation_alias=AliasChoices("client_id", "clientId"))
    client_secret: str | None = Field(None, validation_alias=AliasChoices("client_secret", "clientSecret"), repr=False)
    grant: Literal["authorization_code", "client_credentials"] = Field(
        "authorization_code", validation_alias=AliasChoices("grant", "grant_type", "grantType")
    )
    scopes: tuple[str, ...] | None = Field(None, validation_alias=AliasChoices("scopes", "scope"))
    issuer: str | None = Field(None, pattern="^https?://")
    callback_port: int | None = Field(
        None, validation_alias=AliasChoices("callback_port", "callbackPort"), ge=1, le=65535
    )
    redirect_uri: str | None = Field(None, validation_alias=AliasChoices("redirect_uri", "redirectUri"))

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

    @model_validator(mode="after")
    def _names_the_whole_client(self) -> Self:
        if self.grant == "client_credentials" and not (self.client_id and self.client_secret):
            raise ValueError('the client_credentials grant needs "client_id" and "client_secret"')
        if self.client_secret and not self.client_id:
            raise ValueError('"client_secret" needs its "client_id"')
        return self
