"""The `contextengine` command: the list of its subcommands, and how one is run."""

import gc
import io
import os
import re
import sys
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from contextengine.cli import (
    call,
    index,
    manage,
    memory,
    pack,
    routing,
    serve,
    server_logs,
    servers,
    setup,
    token,
    traces,
)
from contextengine.config.environment import BLAS_THREADS
from contextengine.core.errors import ContextEngineError
from contextengine.core.redaction import redact
from contextengine.core.version import VERSION

_COMMANDS: dict[str, Callable[..., None]] = {
    "serve": serve.serve,
    "init": setup.init,
    "doctor": setup.doctor,
    "hook": setup.hook,
    "catalog": routing.catalog,
    "run": routing.run,
    "call": call.call,
    "learned": routing.learned,
    "demo": serve.demo,
    "login": servers.login,
    "approve": servers.approve,
    "traces": traces.traces,
    "dashboard": traces.dashboard,
    "dashboard-serve": traces.dashboard_serve,
    "index": index.index,
    "pack": pack.pack,
    "pr-audit": pack.pr_audit,
}


class _Command(TyperCommand):
    """A command whose help says `--key KEY`, where Typer's would give a Python type such as `<list[str]>`."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                is_option = parameter.param_type_name == "option"
                value = f" {parameter.name}".upper() if is_option else ""
                row = re.sub(r" <[^|]*>", value, record[0]), record[1]
                sections.setdefault("Options" if is_option else "Arguments", []).append(row)
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows)


def _group(commands: Mapping[str, Callable[..., None]], summary: str) -> typer.Typer:
    # Typer's rich help shows every flag as if it took a `<bool>`. Its plain help cuts all but a `short_help`.
    group = typer.Typer(
        help=summary,
        short_help=summary,
        no_args_is_help=True,
        rich_markup_mode=None,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for name, command in commands.items():
        group.command(name, cls=_Command, short_help=command.__doc__)(command)
    return group


app = _group(_COMMANDS, "One MCP server in front of many, showing only the tools a turn needs.")
app.command("mcp-server", cls=_Command, hidden=True)(serve.serve)
_SERVER = {**manage.COMMANDS, "logs": server_logs.logs}
app.add_typer(
    _group(_SERVER, "Add, list, remove and switch the servers behind the proxy, and read their logs."), name="server"
)
_MEMORY = {**memory.COMMANDS, "migrate": memory.migrate}
app.add_typer(_group(_MEMORY, "Read, write, export and erase what is remembered."), name="memory")
_TOKEN = {"create": token.create, "list": token.list_tokens, "revoke": token.revoke}
app.add_typer(_group(_TOKEN, "Make, list and revoke the bearer tokens of the HTTP server."), name="token")


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"contextengine {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_show_version)] = False,
) -> None:
    """The options that come before a subcommand."""


def run_command() -> None:
    os.environ[BLAS_THREADS] = "1"  # our matrices are small, and each idle thread spins for a tenth of a second
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")  # Windows gives a pipe or a file a code page that lacks most letters
    try:
        app(prog_name="contextengine")
    except ContextEngineError as error:
        typer.echo(f"contextengine: {redact(str(error))}", err=True)
        sys.exit(1)
    finally:
        gc.freeze()  # all is closed by now, and the last collection would only delay the exit
