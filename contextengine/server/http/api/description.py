"""The OpenAPI description of the `/v1` routes."""

from functools import cache

from pydantic import BaseModel, Field
from pydantic.json_schema import models_json_schema

from contextengine.core.payloads import Json
from contextengine.core.version import VERSION
from contextengine.server.http.api.operations import OPERATIONS

_SCHEMAS = "#/components/schemas/"
_FAILURES = {
    "400": "The request is wrong, or what must be included does not fit the budget",
    "401": "There is no valid token",
    "403": "The JWT names no role or no workspace",
    "413": "The body is too large",
    "429": "The workspace is over a limit; see Retry-After",
    "503": "The database or a server is away",
}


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
