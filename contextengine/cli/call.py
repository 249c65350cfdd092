"""`call`: one call of a tool, by the same path as a client's."""

from typing import Annotated

import typer

from contextengine.cli.options import AsJson, piped_text, with_config
from contextengine.cli.output import inert, print_json
from contextengine.config.model import Config
from contextengine.core.names import may_belong
from contextengine.core.payloads import Json, as_object, indented
from contextengine.core.tools import result_text


@with_config("workspace", "role", "project", "mcp")
async def call(
    config: Config,
    tool: Annotated[str, typer.Argument(help="Its name, as `catalog` prints it.")],
    arguments: Annotated[str | None, typer.Argument(help="A JSON object, or - to read one from stdin.")] = None,
    as_json: AsJson = False,
) -> None:
    """Call one tool as a client would, and print its result. Exits 1 if the call fails."""
    from contextengine.runtime.runtime import Runtime
    from contextengine.telemetry.meter import COMMAND_LINE

    given = piped_text() if arguments == "-" else arguments
    runtime = Runtime(config)
    runtime.connection.client = COMMAND_LINE
    await runtime.start_for(runtime.connection, is_window=True)
    async with runtime:
        result = await runtime.call(tool, given)
    failed = bool(result.get("isError"))
    if as_json:
        print_json(result)
    else:
        _print_result(result, failed=failed)
    if failed:
        for name, reason in config.inactive.items():
            if may_belong(tool, name):
                typer.echo(inert(f"`{name}` is not in use: {reason}."), err=True)
        raise typer.Exit(1)


def _print_result(result: Json, *, failed: bool) -> None:
    text, content = result_text(result), result.get("content")
    if not text and "structuredContent" in result:
        text = indented(result["structuredContent"])
    if text:
        typer.echo(inert(text), err=failed)
    parts = map(as_object, content if isinstance(content, list) else ())
    if kinds := [str(part.get("type")) for part in parts if "text" not in part]:
        typer.echo(inert(f"Not shown: {', '.join(kinds)}. --json prints the whole result."), err=True)
