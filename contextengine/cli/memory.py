"""The `memory` commands."""

import asyncio
import contextlib
import inspect
import json
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import asdict, replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from contextengine.cli.options import AsJson, with_config
from contextengine.cli.output import print_json, print_table, print_text
from contextengine.config.database import IN_MEMORY, POSTGRESQL
from contextengine.config.model import Config
from contextengine.core.errors import ConfigError
from contextengine.core.files import write_private
from contextengine.core.payloads import indented
from contextengine.core.records import Record

if TYPE_CHECKING:
    from contextengine.memory.memory import Memory
    from contextengine.memory.recall.finder import Recalled

Report = tuple[str, Any]
"""A command's output as text, and as the value that `--json` prints. If the text is empty, the JSON is printed."""
Act = Callable[..., Awaitable[Report]]

COMMANDS: dict[str, Callable[..., None]] = {}

_VECTOR_SECONDS = 15.0


def command(name: str, *, searches: bool = False) -> Callable[[Act], None]:
    """Makes a command of a function that takes the memory and then its own arguments."""

    def register(act: Act) -> None:
        async def run(config: Config, *, as_json: AsJson = False, **own: Any) -> None:
            text, value = await _with_memory(config, partial(act, **own), searches)
            if text and not as_json:
                print_text(text)
            else:
                print_json(value)

        config, as_json, _ = inspect.signature(run).parameters.values()
        _, *own = inspect.signature(act).parameters.values()
        run.__signature__ = inspect.Signature([config, *own, as_json])  # type: ignore[attr-defined]
        run.__doc__ = act.__doc__
        COMMANDS[name] = with_config("role", "workspace", "project")(run)

    return register


async def _with_memory(config: Config, act: Act, searches: bool) -> Report:
    from contextengine.runtime.runtime import Runtime

    settings = config.settings.model_copy(update={} if searches else {"embedding_model": None, "downloads": False})
    project = config.project or (Path.cwd() if searches else None)  # a search also covers the user's records
    async with Runtime(replace(config, servers=(), settings=settings, project=project)) as runtime:
        if searches:  # this process searches only once, so it waits briefly for the embeddings
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(runtime.memory.settle(), _VECTOR_SECONDS)
        return await act(runtime.memory)


Entity = Annotated[str | None, typer.Option(help="Who or what it is about. Default: the project, or else `user`.")]
AnyEntity = Annotated[str | None, typer.Option("--entity", help="Only this entity. Default: all.")]


@command("remember")
async def _remember(
    memory: "Memory",
    text: str,
    key: Annotated[str | None, typer.Option(help="Makes it a fact that supersedes this key's last value.")] = None,
    entity: Entity = None,
    kind: Annotated[str | None, typer.Option(help="fact, note or event.")] = None,
    visibility: Annotated[list[str] | None, typer.Option(help="The roles that may read it. Default: all.")] = None,
    time: Annotated[str | None, typer.Option(help="When it happened, in ISO 8601.")] = None,
    speaker: Annotated[str | None, typer.Option(help="Who said it.")] = None,
    expires: Annotated[str | None, typer.Option(help="A time, or a duration such as 30d.")] = None,
    pin: Annotated[bool | None, typer.Option(help="Keep it hot.")] = None,
    replaces: Annotated[list[str] | None, typer.Option(metavar="ID", help="A note that it supersedes.")] = None,
) -> Report:
    """Save a fact, note or event."""
    from contextengine.memory.maintenance import exchange
    from contextengine.memory.write import reports

    given: dict[str, Any] = {"kind": kind, "visibility": visibility and ",".join(visibility), "pin": pin}
    given["replaces"] = replaces
    stored = await memory.remember(text, key=key, entity=entity, time=time, speaker=speaker, expires=expires, **given)
    await memory.settle()  # a model draws its part of the graph in the background
    report = reports.of_write(stored, await memory.may_replace(stored))
    return report, {"added": stored.added, "masked": stored.record.masked, "records": [exchange.as_json(stored.record)]}


@command("recall", searches=True)
async def _recall(
    memory: "Memory",
    query: Annotated[str | None, typer.Argument()] = None,
    entity: Entity = None,
    limit: Annotated[int, typer.Option(min=1, max=1000)] = 10,
    deep: Annotated[bool, typer.Option("--deep", help="Also cold and superseded records.")] = False,
) -> Report:
    """Search; with no query, show the current state and the open handoffs."""
    return _recalled(await memory.recall(query, entity=entity, limit=limit, deep=deep))


@command("ask", searches=True)
async def _ask(memory: "Memory", question: str, entity: Entity = None) -> Report:
    """Answer a question, citing record ids. With no model, show the records."""
    return _recalled(await memory.ask(question, entity=entity))


@command("handoff")
async def _handoff(
    memory: "Memory",
    to: Annotated[str, typer.Argument(help="A role.")],
    summary: str,
    entity: Entity = None,
    item: Annotated[list[str] | None, typer.Option(help="An open item; may be repeated.")] = None,
    record: Annotated[list[str] | None, typer.Option(help="A record's id to pass on; may be repeated.")] = None,
) -> Report:
    """Leave work for another role."""
    from contextengine.memory.write import reports

    left = await memory.handoff(to, summary, entity=entity, open_items=item, records=record)
    return reports.of_handoff(left, record or []), {"masked": left.masked, **_listing([left])[1]}


@command("accept")
async def _accept(memory: "Memory", id: str) -> Report:
    """Take up a handoff."""
    return _recalled(await memory.accept(id))


@command("entities")
async def _entities(memory: "Memory") -> Report:
    """List the entities, with how many records each has."""
    counts = await memory.entities()
    return _lines(f"{count:>7,}  {name}" for name, count in counts.items()), {"entities": counts}


