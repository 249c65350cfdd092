"""Prompts, and completion of their arguments."""

import mcp_types as types
from mcp_types import GetPromptRequestParams, GetPromptResult, InputRequiredResult

from .content import IMAGE, embedded, text
from .input_required import form
from .registry import Context, Registry, lookup

PROMPTS = Registry()
WORDS = ["tea", "test", "testing", "text"]


def messages(*blocks: types.ContentBlock) -> GetPromptResult:
    return GetPromptResult(messages=[types.PromptMessage(role="user", content=block) for block in blocks])


async def list_prompts(ctx: Context, params: object) -> types.ListPromptsResult:
    return types.ListPromptsResult(prompts=[entry.definition for entry in PROMPTS.values()])


async def get(ctx: Context, params: GetPromptRequestParams) -> GetPromptResult | InputRequiredResult:
    return await lookup(PROMPTS, params)(ctx, params)


async def complete(ctx: Context, params: types.CompleteRequestParams) -> types.CompleteResult:
    values = [word for word in WORDS if word.startswith(params.argument.value)]
    return types.CompleteResult(completion=types.Completion(values=values, total=len(values), has_more=False))


@PROMPTS.prompt()
async def test_simple_prompt(ctx: Context, params: GetPromptRequestParams) -> GetPromptResult:
    """One fixed message."""
    return messages(text("Say something brief."))


@PROMPTS.prompt("arg1", "arg2")
async def test_prompt_with_arguments(ctx: Context, params: GetPromptRequestParams) -> GetPromptResult:
    """A message that holds both arguments."""
    return messages(text(f"Compare {params.arguments['arg1']} with {params.arguments['arg2']}."))


@PROMPTS.prompt("resourceUri")
async def test_prompt_with_embedded_resource(ctx: Context, params: GetPromptRequestParams) -> GetPromptResult:
    """A resource and a request about it."""
    return messages(embedded(params.arguments["resourceUri"]), text("Summarise it."))


@PROMPTS.prompt()
async def test_prompt_with_image(ctx: Context, params: GetPromptRequestParams) -> GetPromptResult:
    """A picture and a question about it."""
    return messages(IMAGE, text("What colour is it?"))


@PROMPTS.prompt()
async def test_input_required_result_prompt(
    ctx: Context, params: GetPromptRequestParams
) -> GetPromptResult | InputRequiredResult:
    """A message built from what the user says when asked."""
    answer = (params.input_responses or {}).get("user_context")
    if not isinstance(answer, types.ElicitResult):
        return InputRequiredResult(input_requests={"user_context": form("context")})
    return messages(text(f"Bear in mind: {answer.content}"))
