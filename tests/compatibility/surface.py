"""Describes all that is public. To accept a change: `python -m tests.compatibility.surface`."""

import asyncio
import dataclasses
import inspect
import json
import re
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Protocol, Unpack, get_args, get_origin

from pydantic import BaseModel
from typer.main import get_command

import contextengine
from contextengine.cli.app import app
from contextengine.config.servers.entry import ServerEntry
from contextengine.config.settings import Settings
from contextengine.core.events import Events
from contextengine.memory.memory import Memory
from contextengine.retrieval.documents.library import Library
from contextengine.server.dashboard import app as dashboard
from contextengine.server.front import Front
from contextengine.server.http.api import openapi
from contextengine.server.http.app import build_app
from tests.compatibility import outputs

SNAPSHOT = Path(__file__).with_name("surface.txt")

ENGINE_PARTS = {"memory": Memory, "events": Events, "library": Library}
# What the package's own folders use of one another. A name that is not in the snapshot is not promised.
WIRING = {
    "ContextEngine": {"around", "call", "warm_up"},
    "Memory": {"start", "close", "around", "offer", "reminders", "may_replace", "browse", "lineage", "pin", "correct"},
    "Events": {"publish"},
    "Library": {"start", "close", "tools", "offer", "cited"},
    "AnthropicClient": {"load"},
    "OpenAIClient": {"load"},
    "AnthropicTokenizer": {"acount_request"},
    "Block": {"open_forms", "ruled_out", "why", "place"},
    "Scope": {"entities", "check_reaches"},
    "Trace": {"caller", "route", "definitions", "inner_calls"},
    "Record": {"digest", "conceded"},
    "Erased": {"hidden_too", "logical"},
    "Spar": {"as_result"},
    "PipelineRun": {"steps", "asked"},
    "Outcome": {"output", "calls", "values"},
    "Plan": {"adopt", "make_stale", "of", "parts", "steps_that_are", "values", "unapproved"},
    "Spec": {"check", "constraints_of", "names", "needs", "referred_to"},
    "PlanStep": {"call", "own_names"},
    "Criterion": {"template", "tests"},
}
_MADE_BY_THE_ENGINE = (contextengine.AssembledContext, contextengine.ToolResult, contextengine.Event, Exception)
_ON_EVERY_COMMAND = " [--config _ $CONTEXTENGINE_CONFIG] [--data-dir _ $CONTEXTENGINE_DATA_DIR]"
_ABSENT = inspect.Parameter.empty


def python_names():
    """`__all__`, the engine's parts, and every class of ours that one of them gives back."""
    exported = {name: getattr(contextengine, name) for name in sorted(contextengine.__all__) if name != "__version__"}
    waiting = [*exported.items(), *((f"engine.{name}", part) for name, part in ENGINE_PARTS.items())]
    seen = {thing for _, thing in waiting}
    yield "__version__"
    for name, thing in waiting:
        given_back = []
        if inspect.isclass(thing):
            yield from _class(name, thing, given_back, constructed=name in exported and _is_built_by_users(thing))
        else:
            yield _function(name, thing, given_back)
        for found in _our_classes(given_back):
            if found not in seen:
                seen.add(found)
                waiting.append((f"<{found.__name__}>", found))


def _is_built_by_users(cls):
    is_protocol = Protocol in cls.__bases__
    return inspect.isfunction(cls.__init__) and not is_protocol and not issubclass(cls, _MADE_BY_THE_ENGINE)


def _is_public(cls, name):
    return name in ("__aenter__", "__getitem__") or not (name.startswith("_") or name in WIRING.get(cls.__name__, ()))


