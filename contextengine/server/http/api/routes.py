"""The `/v1` routes and their OpenAPI description. Each operation runs in its caller's scope."""

from collections.abc import Callable
from functools import cache, partial

from pydantic import BaseModel, Field, ValidationError
from pydantic.json_schema import models_json_schema
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from contextengine.config.files.problems import describe
from contextengine.core.errors import ContextEngineError, LimitReached, ModelError, ServerUnavailable, StoreError
from contextengine.core.payloads import Json, encode
from contextengine.core.redaction import redact
from contextengine.core.turns import InputError
from contextengine.core.version import VERSION
from contextengine.downstream.lines import Unreadable, parse
from contextengine.sdk.engine import ContextEngine
from contextengine.server.front import Front
from contextengine.server.http.api.operations import OPERATIONS, Body, Operation
from contextengine.server.http.auth_gate import caller_of
from contextengine.server.http.bodies import read_body, status_of

_SCHEMAS = "#/components/schemas/"
_FAILURES = {
    "400": "The request is wrong, or what must be included does not fit the budget",
    "401": "There is no valid token",
    "403": "The JWT names no role or no workspace",
    "413": "The body is too large",
    "429": "The workspace is over a limit; see Retry-After",
    "503": "The database or a server is away",
}
_SCOPE_KEYS = {"role", "workspace", "scope"}


class Problem(BaseModel):
    error: str
    error_description: str = Field(description="The cause and the remedy.")


@cache
def openapi() -> Json:
    models: list[type[BaseModel]] = [Problem, *(o.takes for o in OPERATIONS), *(o.gives for o in OPERATIONS)]
    _, schemas = models_json_schema([(model, "validation") for model in models], ref_template=_SCHEMAS + "{model}")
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
    return {"content": {"application/json": {"schema": {"$ref": _SCHEMAS + model.__name__}}}}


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
