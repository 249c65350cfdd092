"""What a client's model is shown of a list of tools, which depends on the client."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from contextengine.config.clients import Profile
from contextengine.core.payloads import Json, as_object, compact
from contextengine.core.tools import ALWAYS_LOAD

NAME_TOKENS = 12
"""A tool's name with its prefixes, where it cannot be counted."""
_SUMMARY_BYTES = 4096  # of all servers' summaries together, where listing is free


class Shown(NamedTuple):
    """In tokens."""

    always: int
    """What every request carries."""
    on_demand: int
    """The mean size of a definition that is loaded only when the model searches for it."""

    def attributes(self, side: str) -> dict[str, int]:
        """As a trace holds it."""
        return {f"{side}_tokens": self.always, f"{side}_definition_tokens": self.on_demand}


def shown_to_model(
    profile: Profile,
    tools: Mapping[str, Sequence[Json]],
    instructions: Mapping[str, str],
    count: Callable[[str], int],
    entry: str = "",
) -> Shown:
    """`tools` and `instructions` are by server. `entry` is the proxy's name, if the tools come through it.

    It counts a server at a time, so that one server's change leaves the others' cached counts valid.
    """
    prefix = f"mcp__{entry}__" if entry else "mcp__"
    always = on_demand = deferred = 0
    for server, listed in tools.items():
        repeated = instructions.get(entry or server, "") if profile.listing_is_free else ""
        loaded: list[str] = []
        waiting: dict[str, str] = {}
        for tool in listed:
            name = f"{prefix}{tool['name']}"
            # No client shows its model a tool's annotations, icons or `_meta`.
            text = compact([name, repeated, tool.get("description"), tool.get("inputSchema")])
            if profile.listing_is_free or (
                profile.searches_tools and not as_object(tool.get("_meta")).get(ALWAYS_LOAD)
            ):
                waiting[name] = text
            else:
                loaded.append(text)
        always += count("\n".join(loaded)) + len(loaded) * profile.definition_tokens
        always += 0 if profile.listing_is_free else count("\n".join(waiting))
        on_demand += count("\n".join(waiting.values())) + len(waiting) * profile.definition_tokens
        deferred += len(waiting)
    most = profile.instruction_bytes if profile.searches_tools else None
    told = "\n".join(f"{server}: {text[:most]}" for server, text in instructions.items()).encode(errors="replace")
    always += count(told[: _SUMMARY_BYTES if profile.listing_is_free else None].decode(errors="ignore"))
    return Shown(always, on_demand // max(deferred, 1))


def estimated(profile: Profile, tools: int, tokens: int) -> Shown:
    """The same, from nothing but the number of tools and the size of their definitions."""
    tokens += tools * profile.definition_tokens
    if not profile.searches_tools:
        return Shown(tokens, 0)
    return Shown(0 if profile.listing_is_free else tools * NAME_TOKENS, tokens // max(tools, 1))
