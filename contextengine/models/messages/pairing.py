"""Groups messages into exchanges that can be kept or dropped whole, and mends what a provider would refuse."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from contextengine.core.blocks import Ref
from contextengine.core.payloads import Json, digest
from contextengine.models.messages.parts import described, of_type, result_part, text_part

NO_RESULT = "No result was recorded. The call may or may not have run."

_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")  # Anthropic's letters, and OpenAI's length
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")


@dataclass
class Exchange:
    """A user's message, or an assistant's with the results of its calls."""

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
                answers[call["id"]] = {**result, "tool_use_id": call["id"]}
                exchange.refs += refs
            else:
                strays.append(result)
        parts = [part for part in message["content"] if part["type"] != "tool_result"]
        if not parts:
            continue
        if not (found and role == found[-1].role == "assistant") or _answered(found[-1], answers):
            found.append(Exchange(role, []))
        found[-1].refs += refs
        for part in parts:
            if part["type"] == "tool_use" and role == "user":
                part = text_part(described([part]))
            elif part["type"] == "tool_use":
                given, part = part["id"], {**part, "id": _free_id(part["id"], taken), "name": api_name(part["name"])}
                waiting.setdefault(given, []).append((found[-1], part))
            found[-1].parts.append(part)
    for exchange in found:
        exchange.results = [
            answers.get(call["id"]) or result_part(call["id"], [text_part(NO_RESULT)], is_error=True)
            for call in exchange.parts
            if call["type"] == "tool_use"
        ]
    return found, strays


def api_name(name: str) -> str:
    """A tool's name as the providers take it. The catalog knows `server.tool` as `server__tool` too."""
    dotted = f"ce_{name[3:]}" if name.startswith("ce.") else name.replace(".", "__")
    return _NOT_IN_A_NAME.sub("_", dotted)[:64]


def _answered(exchange: Exchange, answers: dict[str, Json]) -> bool:
    return any(part["type"] == "tool_use" and part["id"] in answers for part in exchange.parts)


def _free_id(given: str, taken: set[str]) -> str:
    free = given if _CALL_ID.fullmatch(given) and given not in taken else f"call_{digest([given, len(taken)])[:24]}"
    taken.add(free)
    return free