@command("facts")
async def _facts(
    memory: "Memory", pattern: Annotated[str, typer.Argument(help="A glob on keys.")] = "*", entity: Entity = None
) -> Report:
    """List the current facts, and any values in conflict with them."""
    from contextengine.memory.maintenance.exchange import as_json
    from contextengine.memory.recall.rendering import line

    facts = await memory.facts(pattern, entity=entity)
    listed = [{**as_json(fact.record), "conflicts": [as_json(rival) for rival in fact.rivals]} for fact in facts]
    return _lines(map(line, facts)), {"records": listed}


@command("history")
async def _history(memory: "Memory", key: str, entity: Entity = None) -> Report:
    """List every version of a key."""
    return _listing(await memory.history(key, entity=entity))


@command("events")
async def _events(
    memory: "Memory",
    since: Annotated[str | None, typer.Option(help="ISO 8601.")] = None,
    until: Annotated[str | None, typer.Option(help="ISO 8601. A date includes that day.")] = None,
    entity: Entity = None,
) -> Report:
    """List the events between two times."""
    return _listing(await memory.events(since, until, entity=entity))


@command("graph")
async def _graph(memory: "Memory", entity: Entity = None) -> Report:
    """List the relations that an entity's records state."""
    links = await memory.graph(entity=entity)
    text = _lines(f"[{id}] {link.subject} --{link.relation}--> {link.object}" for id, link in links)
    return text, {"links": [{"record": id, **asdict(link)} for id, link in links]}


@command("export")
async def _export(
    memory: "Memory",
    file: Annotated[Path | None, typer.Argument(help="Default: stdout.", dir_okay=False)] = None,
    entity: AnyEntity = None,
) -> Report:
    """Write the records as JSON, with their history."""
    exported = await memory.export(entity=entity)
    if file is None:
        return "", exported
    try:
        write_private(file, indented(exported, ensure_ascii=False).encode())
    except OSError as error:
        raise ConfigError(f"Cannot write {file}: {error.strerror}. Name another file.") from None
    return f"Wrote {len(exported['records']):,} records to {file}.", {"exported": len(exported["records"])}


@command("import")
async def _import(
    memory: "Memory", file: Annotated[typer.FileBinaryRead, typer.Argument(help="- is stdin.")]
) -> Report:
    """Add the records of an export that are not here yet."""
    try:
        exported = json.loads(file.read())
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{file.name} is not JSON ({error}). Give a file from `memory export`.") from None
    imported = await memory.import_(exported)
    return f"Imported {imported.added:,} records; {imported.skipped:,} were here already.", asdict(imported)


@command("compact")
async def _compact(
    memory: "Memory",
    entity: AnyEntity = None,
    days: Annotated[int | None, typer.Option(min=0, max=36_500, help="Default: memory_cold_days.")] = None,
) -> Report:
    """Fold what has gone unused for some days into summaries, and move it to the cold tier."""
    done = await memory.compact(entity=entity, unused_for=None if days is None else timedelta(days=days))
    text = f"Records moved to the cold tier: {done.cooled:,}. New summaries: {len(done.summaries):,}."
    return text, {"cooled": done.cooled, "summaries": len(done.summaries)}


@command("erase")
async def _erase(
    memory: "Memory",
    entity: Annotated[str | None, typer.Option(help="The entity to erase.")] = None,
    id: Annotated[str | None, typer.Option(help="The record to erase.")] = None,
) -> Report:
    """Erase an entity or a record for good, with all that was derived from it."""
    from contextengine.memory.write import reports

    erased = await memory.erase(entity=entity, id=id)
    return reports.of_erasure(erased), reports.erasure_json(erased)


def _recalled(recalled: "Recalled") -> Report:
    return recalled.text, {"text": recalled.text, **_listing(recalled.records)[1]}


def _listing(records: list[Record]) -> Report:
    from contextengine.memory.maintenance.exchange import as_json
    from contextengine.memory.recall.rendering import Hit, line

    return _lines(line(Hit(record)) for record in records), {"records": [as_json(record) for record in records]}


def _lines(lines: Iterable[str]) -> str:
    return "\n".join(lines) or "Nothing found. `contextengine memory entities` lists what there is."


@with_config()
async def migrate(
    config: Config,
    file: Annotated[Path | None, typer.Option("--from", help="The SQLite file. Default: the data folder's.")] = None,
    to: Annotated[str | None, typer.Option(metavar="URL", help="Default: the database setting.")] = None,
    as_json: AsJson = False,
) -> None:
    """Copy a SQLite store, whole, into a new PostgreSQL database."""
    from contextengine.store.copying import copy_store
    from contextengine.store.database import Database

    setting = config.settings.database
    own_file = None if setting is None or setting.startswith((POSTGRESQL, IN_MEMORY)) else setting
    source = Database(config.data_dir, str(file.expanduser().absolute()) if file else own_file)
    target = Database(config.data_dir, to or setting)
    if not target.on_server:
        raise ConfigError(f'Nothing was copied. Give a {POSTGRESQL} URL with --to, or as "database" in the config.')
    if not (source.path and source.path.is_file()):
        raise ConfigError(f"There is no store at {source.name}. Name its file with --from, or its --data-dir.")
    async with source, target:
        counts = await copy_store(source, target)
    if as_json:
        print_json({"from": source.name, "to": target.name, "tables": counts})
        return
    print_table(("Table", "Rows"), ([name, f"{rows:,}"] for name, rows in counts.items() if rows))
    print_text(f"Copied {sum(counts.values()):,} rows to {target.name}.")
    print_text(f"{source.name} stays as it was, and no erasure there reaches it. Delete it once you have moved.")
