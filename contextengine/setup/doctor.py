"""`doctor`'s report."""

import asyncio

from contextengine.core.optional import what_is_off
from contextengine.core.payloads import Json
from contextengine.runtime.runtime import Runtime
from contextengine.setup.checkup import Health, examine, routing_pays


async def checkup(runtime: Runtime) -> Json:
    config = runtime.config
    servers = await examine(runtime)
    tokens = sum(server.tokens or 0 for server in servers)
    tokenizer = runtime.tokenizers.current.name
    remarks = [*config.remarks]
    if tokens:
        remarks.append(f"Listing every tool would cost {tokens:,} tokens a turn ({tokenizer}).")
        if not routing_pays(tokens, config.settings) and config.settings.exposure != "all":
            where = " for Claude Desktop and Windsurf" if config.settings.exposure == "auto" else ""
            remarks.append(f'That is too few for routing to pay. Consider "exposure": "all"{where}.')
    remarks += await asyncio.to_thread(what_is_off, embeds=bool(config.settings.embedding_model))
    idle = [Health(name, why) for name, why in config.inactive.items()]
    return {
        "config": str(config.file),
        "servers": [_row(server) for server in (*servers, *idle)],
        "tokens": tokens,
        "tokenizer": tokenizer,
        "remarks": remarks,
    }


def _row(server: Health) -> Json:
    return {
        "name": server.name,
        "status": server.state,
        "start_seconds": server.start_seconds,
        "tools": server.tools,
        "tokens": server.tokens,
        "problems": [*server.problems, *server.idle_rules],
        "remedy": server.remedy,
    }
