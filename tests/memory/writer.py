"""Opens the store when told to, then writes until it is killed. It prints each write that was acknowledged."""

import asyncio
import itertools
import sys

from contextengine import ContextEngine


async def main(config, data_dir, name):
    engine = ContextEngine.from_config(config, data_dir=data_dir)
    print("loaded", flush=True)
    sys.stdin.readline()
    async with engine:
        for number in itertools.count():
            said = await engine.call("ce_remember", {"text": f"{name} {number}", "key": "turn" if number % 2 else None})
            print(said["_meta"]["contextengine/records"][0]["id"], flush=True)
            await asyncio.sleep(0.005)


asyncio.run(main(*sys.argv[1:]))
