"""The table of client profiles: what each client does by itself, and so what the proxy and `init` choose for it.

A setting that the user wrote wins. `tests/clients` checks the rows of Claude Code, Codex and Gemini CLI against the
real programs, and `benchmarks/clients.py` measures their limits. The other rows follow the clients' documentation.
"""

import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

from contextengine.core.context import Connection
from contextengine.core.redaction import names_a_secret, redact

LONG_NAME = "contextengine"
CLIENT_VARIABLE = "CONTEXTENGINE_CLIENT"
"""Set in a client's entry for the proxy, which then leaves out the servers of other clients."""
FORWARDED_VARIABLE = "CONTEXTENGINE_FORWARDED"
"""Set there too: the variables that the client passes on only because a server behind the proxy needs them."""

_OWN_TOOLS = 18  # room for the `ce_*` tools
# What every client gives to every server.
_BASIC_VARIABLES = re.compile(
    r"(?i)HOME|LOGNAME|PATH|PATHEXT|SHELL|USER|USERNAME|USERPROFILE|USERDOMAIN|LANG|LC_ALL|TERM|TZ|TMPDIR|TEMP|TMP"
    r"|HOMEDRIVE|HOMEPATH|SYSTEMROOT|SYSTEMDRIVE|COMSPEC|APPDATA|LOCALAPPDATA|PROGRAMDATA|PROGRAMFILES"
)
_GEMINI_HIDES = re.compile(
    r"(?i).*(?:TOKEN|SECRET|PASSW(?:OR)?D|KEY|AUTH|CREDENTIAL|CREDS|PRIVATE|CERT).*"
    r"|(?:AZURE_)?CLIENT_ID|AZURE_TENANT_ID|DB_URI|DATABASE_URL|CONNECTION_STRING|AWS_DEFAULT_REGION"
    r"|SLACK_WEBHOOK_URL|TWILIO_ACCOUNT_SID|GOOGLE_CLOUD_(?:PROJECT|ACCOUNT)|FIREBASE_PROJECT_ID"
)


def _all_but_the_basic(name: str, _value: str) -> bool:
    return not _BASIC_VARIABLES.fullmatch(name)


def _secrets(name: str, value: str) -> bool:
    return names_a_secret(name) or bool(_GEMINI_HIDES.fullmatch(name)) or redact(value) != value


@dataclass(frozen=True)
class Profile:
    """What one MCP client does by itself, and its limits."""

    name: str
    """As `--client` takes it."""
    calls_itself: str = ""
    """A part of the name that it gives when it connects."""
    registered_as: str = LONG_NAME
    """The name of the proxy's entry, which the client puts in front of every tool's."""

    searches_tools: bool = False
    """It loads a definition only when its model asks. A server's instructions then go with each of its tools."""
    most_tools: float = math.inf
    most_bytes: float = 0
    """`auto` lists a catalog whole up to this many tools and bytes of definitions, and routes a larger one."""
    tool_limit: float = math.inf
    """It refuses a server that lists more."""
    listing_is_free: bool = False
    """A listed tool costs it no tokens. `init` then leaves direct the servers that would not fit the list."""
    routing: Literal["routed", "stable"] = "stable"
    name_length: int | None = None
    """The longest tool name that it takes, if above the default. An uncut name helps its tool search."""
    instruction_bytes: int = 2000
    """How much of the line that names the servers it shows."""
    definition_tokens: int = 10
    """What it adds to a tool's name, description and schema."""

    gets_whole_results: bool = False
    """Results go to a program, and the client cuts what that prints."""
    shows: Literal["text", "structured"] | None = None
    """What its model gets of a result that has both."""
    inline_characters: float = math.inf
    """It puts a longer result in a file, and shows a short note."""
    kept_characters: float = math.inf
    """It cuts a longer result to this length."""
    times_calls: bool = True
    """It ends a call that takes too long, so the proxy has no need to."""
    call_seconds: float | None = None
    """Its default timeout, if the proxy's entry can raise that."""

    starts_in_project: bool = False
    """It starts a server in the folder that is being worked on."""
    hides_variable: Callable[[str, str], bool] | None = _secrets
    """By name and value: whether a server gets this variable only by asking for it. None if all get all."""

    def lists_whole(self, tools: int, size: int) -> bool:
        return tools <= min(self.most_tools, self.tool_limit - _OWN_TOOLS) and size <= self.most_bytes


UNKNOWN = Profile("", routing="routed", times_calls=False, hides_variable=None)
_SMALL_CATALOG = 20_000
PROFILES = {
    profile.name: profile
    for profile in (
        # It lists again after a change, but cannot call the new tools.
        Profile("claude-desktop", "claude-ai", hides_variable=_all_but_the_basic),
        # It shows every tool's name in every request, so the entry's is short and a vast catalog is routed.
        Profile(
            "claude-code",
            "claude-code",
            registered_as="ce",
            searches_tools=True,
            most_tools=1000,
            most_bytes=math.inf,
            name_length=100,
            shows="structured",
            inline_characters=50_000,
            starts_in_project=True,
            hides_variable=None,
        ),
        Profile("cursor", "cursor", searches_tools=True, most_bytes=math.inf),
        Profile("vscode", "visual studio code", searches_tools=True, most_bytes=math.inf, tool_limit=128),
        Profile("windsurf", "windsurf", routing="routed"),
        # It shows no tool until a script looks for it, and repeats the instructions in each one's description.
        Profile(
            "codex",
            "codex",
            searches_tools=True,
            most_bytes=math.inf,
            tool_limit=2048,
            listing_is_free=True,
            name_length=100,
            instruction_bytes=250,
            gets_whole_results=True,
            call_seconds=300,
            starts_in_project=True,
            hides_variable=_all_but_the_basic,
        ),
        # It follows a changing list, but each change empties its prompt cache. It adds a parameter to every tool.
        Profile(
            "gemini",
            "gemini-cli",
            most_bytes=_SMALL_CATALOG,
            definition_tokens=60,
            shows="text",
            kept_characters=40_000,
            call_seconds=600,
            starts_in_project=True,
        ),
    )
}
CLIENT_NAMES = tuple(PROFILES)


def profile_of(connection: Connection | None) -> Profile:
    return _profile(connection.client, connection.local) if connection else UNKNOWN


def registered_profile() -> Profile:
    """That of the client whose entry started this process."""
    return PROFILES.get(os.environ.get(CLIENT_VARIABLE, ""), UNKNOWN)


@lru_cache(256)
def _profile(client: str, local: bool) -> Profile:
    named = (profile for profile in PROFILES.values() if profile.calls_itself in client.casefold())
    profile = next(named, registered_profile() if local else UNKNOWN)
    if local and profile.name == "claude-code" and os.environ.get("ENABLE_TOOL_SEARCH", "").lower() in ("false", "0"):
        return replace(profile, searches_tools=False, most_bytes=_SMALL_CATALOG)
    return profile
