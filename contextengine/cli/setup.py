"""`init` and `doctor`, and the help of `hook`."""

import asyncio
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from contextengine.cli.hook import new_deadline, run_hook
from contextengine.cli.options import AsJson, ConfigFile, DataDir, Project, Role, with_config
from contextengine.cli.output import print_json, print_table, print_text, progress_bar
from contextengine.config.clients import CLIENT_NAMES
from contextengine.config.model import Config
from contextengine.config.paths import config_file, data_folder, download_dir, project_folder
from contextengine.config.settings import Exposure
from contextengine.core.advice import pasteable
from contextengine.core.errors import ConfigError, StoreError
from contextengine.core.optional import what_is_off
from contextengine.core.payloads import Json
from contextengine.hooks.formats import EVENTS, PROMPT, START
from contextengine.telemetry.logs import log_to_stderr

if TYPE_CHECKING:
    from contextengine.setup.clients import Client
    from contextengine.setup.init import Init
    from contextengine.setup.plan import InitRequest
    from contextengine.store.database import Database


def init(
    client: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"Also register the proxy in: {', '.join(CLIENT_NAMES)}.")
    ] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Move the servers back, and remove the proxy's entry.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Ask nothing.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the plan; start and write nothing.")] = False,
    exposure: Annotated[Exposure | None, typer.Option(help="Which tools the proxy lists.")] = None,
    no_hooks: Annotated[bool, typer.Option("--no-hooks", help="Leave out the hooks, or take them out.")] = False,
    project: Project = None,
    config: ConfigFile = None,
    data_dir: DataDir = None,
) -> None:
    """Import the servers of your MCP clients, and put the proxy in their place."""
    from contextengine.setup.clients import client_named
    from contextengine.setup.init import Init
    from contextengine.setup.plan import InitRequest
    from contextengine.setup.registration import Proxy

    log_to_stderr("error")
    target = client_named(client) if client is not None else None
    proxy = Proxy(config_file(config), data_folder(data_dir), exposure, hooks=not no_hooks)
    if undo:
        _undo(proxy.config, proxy.data_dir, target, yes=yes, dry_run=dry_run)
        return
    request = InitRequest(proxy, target, project_folder(project))
    run = Init(proxy.config, target, request.project)
    request = replace(request, trusts_project=_trusts_project(run, request, asks=not yes and not dry_run))
    if dry_run:
        run.resolve(request)
    else:
        asyncio.run(_connect_and_index(run, request))
    _review_and_apply(run, request, yes=yes, dry_run=dry_run)


def hook(
    event: Annotated[str, typer.Argument(help=f"{START} or {PROMPT}.")],
    client: Annotated[str, typer.Option(metavar="NAME", help=f"One of: {', '.join(EVENTS)}.")],
    role: Role = None,
    config: ConfigFile = None,
    data_dir: DataDir = None,
) -> None:
    """Read a client's hook input, and print the context to add. `init` has the client run this."""
    run_hook(event, client, role, config, data_dir, new_deadline())


Repair = Annotated[bool, typer.Option("--repair", help="Set a corrupt database aside, and rescue what can be read.")]


@with_config("project")
async def doctor(config: Config, as_json: AsJson = False, repair: Repair = False) -> None:
    """Check each server, the database and the hooks, and say how to mend any problem. Exits 1 if there is one."""
    from contextengine.runtime.runtime import Runtime
    from contextengine.setup.health import doctor_report

    runtime = Runtime(config)
    store = await _check_store(config, runtime.database, repair, asks=not as_json and sys.stdin.isatty())
    await runtime.start_for(runtime.connection, is_window=True)
    async with runtime:
        with progress_bar("Connecting to the servers"):
            report = await doctor_report(runtime)
    servers, report["store"] = report["servers"], store
    if as_json:
        print_json(report)
    elif servers:
        print_table(("Server", "State", "Start", "Tools", "Tokens", "Remedy"), map(_doctor_row, servers))
        problems = [f"{server['name']}: {problem}" for server in servers for problem in server["problems"]]
        _print_paragraphs(problems, report["remarks"])
    else:
        print_text(f"No servers are configured in {config.file}. Run `contextengine init`.")
        _print_paragraphs(report["remarks"])
    if not as_json:
        _print_paragraphs([_hooks_line(row) for row in report["hooks"]], [store["detail"]] if store["detail"] else [])
    hooks_are_broken = any(row["status"] == "broken" for row in report["hooks"])
    if any(server["problems"] for server in servers) or hooks_are_broken or store["status"] in ("corrupt", "unusable"):
        raise typer.Exit(1)


async def _check_store(config: Config, database: "Database", repair: bool, *, asks: bool) -> Json:
    from contextengine.store.rescue import is_damaged, rescue

    if (path := database.path) and is_damaged(path.absolute()):
        damage = f"The database {path} is corrupt."
        if not (repair or (asks and _agrees(f"{damage} Set it aside, and rescue what can be read?"))):
            remedy = "Run `contextengine doctor --repair` to set it aside and rescue what can be read."
            return {"status": "corrupt", "detail": f"{damage} {remedy}"}
        blocking = [entry.id for entry in config.servers if (entry.on_change or config.settings.on_change) == "block"]
        rescued = await rescue(path, blocking)
        lost = f" Rows were lost from: {', '.join(rescued.damaged_tables)}." if rescued.damaged_tables else ""
        if "records" in rescued.damaged_tables:
            lost += " The `.recover` command of `sqlite3` may find more in the damaged file."
        if blocking and "definitions" in rescued.damaged_tables:
            lost += " Approvals were lost: review the tools again with `contextengine approve`."
        aside = f"The damaged file is now {rescued.set_aside}. No erasure reaches it, so delete it once you are done."
        return {"status": "repaired", "detail": f"Rescued {rescued.records:,} memory record(s).{lost} {aside}"}
    try:
        async with database:
            await database.check_writable()
    except StoreError as error:
        return {"status": "unusable", "detail": str(error)}
    return {"status": "ok", "detail": None}