def _class(name, cls, given_back, *, constructed):
    own = [base for base in cls.__mro__ if _is_ours(base)]
    bases = [base.__name__ for base in cls.__mro__[1:] if base.__name__ in (*contextengine.__all__, "ValueError")]
    yield f"class {name}" + (f"({', '.join(bases)})" if bases else "")
    if constructed:
        yield "    " + _function("__init__", cls.__init__, [], WIRING.get(name, ()))
    if fields := {field: kind for field, kind in _fields(cls).items() if _is_public(cls, field)}:
        yield f"    fields: {', '.join(fields)}"
        given_back += fields.values()
    members = {key: member for base in reversed(own) for key, member in vars(base).items()}
    for key, member in sorted(members.items()):
        if not _is_public(cls, key):
            continue
        if isinstance(member, property | cached_property):
            yield f"    property {key}"
            given_back.append((getattr(member, "fget", None) or member.func).__annotations__.get("return"))
        elif inspect.isfunction(function := getattr(member, "__func__", member)) and _is_ours(function):
            yield "    " + _function(key, function, given_back)


def _fields(cls):
    if dataclasses.is_dataclass(cls):
        return {field.name: field.type for field in dataclasses.fields(cls)}
    if issubclass(cls, BaseModel):
        return {name: field.annotation for name, field in cls.model_fields.items()}
    return dict(cls.__annotations__) if issubclass(cls, tuple) else {}


def _function(name, function, given_back, hidden=()):
    """Without annotations, whose spelling differs between versions of Python, and with `**options` spelt out."""
    signature, parameters = inspect.signature(function), []
    given_back.append(signature.return_annotation)
    for each in signature.parameters.values():
        if get_origin(each.annotation) is Unpack:
            keys = get_args(each.annotation)[0].__annotations__
            parameters += [inspect.Parameter(key, each.KEYWORD_ONLY, default=...) for key in keys]
        elif each.name not in ("self", "cls", *hidden):
            parameters.append(each.replace(annotation=_ABSENT, default=_plain(each.default)))
    waits = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
    return f"{'async ' * waits}def {name}{inspect.Signature(parameters)}".replace("=Ellipsis", "=...")


def _plain(default):
    return default if default is _ABSENT or isinstance(default, str | int | float | tuple | None) else ...


def _our_classes(annotations):
    for annotation in annotations:
        if arguments := get_args(annotation):
            yield from _our_classes(arguments)
        elif inspect.isclass(annotation) and _is_ours(annotation):
            yield annotation


def _is_ours(thing):
    return thing.__module__.startswith("contextengine.")


def commands(command=None, path="contextengine"):
    command = command or get_command(app)
    yield " ".join([path, *map(_parameter, command.params)]).replace(_ON_EVERY_COMMAND, " [PLACES]")
    for name, inner in sorted(getattr(command, "commands", {}).items()):
        yield from commands(inner, f"{path} {name}")


def _parameter(parameter):
    is_option = parameter.param_type_name == "option"
    text = "/".join([*parameter.opts, *parameter.secondary_opts]) if is_option else parameter.name.upper()
    if choices := parameter.type_descriptor.choices:
        text += " " + "|".join(map(str, choices))
    elif is_option and not parameter.is_flag:
        text += " _"
    text += "..." * (parameter.multiple or parameter.nargs == -1)
    text += f"={parameter.default}" if parameter.default else ""
    text += f" ${parameter.envvar}" if parameter.envvar else ""
    return text if parameter.required else f"[{text}]"


def config_keys():
    yield from _keys("contextengine", Settings.model_json_schema())
    entry = ServerEntry.model_json_schema()
    for derived in ("name", "workspace"):
        del entry["properties"][derived]
    yield from _keys("mcpServers.*", entry)


