"""Decides what becomes of each server, and which edits follow. It starts nothing and writes nothing."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from contextengine.config.layouts import SETTINGS_KEY
from contextengine.config.settings import Settings
from contextengine.core.payloads import Json, as_object, digest
from contextengine.setup.clients import Client, user_source, why_not_editable
from contextengine.setup.edits.changes import FileChange, as_written
from contextengine.setup.health import Health
from contextengine.setup.journal import Journal
from contextengine.setup.own_config import OwnConfig
from contextengine.setup.registration import Proxy, Registrar
from contextengine.setup.rules.model import Untranslatable
from contextengine.setup.survey import FoundServer, Survey

_RULE_KEYS = ("allow", "deny", "ask", "pin", "read_only", "clients")


@dataclass(frozen=True)
class InitRequest:
    proxy: Proxy
    target: Client | None
    project: Path | None
    """Only if it was named."""
    trusts_project: bool = False


@dataclass
class Trials:
    """The results of connecting to the servers."""

    results: dict[str, Health | str] = field(default_factory=dict)
    """By `connection_key`: how connecting went, or why it could not be tried."""
    by_name: dict[str, Health] = field(default_factory=dict)
    """Of every server that was connected to, those that are in our config already among them."""
    dead: set[str] = field(default_factory=set)
    """The names in our config that did not connect, or that every client has changed since."""
    finished: bool = False
    """Until then, a plan supposes that every server connects."""

    def of(self, entry: Json) -> Health | str | None:
        return self.results.get(connection_key(entry), "it was not connected to" if self.finished else None)


@dataclass(frozen=True)
class ServerOutcome:
    found: FoundServer
    imported_as: str | None = None
    entry: Json | None = None
    stays: str | None = None
    """Why it cannot leave its client."""
    health: Health | None = None
    replaces: bool = False
    """It takes the place of a dead entry in our config."""


@dataclass
class InitPlan:
    """What `init` would do: each server's outcome, and the edits to each file."""

    journal: Journal
    config: FileChange
    outcomes: list[ServerOutcome] = field(default_factory=list)
    client_files: dict[Path, FileChange] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    not_registered: str | None = None
    served: set[str] = field(default_factory=set)
    """The names in our config of what the target client will get."""
    sets_exposure: bool = False
    """Whether the client's entry for the proxy already chooses one."""

    @property
    def client_changes(self) -> list[FileChange]:
        """The file with the servers comes last."""
        return [change for change in reversed(self.client_files.values()) if change.edits]


def connection_key(entry: Json) -> str:
    """The same for entries that start the same server, whatever their rules."""
    return digest({key: value for key, value in entry.items() if key not in _RULE_KEYS})


def make_plan(request: InitRequest, survey: Survey, journal: Journal, trials: Trials, settings: Settings) -> InitPlan:
    own = OwnConfig(request.proxy.config, copy.deepcopy(journal))
    dead = set(trials.dead)
    outcomes = [_decide(found, request, own, trials, dead) for found in survey.found]
    plan = InitPlan(own.journal, FileChange(own.file), outcomes)
    if request.target:
        user = user_source(request.target)
        plan.not_registered = why_not_editable(user) or survey.rules[user.client.name].refuses_proxy
        if not plan.not_registered:
            _move(plan, request, own, survey, trials, settings)
    plan.config = own.change()
    if request.proxy.exposure and not request.target:
        written = as_object(own.document.get(SETTINGS_KEY)).get("exposure")
        plan.config.add((SETTINGS_KEY, "exposure"), written, request.proxy.exposure)
    return plan


def _decide(found: FoundServer, request: InitRequest, own: OwnConfig, trials: Trials, dead: set[str]) -> ServerOutcome:
    source = found.source
    if source.project and not request.trusts_project and not found.obstacle:
        return ServerOutcome(
            found, stays="a project's servers start only once you confirm them, or with --project and --yes"
        )
    try:
        entry = found.entry(())
        trial = trials.of(own.effective_entry(found, entry))
        health = trial if isinstance(trial, Health) else None
        if health:
            entry = found.entry(health.offered)
            if health.is_app:
                raise Untranslatable("it is an MCP App, whose interface calls its tools by their own names")
            if {"ce_route", "ce.route"} & set(health.offered):
                raise Untranslatable("it is a contextengine proxy itself")
    except Untranslatable as reason:
        own.forget_unmoved(found)
        return ServerOutcome(found, stays=str(reason))
    mended = own.mend(found, entry, dead) if health and health.state == "ready" else None
    name = mended or own.import_entry(found, entry)
    stays = why_not_editable(source) or found.rules.refuses_proxy
    if isinstance(trial, str):
        stays = trial
    elif health and health.state == "needs login":
        stays = f"its login is tied to {source.client.title}. {health.remedy} Then run init again"
    elif health and health.state != "ready":
        stays = f"it did not connect. {health.problems[0]}"
    elif health and health.problems:
        stays = f"the proxy would leave out a part of it. {health.problems[0]}"
    return ServerOutcome(found, name, own.entry(name), stays, health, replaces=mended is not None)


def _move(
    plan: InitPlan, request: InitRequest, own: OwnConfig, survey: Survey, trials: Trials, settings: Settings
) -> None:
    """Adds the edits that take the servers out of the target client and register the proxy there."""
    assert request.target
    client, user = request.target, user_source(request.target)
    change = plan.client_files[user.file] = FileChange(user.file)
    health = {**trials.by_name, **{o.imported_as: o.health for o in plan.outcomes if o.imported_as and o.health}}
    if client.profile.listing_is_free and (request.proxy.exposure or settings.exposure) in ("auto", "all"):
        behind = sum(health[name].tools or 0 for name in own.served(client, None) if name in health)
        plan.outcomes = list(_within_the_tool_limit(plan.outcomes, client, behind))
    for outcome in plan.outcomes:
        found = outcome.found
        if found.source.client is client and outcome.imported_as and not outcome.stays:
            place = (*found.source.place, found.name)
            own.mark_moved(found, as_written(change.file, place))
            change.add(place, found.raw, None)
    registrar = Registrar(user, request.proxy, own, survey.rules[client.name], health, settings)
    registrar.register(plan.client_files, {found.name for found in survey.found if found.source.client is client})
    plan.served, plan.sets_exposure, plan.remarks = registrar.served, registrar.sets_exposure, registrar.remarks


def _within_the_tool_limit(outcomes: list[ServerOutcome], client: Client, behind: int) -> Iterator[ServerOutcome]:
    """`behind` counts the tools that the proxy has for this client already."""
    reason = f"{client.title} takes {client.profile.tool_limit:,.0f} tools from one server, and the proxy is full"
    for outcome in outcomes:
        moves = outcome.found.source.client is client and not outcome.stays
        tools = (outcome.health.tools or 0) if moves and outcome.health else 0
        if tools and not client.profile.lists_whole(behind + tools, 0):
            yield replace(outcome, stays=reason)
        else:
            behind += tools
            yield outcome
