"""The routed tools that a connection's `tools/list` holds."""

from collections.abc import Callable, Sequence

from contextengine.catalog.inventory import Inventory
from contextengine.core.blocks import Block, Form
from contextengine.core.payloads import compact
from contextengine.core.tools import Tool
from contextengine.packing.packer import pack_text


def next_subset(
    current: dict[str, int],
    routed: Sequence[Tool],
    inventory: Inventory,
    *,
    keep: bool,
    budget: int,
    count: Callable[[str], int],
) -> tuple[dict[str, int], int]:
    """The newest route's tools go first, best first; with `keep`, earlier routes' fill the rest, newest first.

    Returns the subset and what its definitions cost.
    """
    number = max(current.values(), default=0) + 1
    candidates = {tool.name: (tool, number) for tool in routed if not tool.pinned}
    for name, earlier in current.items() if keep else ():
        if found := inventory.find(name):
            candidates.setdefault(name, (found[0], earlier))
    blocks = []
    for name, (tool, route) in candidates.items():
        definition = compact(tool.listed)
        blocks.append(Block(name, "tool", (Form("definition", definition, count(definition)),), priority=route))
    packed, _ = pack_text(blocks, budget, lambda pack: ",".join(form.text for _, form in pack.chosen), count)
    chosen = {block.id: block.priority for block, _ in packed.chosen}
    # Tools that stay keep their places, so that the client's cached prompt changes as late as possible.
    return {name: chosen[name] for name in [*current, *chosen] if name in chosen}, packed.tokens
