"""A turn's tools as LangChain's."""

from typing import Any

from contextengine.core.advice import from_extra
from contextengine.core.payloads import Json
from contextengine.sdk.synchronous import check_is_async
from contextengine.sdk.turn.results import AssembledContext


def langchain_tools(context: AssembledContext) -> list[Any]:
    """For `bind_tools`, a ToolNode or an agent. They are async, and run in the turn's scope."""
    check_is_async(context)
    return [_tool(context, definition) for definition in context.tools]


def _tool(context: AssembledContext, definition: Json) -> Any:
    tools = from_extra("langchain_core.tools", "langchain")

    class McpTool(tools.BaseTool):  # type: ignore[misc,name-defined]
        """Not a StructuredTool, which takes arguments named `config` or `callbacks` for its own."""

        def _run(self, /, **_: Any) -> Any:
            raise NotImplementedError("An MCP tool is async. Use `ainvoke`.")

        async def _arun(self, /, **arguments: Any) -> tuple[str, Json]:
            result = await context.execute({"name": definition["name"], "args": arguments})
            if result.is_error:
                raise tools.ToolException(result.text)
            return result.to_langchain().content, result.raw

    return McpTool(
        name=definition["name"],
        description=definition["description"],
        args_schema=definition["input_schema"],
        response_format="content_and_artifact",
        handle_tool_error=True,
    )
