"""`traces`, `dashboard` and `dashboard-serve`."""

import io
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Literal

import typer

from contextengine.cli.options import AsJson, with_config
from contextengine.cli.output import inert, print_json, print_text
from contextengine.config.model import Config
from contextengine.core.errors import ConfigError
from contextengine.core.files import write_private
from contextengine.core.payloads import Json
from contextengine.core.trace import TraceKind
from contextengine.telemetry.wording import parse_since

Format = Literal["text", "html", "json"]
Since = Annotated[str | None, typer.Option(help="Only this recent (30m, 2h, 7d), or from this date.")]
TraceFile = Annotated[Path | None, typer.Argument(metavar="TRACES.jsonl", help="Read this, not the store.")]

_FORMATS: dict[str, Format] = {".html": "html", ".htm": "html", ".json": "json"}


@with_config("role", "workspace", "project")
async def traces(
    config: Config,
    trace: Annotated[str | None, typer.Argument(metavar="ID", help="Explain this trace, or the `last`.")] = None,
    why: Annotated[str | None, typer.Option(metavar="TOOL", help="Say why a route did or did not offer it.")] = None,
    kind: Annotated[TraceKind | None, typer.Option(help="Only this kind.")] = None,
    server: Annotated[str | None, typer.Option(help="Only this server's.")] = None,
    search: Annotated[str | None, typer.Option("--search", "--tool", help="Part of a tool's name or a query.")] = None,
    errors: Annotated[bool, typer.Option("--errors", help="Only those that failed.")] = False,
    no_call: Annotated[bool, typer.Option("--no-call", help="Only routes that led to no call.")] = False,
    slower_than: Annotated[float | None, typer.Option(metavar="SECONDS", min=0, help="Only slow ones.")] = None,
    since: Since = None,
    limit: Annotated[int, typer.Option(min=1, max=1_000_000, help="How many of the latest to show.")] = 20,
    costs: Annotated[bool, typer.Option("--costs", help="Show what the engine's own model calls cost.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the latest routes and calls, or explain one."""
    from contextengine.cli import trace_views
    from contextengine.runtime.reports import open_reports
    from contextengine.store.traces.queries import TraceFilter

    selection = TraceFilter(
        config.settings.scope,
        parse_since(since),
        kind=kind,
        server=server,
        text=search,
        failed=errors,
        unfollowed=no_call,
        slower_than=slower_than,
    )
    async with open_reports(config) as reports:
        if costs:
            found: Json = {"ledger": await reports.ledger(selection.since)}
        elif trace is None and why is None:
            found = await reports.listing(selection, limit)
        else:
            found = await reports.explanation(selection, trace, why)
    if as_json:
        print_json(found)
    else:
        trace_views.print_traces(found)


@with_config("role", "workspace", "project")
async def dashboard(
    config: Config,
    file: TraceFile = None,
    form: Annotated[Format | None, typer.Option("--format", help="Default: by --output's suffix, else text.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write to this file.")] = None,
    trace: Annotated[str | None, typer.Option(metavar="ID", help="Also show this trace in full.")] = None,
    since: Since = None,
) -> None:
    """Report what was in the context, what it cost, and how the servers did."""
    from contextengine.runtime.reports import open_reports

    if output and file and output.expanduser().resolve() == file.expanduser().resolve():
        raise ConfigError(f"The report would overwrite {file}. Give --output another name.")
    start = parse_since(since)
    async with open_reports(config, file) as reports:
        summary = await reports.summary(start, trace)
    if output is None:
        _print_report(summary, form or "text")
        return
    with redirect_stdout(io.StringIO()) as report:
        _print_report(summary, form or _FORMATS.get(output.suffix.lower(), "text"))
    _save(output.expanduser(), report.getvalue())


@with_config("role", "workspace", "project")
async def dashboard_serve(
    config: Config,
    file: TraceFile = None,
    http: Annotated[
        str, typer.Option("--http", "--port", metavar="HOST:PORT", help="Or a port alone.")
    ] = "127.0.0.1:8765",
) -> None:
    """Serve the dashboard live. CONTEXTENGINE_DASHBOARD_TOKEN, if set, protects it."""
    from contextengine.server.dashboard.app import serve_dashboard
    from contextengine.server.http.address import Address

    await serve_dashboard(config, Address.parse(http), file, lambda url: print_text(f"Dashboard at {url}"))


def _print_report(summary: Json, form: Format) -> None:
    if form == "html":
        from contextengine.server.dashboard.page import report_page

        # ASCII, so that a shell's redirection cannot re-encode it into something else.
        print_text(inert(report_page(summary)).encode("ascii", "xmlcharrefreplace").decode())
    elif form == "json":
        print_json(summary)
    else:
        from contextengine.cli.trace_views import print_summary

        print_summary(summary)


def _save(path: Path, report: str) -> None:
    if path.exists() and not path.is_file():  # an atomic write would replace a device or a pipe
        raise ConfigError(f"{path} is not a plain file. Give --output a file's name, or leave it out for stdout.")
    try:
        write_private(path.resolve(), report.encode())
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}. Give --output another place.") from None
    typer.echo(f"Wrote {path}", err=True)
