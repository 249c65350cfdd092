"""Every general setting: the object under the config file's `contextengine` key."""

from pathlib import Path
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from contextengine.config.corpora import CORPUS_NAME, CorpusEntry
from contextengine.config.database import Location
from contextengine.config.files.variables import expand_home
from contextengine.config.section import ResultBudget, Section
from contextengine.config.teams import EVERY_OTHER, WEB_ADDRESS, JwtSettings, Limits, RolePolicy, RoleRules
from contextengine.core.names import MAX_NAME_LENGTH, qualify
from contextengine.core.scope import Scope

Exposure = Literal["auto", "routed", "stable", "all"]

DEFAULT_RESULT_BUDGET = 10_000


class Settings(Section):
    """A running engine's parts all read this one object, so an edit of the config reaches them at once."""

    # The proxy
    exposure: Exposure = Field("auto", description="Which tools `tools/list` holds. `auto` chooses by client.")
    preapproved: tuple[str, ...] = Field((), description="Globs on the names of tools that the client runs unasked.")
    separator: Literal["__", "."] = Field("__", description="Joins server and tool in a listed name.")
    name_length: int = Field(
        MAX_NAME_LENGTH, ge=MAX_NAME_LENGTH, le=128, description="A tool's listed name is shortened past this length."
    )
    workspace: str = Field("default", min_length=1, description="The workspace to act in. Each has its own data.")
    role: str | None = Field(None, min_length=1, description="The role to act in. With none, the caller is the owner.")
    start_timeout: float = Field(30, gt=0, description="Seconds for a server's handshake and tool list.")
    call_timeout: float = Field(60, gt=0, description="Seconds that a call may go with no answer and no progress.")
    idle_timeout: float | None = Field(None, gt=0, description="Seconds after which an unused server is stopped.")
    on_change: Literal["flag", "block"] = Field("flag", description="Whether to report or withhold a changed tool.")
    catalog_ttl: float = Field(24 * 3600, gt=0, description="Seconds after which cached lists are read again.")
    database: Location | None = Field(None, repr=False, description="A SQLite file, `postgresql://` URL or `:memory:`.")
    downloads: bool = Field(True, description="Allows the one-time downloads of the embedding model and vocabulary.")
    allowed_hosts: tuple[str, ...] = Field((), description="Further `Host` names to accept over HTTP; `*` is any.")
    allowed_origins: tuple[str, ...] = Field((), description="Origins whose web pages may call over HTTP.")

    # Routing
    route_budget: int = Field(
        2000, ge=100, description="Tokens for an answer of `ce_route`, and for the routed part of `tools/list`."
    )
    embedding_model: str | None = Field(
        "Xenova/all-MiniLM-L6-v2", description="A hub repository or a folder. `null` searches by words alone."
    )
    learn_from_use: bool = Field(True, description="Records which tools served which requests, and ranks by that.")

    # The language models that the engine itself may call
    router_model: str | None = Field(None, description="A language model that chooses each route's tools.")
    memory_model: str | None = Field(None, description="The model for memory. By default, `router_model`.")
    router: Literal["local", "llm", "hybrid"] = Field("hybrid", description="How `router_model`, if set, is used.")
    router_timeout: float = Field(15, gt=0, description="Seconds for both model calls of a route together.")
    model_base_url: str | None = Field(None, description="If set, every model is asked at this OpenAI-style API.")

    # Large results
    result_budget: ResultBudget = Field(
        DEFAULT_RESULT_BUDGET, description="Tokens for one tool result, at least 50. 0 turns shortening off."
    )
    result_ttl: float = Field(24 * 3600, gt=0, description="Seconds for which a stored result can be read.")
    result_max_bytes: int = Field(256 * 1024 * 1024, gt=0, lt=2**63, description="Total size of stored results.")

    # Memory
    memory: bool = Field(True, description="`false` hides the memory tools and stops write-back.")
    memory_budget: int = Field(4000, ge=100, description="Tokens of memory in one answer or one turn.")
    memory_policy: dict[str, RolePolicy] = Field(default_factory=dict, description="What each role may do.")
    memory_cold_days: float | None = Field(
        90, gt=0, le=36_500, description="Days until an unused record is compacted. `null` is never."
    )
    write_back: dict[str, str | None] = Field(default_factory=dict, description="Tools whose results to remember.")

    # Hooks
    hook_start_budget: int = Field(
        600, ge=0, description="Tokens of pins and facts at a conversation's start. 0 is off."
    )
    hook_notes_budget: int = Field(400, ge=0, description="Tokens of notes that bear on one prompt. 0 is off.")
    hook_tools_budget: int = Field(2000, ge=0, description="Tokens of tool cards for one prompt. 0 is off.")

    # Logs and traces
    log_level: Literal["debug", "info", "warning", "error"] = Field("info", description="The lowest level logged.")
    trace_days: float = Field(30, gt=0, description="Days for which traces are kept.")
    trace_megabytes: float = Field(200, gt=0, description="Past this size, a workspace's oldest traces go.")
    trace_file: str | None = Field(None, min_length=1, description="Also appends traces to this JSONL file.")
    trace_stderr: bool = Field(False, description="Also writes traces to stderr, as JSON lines.")
    otlp_endpoint: str | None = Field(
        None, pattern=r"^https?://[^/\s]+", description="Also sends traces to this OTLP/HTTP collector."
    )
    price_model: str = Field("claude-sonnet-4-6", min_length=1, description="Your client's model, to price savings.")

    # Repositories
    repo_roots: tuple[str, ...] = Field((), description="Folders besides the project's that `ce_pack_repo` may read.")
    pack_budget: int = Field(8000, gt=0, description="Tokens for `ce_pack_repo` when the call names no budget.")

    # Documents
    corpora: dict[str, CorpusEntry] = Field(default_factory=dict, description="What `ce_search` searches, by name.")
    search_budget: int = Field(4000, ge=100, description="Tokens for an answer of `ce_search`.")

    # Pipelines, scripts and plans
    max_inner_calls: int = Field(500, ge=1, le=1_000_000, description="Calls in one pipeline, script or plan run.")
    max_parallel_calls: int = Field(8, ge=1, le=1000, description="How many of those calls run at once.")
    script_timeout: float = Field(30, gt=0, le=86_400, description="Seconds for a script, its calls included.")
    plan_model: str | None = Field(None, description="The model for plans. By default, `memory_model`.")
    plan_revisions: int = Field(2, ge=0, le=20, description="Revisions that the engine may make in one run.")
    plan_ttl: float = Field(30 * 86_400, ge=1, description="Seconds after its last change until a plan is deleted.")

    # The SDK's turns
    model: str | None = Field(None, min_length=1, description="Your agent's model, which is named in the request.")
    system_prompt: str = Field("", description="System messages in a history are added to it.")
    budget: int | None = Field(None, gt=0, description="Tokens for the prompt and the answer together.")
    reserved_output: int = Field(4096, ge=0, description="The answer's part of `budget`.")
    tool_budget: int | None = Field(None, ge=0, description="Tokens for a turn's tools, besides required ones.")
    compaction_threshold: int = Field(
        40,
        ge=1,
        description="Past this many messages, older ones are summarised: always if this is set, or else once it pays.",
    )
    compaction_keep_recent: int = Field(10, ge=0, description="How many recent messages stay out of the summary.")
    turn_days: float = Field(7, ge=0, le=36_500, description="Days to keep turns and their tool results.")

    # Teams
    roles: dict[str, RoleRules] = Field(default_factory=dict, description="What each role may use.")
    limits: dict[str, Limits] = Field(default_factory=dict, description="What each workspace may spend.")
    jwt: JwtSettings | None = Field(None, description="Accepts tokens from your own issuer.")
    token_file: str | None = Field(None, min_length=1, description="A file that holds the first token.")
    public_url: str | None = Field(None, pattern=WEB_ADDRESS, description="The address that clients use.")
    drain_timeout: float = Field(25, ge=0, description="Seconds for the requests in flight after SIGTERM.")
    max_sessions: int = Field(1000, ge=1, description="HTTP sessions open at once. Past it, an idle one is ended.")
    session_timeout: float = Field(
        1800, gt=0, allow_inf_nan=False, description="Seconds after which an idle HTTP session is ended."
    )
    request_timeout: float = Field(30, gt=0, description="Seconds for an HTTP request's headers and body to arrive.")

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