def _keys(path, schema, definitions=None):
    """A line for each key of a JSON schema, however deep."""
    definitions = definitions or {name.rpartition("/")[2]: part for name, part in schema.get("$defs", {}).items()}
    schema = definitions[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    for key, part in sorted(schema.get("properties", {}).items()):
        default = f" = {json.dumps(part['default'])}" if part.get("default") is not None else ""
        yield f"{path}.{key}: {_type(part)}{default}{' (required)' * (key in schema.get('required', ()))}"
        yield from _keys(f"{path}.{key}", part, definitions)
    for choice in schema.get("anyOf", ()):
        yield from _keys(path, choice, definitions)
    for keyword, step in (("items", "[]"), ("additionalProperties", ".*")):
        if isinstance(inner := schema.get(keyword), dict):
            yield from _keys(path + step, inner, definitions)


def _type(schema):
    if "anyOf" in schema:
        return " | ".join(map(_type, schema["anyOf"]))
    if values := schema.get("enum") or ([schema["const"]] if "const" in schema else None):
        return " | ".join(map(json.dumps, values))
    if "items" in schema:
        return f"[{_type(schema['items'])}]"
    return str(schema.get("type", "object" if "$ref" in schema else "any"))


def tools(engine):
    """Descriptions are left out: they are written for models, and may be reworded."""
    for tool in sorted(engine.runtime.catalog.inventory.tools, key=lambda tool: tool.name):
        hints = [hint for hint, holds in tool.definition["annotations"].items() if holds is True]
        aliases = [alias for alias in tool.aliases if alias != tool.name]
        yield f"{tool.name} ({', '.join([*['listed'] * tool.pinned, *['ask'] * tool.ask, *hints, *aliases])})"
        yield from _keys("    ", tool.definition["inputSchema"])


def routes(config):
    apps = {
        "serve --http": build_app(Front(config), None),
        "dashboard-serve": dashboard.build_app(None, SimpleNamespace(log_in=lambda: None)),
    }
    for name, served in apps.items():
        for route in served.routes:
            verbs = sorted((getattr(route, "methods", None) or {"*"}) - {"HEAD"})
            yield f"{name}: {','.join(verbs)} {route.path}"
    description = openapi()
    schemas = description["components"]["schemas"]
    for path, operation in description["paths"].items():
        post = operation["post"]
        for side, body in (("takes", post["requestBody"]), ("gives", post["responses"]["200"])):
            yield f"{path} {side}"
            yield from _keys("    ", body["content"]["application/json"]["schema"], schemas)


def meta_keys(engine, observed):
    uncalled = {tool.name for tool in engine.runtime.catalog.inventory.tools} - observed.seen.keys()
    assert not uncalled, f"Call {sorted(uncalled)} in tests/compatibility/outputs.py"
    return observed.lines()


def json_keys(observed):
    if outputs.MIGRATE not in observed.seen:  # with no PostgreSQL it cannot be run, so its lines stay as they are
        [promised] = re.findall(rf"^{outputs.MIGRATE}\n    \.: (.+)", SNAPSHOT.read_text("utf-8"), re.MULTILINE)
        observed.add(outputs.MIGRATE, dict.fromkeys(promised.split(", ")))
    with_json = {re.match(r"contextengine ([a-z -]+?) (?![a-z])", line)[1] for line in commands() if "[--json]" in line}
    unrun = with_json - observed.seen.keys()
    assert not unrun, f"Run {sorted(unrun)} in tests/compatibility/outputs.py"
    return observed.lines()


async def describe(folder):
    (folder / "runs").mkdir()
    meta, printed = await asyncio.to_thread(outputs.observe, folder / "runs")
    offline = {"downloads": False, "embedding_model": None}
    every_tool = {"corpora": {"docs": {"urls": ["http://127.0.0.1/unfetched"]}}, "repo_roots": [str(folder)]}
    async with contextengine.ContextEngine(cache_dir=folder, **offline, **every_tool) as engine:
        sections = {
            "Python": python_names(),
            "Commands": [f"PLACES:{_ON_EVERY_COMMAND}", *commands()],
            "Config keys": config_keys(),
            "Tools": tools(engine),
            "Routes": routes(engine.runtime.config),
            "Keys in _meta": meta_keys(engine, meta),
            "Keys that --json prints": json_keys(printed),
        }
        return "\n".join(f"# {title}\n\n" + "".join(f"{line}\n" for line in lines) for title, lines in sections.items())


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        SNAPSHOT.write_text(asyncio.run(describe(Path(scratch))), encoding="utf-8")
