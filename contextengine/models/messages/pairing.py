"""Groups messages into exchanges that can be kept or dropped whole, and mends what a provider would refuse."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from contextengine.core.blocks import Ref
from contextengine.core.payloads import Json, digest
from contextengine.models.messages.parts import (
    NATIVE,
    described,
    is_item,
    native,
    of_type,
    result_part,
    text_part,
    with_native,
)

NO_RESULT = "No result was recorded. The call may or may not have run."

CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")  # Anthropic's letters, and OpenAI's length
_ID_FIELDS = {"chat": ("id", "tool_call_id"), "responses": ("call_id", "call_id")}
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")


@dataclass
class Exchange:
    """A user's or a system message, or an assistant's with the results of its calls."""

    role: str
    parts: list[Json]
    results: list[Json] = field(default_factory=list)
    refs: list[Ref] = field(default_factory=list)

    @property
    def messages(self) -> list[Json]:
        own = {"role": self.role, "content": self.parts}
        return [own, {"role": "user", "content": self.results}] if self.results else [own]

    @property
    def text(self) -> str:
        return described([*self.parts, *self.results])


def exchanges(messages: Sequence[Json]) -> tuple[list[Exchange], list[Json]]:
    """The exchanges, and the results that answer no call. A message may name its records under `refs`.

    Each result moves up to its call, a call with none gets one that says so, and no two calls have one id.
    """
    found: list[Exchange] = []
    waiting: dict[str, list[tuple[Exchange, Json]]] = {}
    answers: dict[str, Json] = {}
    taken: set[str] = set()
    strays: list[Json] = []
    for message in messages:
        role, refs = message["role"], message.get("refs", ())
        for result in of_type("tool_result", [message]):
            if calls := waiting.get(result["tool_use_id"]):
                # Some servers give every call the same id. Then it is the first open one of the latest message.
                exchange, call = calls.pop(next(at for at, (owner, _) in enumerate(calls) if owner is calls[-1][0]))
                answers[call["id"]] = _answering(call, result)
                exchange.refs += refs
            else:
                strays.append(result)
        parts = [part for part in message["content"] if part["type"] != "tool_result"]
        if role == "user" and found and found[-1].role == "assistant":  # such as a screenshot, or an approval
            found[-1].results += filter(is_item, parts)
            found[-1].refs += refs if any(map(is_item, parts)) else ()
            parts = [part for part in parts if not is_item(part)]
        if not parts:
            continue
        if not (found and role == found[-1].role == "assistant") or _answered(found[-1], answers):
            found.append(Exchange(role, []))
        found[-1].refs += refs
        for part in parts:
            if part["type"] == "tool_use" and role == "user":
                part = text_part(described([part]))
            elif part["type"] == "tool_use":
                given, part = part["id"], _mended(part, taken)
                waiting.setdefault(given, []).append((found[-1], part))
            found[-1].parts.append(part)
    for exchange in found:
        places = {part.get("id") or part.get("part", {}).get("call_id"): at for at, part in enumerate(exchange.parts)}
        exchange.results += (
            answers.get(call["id"]) or _answering(call, result_part("", [text_part(NO_RESULT)], is_error=True))
            for call in exchange.parts
            if call["type"] == "tool_use"
        )
        exchange.results.sort(key=lambda r: places.get(r.get("tool_use_id") or r["part"].get("call_id"), len(places)))
    return found, strays


def api_name(name: str) -> str:
    """A tool's name as the providers take it. The catalog knows `server.tool` as `server__tool` too."""
    dotted = f"ce_{name[3:]}" if name.startswith("ce.") else name.replace(".", "__")
    return _NOT_IN_A_NAME.sub("_", dotted)[:64]


def _answered(exchange: Exchange, answers: dict[str, Json]) -> bool:
    return bool(exchange.results) or any(p["type"] == "tool_use" and p["id"] in answers for p in exchange.parts)


def _mended(call: Json, taken: set[str]) -> Json:
    """With a name and an id that every provider takes. Its own provider still gets the id that it gave."""
    given, is_new = call["id"], call["id"] not in taken
    free = given if is_new and CALL_ID.fullmatch(given) else f"call_{digest([given, len(taken)])[:24]}"
    taken.update((given, free))
    call = {**call, "id": free, "name": api_name(call["name"])}
    for api in call.get(NATIVE, {}).keys() & _ID_FIELDS.keys() if is_new and free != given else ():
        call = with_native(call, api, fields={**native(call, api).get("fields", {}), _ID_FIELDS[api][0]: given})
    return call


def _answering(call: Json, result: Json) -> Json:
    result = {**result, "tool_use_id": call["id"]}
    for api, (in_call, in_result) in _ID_FIELDS.items():
        if given := native(call, api).get("fields", {}).get(in_call):
            result = with_native(result, api, fields={**native(result, api).get("fields", {}), in_result: given})
    return result
