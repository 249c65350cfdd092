"""`server logs`."""

from typing import Annotated

import typer

from contextengine.cli.options import AsJson, with_config
from contextengine.cli.output import print_json, print_quoted, print_text
from contextengine.cli.traces import Since
from contextengine.config.model import Config
from contextengine.core.trace import without_quotes
from contextengine.telemetry.wording import moment, parse_since


@with_config("role", "workspace", "project")
async def logs(
    config: Config,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The server.")],
    since: Since = None,
    limit: Annotated[int, typer.Option(min=1, max=1_000_000, help="How many of the latest entries to show.")] = 20,
    as_json: AsJson = False,
) -> None:
    """Show a server's recent stderr, starts and failures."""
    from contextengine.runtime.reports import open_reports

    start = parse_since(since)
    async with open_reports(config) as reports:
        entries = await reports.server_log(name, start, limit)
    if as_json:
        print_json({"server": name, "entries": entries})
        return
    if not entries:
        print_text(f"Nothing is kept of `{name}`{' from that time' if since else ''}. `contextengine doctor` tries it.")
    for entry in entries:
        cause = f": {' '.join(without_quotes(entry['error']).split())}" if entry["error"] else ""
        print_text(f"{moment(entry['time'])}  {entry['state'] or 'stderr'}{cause}")
        print_quoted(entry["stderr"] or "")
