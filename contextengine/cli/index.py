"""`index`."""

import asyncio
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Annotated

import typer

from contextengine.cli.options import AsJson, with_config
from contextengine.cli.output import print_json, print_text, progress_bar
from contextengine.config.model import Config

if TYPE_CHECKING:
    from contextengine.retrieval.documents.upkeep import Report


_REASONS_SHOWN = 20
_NAMES_SHOWN = 10


@with_config()
def index(
    config: Config,
    corpora: Annotated[list[str] | None, typer.Argument(help="The corpora to index. Default: all.")] = None,
    refetch: Annotated[
        bool, typer.Option("--refetch", help="Fetch pages within their TTL, and retry failed files.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Index the document corpora for ce_search. If it is interrupted, the next run resumes."""
    try:
        reports, embedder_problem = asyncio.run(_index(config, corpora or [], refetch))
    except KeyboardInterrupt:
        typer.echo("Interrupted. What was indexed is kept, and the next run resumes.", err=True)
        raise typer.Exit(130) from None
    if as_json:
        print_json({"corpora": [asdict(report) for report in reports]})
    else:
        _print(config, reports, embedder_problem)
    if any(report.problem or (report.failures and not report.passages) for report in reports):
        raise typer.Exit(1)


async def _index(config: Config, names: list[str], refetch: bool) -> tuple[list["Report"], str | None]:
    from contextengine.runtime.runtime import Runtime

    bar, updaters = ExitStack(), {}

    def show(label: str, done: int, total: int) -> None:
        if label not in updaters:
            bar.close()
            updaters[label] = bar.enter_context(progress_bar(label))
        updaters[label](done, total)

    async with Runtime(replace(config, servers=())) as runtime:
        with bar:
            return await runtime.library.index(names, refetch=refetch, on_progress=show), runtime.embedder.problem


def _print(config: Config, reports: list["Report"], embedder_problem: str | None) -> None:
    from contextengine.retrieval.documents.unread import by_reason

    if not config.settings.corpora:
        example = '"corpora": {"docs": {"path": "docs"}}'
        print_text(f'No corpora are configured. Add {example} under "contextengine" in {config.file}.')
    for report in reports:
        found = f"{report.passages:,} passages from {report.sources:,} sources ({report.read:,} read now)"
        print_text(f"{report.name}: {report.problem or found}")
        for title, unread in (("Could not be read", report.failures), ("Skipped, whole or in part", report.skipped)):
            if unread:
                listed = "; --json lists them all" if len(unread) > _NAMES_SHOWN else ""
                print_text(f"  {title} ({len(unread):,}{listed}):")
            for line in by_reason(unread, _REASONS_SHOWN, _NAMES_SHOWN):
                print_text(f"    {line}")
    for name, entry in config.settings.corpora.items():
        if entry.tool:
            print_text(f"{name}: searched live through {entry.tool}, so there is nothing to index")
    if embedder_problem and reports:
        print_text(f"Search is by words only: {embedder_problem}.")
