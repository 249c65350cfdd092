"""Every general setting: the object under the config file's `contextengine` key."""

from pathlib import Path
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from contextengine.config.corpora import CORPUS_NAME, CorpusEntry
from contextengine.config.database import Location
from contextengine.config.files.variables import expand_home
from contextengine.config.section import Section
from contextengine.config.teams import EVERY_OTHER, WEB_ADDRESS, JwtSettings, Limits, RolePolicy, RoleRules
from contextengine.core.names import MAX_NAME_LENGTH, qualify
from contextengine.core.scope import Scope

Exposure = Literal["auto", "routed", "stable", "all"]

DEFAULT_RESULT_BUDGET = 10_000
_SMALLEST_BUDGET = 50


class Settings(Section):
    """A running engine's parts all read this one object, so an edit of the config reaches them at once."""

    # The proxy
    exposure: Exposure = "auto"
    preapproved: tuple[str, ...] = ()
    """Globs on the listed names of the tools that the client runs unasked. `init` sets it in the client's entry."""
    separator: Literal["__", "."] = "__"
    name_length: int = Field(MAX_NAME_LENGTH, ge=MAX_NAME_LENGTH, le=128)
    """A tool's name is listed whole up to this length. `init` raises it in the entry of a client that takes more."""
    workspace: str = Field("default", min_length=1)
    role: str | None = Field(None, min_length=1)
    start_timeout: float = Field(30, gt=0)
    call_timeout: float = Field(60, gt=0)
    idle_timeout: float | None = Field(None, gt=0)
    on_change: Literal["flag", "block"] = "flag"
    catalog_ttl: float = Field(24 * 3600, gt=0)
    database: Location | None = Field(None, repr=False)
    downloads: bool = True
    allowed_hosts: tuple[str, ...] = ()
    allowed_origins: tuple[str, ...] = ()

    # Routing
    route_budget: int = Field(2000, ge=100)
    embedding_model: str | None = "Xenova/all-MiniLM-L6-v2"
    learn_from_use: bool = True

    # The language models that the engine itself may call
    router_model: str | None = None
    memory_model: str | None = None
    router: Literal["local", "llm", "hybrid"] = "hybrid"
    """Without a `router_model`, routing is local whatever this says."""
    router_timeout: float = Field(15, gt=0)
    model_base_url: str | None = None

    # Large results
    result_budget: int = Field(DEFAULT_RESULT_BUDGET, ge=0)
    result_ttl: float = Field(24 * 3600, gt=0)
    result_max_bytes: int = Field(256 * 1024 * 1024, gt=0, lt=2**63)

    # Memory
    memory: bool = True
    memory_budget: int = Field(4000, ge=100)
    memory_policy: dict[str, RolePolicy] = Field(default_factory=dict)
    """By role; `*` stands for the roles that are not named."""
    memory_cold_days: float | None = Field(90, gt=0, le=36_500)
    write_back: dict[str, str | None] = Field(default_factory=dict)
    """Globs on tool names, each with the argument that names the entity, or None for the current project."""

    # Logs and traces
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    trace_days: float = Field(30, gt=0)
    trace_megabytes: float = Field(200, gt=0)
    trace_file: str | None = Field(None, min_length=1)
    trace_stderr: bool = False
    otlp_endpoint: str | None = Field(None, pattern=r"^https?://[^/\s]+")
    price_model: str = Field("claude-sonnet-4-6", min_length=1)

    # Repositories
    repo_roots: tuple[str, ...] = ()
    """The folders, besides the project's, under which `ce_pack_repo` may read."""
    pack_budget: int = Field(8000, gt=0)

    # Documents
    corpora: dict[str, CorpusEntry] = Field(default_factory=dict)
    search_budget: int = Field(4000, ge=100)

    # Pipelines, scripts and plans
    max_inner_calls: int = Field(500, ge=1, le=1_000_000)
    max_parallel_calls: int = Field(8, ge=1, le=1000)
    script_timeout: float = Field(30, gt=0, le=86_400)
    plan_model: str | None = None
    plan_revisions: int = Field(2, ge=0, le=20)
    plan_ttl: float = Field(30 * 86_400, ge=1)

    # The SDK's turns
    model: str | None = Field(None, min_length=1)
    system_prompt: str = ""
    budget: int | None = Field(None, gt=0)
    reserved_output: int = Field(4096, ge=0)
    tool_budget: int | None = Field(None, ge=0)
    compaction_threshold: int = Field(40, ge=1)
    compaction_keep_recent: int = Field(10, ge=0)
    turn_days: float = Field(7, ge=0, le=36_500)

    # Teams
    roles: dict[str, RoleRules] = Field(default_factory=dict)
    limits: dict[str, Limits] = Field(default_factory=dict)
    jwt: JwtSettings | None = None
    token_file: str | None = Field(None, min_length=1)
    public_url: str | None = Field(None, pattern=WEB_ADDRESS)
    drain_timeout: float = Field(25, ge=0)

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

    @field_validator("result_budget")
    @classmethod
    def _has_room_for_an_id(cls, budget: int) -> int:
        if 0 < budget < _SMALLEST_BUDGET:
            raise ValueError(f"a preview needs at least {_SMALLEST_BUDGET} tokens; 0 turns shortening off")
        return budget

    @field_validator("repo_roots")
    @classmethod
    def _are_absolute(cls, roots: tuple[str, ...]) -> tuple[str, ...]:
        expanded = tuple(map(expand_home, roots))
        if not all(Path(root).is_absolute() for root in expanded):
            raise ValueError("each must be a full path, or start with ~, since clients start the proxy anywhere")
        return expanded

    @field_validator("corpora")
    @classmethod
    def _can_be_cited(cls, corpora: dict[str, CorpusEntry]) -> dict[str, CorpusEntry]:
        for name in corpora:
            if not CORPUS_NAME.fullmatch(name):
                raise ValueError(f"rename {name[:80]!r}: a name is up to 64 letters, digits, spaces, dots and dashes")
        return corpora

    @model_validator(mode="after")
    def _leaves_room(self) -> Self:
        if self.budget is not None and self.budget <= self.reserved_output:
            raise ValueError(
                f'"budget" ({self.budget:,}) includes "reserved_output" ({self.reserved_output:,}), which leaves '
                "nothing for the prompt; raise the one or lower the other"
            )
        return self

    def ruled_as(self, role: str | None) -> str | None:
        """The key of `roles` that binds this role. The owner is bound by none."""
        return None if role is None else next((key for key in (role, EVERY_OTHER) if key in self.roles), None)

    def rules_of(self, role: str | None) -> RoleRules | None:
        key = self.ruled_as(role)
        return None if key is None else self.roles[key]

    def limits_of(self, workspace: str) -> Limits | None:
        """A workspace's own entry overrides the general one, key by key."""
        general, own = self.limits.get(EVERY_OTHER), self.limits.get(workspace)
        return general.model_copy(update=own.model_dump(exclude_unset=True)) if general and own else own or general

    def adopt(self, other: "Settings") -> None:
        """Changes in place, because every part of a running engine reads this one object."""
        vars(self).update(vars(other))
        written = set(other.model_fields_set)
        self.model_fields_set.clear()
        self.model_fields_set.update(written)

    def was_written(self, name: str) -> bool:
        """Whether the user chose the value, which then wins over what a client's profile would."""
        return name in self.model_fields_set

    def listed_name(self, prefix: str, tool: str) -> str:
        return qualify(prefix, tool, self.separator, self.name_length)

    @property
    def scope(self) -> Scope:
        return Scope(self.workspace, self.role)
