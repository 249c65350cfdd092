"""One document corpus, as configured."""

import re
from typing import Any, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from contextengine.config.section import Section
from contextengine.core.names import nearest
from contextengine.core.payloads import Json
from contextengine.core.scope import Scope

_ONLY_WITH = {"include": "path", "exclude": "path", "arguments": "tool", "query_argument": "tool"}
CORPUS_NAME = re.compile(r"\w[\w .-]{0,63}")


class CorpusEntry(Section):
    path: str | None = Field(None, min_length=1, pattern=r"^[^\x00]*$", description="A folder or one file.")
    include: tuple[str, ...] = Field((), description="Only these files of a folder, as `.gitignore` patterns.")
    exclude: tuple[str, ...] = Field((), description="Files to leave out, as `.gitignore` patterns.")
    urls: tuple[str, ...] = Field((), description="Web pages. No link is followed.")
    tool: str | None = Field(None, min_length=1, description="A server's search tool, as `server__tool`.")
    query_argument: str | None = Field(None, min_length=1, description="The tool's argument, if it is not `query`.")
    arguments: Json = Field(default_factory=dict, description="The tool's other arguments.")
    description: str = Field("", description="What it is about, for the model and for ranking.")
    roles: tuple[str, ...] | None = Field(None, description="If given, only these roles and the owner may search it.")
    workspaces: tuple[str, ...] | None = Field(None, description="If given, only these workspaces may search it.")
    ttl: float | None = Field(None, ge=0, description="Seconds until it is checked for changes again.")
    trust: float = Field(1, gt=0, le=10, description="Multiplies its passages' scores.")
    assemble: bool | None = Field(None, description="Whether every SDK turn, and `ce_spar`, searches it.")

    @property
    def is_assembled(self) -> bool:
        return not self.tool if self.assemble is None else self.assemble

    def is_open_to(self, scope: Scope) -> bool:
        in_role = scope.role is None or self.roles is None or scope.role in self.roles
        return in_role and (self.workspaces is None or scope.workspace in self.workspaces)

    @model_validator(mode="before")
    @classmethod
    def _is_spelt_right(cls, written: Any) -> Any:
        if not isinstance(written, dict | cls):
            raise ValueError('write a corpus as an object, such as {"path": "docs"}')
        for key in written if isinstance(written, dict) else ():
            if key not in cls.model_fields and (close := nearest(key, cls.model_fields, limit=1)):
                raise ValueError(f'"{key}" is not known; did you mean "{close[0]}"?')
        return written

    @field_validator("include", "exclude", "urls", "roles", "workspaces", mode="before")
    @classmethod
    def _one_is_a_list(cls, written: Any) -> Any:
        return [written] if isinstance(written, str) else written

    @field_validator("urls")
    @classmethod
    def _are_web_pages(cls, urls: tuple[str, ...]) -> tuple[str, ...]:
        for number, url in enumerate(map(urlsplit, urls), 1):
            if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
                raise ValueError(f'number {number} is not an http:// or https:// address; a file goes under "path"')
        return tuple(dict.fromkeys(url.strip() for url in urls))

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if sum(map(bool, (self.path, self.urls, self.tool))) != 1:
            raise ValueError('give exactly one of "path", "urls" and "tool"')
        for key, origin in _ONLY_WITH.items():
            if getattr(self, key) and not getattr(self, origin):
                raise ValueError(f'"{key}" only applies to a corpus with "{origin}"')
        if self.path and re.match("(?i)https?://", self.path):
            raise ValueError('a web page goes under "urls", and a repository has to be cloned first')
        if self.tool and re.match(r"ce[_.](?!_)", self.tool):
            raise ValueError('"tool" has to be the tool of a server, as server__tool')
        return self
