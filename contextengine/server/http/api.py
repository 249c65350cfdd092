"""The `/v1` routes: the SDK over HTTP. The same models check the requests and make the OpenAPI description."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.json_schema import GenerateJsonSchema, models_json_schema
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from contextengine.config.files.problems import describe
from contextengine.core.errors import (
    ContextEngineError,
    InputError,
    LimitReached,
    ModelError,
    ServerUnavailable,
    StoreError,
)
from contextengine.core.payloads import Json, encode
from contextengine.core.redaction import redact
from contextengine.core.scope import Scope
from contextengine.core.trace import decision_json
from contextengine.core.version import VERSION
from contextengine.downstream.lines import Unreadable, parse
from contextengine.sdk.engine import ContextEngine
from contextengine.server.front import Front
from contextengine.server.http.auth_gate import caller_of
from contextengine.server.http.bodies import read_body, status_of

Said = str | list[Json] | Json | None

_ENTITY = "Whom or what the turn is about: a customer, a ticket, a project."
_SCHEMAS = "#/components/schemas/"
_FAILURES = {
    "400": "The request is wrong, or what must be included does not fit the budget",
    "401": "There is no valid token",
    "403": "The JWT names no role or no workspace",
    "413": "The body is too large",
    "429": "The workspace is over a limit; see Retry-After",
    "503": "The database or a server is away",
}
_PUBLISHED_AS = {"BlockDecision": "Decision", "ProcessTurnRequest": "TurnRequest"}
_SCOPE_KEYS = {"role", "workspace", "scope"}


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    entity_id: str | None = Field(None, description=_ENTITY)


class ToolsBody(Body):
    other_entities: list[str] | None = Field(None, description="What tools may reach beside `entity_id`. `*` is all.")


class AssembleRequest(ToolsBody):
    message: Said = Field(None, description="The user's message. After tool calls, leave it out.")
    history: list[Json] | None = Field(None, description="Earlier messages, in Anthropic's or OpenAI's shape.")
    system_prompt: str | None = None
    budget: int | None = Field(None, gt=0, description="Tokens, including `reserved_output`.")
    memory: str | list[str] | None = Field(None, description="Text to offer beside what is remembered.")
    required_tools: list[str] | None = None
    evidence: list[str] | None = Field(None, description="Ids from `/v1/execute`, each with an optional `#selector`.")
    format: Literal["anthropic", "chat", "responses"] | None = Field(None, description="The API to give `request` for.")


class BlockDecision(BaseModel):
    model_config = ConfigDict(title="Decision")

    block: str
    kind: str
    action: str
    form: str | None
    tokens: int
    score: float
    reason: str


class AssembleResponse(BaseModel):
    id: str
    system: str
    messages: list[Json] = Field(description="In Anthropic's shape, like `tools`.")
    tools: list[Json]
    request: Json | None = Field(description="With `format`: the body for that API, less its limit on output.")
    budget: int
    total_tokens: int
    tokens: dict[str, int] = Field(description="By kind of block.")
    decisions: list[BlockDecision]
    unavailable: dict[str, str] = Field(description="The servers whose tools could not be offered, and why.")


class ExecuteRequest(ToolsBody):
    """The call may also be the whole body."""

    call: Json = Field(description="A `tool_use` block, one of a message's `tool_calls`, or a `function_call` item.")

    @model_validator(mode="before")
    @classmethod
    def _a_call_alone(cls, given: Any) -> Any:
        if not isinstance(given, dict) or not given.keys() & {"name", "function"}:
            return given
        call = {key: value for key, value in given.items() if key not in ToolsBody.model_fields}
        return {"call": call, **{name: given.get(name) for name in ToolsBody.model_fields}}


class ExecuteResponse(BaseModel):
    is_error: bool = Field(description="The tool failed or was refused. The model can act on that too.")
    text: str
    message: Json = Field(description="For the history: a `tool_result` block, or OpenAI's shape if the call had it.")
    result: Json = Field(description="The MCP result.")
    evidence: str | None = Field(description="The id under which the result is kept.")


class ProcessTurnRequest(Body):
    model_config = ConfigDict(title="TurnRequest")

    user_message: Said = None
    assistant_response: Said = None
    tool_results: list[str | Json] | None = Field(None, description="Texts, or objects with `name` and `content`.")
    visibility: list[str] | None = Field(None, description="The roles that may read what is remembered.")


class TurnResponse(BaseModel):
    records: list[str] = Field(description="The ids of what was remembered.")
    unchanged: int = Field(description="How many items memory held already.")
    rejected: list[str] = Field(description="Why each other item was not kept.")


async def _assemble(engine: ContextEngine, given: AssembleRequest, scope: Scope) -> Json:
    options = {name: value for name, value in given if name != "format"}
    turn = await engine.assemble(**options, scope=scope)
    request = None
    if given.format:
        request = turn.to_anthropic() if given.format == "anthropic" else turn.to_openai(given.format)
    built = {"request": request, "decisions": list(map(decision_json, turn.decisions))}
    return {name: built[name] if name in built else getattr(turn, name) for name in AssembleResponse.model_fields}


async def _execute(engine: ContextEngine, given: ExecuteRequest, scope: Scope) -> Json:
    done = await engine.execute(given.call, entity_id=given.entity_id, other_entities=given.other_entities, scope=scope)
    return {
        "is_error": done.is_error,
        "text": done.text,
        "message": done.to_openai() if done.call.shape in ("chat", "responses") else done.to_anthropic(),
        "result": done.raw,
        "evidence": done.evidence and done.evidence.id,
    }


async def _process_turn(engine: ContextEngine, given: ProcessTurnRequest, scope: Scope) -> Json:
    kept = await engine.process_turn(**dict(given), scope=scope)
    ids = [record.id for record in kept.records]
    return {"records": ids, "unchanged": kept.unchanged, "rejected": kept.reasons, "restricted": kept.restricted}


@dataclass(frozen=True)
class Operation:
    path: str
    name: str
    summary: str
    takes: type[Body]
    gives: type[BaseModel]
    run: Callable[[ContextEngine, Any, Scope], Awaitable[Json]]


OPERATIONS = (
    Operation(
        "/v1/assemble",
        "assemble",
        "Build a turn's prompt from tools, memory and history, within the budget",
        AssembleRequest,
        AssembleResponse,
        _assemble,
    ),
    Operation("/v1/execute", "execute", "Run a tool call of the model's", ExecuteRequest, ExecuteResponse, _execute),
    Operation(
        "/v1/turns",
        "processTurn",
        "Remember what is worth it of a finished turn",
        ProcessTurnRequest,
        TurnResponse,
        _process_turn,
    ),
)


class Problem(BaseModel):
    error: str
    error_description: str = Field(description="The cause and the remedy.")


class _PublishedNames(GenerateJsonSchema):
    """Keeps the schemas' published names, which generated clients use for their types."""

    def normalize_name(self, name: str) -> str:
        return _PUBLISHED_AS.get(name) or super().normalize_name(name)


