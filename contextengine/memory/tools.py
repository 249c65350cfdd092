"""The memory tools."""

from contextengine.calls.builtin import Builtin
from contextengine.memory.memory import Memory


def memory_tools(memory: Memory) -> list[Builtin]:
    return []
