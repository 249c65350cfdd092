"""The kinds of block in a turn, and which gives way to which."""

from enum import IntEnum

SYSTEM, TOOL, SUMMARY, HISTORY, MESSAGE = "system", "tool", "summary", "history", "message"
STRUCTURAL = (SYSTEM, TOOL, SUMMARY, HISTORY, MESSAGE)
"""A block of any other kind is a note: text that goes in front of the current message."""
TASK, MEMORY, EVIDENCE, CARD, EARLIER, SOURCE = "task", "memory", "evidence", "tool_card", "earlier", "source"
IN_REPORTS = {SUMMARY: HISTORY, MESSAGE: HISTORY, EARLIER: HISTORY, CARD: "tools"}


class Priority(IntEnum):
    """A Source's own priority is added to SOURCE."""

    TASK = 90
    TOOL = 80
    MEMORY = 70
    LATEST = 60
    EVIDENCE = 50
    SOURCE = 40
    SUMMARY = 30
    EARLIER = 25
    HISTORY = 20
