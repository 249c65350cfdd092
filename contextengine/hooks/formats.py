"""What each client sends to a hook, and what it expects back."""

import json
import os
import re
from typing import Any, NamedTuple

from contextengine.core.payloads import Json, well_formed

START, PROMPT = "session-start", "prompt"
EVENTS = {
    "claude-code": {START: "SessionStart", PROMPT: "UserPromptSubmit"},
    "codex": {START: "SessionStart", PROMPT: "UserPromptSubmit"},
    "gemini": {START: "SessionStart", PROMPT: "BeforeAgent"},
    "cursor": {START: "sessionStart", PROMPT: "beforeSubmitPrompt"},
}
"""The clients that have hooks, and their own names for the two events."""

_OURS = {name: event for names in EVENTS.values() for event, theirs in names.items() for name in (event, theirs)}
_PROMPT_END_CHARACTERS = 2000
_EARLIER_HOOK_TEXT = re.compile(r"\A\s*<hook_context>.*?</hook_context>", re.DOTALL)  # Gemini CLI puts it in front


class HookCall(NamedTuple):
    """One run of a hook, in the same form for every client."""

    event: str
    client: str
    conversation: str
    """The client's id for it. Empty if it gave none."""
    folder: str
    prompt: str
    """Only the start and the end of a long one."""
    forgot: bool
    """The conversation was compacted or cleared, so the model no longer has what it was given."""
    compacted: bool


def read_call(event: str, client: str, sent: bytes) -> HookCall:
    """`event` is our name for it or the client's. Raises ValueError for what cannot be understood."""
    if client not in EVENTS or event not in _OURS:
        raise ValueError(f"the event is {START} or {PROMPT}, and --client is one of {', '.join(EVENTS)}")
    given = json.loads(sent)
    if not isinstance(given, dict):
        raise ValueError("the input is not a JSON object")
    roots = given.get("workspace_roots")
    folder = _text(given.get("cwd")) or _text(roots[0] if isinstance(roots, list) and roots else None)
    prompt = _EARLIER_HOOK_TEXT.sub("", _text(given.get("prompt"))).strip()
    if len(prompt) > 2 * _PROMPT_END_CHARACTERS:
        prompt = f"{prompt[:_PROMPT_END_CHARACTERS]}\n{prompt[-_PROMPT_END_CHARACTERS:]}"
    conversation = _text(given.get("conversation_id")) or _text(given.get("session_id"))
    source = given.get("source")
    return HookCall(
        _OURS[event],
        client,
        conversation[:200],
        folder[:4096] or os.getcwd(),  # noqa: PTH109 - pathlib is slow to import
        prompt,
        forgot=source in ("compact", "clear"),
        compacted=source == "compact",
    )


def reply(call: HookCall, text: str) -> str:
    """What the hook prints to add the text to the conversation."""
    answer: Json = {"hookSpecificOutput": {"hookEventName": EVENTS[call.client][call.event], "additionalContext": text}}
    if call.client == "cursor":
        answer = {"additional_context": text, **({"continue": True} if call.event == PROMPT else {})}
    return json.dumps(answer)


def _text(value: Any) -> str:
    return well_formed(value).replace("\0", "") if isinstance(value, str) else ""
