"""Tools that ask the stateless way: an `input_required` result, then a retry that carries the answers."""

import json

import mcp_types as types
from mcp.shared.exceptions import MCPError

from .content import reply, text
from .registry import Call, Context, Registry, declared

TOOLS = Registry()
Outcome = types.CallToolResult | types.InputRequiredResult


def form(field: str, kind: str = "string") -> types.ElicitRequest:
    schema = {"type": "object", "properties": {field: {"type": kind}}, "required": [field]}
    return types.ElicitRequest(params=types.ElicitRequestFormParams(message=f"Give {field}.", requested_schema=schema))


SAMPLE = types.CreateMessageRequest(
    params=types.CreateMessageRequestParams(
        messages=[types.SamplingMessage(role="user", content=text("Name a city."))], max_tokens=20
    )
)
# Keyed by the client capability that each needs.
QUESTIONS = {"elicitation": form("name"), "sampling": SAMPLE, "roots": types.ListRootsRequest()}


def ask(call: Call, questions: types.InputRequests, state: str | None = None) -> Outcome:
    """Echoes the answers once all have come, along with `state`; until then, asks."""
    answers = call.input_responses or {}
    if call.request_state != state or not questions.keys() <= answers.keys():
        return types.InputRequiredResult(input_requests=questions, request_state=state)
    echo = {key: answers[key].model_dump(mode="json", by_alias=True, exclude_none=True) for key in questions}
    return reply(("state-ok " if state else "") + json.dumps(echo))


@TOOLS.tool()
async def test_input_required_result_elicitation(ctx: Context, call: Call) -> Outcome:
    """Asks the user for a name."""
    return ask(call, {"user_name": form("name")})


@TOOLS.tool()
async def test_streaming_elicitation(ctx: Context, call: Call) -> Outcome:
    """Asks the user for a name without putting a request on the response stream."""
    return ask(call, {"user_name": form("name")})


@TOOLS.tool()
async def test_input_required_result_sampling(ctx: Context, call: Call) -> Outcome:
    """Asks the client's model a question."""
    return ask(call, {"capital_question": SAMPLE})


@TOOLS.tool()
async def test_input_required_result_list_roots(ctx: Context, call: Call) -> Outcome:
    """Asks for the client's roots."""
    return ask(call, {"client_roots": QUESTIONS["roots"]})


@TOOLS.tool()
async def test_input_required_result_request_state(ctx: Context, call: Call) -> Outcome:
    """Completes only when its state comes back with the answer."""
    return ask(call, {"confirm": form("ok", "boolean")}, "asked")


@TOOLS.tool()
async def test_input_required_result_tampered_state(ctx: Context, call: Call) -> Outcome:
    """Hands out a sealed state; a retry that alters it is a protocol error."""
    return ask(call, {"confirm": form("ok", "boolean")}, "sealed")


@TOOLS.tool()
async def test_input_required_result_multiple_inputs(ctx: Context, call: Call) -> Outcome:
    """Asks the user, the model and for the roots in one round."""
    return ask(call, QUESTIONS, "asked")


@TOOLS.tool()
async def test_input_required_result_multi_round(ctx: Context, call: Call) -> Outcome:
    """Asks for a name, and in a second round for a colour."""
    if call.request_state != "second":
        first = ask(call, {"step1": form("name")}, "first")
        if isinstance(first, types.InputRequiredResult):
            return first
    return ask(call, {"step2": form("color")}, "second")


@TOOLS.tool()
async def test_input_required_result_capabilities(ctx: Context, call: Call) -> Outcome:
    """Asks one question for each capability that the request declares."""
    return ask(call, {name: question for name, question in QUESTIONS.items() if declared(ctx, name)})


@TOOLS.tool()
async def test_missing_capability(ctx: Context, call: Call) -> Outcome:
    """Refuses a client that has not declared sampling."""
    if not declared(ctx, "sampling"):
        data = {"requiredCapabilities": {"sampling": {}}}
        raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, "The client did not declare sampling", data)
    return reply("The client declared sampling.")