@cache
def openapi() -> Json:
    models: list[type[BaseModel]] = [Problem, *(o.takes for o in OPERATIONS), *(o.gives for o in OPERATIONS)]
    _, schemas = models_json_schema(
        [(model, "validation") for model in models], ref_template=_SCHEMAS + "{model}", schema_generator=_PublishedNames
    )
    failures = {status: {"description": when, **_content(Problem)} for status, when in _FAILURES.items()}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "contextengine",
            "version": VERSION,
            "description": "Every request runs in the workspace and role of its bearer token.",
        },
        "security": [{"bearer": []}],
        "paths": {
            operation.path: {
                "post": {
                    "operationId": operation.name,
                    "summary": operation.summary,
                    "requestBody": {"required": True, **_content(operation.takes)},
                    "responses": {"200": {"description": "Done", **_content(operation.gives)}, **failures},
                }
            }
            for operation in OPERATIONS
        },
        "components": {
            "schemas": schemas["$defs"],
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
    }


def _content(model: type[BaseModel]) -> Json:
    name = _PUBLISHED_AS.get(model.__name__, model.__name__)
    return {"content": {"application/json": {"schema": {"$ref": _SCHEMAS + name}}}}


def api_routes(front: Front) -> list[Route]:
    async def describe_api(_request: Request) -> Response:
        return JSONResponse(openapi())

    @cache
    def engine() -> ContextEngine:
        assert front.methods
        return ContextEngine.around(front.methods.runtime)

    operations = [Route(each.path, partial(_answer, engine, each), methods=["POST"]) for each in OPERATIONS]
    return [*operations, Route("/openapi.json", describe_api)]


async def _answer(get_engine: Callable[[], ContextEngine], operation: Operation, request: Request) -> Response:
    engine, scope, body = get_engine(), caller_of(request).scope, bytearray()
    try:
        await read_body(request, body)
        given = _checked(parse(body), operation.takes)
        await engine.runtime.quotas.count_call(scope)
        return Response(encode(await operation.run(engine, given, scope)), media_type="application/json")
    except ClientDisconnect:
        return Response(status_code=400)
    except Unreadable as problem:
        return _problem(status_of(problem), "invalid_request", f"Refused {problem}.")
    except LimitReached as limit:
        return _problem(429, "limit_reached", str(limit), {"Retry-After": str(limit.retry_after)})
    except (StoreError, ServerUnavailable, ModelError) as error:
        return _problem(503, "temporarily_unavailable", str(error))
    except ContextEngineError as error:
        return _problem(400, "invalid_request", str(error))


def _checked(given: object, model: type[Body]) -> Body:
    if not isinstance(given, dict):
        raise InputError("The body must be a JSON object. /openapi.json describes it.")
    if named := sorted(given.keys() & _SCOPE_KEYS):
        raise InputError(f'The workspace and the role come from the token. Remove "{named[0]}" from the body.')
    try:
        return model.model_validate(given)
    except ValidationError as error:
        raise InputError(describe(error, model)[:2000]) from None


def _problem(status: int, code: str, description: str, headers: dict[str, str] | None = None) -> Response:
    problem = {"error": code, "error_description": redact(description)}
    return Response(encode(problem), status, headers, "application/json")