def _hooks_line(row: Json) -> str:
    return f"Hooks in {row['client']}: {row['status']}. {row['remedy'] or ''}".rstrip()


def _doctor_row(server: Json) -> list[str]:
    start = "" if server["start_seconds"] is None else f"{server['start_seconds']:.2f} s"
    counts = ["" if server[key] is None else f"{server[key]:,}" for key in ("tools", "tokens")]
    return [server["name"], server["status"], start, *counts, server["remedy"] or ""]


def _trusts_project(run: "Init", request: "InitRequest", *, asks: bool) -> bool:
    from contextengine.setup.report import what_it_runs

    if not asks or not run.project_servers:
        return request.project is not None
    print_text("This project has servers of its own:")
    print_table(
        (), [(f"  {found.name}", found.source.client.title, what_it_runs(found.raw)) for found in run.project_servers]
    )
    return _agrees("Start them, to import them?")


async def _connect_and_index(run: "Init", request: "InitRequest") -> None:
    async with run.runtime(request) as runtime:
        with progress_bar("Loading the vocabulary"):
            await runtime.tokenizers.finished()
        with progress_bar("Connecting to the servers"):
            await run.connect(request, runtime)
        with progress_bar("Loading the embedding model"):
            ready = await runtime.embedder.wait()
        with progress_bar("Indexing the tools") as runtime.router.indexer.on_progress:
            await runtime.router.finish_indexing()
        if not ready and run.settings.embedding_model:
            run.survey.remarks.append(f"Routing is lexical for now: {runtime.embedder.problem}.")


def _review_and_apply(run: "Init", request: "InitRequest", *, yes: bool, dry_run: bool) -> None:
    from contextengine.setup import report
    from contextengine.setup.init import apply
    from contextengine.setup.registration import serve_command

    plan, target, file = run.plan(request), request.target, request.proxy.config
    if plan.outcomes:
        print_table(("Server", "From", "Tools", "Result"), [report.outcome_row(o, target) for o in plan.outcomes])
    else:
        print_text("No servers were found to import.")
    off = what_is_off(embeds=bool(run.settings.embedding_model))
    _print_paragraphs(report.reasons(plan), run.survey.remarks, plan.remarks, off)
    advice = report.why_list_everything(plan, target, run.settings)
    if advice and not request.proxy.exposure and run.settings.exposure == "auto" and not plan.sets_exposure:
        _print_paragraphs([f"{advice} With `--exposure all` the proxy lists every tool instead."])
        if not yes and not dry_run and sys.stdin.isatty() and _agrees("List every tool?"):
            plan = run.plan(replace(request, proxy=replace(request.proxy, exposure="all")))
    if target and plan.client_changes:
        _print_paragraphs(*map(report.change_lines, reversed(plan.client_changes)), report.cautions(plan, target))
    if dry_run:
        _print_paragraphs([f"Nothing was started, and {file} was not written. A server moves only if it connects."])
        return
    if plan.client_changes and not yes:
        _confirm_change()
    backups = apply(plan)
    _print_paragraphs([f"The config is {file}, and only you can read it."])
    if not target:
        print_text("Next, put the proxy in a client: contextengine init --client NAME")
    elif plan.not_registered:
        print_text(f"To register it by hand, the command is: {pasteable(serve_command(request.proxy.flags))}")
        raise ConfigError(f"The proxy was not registered in {target.title}: {plan.not_registered}.")
    elif plan.client_changes:
        for backup in backups:
            print_text(f"The old file is kept as {backup}.")
        print_text(f"Restart {target.title}. To go back, run the same command with --undo.")
    else:
        print_text(f"{target.title} already has the proxy; nothing there was changed.")


def _undo(config: Path, data_dir: Path, target: "Client | None", *, yes: bool, dry_run: bool) -> None:
    from contextengine.setup.report import change_lines
    from contextengine.setup.undo import plan_undo

    undoing = plan_undo(config, target)
    if not undoing.changes and not undoing.remarks:
        print_text(f"There is nothing to undo for {config}. If init was run with another --config, pass that.")
        return
    _print_paragraphs(*(change_lines(change) for change in undoing.changes.values() if change.edits), undoing.remarks)
    if dry_run:
        return
    if not yes:
        _confirm_change()
    backups = [f"The old file is kept as {backup}." for backup in undoing.apply()]
    remains = [
        f"  config     {config}",
        f"  data       {undoing.data_dir or data_dir}",
        f"  downloads  {download_dir()}",
    ]
    _print_paragraphs([*backups, "Restart the client. These remain until you delete them:", *remains])


def _confirm_change() -> None:
    if not _agrees("\nMake this change?"):
        raise ConfigError("Nothing was changed. To go ahead without being asked, pass --yes.")


def _agrees(question: str) -> bool:
    """With nobody there to answer, no."""
    try:
        agreed = typer.confirm(question)
    except typer.Abort as stop:
        if isinstance(stop.__context__, KeyboardInterrupt):
            raise
        agreed = False
    print_text()
    return agreed


def _print_paragraphs(*paragraphs: list[str]) -> None:
    for lines in filter(None, paragraphs):
        print_text("\n" + "\n".join(lines))
